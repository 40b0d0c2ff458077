//! The plugin and its options.

use std::{sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, KnownEvents};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Error, Result, async_trait, hook::Removal, log::SessionLog, sessions::Sessions};
use keelwork_durable::Worker;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SessionManager;

/// The options of the plugin `sessions`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionsOptions {
    /// How long a process's lease on a turn lasts without renewal. The lease is renewed after a third of this time.
    #[schemars(range(min = 1))]
    pub lease_seconds: u32,
    /// How long a turn may run, from its start or its latest resumption.
    #[schemars(range(min = 1))]
    pub turn_deadline_seconds: u32,
    /// How long a write outside a turn is retried while the store is unavailable. Writes within a turn are retried
    /// until the turn's lease ends.
    pub retry_seconds: u32,
    /// How long an unattended turn (one that no caller is waiting for) is retried while its provider, its store or a
    /// hook is unavailable. The time counts from the first failure; after it, the turn fails.
    pub outage_seconds: u32,
    /// The maximum number of signals that a session holds before anything waits for them. Further signals are refused.
    pub max_signals: usize,
    /// The maximum number of inbox and steering messages waiting in a session.
    pub max_waiting: usize,
    /// How many times a turn may lose its process, with no model reply in between, before automatic recovery stops.
    /// After that, only an explicit resume continues the turn.
    #[schemars(range(min = 1))]
    pub max_crashes: u32,
    /// How many sessions are cached in memory between turns. At most 16 of them are sessions that have not been used
    /// since their first turn.
    pub cache_sessions: usize,
    /// The maximum bytes of events and images in cached sessions. The most recently used session is always kept.
    pub cache_bytes: usize,
    /// The kinds of critical event that the host knows, each with its latest version. Plugins add their own. A session
    /// that contains an unknown critical event is read-only.
    pub known_events: KnownEvents,
}

impl Default for SessionsOptions {
    fn default() -> Self {
        Self {
            lease_seconds: 60,
            turn_deadline_seconds: 3600,
            retry_seconds: 10,
            outage_seconds: 24 * 60 * 60,
            max_signals: 100,
            max_waiting: 20,
            max_crashes: 3,
            cache_sessions: 1024,
            cache_bytes: 128 << 20,
            known_events: KnownEvents::default(),
        }
    }
}

impl SessionsOptions {
    pub(crate) fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.into())
    }

    /// Refuses a critical event that would make its session read-only to the agent that stores it.
    pub(crate) fn check_known(&self, event: &EventBody) -> Result<()> {
        let EventBody::Custom(event) = event else { return Ok(()) };
        if !event.is_critical() || self.known_events.contains(event.kind(), event.version()) {
            return Ok(());
        }
        let message = format!(
            "version {} of the critical event `{}` is not declared; add it with `Manifest::knows_event`, or to \
             `sessions.known_events`",
            event.version(),
            event.kind()
        );
        Err(Error::new("event.unstorable", message))
    }
}

/// The plugin `sessions`: provides [`Sessions`] over the graph's store.
#[derive(Clone, Debug, Default)]
pub struct SessionsPlugin {
    options: SessionsOptions,
}

impl SessionsPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: SessionsOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for SessionsPlugin {
    type Options = SessionsOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("sessions")
            .requires::<dyn SessionLog>()
            .uses::<Worker>()
            .collects::<dyn Removal>()
            .provides::<dyn Sessions>()
    }

    fn defaults(&self) -> SessionsOptions {
        self.options.clone()
    }

    async fn activate(&self, mut options: SessionsOptions, wiring: &mut Wiring) -> Result<()> {
        options.known_events.extend(wiring.known_events());
        let log = wiring.require::<dyn SessionLog>()?;
        let leases = Worker::of(wiring)?.leases(log.clone());
        let manager = SessionManager::with_leases(log, options, wiring.collect()?, leases);
        wiring.provide::<dyn Sessions>(Arc::new(manager))
    }
}
