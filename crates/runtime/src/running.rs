//! A graph whose plugins are active, and one turn's part of it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem, time::Duration};

use keelwork_core::plugin::{Manifest, Port, Ports, Relation, RunHook};
use keelwork_core::turn::{Turn, TurnRunner};
use keelwork_core::{CancelReason, Cancellation, Error, Result, catch_panic};
use tokio::task::JoinSet;

use crate::activate::{self, Started};
use crate::{plan::Layout, teardown::Teardown};

/// The agent-scoped plugins of a [`Plan`](crate::Plan), active.
///
/// End it with [`stop`](Self::stop). If it is only dropped, run hooks are aborted at once and stop hooks run on a task
/// of the current tokio runtime, which nothing waits for.
pub struct Running {
    layout: Arc<Layout>,
    outputs: Vec<Ports>,
    exports: Ports,
    signal: Cancellation,
    background: Mutex<Background>,
    /// Held for the whole of a stop, so that a second caller waits for the first.
    ending: tokio::sync::Mutex<Ending>,
}

#[derive(Default)]
struct Background {
    waiting: Vec<(Arc<Manifest>, RunHook)>,
    tasks: JoinSet<()>,
}

struct Ending {
    tasks: JoinSet<()>,
    teardown: Teardown,
}

impl Running {
    pub(crate) fn new(layout: Arc<Layout>, started: Started) -> Self {
        let Started { outputs, exports, run, teardown } = started;
        let background = Mutex::new(Background { waiting: run, tasks: JoinSet::new() });
        let ending = tokio::sync::Mutex::new(Ending { tasks: JoinSet::new(), teardown });
        Self { layout, outputs, exports, signal: Cancellation::new(), background, ending }
    }

    /// The service of the agent-scoped provider of `P`: the bound one, or the only one.
    pub fn get<P: Port + ?Sized>(&self) -> Option<Arc<P>> {
        self.exports.get().cloned()
    }

    /// The agent-scoped contributions to `P`: the plugins' in the order of their ids, then the host's.
    pub fn all<P: Port + ?Sized>(&self) -> Vec<Arc<P>> {
        self.exports.all().cloned().collect()
    }

    /// Whether [`enter`](Self::enter) has anything to activate.
    pub fn has_turn_plugins(&self) -> bool {
        !self.layout.turn.is_empty()
    }

    /// Whether a turn-scoped plugin provides `P`.
    pub fn provides_per_turn<P: Port + ?Sized>(&self) -> bool {
        self.layout.exports(true).any(|link| link.port == P::NAME && link.relation != Relation::Collects)
    }

    /// Spawns each [run hook](keelwork_core::plugin::Wiring::on_run) as a tokio task. Their errors and panics are logged.
    /// It does nothing the second time, or after [`stop`](Self::stop).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, if there is a hook.
    pub fn run(&self, runner: Arc<dyn TurnRunner>) {
        let mut background = self.background();
        for (plugin, hook) in mem::take(&mut background.waiting) {
            let runner = runner.clone();
            let signal = self.signal.clone();
            background.tasks.spawn(async move {
                let outcome = catch_panic(async { hook(runner, signal).await }).await;
                if let Err(error) = outcome.unwrap_or_else(|| Err(Error::panicked("plugin.panicked", "its run hook"))) {
                    tracing::error!(plugin = %plugin.id, %error, "a plugin's background work failed");
                }
            });
        }
    }

    /// Activates the turn-scoped plugins for `turn`.
    ///
    /// # Errors
    ///
    /// Those of [`Plan::start`](crate::Plan::start), `plugin.run_in_turn` if one registers a run hook, and
    /// `agent.stopped` once [`stop`](Self::stop) has been called.
    pub async fn enter(&self, turn: &Turn) -> Result<TurnScope> {
        if self.signal.is_cancelled() {
            return Err(Error::new("agent.stopped", "the agent's plugins have been stopped; build a new agent"));
        }
        let Started { exports, teardown, .. } = activate::scope(&self.layout, Some((turn, &self.outputs))).await?;
        Ok(TurnScope { ports: exports, teardown })
    }

    /// Signals the run hooks, waits for them up to `deadline`, aborts those that remain, and then runs every stop hook,
    /// last first. Stop hooks have no deadline.
    ///
    /// Further calls wait for the first and give the same result; if the first was dropped, they finish its work.
    ///
    /// # Errors
    ///
    /// `plugin.stop_failed`, which names each plugin whose hook failed.
    pub async fn stop(&self, deadline: Duration) -> Result<()> {
        self.signal.cancel(CancelReason::Shutdown);
        let mut ending = self.ending.lock().await;
        self.hand_over(&mut ending);
        if !ending.tasks.is_empty() {
            let all_ended = async { while ending.tasks.join_next().await.is_some() {} };
            if tokio::time::timeout(deadline, all_ended).await.is_err() {
                tracing::warn!(
                    hooks = ending.tasks.len(),
                    "plugins' background work did not stop before the deadline; aborting it"
                );
                ending.tasks.shutdown().await;
            }
        }
        ending.teardown.run().await
    }

    /// Moves the tasks to where they can be awaited, and leaves nothing for `run` to spawn.
    fn hand_over(&self, ending: &mut Ending) {
        let Background { tasks, .. } = mem::take(&mut *self.background());
        if !tasks.is_empty() {
            ending.tasks = tasks;
        }
    }

    fn background(&self) -> MutexGuard<'_, Background> {
        self.background.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal.cancel(CancelReason::Shutdown);
        let Ok(mut ending) = self.ending.try_lock() else { return };
        self.hand_over(&mut ending);
        let mut tasks = mem::take(&mut ending.tasks);
        ending.teardown.detach(async move { tasks.shutdown().await });
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("ports", &self.exports).finish_non_exhaustive()
    }
}

/// The turn-scoped plugins, active for one turn. If it is dropped, their stop hooks run on a task.
pub struct TurnScope {
    ports: Ports,
    teardown: Teardown,
}

impl TurnScope {
    /// What the turn's plugins provide and contribute, for [`Turn::with_ports`]. The agent's services are not here.
    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Runs every stop hook, last first. It fails as [`Running::stop`] does.
    pub async fn stop(mut self) -> Result<()> {
        self.teardown.run().await
    }
}

impl fmt::Debug for TurnScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TurnScope").field("ports", &self.ports).finish_non_exhaustive()
    }
}
