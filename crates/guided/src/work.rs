//! The calls that start a task and that use the actuator.

use keelwork_core::{Error, Result, Timestamp, redact};
use serde_json::json;

use crate::book::{Dossier, Holder};
use crate::draft::{Conflicts, Draft};
use crate::index::MAX_TASKS;
use crate::refusal::{denied, fenced, limit, not_found, wrong_state};
use crate::running::Permit;
use crate::task::check_goal;
use crate::{
    ActError, Authorization, AuthorizationRequest, Finding, GuidedEvent, GuidedId, GuidedRef, GuidedTask, GuidedTasks,
    Observation, ObserveCall, OperationCall, OperationStatus, Proposal, Transition, TransitionKind,
};

impl GuidedTasks {
    /// Starts a task for an owner, once their pending cleanups are done.
    ///
    /// # Errors
    ///
    /// `task.busy` if they have an unfinished one, `task.denied` if the policy refuses the goal, and `task.invalid` if
    /// it is blank or has over 2,048 bytes.
    pub async fn create(&self, owner: impl Into<GuidedRef>, goal: impl Into<String>) -> Result<GuidedTask> {
        let target = owner.into();
        let goal = redact(&self.0.parts.secrets, goal.into());
        check_goal(&goal)?;
        self.require_healthy()?;
        self.detach(|tasks| async move {
            let (owner, parts) = (&target.owner, &tasks.0.parts);
            tasks.finish_cleanups(owner).await?;
            target.recheck().await?;
            let refused = || Error::new("task.denied", "the host does not allow this goal; ask for another");
            let request = AuthorizationRequest::new(owner.clone(), &goal);
            let mut allowed = tasks.ask_policy(parts.policy.authorize(request)).await?.ok_or_else(refused)?;
            allowed.capabilities = &allowed.capabilities & &parts.actuator.capabilities();
            target.recheck().await?;
            tasks.activate(owner, |holder| tasks.insert(&target, &goal, &allowed, holder)).await
        })
        .await
    }

    async fn insert(&self, target: &GuidedRef, goal: &str, allowed: &Authorization, by: Holder) -> Result<GuidedTask> {
        let (owner, mut conflicts) = (&target.owner, Conflicts::default());
        loop {
            let mut draft = match self.open_recovered(owner).await? {
                Some((draft, _)) => draft,
                None => Draft::create(&self.0.parts.log, owner).await?,
            };
            if draft.newest()?.is_some_and(|newest| newest.task.is_unfinished()) {
                return Err(Error::new("task.busy", "the owner has an unfinished task; finish or cancel it first"));
            }
            require_cleaned_up(&draft)?;
            if draft.book.tasks >= MAX_TASKS {
                return Err(limit(format!("the owner has had {MAX_TASKS} guided tasks; use another owner")));
            }
            let mut task = GuidedTask::new(owner.clone(), goal, allowed.clone(), draft.now())?;
            task.id = GuidedId::numbered(draft.book.tasks);
            if !task.is_authorized(draft.now()) {
                return Err(denied());
            }
            draft.file_newest().await?;
            let (event, mut dossier) = (GuidedEvent::of(&task, TransitionKind::Create, false), Dossier::new(task));
            draft.announce(&mut dossier, event);
            (draft.book.tasks, draft.book.newest) = (draft.book.tasks + 1, Some(json!(dossier)));
            self.extend_lease(&mut draft, by);
            self.require_healthy()?;
            if draft.save(&mut conflicts).await? {
                return Ok(dossier.task);
            }
        }
    }

    /// Has the actuator look, and stores what it saw.
    pub async fn observe(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        let target = target.into();
        self.detach(|tasks| async move {
            let (task, seen, _permit) = tasks.look(&target, GuidedTask::require_observable).await?;
            tasks.step(&task, Transition::Observe(seen)).await
        })
        .await
    }

    /// Makes a paused task active in this runtime, on a new observation, once the pending cleanups are done.
    pub async fn resume(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        let target = target.into();
        self.detach(|tasks| async move {
            tasks.finish_cleanups(&target.owner).await?;
            target.recheck().await?;
            let (task, seen, permit) = tasks.look(&target, GuidedTask::require_resumable).await?;
            // The driver may begin at once.
            drop(permit);
            let (tasks, paused, seen) = (&tasks, &GuidedRef::from(&task), &seen);
            let commit = |holder| {
                tasks.edit(paused, move |draft, dossier| {
                    tasks.require_healthy()?;
                    require_cleaned_up(draft)?;
                    draft.step(dossier, Transition::Resume(seen.clone()))?;
                    tasks.extend_lease(draft, holder);
                    Ok(())
                })
            };
            tasks.activate(&task.owner, commit).await
        })
        .await
    }

    async fn look(
        &self,
        target: &GuidedRef,
        require: fn(&GuidedTask) -> Result<()>,
    ) -> Result<(GuidedTask, Observation, Permit)> {
        let (task, now) = self.ready(target).await?;
        require(&task)?;
        let permit = self.permit(task.id, task.epoch)?;
        self.require_authorized(&task, now).await?;
        let call = ObserveCall { task: task.clone(), cancellation: permit.abort.clone() };
        let seen = permit.read(&task, self.0.parts.actuator.observe(call)).await?;
        self.require_authorized(&task, now).await?;
        target.recheck().await?;
        Ok((task, seen, permit))
    }

    /// Commits the proposal as prepared and then as dispatched, has the actuator carry it out, and commits the result.
    ///
    /// The task that it returns is active, or blocked if the outcome is unknown.
    ///
    /// # Errors
    ///
    /// `task.fenced` if the task was stopped meanwhile: the result is then thrown away, even a success.
    pub async fn act(&self, target: impl Into<GuidedRef>, proposal: Proposal) -> Result<GuidedTask> {
        let target = target.into();
        self.detach(|tasks| async move {
            let (task, now) = tasks.ready(&target).await?;
            // The reducer's reasons come before the policy is troubled.
            task.apply(Transition::Prepare(proposal.clone()), now)?;
            let permit = tasks.permit(task.id, task.epoch)?;
            let done = tasks.carry_out(&task, proposal, &permit).await;
            drop(permit);
            match done.as_ref().map_err(Error::code) {
                Err("task.fenced") => tasks.start_cleanups(&task.owner),
                // What is stored is in doubt. Without its hold, the task is recovered by whoever next comes to it.
                Err(code) if !code.starts_with("task.") => tasks.release(task.id, task.epoch + 1),
                _ => {}
            }
            done
        })
        .await
    }

    async fn carry_out(&self, task: &GuidedTask, proposal: Proposal, permit: &Permit) -> Result<GuidedTask> {
        let id = proposal.id.clone();
        self.require_authorized(task, task.updated_at).await?;
        let task = self.step(task, Transition::Prepare(proposal.clone())).await?;
        self.require_authorized(&task, task.updated_at).await?;
        let task = self.step(&task, Transition::Dispatch(id.clone())).await?;

        let call = self.operation_call(&task, proposal, permit);
        let answer = if permit.abort.is_cancelled() {
            Ok(Err(ActError::NotDispatched))
        } else {
            permit.supervise(&task, self.0.parts.actuator.act(call)).await
        };
        let finding = match answer.unwrap_or_else(|error| Err(error.into())) {
            Ok(finding) => finding,
            Err(ActError::NotDispatched) => Finding::Failed("not-dispatched".into()),
            Err(ActError::Unknown(error)) => {
                tracing::warn!(task = %task.id, operation = %id, %error, "an operation's outcome is unknown");
                Finding::Unknown
            }
        };
        self.step(&task, Transition::Result(id, finding)).await.map_err(fenced_if_moved)
    }

    /// Has the actuator read back an unknown operation, and stores the answer. It changes nothing outside, and never
    /// resumes the task.
    ///
    /// It commits a recover first, so it adds two revisions, and two epochs if the operation is resolved or else one.
    ///
    /// # Errors
    ///
    /// `task.wrong_state` with no unknown operation, and `task.denied` once the authorization has ended.
    pub async fn reconcile(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        let target = target.into();
        self.detach(|tasks| async move {
            tasks.require_healthy()?;
            tasks.finish_cleanups(&target.owner).await?;
            let (draft, _) = tasks.open_recovered(&target.owner).await?.ok_or_else(not_found)?;
            let task = draft.find(&target).await?.task;
            let unknown = task.operation.clone().filter(|operation| operation.status == OperationStatus::Unknown);
            let proposal =
                unknown.ok_or_else(|| wrong_state("the task has no unknown operation; read it again"))?.proposal;
            tasks.require_authorized(&task, draft.now()).await?;

            let permit = tasks.permit(task.id, task.epoch + 1)?;
            let task = tasks.step(&task, Transition::Recover).await?;
            tasks.release(task.id, task.epoch);
            let (id, call) = (proposal.id.clone(), tasks.operation_call(&task, proposal, &permit));
            let finding = match permit.read(&task, tasks.0.parts.actuator.read_back(call)).await {
                Ok(finding) => finding,
                Err(error) => {
                    tracing::warn!(task = %task.id, operation = %id, %error, "an operation was not read back");
                    Finding::Unknown
                }
            };
            tasks.require_unmoved(&task).await.map_err(fenced_if_moved)?;
            tasks.step(&task, Transition::Reconcile(id, finding)).await.map_err(fenced_if_moved)
        })
        .await
    }

    fn operation_call(&self, task: &GuidedTask, proposal: Proposal, permit: &Permit) -> OperationCall {
        let (tasks, seen) = (self.clone(), task.clone());
        let mut call = OperationCall::new(task.clone(), proposal, move || {
            let (tasks, task) = (tasks.clone(), seen.clone());
            async move {
                let dispatched = task.operation.as_ref().filter(|it| it.status == OperationStatus::Dispatched);
                let now = tasks.require_unmoved(&task).await;
                now.is_ok_and(|now| dispatched.is_none_or(|it| task.check_proposal(&it.proposal, now).is_ok()))
            }
        });
        call.cancellation = permit.abort.clone();
        call
    }

    /// The task, if this runtime may work on it, and the store's time.
    pub(crate) async fn ready(&self, target: &GuidedRef) -> Result<(GuidedTask, Timestamp)> {
        self.require_healthy()?;
        let (draft, _) = self.open_recovered(&target.owner).await?.ok_or_else(not_found)?;
        let task = draft.find(target).await?.task;
        self.require_not_held_elsewhere(&draft, &task)?;
        Ok((task, draft.now()))
    }

    async fn step(&self, task: &GuidedTask, transition: Transition) -> Result<GuidedTask> {
        self.yield_to_stops(&task.owner).await?;
        self.edit(&task.into(), |draft, dossier| draft.step(dossier, transition.clone())).await
    }
}

/// A control may have come between the wait for cleanups and the commit.
fn require_cleaned_up(draft: &Draft) -> Result<()> {
    if draft.book.cleanups.is_empty() {
        return Ok(());
    }
    Err(Error::new("task.busy", "a cleanup is pending; try again").with_retryable(true))
}

fn fenced_if_moved(error: Error) -> Error {
    if error.code() == "task.conflict" { fenced() } else { error }
}
