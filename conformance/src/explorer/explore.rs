//! Running a scenario once for each point.

use std::{collections::BTreeSet, fmt, panic::resume_unwind, sync::Arc, thread, time::Duration};

use keelwork_core::{BoxFuture, Error, Result, log::SessionLog};
use tokio::runtime::{Builder, Runtime};

use super::point::{Step, StepKind};
use super::renames::Renames;
use super::run::{self, Ran, Scenario};
use super::{Exploration, Finding, Point, Process};
use crate::Checked;

type Stores = dyn Fn(usize) -> BoxFuture<'static, Result<Arc<dyn SessionLog>>> + Send + Sync;

/// Runs a scenario once as it is, and then once for each [`Fault`](super::Fault) at each of its steps.
///
/// # What it needs of a scenario
///
/// - **It can be run again from the top.** Give turns and messages keys, so that a repeat finds the first.
/// - **It returns when its work is done**, and asserts what must hold whatever happened. A panic is a finding. An error
///   after a fault ends the process and starts another; any other error is a finding.
/// - **It takes the same steps in the same order every time.** So no real clock, no randomness and no thread of its
///   own decides what it does next, its model answers [by history](crate::ScriptedModel::by_history), and sockets are
///   used only [`outside`](Process::outside). If two runs differ before their fault, the explorer refuses to go on.
///
/// Each run has one fault, so recovery itself is not broken a second time.
///
/// # What it does
///
/// A write to the store meets every fault. A read meets a crash and one failure. A tool call, a model request and a
/// `process.effect` meet a crash before and one after. To test a process that carries on after an error, retry inside
/// the scenario.
///
/// A crash blocks the process's one thread in mid-poll, so none of its tasks, timers or destructors runs before the run
/// has been judged. Time is paused on every store, and starts at 2030-01-01T00:00:00Z. The scenario must return `Ok`
/// within its `patience`, which is ten minutes of that time.
///
/// The records are read without the fold that agents use. What the scenario reports with
/// `process.monitor().subscribe(..)` or `.acknowledged(..)` must have been stored by then. A dispatch must hold the
/// arguments that the tool ran with, and `reconcile` must not contradict what the tool returned. A scenario that stores
/// no event is `explorer.nothing_to_explore`.
///
/// # Limits
///
/// Each step of a durable tool is a point too. For a plugin's tool, say `.unwatched("name")` and wrap what it acts on
/// in `process.effect`. For a store on disk, open an empty one for each run.
///
/// - Each run has one fault and one order of events. Recovery is not broken a second time, and processes do not
///   overlap.
/// - A store call is atomic and the store itself never dies, so torn writes and power cuts are not tried. The store's
///   own clock, notifications and presence are replaced; the store kits test those.
/// - A tool is taken at its word: `Ok` means that it acted, and `ToolError::failed` that it did not. Whether an
///   idempotent tool really is one is for your assertions on the world.
/// - Grants, roles and policy hooks are not checked.
/// - Threads that a scenario starts are not stopped by a crash, and its locks are not released.
#[must_use]
pub struct Explorer {
    stores: Box<Stores>,
    only: Option<String>,
    patience: Duration,
    unwatched: BTreeSet<String>,
    renames: Renames,
}

impl Explorer {
    /// An explorer over the stores that `fresh` opens. It is given the run's number and must return an empty store.
    pub fn new<L, F>(fresh: impl Fn(usize) -> F + Send + Sync + 'static) -> Self
    where
        L: SessionLog,
        F: Future<Output = Result<L>> + Send + 'static,
    {
        let stores: Box<Stores> = Box::new(move |run| {
            let opening = fresh(run);
            Box::pin(async { Ok(Arc::new(opening.await?) as _) })
        });
        let patience = Duration::from_secs(600);
        Self { stores, only: None, patience, unwatched: BTreeSet::new(), renames: Renames::default() }
    }

    /// Tries only the point with this [id](Point::id), after the run with no fault.
    pub fn only(mut self, point: impl Into<String>) -> Self {
        self.only = Some(point.into());
        self
    }

    /// Sets how long a process may take, in paused time, before it counts as hung. The default is ten minutes.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Accepts that `tool` has effects and is not [watched](Process::tool), as when a plugin brings it. Only its
    /// records are then checked, not what it did.
    pub fn unwatched(mut self, tool: impl Into<String>) -> Self {
        self.unwatched.insert(tool.into());
        self
    }

    /// Makes every restart a deploy that renames the tool `old` to `new`.
    ///
    /// After a restart, [`Process::tool`] gives the tool its new name, and [`Process::model`] calls it by that name. Give
    /// the tool `.formerly(old)` to explore a careful rename, and leave that out to explore a careless one.
    pub fn rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.renames.insert(old.into(), new.into());
        self
    }

    /// Explores `scenario`. It blocks, and brings its own runtimes, so call it from a plain `#[test]`.
    ///
    /// # Errors
    ///
    /// | Code | Cause |
    /// | --- | --- |
    /// | `explorer.nothing_to_explore` | The scenario writes nothing to [`Process::log`]. |
    /// | `explorer.unwatched_tool` | A tool with effects ran that was not given to [`Process::tool`]. |
    /// | `explorer.not_deterministic` | Two runs took different steps before their fault. |
    /// | `explorer.no_such_tool` | [`rename`](Self::rename) names no tool that was given to [`Process::tool`]. |
    /// | `explorer.no_such_point` | [`only`](Self::only) names no point of this scenario. |
    /// | `explorer.failed` | A thread or a runtime could not be started. |
    ///
    /// An error in opening a store is passed on.
    pub fn run<F>(&self, scenario: impl Fn(Process) -> F + Send + Sync + 'static) -> Result<Exploration>
    where
        F: Future<Output = Checked> + 'static,
    {
        let scenario: Arc<Scenario> = Arc::new(move |process| Box::pin(scenario(process)));
        // On a thread of its own, since a runtime cannot be blocked on from within another.
        thread::scope(|scope| scope.spawn(|| self.explore(&scenario)).join().unwrap_or_else(|p| resume_unwind(p)))
    }

    fn explore(&self, scenario: &Arc<Scenario>) -> Result<Exploration> {
        let outside = Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(run::not_started)?;
        let first = self.attempt(&outside, 0, scenario, None)?;
        let mut report = Exploration { points: Vec::new(), findings: Vec::new() };
        if !first.violations.is_empty() {
            report.findings.push(Finding { point: None, violations: first.violations.clone() });
        }
        if !first.finished {
            return Ok(report);
        }
        report.points = self.points(&first)?;
        for (point, run) in report.points.iter().zip(1..) {
            let Ran { steps, violations, .. } = self.attempt(&outside, run, scenario, Some(point))?;
            same_steps(&first.steps[..point.number], &steps)?;
            if !violations.is_empty() {
                report.findings.push(Finding { point: Some(point.clone()), violations });
            }
        }
        Ok(report)
    }

    fn attempt(&self, outside: &Runtime, run: usize, scenario: &Arc<Scenario>, point: Option<&Point>) -> Result<Ran> {
        let store = outside.block_on(async { (self.stores)(run).await })?;
        run::run(outside.handle(), store, scenario, point, self.patience, &self.renames)
    }

    fn points(&self, first: &Ran) -> Result<Vec<Point>> {
        if !first.steps.iter().any(|step| step.kind == StepKind::Write) || !first.stored_events {
            let message = "the scenario stored no event; build the agent on `process.log()` and run a turn";
            return Err(Error::new("explorer.nothing_to_explore", message));
        }
        if let Some(tool) = first.unwatched.iter().find(|tool| !self.unwatched.contains(*tool)) {
            let message = format!(
                "the tool `{tool}` has effects that the explorer cannot see; add it as `process.tool(..)`, or accept \
                 that with `.unwatched({tool:?})`"
            );
            return Err(Error::new("explorer.unwatched_tool", message));
        }
        if let Some(old) = self.renames.old_names().find(|old| !first.watched.contains(*old)) {
            let message =
                format!("there is no tool `{old}` to rename; check the name, and add it as `process.tool(..)`");
            return Err(Error::new("explorer.no_such_tool", message));
        }
        let chosen = |point: &Point| self.only.as_ref().is_none_or(|only| *only == point.id());
        let points: Vec<_> = Point::all(&first.steps).filter(chosen).collect();
        match &self.only {
            Some(only) if points.is_empty() => {
                let message = format!("the scenario has no point {only:?}; it may have changed, so explore it whole");
                Err(Error::new("explorer.no_such_point", message))
            }
            _ => Ok(points),
        }
    }
}

fn same_steps(first: &[Step], again: &[Step]) -> Result<()> {
    let Some(index) = (0..first.len()).find(|&index| first.get(index) != again.get(index)) else { return Ok(()) };
    let message = format!(
        "step {} was {} in the first run and {} in a later one; give each run an empty store, keep state in \
         `process.world()`, and let no real clock, thread or random number decide what happens next",
        index + 1,
        first[index].what,
        again.get(index).map_or("missing", |step| &step.what),
    );
    Err(Error::new("explorer.not_deterministic", message))
}

impl fmt::Debug for Explorer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Explorer").field("only", &self.only).field("patience", &self.patience).finish_non_exhaustive()
    }
}
