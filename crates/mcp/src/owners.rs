//! The plugin that gives each owner connections and tokens of their own.

use std::collections::BTreeMap;
use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::event::WaitKind;
use keelwork_core::plugin::{Manifest, Plugin, Scope, Wiring};
use keelwork_core::state::{OpenCall, SessionState};
use keelwork_core::{Error, Owner, Result, Secret, SecretSource, async_trait, manifest};
use keelwork_core::{TurnNumber, hook::PromptSection, log::SessionLog, tool::ToolSource, turn::Turn};
use keelwork_support::http::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Host, Launch, Variables};
use crate::connected::Connected;
use crate::oauth::{Keeping, OwnerVault, is_private_channel};
use crate::{HeaderHook, McpClient, ServerOptions, link::Warrant, plugin::process_variables};

const MIN_KEY_BYTES: usize = 32;

/// The options of the plugin `mcp-owners`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OwnerMcpOptions {
    /// The servers, by the name that prefixes their tools. Each needs a `url`, and no `skill`.
    pub servers: BTreeMap<String, ServerOptions>,
    /// Your OAuth redirect page. It must send its own full URL as the answer to the turn's sign-in wait.
    pub redirect_url: String,
    /// How long a turn waits for its owner's first connections.
    pub start_timeout_seconds: u32,
}

impl Default for OwnerMcpOptions {
    fn default() -> Self {
        Self { servers: BTreeMap::new(), redirect_url: String::new(), start_timeout_seconds: 10 }
    }
}

/// The plugin `mcp-owners`: remote servers that each owner signs in to as themselves.
///
/// Each owner has their own connection, list of tools and tokens. The tokens are encrypted in the store, and are erased
/// with their owner. A call that needs a sign-in waits on a question that has the page's `url`. Its answer is the address
/// that the browser was sent back to. Only whoever began the turn can give that, so a link that is passed on signs
/// nobody in. Until a server lists its tools for an owner, they have the one tool `SERVER__sign_in`.
///
/// A process keeps an owner's connections for 20 minutes after their last turn, and for the latest 1,024 owners. It
/// always keeps those of an owner with a call that a server holds open for an answer.
///
/// ```
/// use keelwork_mcp::{OwnerMcp, ServerOptions};
///
/// fn crm(key: String) -> OwnerMcp {
///     OwnerMcp::new(key, "https://app.example/signed-in").server("crm", ServerOptions::url("https://crm.example/mcp"))
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct OwnerMcp {
    options: OwnerMcpOptions,
    keys: Vec<Secret>,
    header_hook: Option<Arc<dyn HeaderHook>>,
    environment: Variables,
    connected: Connected,
}

impl OwnerMcp {
    /// No servers yet. `key` encrypts the tokens: give it 32 or more random characters, the same in every process.
    pub fn new(key: impl Into<Secret>, redirect_url: impl Into<String>) -> Self {
        Self {
            options: OwnerMcpOptions { redirect_url: redirect_url.into(), ..OwnerMcpOptions::default() },
            keys: vec![key.into()],
            header_hook: None,
            environment: process_variables(),
            connected: Connected::default(),
        }
    }

    /// Adds a server, whose tools are named `name__tool`.
    pub fn server(mut self, name: impl Into<String>, server: ServerOptions) -> Self {
        self.options.servers.insert(name.into(), server);
        self
    }

    /// Also reads tokens that were encrypted under `key`. They move to the present key when they are next refreshed.
    pub fn former_key(mut self, key: impl Into<Secret>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Sets the hook that gives an owner's headers, for a host that has their tokens already.
    pub fn headers(mut self, hook: impl HeaderHook) -> Self {
        self.header_hook = Some(Arc::new(hook));
        self
    }

    /// Forgets the tokens that `owner` has in `log` for the server `name`, which is not asked to revoke them.
    ///
    /// # Errors
    ///
    /// `mcp.sign_in_failed`.
    pub async fn sign_out(&self, log: Arc<dyn SessionLog>, owner: &Owner, name: &str) -> Result<()> {
        let failed = |cause: String| Error::new("mcp.sign_in_failed", format!("cannot sign out: {cause}"));
        let server = self
            .options
            .servers
            .get(name)
            .ok_or_else(|| failed(format!("no server named {name:?} was added with `OwnerMcp::server`")))?;
        let (launch, _) = Launch::of(name, server, &self.host(log, owner), false).map_err(failed)?;
        let account = launch.account().ok_or_else(|| failed("the server does not use sign-in".into()))?;
        account.forget().await.map_err(|cause| failed(cause.to_string()))
    }

    fn host(&self, log: Arc<dyn SessionLog>, owner: &Owner) -> Host {
        let vault = OwnerVault { owner: owner.clone(), log, keys: self.keys.clone() };
        Host {
            variables: self.environment.clone(),
            keeping: Keeping::ForOwner(vault),
            header_hook: self.header_hook.clone(),
        }
    }

    async fn client(&self, options: OwnerMcpOptions, log: Arc<dyn SessionLog>, turn: &Turn) -> Arc<McpClient> {
        let owner = &turn.info().session.owner;
        let cell = self.connected.slot_of(owner).await;
        let is_new = !cell.initialized();
        let start = || async {
            let redirect = Url::parse(&options.redirect_url).ok();
            let entries = options.servers.into_iter().map(|(name, server)| (name, Ok(server), Warrant::Configured));
            let patience = Duration::from_secs(options.start_timeout_seconds.into());
            Arc::new(McpClient::start(entries.collect(), &self.host(log, owner), redirect.as_ref(), patience).await)
        };
        let client = cell.get_or_init(start).await.clone();
        let addresses = turn.with_state(|state| answers_from_pages(state, turn.info().number));
        if !is_new || !addresses.is_empty() {
            client.catch_up(&addresses, self.header_hook.is_some()).await;
        }
        client
    }
}

/// The sign-ins that a server's own tools wait for. A process that the server has refused does not know those tools
/// until it has finished the sign-in. The tool `sign_in` is always there, and finishes its own.
fn answers_from_pages(state: &SessionState, turn: TurnNumber) -> Vec<String> {
    let answer = |call: &OpenCall| {
        let question = state.last_question(call)?;
        let is_from_a_page = matches!(question.wait.kind, WaitKind::Question { url: Some(_), .. });
        let is_for_a_servers_tool = !call.asked.as_ref()?.state.is_null();
        question.answer()?.as_str().filter(|_| is_from_a_page && is_for_a_servers_tool).map(str::to_owned)
    };
    state.calls_of(turn).filter_map(answer).collect()
}

#[async_trait]
impl Plugin for OwnerMcp {
    type Options = OwnerMcpOptions;

    fn manifest(&self) -> Manifest {
        manifest!("mcp-owners")
            .scope(Scope::Turn)
            .requires::<dyn SessionLog>()
            .contributes::<dyn ToolSource>()
            .contributes::<dyn SecretSource>()
            .contributes::<dyn PromptSection>()
    }

    fn defaults(&self) -> OwnerMcpOptions {
        self.options.clone()
    }

    fn check(&self, options: &OwnerMcpOptions) -> Vec<String> {
        let mut all = Vec::new();
        if self.keys.iter().any(|key| key.expose().trim().len() < MIN_KEY_BYTES) {
            all.push(format!(
                "an encryption key needs {MIN_KEY_BYTES} characters or more; \
                 generate one with `openssl rand -base64 32`"
            ));
        }
        if !Url::parse(&options.redirect_url).is_ok_and(|url| is_private_channel(&url)) {
            all.push("`redirect_url` must be a full https address, or one on loopback".into());
        }
        for (name, server) in options.servers.iter().filter(|(_, server)| server.enabled) {
            let mut faults = server.faults();
            if server.url.is_none() || server.skill.is_some() {
                faults.push("a per-owner server needs a `url`, and cannot have a `skill`".into());
            }
            all.extend(faults.iter().map(|fault| format!("server {name:?}: {fault}")));
        }
        all
    }

    async fn activate(&self, options: OwnerMcpOptions, wiring: &mut Wiring) -> Result<()> {
        let Some(turn) = wiring.turn().cloned() else { return Ok(()) };
        let client = self.client(options, wiring.require()?, &turn).await;
        for key in &self.keys {
            wiring.contribute::<dyn SecretSource>(Arc::new(key.clone()))?;
        }
        wiring.contribute::<dyn ToolSource>(client.clone())?;
        wiring.contribute::<dyn SecretSource>(client.clone())?;
        wiring.contribute::<dyn PromptSection>(client)
    }
}

impl fmt::Debug for OwnerMcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnerMcp").field("options", &self.options).finish_non_exhaustive()
    }
}
