//! Running the turns that have work and nobody to do it.

use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::log::{AllOwners, Head, List, SessionLog};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::sessions::{Begin, Sessions, Start};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{Cancellation, Result, async_trait, label};
use keelwork_durable::{Handler, Job, Lease, Limits, Worker};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::lease::Document;

/// The options of the plugin `worker`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// How often to poll the store for sessions with work due, in milliseconds.
    #[schemars(range(min = 1))]
    pub poll_ms: u32,
    /// The maximum number of turns that the worker runs at once. Keep it above the number that your servers run at
    /// once, so that after a crash a slow turn does not delay the recovery of others.
    #[schemars(range(min = 1))]
    pub concurrency: usize,
    /// The maximum number of one owner's turns that the worker runs at once.
    #[schemars(range(min = 1))]
    pub per_owner: usize,
    /// How long before a lease expires the worker may take it from a process that the store can prove is dead. By
    /// default, at any time. 0 turns the check off, which saves a query on stores that cannot prove this.
    pub look_ahead_seconds: Option<u32>,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self { poll_ms: 500, concurrency: 4096, per_owner: 1024, look_ahead_seconds: None }
    }
}

/// Resumes one agent's abandoned turns, continues those whose approval was decided or has expired, and answers its
/// inboxes, for every owner in the store. It is the handler of the agent's own queue, on the agent's [`Worker`].
#[derive(Clone)]
pub struct TurnWorker {
    worker: Worker,
    log: Arc<dyn SessionLog>,
    options: WorkerOptions,
}

impl TurnWorker {
    /// It will serve the turns in `log` that belong to the agent of `worker`.
    pub fn new(worker: Worker, log: Arc<dyn SessionLog>, options: WorkerOptions) -> Self {
        Self { worker, log, options }
    }

    /// Works until `stop` fires. Turns in flight are left to the runner.
    pub async fn run(&self, runner: Arc<dyn TurnRunner>, stop: &Cancellation) {
        let mut limits = Limits::default();
        limits.poll = Duration::from_millis(self.options.poll_ms.into());
        limits.concurrency = self.options.concurrency;
        limits.per_owner = self.options.per_owner;
        let look_ahead = self.options.look_ahead_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let handler = Arc::new(DueTurns { runner, look_ahead });
        let _ = stop.guard(self.worker.serve(self.log.clone(), self.worker.agent().clone(), handler, limits)).await;
    }
}

impl fmt::Debug for TurnWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TurnWorker").field("options", &self.options).finish_non_exhaustive()
    }
}

struct DueTurns {
    runner: Arc<dyn TurnRunner>,
    look_ahead: Option<Duration>,
}

#[async_trait]
impl Handler for DueTurns {
    async fn handle(&self, Job { session, .. }: Job) -> Result<()> {
        let outcome = self.runner.run(Begin::new(session.clone(), Start::Due)).await?;
        if let Some(Outcome { error: Some(error), turn, .. }) = outcome {
            // A failure was logged when it was stored. The message may quote the conversation.
            tracing::info!(
                session = %session.id, %turn, code = error.code(),
                "a turn that the worker ran did not finish"
            );
        }
        Ok(())
    }

    fn leased(&self) -> Option<List<AllOwners>> {
        (self.look_ahead != Some(Duration::ZERO)).then(|| List::all_owners().label(label::STATUS, label::RUNNING))
    }

    fn lease(&self, head: &Head) -> Option<Lease> {
        let is_in_reach = |lease: &Lease| self.look_ahead.is_none_or(|reach| lease.expires_at <= head.now + reach);
        Document::of(head).ok()?.lease.filter(is_in_reach)
    }
}

/// The plugin `worker`: runs a [`TurnWorker`] for as long as the agent does.
#[derive(Clone, Debug, Default)]
pub struct WorkerPlugin {
    options: WorkerOptions,
}

impl WorkerPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: WorkerOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for WorkerPlugin {
    type Options = WorkerOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("worker").requires::<dyn Sessions>().requires::<dyn SessionLog>().uses::<Worker>()
    }

    fn defaults(&self) -> WorkerOptions {
        self.options.clone()
    }

    async fn activate(&self, options: WorkerOptions, wiring: &mut Wiring) -> Result<()> {
        let worker = TurnWorker::new(Worker::of(wiring)?, wiring.require()?, options);
        wiring.on_run(|runner, stop| async move {
            worker.run(runner, &stop).await;
            Ok(())
        });
        Ok(())
    }
}
