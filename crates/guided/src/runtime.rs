//! The runtime: what it is made of, and what all its calls share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use keelwork_core::log::{Durability, SessionLog};
use keelwork_core::{Error, Owner, Result, SecretSource, Timestamp, Unique, catch_panic};
use keelwork_durable::{Leases, Worker};
use parking_lot::Mutex;

use crate::cleanups::Drain;
use crate::driver::Driver;
use crate::errors::{cut_off, denied, storage_uncertain};
use crate::lease::{Hold, HoldId};
use crate::running::Running;
use crate::store::Store;
use crate::{Actuator, GuidedId, GuidedPolicy, GuidedRef, GuidedTask, GuidedVerdict};

/// The settings of a [`GuidedTasks`].
#[must_use]
pub struct GuidedBuilder {
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
    pub(crate) log: Arc<dyn SessionLog>,
    pub(crate) worker: Worker,
    pub(crate) actuator: Arc<dyn Actuator>,
    pub(crate) policy: Arc<dyn GuidedPolicy>,
    pub(crate) driver: Option<Driver>,
    pub(crate) lease: Duration,
    pub(crate) call_timeout: Duration,
    pub(crate) cleanup_timeout: Duration,
    allow_volatile: bool,
}

impl GuidedBuilder {
    /// Spawns `drive` whenever this runtime has created or resumed a task, to observe, plan and act.
    ///
    /// After a stop its next call with that task fails, which should end it. If it fails or panics while the task
    /// runs, the task is paused. If it returns `Ok`, as it may after presenting a choice, the task stays as it is.
    pub fn driver<F>(self, drive: impl Fn(GuidedTasks, GuidedTask) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { driver: Some(Arc::new(move |tasks, task| Box::pin(drive(tasks, task)))), ..self }
    }

    /// Sets how long a silent process keeps its tasks: at least a second. The default is 60 s, renewed every 20 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.max(Duration::from_secs(1)), ..self }
    }

    /// Sets how long the actuator may take to observe, act or read back. The default is five minutes.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        Self { call_timeout, ..self }
    }

    /// Sets how long one cleanup may take, with the wait for aborted work to stop. The default is 30 s.
    pub fn cleanup_timeout(self, cleanup_timeout: Duration) -> Self {
        Self { cleanup_timeout, ..self }
    }

    /// Has the secrets of `source` redacted from goals before they are stored.
    pub fn secrets(mut self, source: Arc<dyn SecretSource>) -> Self {
        self.secrets.push(source);
        self
    }

    /// Accepts a store in memory, for tests.
    pub fn allow_volatile(self) -> Self {
        Self { allow_volatile: true, ..self }
    }

    /// The runtime.
    ///
    /// # Errors
    ///
    /// `task.store_not_durable` if the store's commits do not survive a power cut.
    pub fn build(self) -> Result<GuidedTasks> {
        let durability = self.log.durability();
        if durability != Durability::Synced && !(durability == Durability::Volatile && self.allow_volatile) {
            let message = format!(
                "the store is {durability:?}, so it could forget an operation that has run; use one that syncs each commit"
            );
            return Err(Error::new("task.store_not_durable", message));
        }
        Ok(GuidedTasks(Arc::new(Inner {
            store: Store::new(self.log.clone()),
            leases: self.worker.leases(self.log.clone()),
            settings: self,
            poisoned: AtomicBool::new(false),
            holds: Mutex::default(),
            running: Mutex::default(),
            drains: Mutex::default(),
            stops: Mutex::default(),
        })))
    }
}

/// Runs guided tasks on a store that other processes may share. Clones are the same runtime.
///
/// It needs Tokio. A call that changes a task goes on to its end even if its future is dropped.
///
/// # Errors
///
/// A call about a task may give `task.not_found`, which another owner's is too, `task.conflict` if its
/// [target](GuidedRef) names another revision, or an error of the store. One that changes the task may also give those of
/// [`GuidedTask::apply`], and `task.storage_uncertain` if a stop [could not be stored](Self::is_poisoned).
///
/// # Time
///
/// Time is the store's, and never earlier than the task's last update: a clock that steps back cannot block a stop, but
/// after a jump forward new proposals may look expired. `propose` gives five minutes from the last transition.
///
/// A proposal that has expired, or names another epoch, observation or input revision, is `task.stale_action`. If the
/// task was stopped while the actuator worked, its answer is thrown away, even a success, and the error is
/// `task.fenced`.
///
/// # Cleanups
///
/// A task's cleanups are stored, and run in order once this runtime's aborted work has stopped. If the stop cut short an
/// operation of another live process, that process cleans up. Otherwise any process on the store may do it, so every
/// process's actuator must be able to reach the device. A cleanup can run twice, and one that has not begun gives way
/// to a later one with the same reason.
///
/// `create`, `resume` and `reconcile` call [`finish_cleanups`](Self::finish_cleanups) first. A recovery queues no
/// cleanup; the next stop does.
///
/// A stop that meets `store.corrupt`, `store.newer_format` or `session.contended` aborts only its owner's work.
///
/// # Recovery
///
/// [`reconcile`](Self::reconcile) commits a recover, calls the actuator's `read_back`, checks authorization, revision
/// and epoch again, and commits the answer. It never resumes. Reads recover nothing.
///
/// # Choices
///
/// A choice puts a question with fixed answers to the person. `offer` opens one on an active task, for ten minutes. Its
/// id is a 128-bit digest of the task, owner, epoch, authorization, context and whole prompt, so an identical offer
/// gives the same choice, and does not renew it. `present` also makes it the task's one presented choice, after which
/// the one before cannot be answered unless it is presented again. No route and no tool can offer or present a choice.
///
/// `answer` takes one of the offered values, and the choice goes from pending to claimed, committed and completed. Your
/// executor runs after the commit, and returns a receipt. It should act with `chosen.propose(..)`, whose operation id
/// derives from the choice's and whose expiry allows for the time that the person took. In any runtime but the one that
/// holds the task, an open choice is `task.busy`.
///
/// | Case | Result |
/// | --- | --- |
/// | The same answer again | The choice: completed with its receipt, or in progress. A claim older than 30 s is taken again. |
/// | Another answer | `task.choice_conflict` |
/// | An open choice after a pause, a restart or a newer presented one, or on an inactive task | `task.choice_stale` |
/// | After ten minutes | `task.choice_expired` |
/// | The executor fails or its process dies | It stays committed and never runs again. `reconcile_choice` gives it its receipt. |
///
/// # Storage
///
/// Each task is a document in the store, and so is each choice and each task's evidence log. No call but `history`
/// costs more for an owner who has had many tasks, and renewing a lease adds nothing to what is stored.
///
/// # Limits
///
/// | What | Limit |
/// | --- | --- |
/// | A goal | 2,048 bytes |
/// | An observation, a proposal's arguments, an offer, an entry of evidence | 8 KiB of JSON each |
/// | A task | 1,000 operations, 128 entries of evidence, 256 choices in an epoch; no work past revision 100,000 |
/// | An offer | 32 options |
/// | A page | 128 events |
/// | `history` | 100,000 records and 64 MiB; more is refused, never cut |
/// | An owner | 2³² tasks, [pruned](GuidedTasks::prune) ones included |
/// | The lease (`lease`) | 60 s, renewed every 20 s |
/// | A call of the actuator (`call_timeout`) | 5 minutes, and 5 s more after its abort |
/// | A stop's wait for the store | 10 s for each call, after the owner's earlier stops |
/// | A cleanup (`cleanup_timeout`) | 30 s |
/// | Pending cleanups | 6 for a task |
#[derive(Clone)]
pub struct GuidedTasks(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) settings: GuidedBuilder,
    pub(crate) store: Store,
    pub(crate) leases: Leases,
    pub(crate) poisoned: AtomicBool,
    pub(crate) holds: Mutex<HashMap<HoldId, Hold>>,
    pub(crate) running: Mutex<HashMap<GuidedId, Running>>,
    /// The latest pass over each owner's cleanups, while one is under way.
    pub(crate) drains: Mutex<HashMap<Owner, (Unique, Drain)>>,
    /// The queue of each owner for whom a stop is under way.
    pub(crate) stops: Mutex<HashMap<Owner, Arc<tokio::sync::Mutex<()>>>>,
}

impl GuidedTasks {
    /// Begins a runtime that keeps its tasks in `log`, acts through `actuator` and obeys `policy`.
    pub fn builder(log: Arc<dyn SessionLog>, actuator: impl Actuator, policy: impl GuidedPolicy) -> GuidedBuilder {
        GuidedBuilder {
            log,
            worker: Worker::default(),
            actuator: Arc::new(actuator),
            policy: Arc::new(policy),
            driver: None,
            secrets: Vec::new(),
            lease: Duration::from_secs(60),
            call_timeout: Duration::from_secs(300),
            cleanup_timeout: Duration::from_secs(30),
            allow_volatile: false,
        }
    }

    /// The task as it is now, whichever revision `target` names. It writes nothing.
    pub async fn get(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        Ok(self.0.store.latest(target).await?.task)
    }

    /// The owner's unfinished task. It writes nothing.
    pub async fn current(&self, owner: &Owner) -> Result<Option<GuidedTask>> {
        let Some(newest) = self.0.store.newest(owner).await? else { return Ok(None) };
        newest.value.unfinished_task(&newest.head.header.key)
    }

    /// Whether a stop could not be stored. The runtime then refuses all work, and must be replaced.
    pub fn is_poisoned(&self) -> bool {
        self.0.poisoned.load(Ordering::SeqCst)
    }

    pub(crate) fn require_healthy(&self) -> Result<()> {
        if self.is_poisoned() { Err(storage_uncertain()) } else { Ok(()) }
    }

    /// Refuses unless the stored authorization stands at `now`, and the policy agrees.
    pub(crate) async fn require_authorized(&self, task: &GuidedTask, now: Timestamp) -> Result<()> {
        if !task.is_authorized(now) {
            return Err(denied());
        }
        match self.ask_policy(self.0.settings.policy.check_authorization(task)).await? {
            GuidedVerdict::Allow => self.require_healthy(),
            GuidedVerdict::Refuse(reason) => {
                Err(Error::new("task.denied", format!("the host does not allow the task to go on: {reason}")))
            }
        }
    }

    pub(crate) async fn ask_policy<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.0.settings.call_timeout, catch_panic(question)).await {
            Ok(answer) => answer.unwrap_or_else(|| Err(Error::panicked("task.unexpected", "the policy"))),
            Err(_) => Err(Error::new("task.unexpected", "the policy did not answer in time; check what it waits for")),
        }
    }

    /// Runs `work` on a task of its own, so that a caller who leaves cannot cut it between two commits.
    pub(crate) async fn detach<T, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        tokio::spawn(work(self.clone())).await.unwrap_or_else(|_| Err(cut_off()))
    }
}

impl fmt::Debug for GuidedBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuidedBuilder").field("lease", &self.lease).finish_non_exhaustive()
    }
}

impl fmt::Debug for GuidedTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuidedTasks").field("is_poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}
