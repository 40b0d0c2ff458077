//! One run: a store, the processes that follow each other on it, and the verdict.
//!
//! A process is a thread with a single-threaded runtime. It dies by blocking that thread where it stands, so no task,
//! timer or destructor of it runs again. Only after the verdict is the thread let go, to free its memory.

use std::any::{Any, TypeId};
use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, mpsc};
use std::{io, thread, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use keelwork_core::{CancelReason, Cancellation, Error, Result, log::SessionLog};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use super::clock::Clock;
use super::monitor::Verdict;
use super::point::Step;
use super::renames::Renames;
use super::{Monitor, Point, Process, Promise, Violation};
use crate::{Checked, Failure};

pub(super) type Scenario = dyn Fn(Process) -> LocalBoxFuture<'static, Checked> + Send + Sync;

/// How long a process may take in real time. Paused time cannot end one that blocks or spins.
const WATCHDOG: Duration = Duration::from_secs(120);
/// The time between a process's end and the next one's start.
const RESTART: Duration = Duration::from_secs(1);

/// What outlives a process.
pub(super) struct Run {
    pub(super) store: Arc<dyn SessionLog>,
    /// Whether the store can prove that a process is gone.
    pub(super) has_presence: bool,
    pub(super) clock: Arc<Clock>,
    pub(super) monitor: Monitor,
    pub(super) outside: Handle,
    pub(super) point: Option<Point>,
    pub(super) renames: Renames,
    /// The first process's steps, up to the fault.
    pub(super) steps: Mutex<Vec<Step>>,
    pub(super) worlds: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    /// Fires after the verdict.
    pub(super) over: Cancellation,
}

/// How a process ended.
pub(super) enum End {
    Finished,
    Crashed,
    Failed(Failure),
    Panicked(String),
    Hung,
    Stuck,
}

/// What is known of a run once it is over.
pub(super) struct Ran {
    pub(super) steps: Vec<Step>,
    pub(super) finished: bool,
    pub(super) violations: Vec<Violation>,
    pub(super) stored_events: bool,
    pub(super) watched: BTreeSet<String>,
    pub(super) unwatched: BTreeSet<String>,
}

/// A process that has ended, and whose thread waits.
struct Corpse {
    release: mpsc::Sender<()>,
    /// `None` if it is stuck, and cannot be waited for.
    thread: Option<thread::JoinHandle<()>>,
}

pub(super) fn run(
    outside: &Handle,
    store: Arc<dyn SessionLog>,
    scenario: &Arc<Scenario>,
    point: Option<&Point>,
    patience: Duration,
    renames: &Renames,
) -> Result<Ran> {
    let has_presence = outside.block_on(store.presence())?.is_some();
    let run = Arc::new(Run {
        store,
        has_presence,
        clock: Arc::default(),
        monitor: Monitor::with_renames(renames.clone()),
        outside: outside.clone(),
        point: point.cloned(),
        renames: renames.clone(),
        steps: Mutex::default(),
        worlds: Mutex::default(),
        over: Cancellation::new(),
    });

    let (mut end, first) = live(&run, 0, scenario, patience)?;
    let mut corpses = vec![first];
    if run.point.is_some() && matches!(end, End::Crashed | End::Failed(_)) {
        run.clock.set(run.clock.now() + RESTART);
        let second;
        (end, second) = live(&run, 1, scenario, patience)?;
        corpses.push(second);
    }
    let mut verdict = run.outside.block_on(run.monitor.verdict(&*run.store));
    let own = complaint(&end, patience);
    let finished = own.is_none();
    if let Some(own) = own {
        // Whatever was left half done follows from this.
        verdict.violations.retain(|violation| violation.promise != Promise::RecoveryFinishes);
        verdict.violations.push(own);
    }
    let steps = run.steps.lock().clone();

    run.over.cancel(CancelReason::Shutdown);
    for Corpse { release, thread } in corpses {
        drop(release);
        // A destructor that panics now does so after the verdict.
        let _ = thread.map(thread::JoinHandle::join);
    }
    let Verdict { violations, stored_events, watched, unwatched, .. } = verdict;
    Ok(Ran { steps, finished, violations, stored_events, watched, unwatched })
}

/// Runs one process until it ends.
fn live(run: &Arc<Run>, restarts: u8, scenario: &Arc<Scenario>, patience: Duration) -> Result<(End, Corpse)> {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().map_err(not_started)?;
    let ((ended, end), (release, released)) = (mpsc::channel(), mpsc::channel());
    let (run, scenario) = (run.clone(), scenario.clone());
    let main = async move || {
        let process = Process::new(run.clone(), restarts, ended, released);
        let mut work = AssertUnwindSafe(async { scenario(process.clone()).await }).catch_unwind().boxed_local();
        // The work is only lent, so that a hung scenario is not dropped before the verdict either.
        let Ok(result) = run.over.guard(tokio::time::timeout(patience, &mut work)).await else { return };
        process.end(match result {
            Ok(Ok(Ok(()))) => End::Finished,
            Ok(Ok(Err(failure))) => End::Failed(failure),
            Ok(Err(panic)) => End::Panicked(text_of(&*panic)),
            Err(_) => End::Hung,
        });
    };
    let main = move || runtime.block_on(main());
    let thread = thread::Builder::new().name("scenario".into()).spawn(main).map_err(not_started)?;
    Ok(match end.recv_timeout(WATCHDOG) {
        Ok(end) => (end, Corpse { release, thread: Some(thread) }),
        Err(_) => (End::Stuck, Corpse { release, thread: None }),
    })
}

fn complaint(end: &End, patience: Duration) -> Option<Violation> {
    let (promise, seen) = match end {
        End::Finished | End::Crashed => return None,
        End::Panicked(text) => (Promise::Scenario, format!("the scenario panicked: {text}")),
        End::Failed(failure) => (Promise::RecoveryFinishes, format!("on a healthy store the scenario gave: {failure}")),
        End::Hung => (Promise::RecoveryFinishes, format!("the scenario had not returned after {patience:?}")),
        End::Stuck => {
            (Promise::RecoveryFinishes, format!("the scenario blocked or spun for {WATCHDOG:?} of real time"))
        }
    };
    Some(Violation { promise, seen })
}

fn text_of(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("see its output").to_owned()
}

pub(super) fn not_started(cause: io::Error) -> Error {
    let message = format!("a thread or a runtime could not be started: {cause}; check the process's limits");
    Error::new("explorer.failed", message).with_source(cause)
}
