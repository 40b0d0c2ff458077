//! The runtime: what it is made of, and what all its calls share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use keelwork_core::log::{Durability, SessionLog};
use keelwork_core::{Error, Owner, Result, Timestamp, Unique, catch_panic};
use parking_lot::Mutex;

use super::book::Dossier;
use super::draft::{Conflicts, Draft};
use super::driver::Driver;
use super::hold::Hold;
use super::refusal::{denied, not_found, storage_uncertain};
use super::running::Running;
use super::settle::Drain;
use super::{Actuator, GuidedId, GuidedPolicy, GuidedRef, GuidedTask};

/// The settings of a [`GuidedTasks`].
#[must_use]
pub struct GuidedBuilder {
    pub(super) log: Arc<dyn SessionLog>,
    pub(super) actuator: Arc<dyn Actuator>,
    pub(super) policy: Arc<dyn GuidedPolicy>,
    pub(super) driver: Option<Driver>,
    pub(super) lease: Duration,
    pub(super) call_timeout: Duration,
    pub(super) cleanup_timeout: Duration,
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
        let (poisoned, holds, running, drains, stops) = Default::default();
        Ok(GuidedTasks(Arc::new(Inner { parts: self, id: Unique::random(), poisoned, holds, running, drains, stops })))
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
#[derive(Clone)]
pub struct GuidedTasks(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) parts: GuidedBuilder,
    pub(super) id: Unique,
    pub(super) poisoned: AtomicBool,
    /// By claim.
    pub(super) holds: Mutex<HashMap<Unique, Hold>>,
    pub(super) running: Mutex<HashMap<GuidedId, Running>>,
    pub(super) drains: Mutex<HashMap<Owner, (Unique, Drain)>>,
    /// The queue of each owner for whom a stop is under way.
    pub(super) stops: Mutex<HashMap<Owner, Arc<tokio::sync::Mutex<()>>>>,
}

impl GuidedTasks {
    /// Begins a runtime that keeps its tasks in `log`, acts through `actuator` and obeys `policy`.
    pub fn builder(log: Arc<dyn SessionLog>, actuator: impl Actuator, policy: impl GuidedPolicy) -> GuidedBuilder {
        GuidedBuilder {
            log,
            actuator: Arc::new(actuator),
            policy: Arc::new(policy),
            driver: None,
            lease: Duration::from_secs(60),
            call_timeout: Duration::from_secs(300),
            cleanup_timeout: Duration::from_secs(30),
            allow_volatile: false,
        }
    }

    /// The task as it is now, whichever revision `target` names. It writes nothing.
    pub async fn get(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        Ok(self.load(&target.into().at_any_revision()).await?.1.task)
    }

    /// The owner's unfinished task. It writes nothing.
    pub async fn current(&self, owner: &Owner) -> Result<Option<GuidedTask>> {
        let Some(draft) = self.open(owner).await? else { return Ok(None) };
        Ok(draft.newest()?.map(|dossier| dossier.task).filter(GuidedTask::is_unfinished))
    }

    /// Whether a stop could not be stored. The runtime then refuses all work, and must be replaced.
    pub fn is_poisoned(&self) -> bool {
        self.0.poisoned.load(Ordering::SeqCst)
    }

    pub(super) fn require_healthy(&self) -> Result<()> {
        if self.is_poisoned() { Err(storage_uncertain()) } else { Ok(()) }
    }

    pub(super) async fn open(&self, owner: &Owner) -> Result<Option<Draft>> {
        Draft::open(&self.0.parts.log, owner).await
    }

    pub(super) async fn load(&self, target: &GuidedRef) -> Result<(Draft, Dossier)> {
        let draft = self.open(&target.owner).await?.ok_or_else(not_found)?;
        let dossier = draft.find(target).await?;
        Ok((draft, dossier))
    }

    /// Commits what `rule` makes of the task as it is.
    pub(super) async fn edit(
        &self,
        target: &GuidedRef,
        rule: impl Fn(&mut Draft, &mut Dossier) -> Result<()>,
    ) -> Result<GuidedTask> {
        let mut conflicts = Conflicts::default();
        loop {
            let (mut draft, mut dossier) = self.load(target).await?;
            rule(&mut draft, &mut dossier)?;
            if draft.save_with(&dossier, &mut conflicts).await? {
                return Ok(dossier.task);
            }
        }
    }

    /// Refuses unless the stored authorization stands at `now`, and the policy agrees.
    pub(super) async fn require_authorized(&self, task: &GuidedTask, now: Timestamp) -> Result<()> {
        if !task.is_authorized(now) || !self.ask_policy(self.0.parts.policy.is_authorized(task)).await? {
            return Err(denied());
        }
        self.require_healthy()
    }

    pub(super) async fn ask_policy<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.0.parts.call_timeout, catch_panic(question)).await {
            Ok(answer) => answer.unwrap_or_else(|| Err(Error::panicked("task.unexpected", "the policy"))),
            Err(_) => Err(Error::new("task.unexpected", "the policy did not answer in time; check what it waits for")),
        }
    }

    /// Runs `work` on a task of its own, so that a caller who leaves cannot cut it between two commits.
    pub(super) async fn detach<T, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        tokio::spawn(work(self.clone())).await.unwrap_or_else(|_| Err(cut_off()))
    }
}

pub(super) fn cut_off() -> Error {
    Error::new("task.unexpected", "the call panicked, or its runtime is stopping; read the task again")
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
