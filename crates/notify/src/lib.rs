//! Sends a signed webhook when an agent starts waiting for a person, such as for an approval, or when a tool call's
//! outcome becomes unknown.
//!
//! Turn on the `notify` feature of `keelwork`, put the signing secret in `KEELWORK_WEBHOOK_SECRET`, and add the plugin
//! [`Notifier`]:
//!
//! ```no_run
//! # fn build(builder: keelwork_sdk::AgentBuilder) -> keelwork_sdk::AgentBuilder {
//! builder.plugin(keelwork_notify::Notifier::to("https://example.com/hooks/keelwork"))
//! # }
//! ```
//!
//! The request follows [Standard Webhooks](https://www.standardwebhooks.com), so any of its libraries can verify it. It
//! holds ids and no content:
//!
//! ```json
//! {
//!   "type": "wait.opened",
//!   "timestamp": "2027-01-02T09:30:00.000Z",
//!   "data": { "owner": "ada", "session": "claims", "kind": "approval", "wait": "ap_5d41402a", "call": "call_1" }
//! }
//! ```
//!
//! The other type is `call.unknown`, whose `kind` is `unknown` and which has no `wait`.
//!
//! Notices are derived from the store, so a crash loses none. Those that arose while no notifier was running are sent
//! when one starts. Each notice is retried, with the same `webhook-id`, until the receiver answers 2xx or the wait or
//! call is resolved.

mod notice;
mod outbox;
mod scan;
mod webhook;

use std::{env, sync::Arc, time::Duration};

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Error, Result, Secret, SecretSource, async_trait, log::SessionLog, sessions::Sessions};
use keelwork_durable::{Limits, Worker, plugin_queue};
use outbox::Outboxes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use webhook::Receiver;

/// The most sessions whose notices are sent at once.
const CONCURRENCY: usize = 16;

/// The options of the plugin `notify`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NotifyOptions {
    /// The URL that notices are posted to. It must be `https`, unless it points to this machine.
    pub url: String,
    /// The environment variable that holds the signing secret: `whsec_` and then at least 24 random bytes in base64.
    pub secret_env: String,
    /// How often to poll the store, in milliseconds.
    #[schemars(range(min = 1))]
    pub poll_ms: u32,
}

impl Default for NotifyOptions {
    fn default() -> Self {
        Self { url: String::new(), secret_env: "KEELWORK_WEBHOOK_SECRET".into(), poll_ms: 1000 }
    }
}

/// The plugin `notify`. It reports on the sessions of its own agent's name, for as long as that agent runs. Any number
/// of processes may have one.
#[derive(Clone, Debug, Default)]
pub struct Notifier {
    options: NotifyOptions,
    secret: Option<Secret>,
}

impl Notifier {
    /// Posts notices to `url`, signed with the secret in the variable that the option `secret_env` names.
    pub fn to(url: impl Into<String>) -> Self {
        Self { options: NotifyOptions { url: url.into(), ..NotifyOptions::default() }, secret: None }
    }

    /// Signs with `secret`, and reads no variable.
    #[must_use]
    pub fn secret(self, secret: impl Into<Secret>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }
}

#[async_trait]
impl Plugin for Notifier {
    type Options = NotifyOptions;

    fn manifest(&self) -> Manifest {
        let manifest = keelwork_core::manifest!("notify").contributes::<dyn SecretSource>();
        manifest.requires::<dyn Sessions>().requires::<dyn SessionLog>().uses::<Worker>()
    }

    fn defaults(&self) -> NotifyOptions {
        self.options.clone()
    }

    fn check(&self, options: &NotifyOptions) -> Vec<String> {
        webhook::parse_url(&options.url).err().into_iter().collect()
    }

    async fn activate(&self, options: NotifyOptions, wiring: &mut Wiring) -> Result<()> {
        let secret = self.secret.clone().map_or_else(|| secret_in(&options.secret_env), Ok)?;
        let receiver = Receiver::new(&options.url, &secret).await?;
        wiring.contribute::<dyn SecretSource>(Arc::new(secret))?;

        let log: Arc<dyn SessionLog> = wiring.require()?;
        let worker = Worker::of(wiring)?;
        let queue = plugin_queue("notify", worker.agent())?;
        let outboxes = Outboxes::new(log.clone(), wiring.require()?, worker.clone(), queue.clone(), receiver);
        let outboxes = Arc::new(outboxes);
        let mut limits = Limits::default();
        limits.poll = Duration::from_millis(options.poll_ms.into());
        limits.concurrency = CONCURRENCY;
        wiring.on_run(move |_, stop| async move {
            tokio::select! {
                _ = stop.cancelled() => Ok(()),
                never = scan::run(log.clone(), worker.agent(), &outboxes, limits.poll) => match never {},
                never = worker.serve(log.clone(), queue, outboxes.clone(), limits) => match never {},
            }
        });
        Ok(())
    }
}

fn secret_in(variable: &str) -> Result<Secret> {
    env::var(variable).map(Secret::from).map_err(|_| {
        let message = format!("the environment variable {variable} is not set; put the webhook's signing secret in it");
        Error::new("config.invalid", message)
    })
}
