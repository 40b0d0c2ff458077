//! The calls that start a task and that use the actuator.

use keelwork_core::{Error, Owner, Result};
use keelwork_support::redaction::redact;

use crate::document::{Edit, TaskDocument, task_key, task_number};
use crate::errors::{denied, fenced, limit, wrong_state};
use crate::running::Permit;
use crate::store::Loaded;
use crate::task::check_goal;
use crate::{
    ActError, Authorization, AuthorizationRequest, Finding, GuidedId, GuidedRef, GuidedTask, GuidedTasks, Observation,
    ObserveCall, OperationCall, OperationStatus, Proposal, Transition,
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
        let goal = redact(&self.0.settings.secrets, goal.into());
        check_goal(&goal)?;
        self.require_healthy()?;
        self.detach(|tasks| async move {
            let owner = &target.owner;
            let settings = &tasks.0.settings;
            tasks.finish_cleanups(owner).await?;
            target.recheck().await?;
            let refused = || Error::new("task.denied", "the host does not allow this goal; ask for another");
            let request = AuthorizationRequest::new(owner.clone(), &goal);
            let mut allowed = tasks.ask_policy(settings.policy.authorize(request)).await?.ok_or_else(refused)?;
            allowed.capabilities = &allowed.capabilities & &settings.actuator.capabilities();
            target.recheck().await?;
            tasks.insert(owner, &goal, &allowed).await
        })
        .await
    }

    async fn insert(&self, owner: &Owner, goal: &str, allowed: &Authorization) -> Result<GuidedTask> {
        self.recover(owner).await?;
        let number = self.next_number(owner).await?;
        let key = task_key(owner, number)?;
        let claim = self.0.leases.claim().await;
        let creation = self.0.store.tasks.change(&key, |draft| {
            self.require_healthy()?;
            if draft.value.as_ref().is_some_and(|document| !document.is_placeholder) {
                return Err(has_unfinished_task());
            }
            let now = draft.now();
            let mut task = GuidedTask::new(owner.clone(), goal, allowed.clone(), now)?;
            task.id = GuidedId::numbered(number);
            // Until the document's session exists, `now` is this machine's clock and the draft is not stored.
            if draft.head().is_some() && !task.is_authorized(now) {
                return Err(denied());
            }
            TaskDocument::create(draft, &task, self.lease_from(&claim, now));
            Ok(task)
        });
        let task = creation.await?;
        self.hold(&task, claim);
        self.start_driver(&task);
        Ok(task)
    }

    /// The number of the owner's next task, if they may start one.
    async fn next_number(&self, owner: &Owner) -> Result<u32> {
        let Some(newest) = self.0.store.newest(owner).await? else { return Ok(0) };
        let key = &newest.head.header.key;
        if newest.value.is_placeholder {
            return task_number(key);
        }
        if newest.value.unfinished_task(key)?.is_some() {
            return Err(has_unfinished_task());
        }
        require_cleaned_up(&newest.value)?;
        task_number(key)?
            .checked_add(1)
            .ok_or_else(|| limit("the owner has had too many guided tasks; use another owner"))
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
            let claim = tasks.0.leases.claim().await;
            let resume = |edit: &mut Edit<'_>| {
                tasks.require_healthy()?;
                require_cleaned_up(edit.document)?;
                edit.document.lease = Some(tasks.lease_from(&claim, edit.now));
                edit.apply(Transition::Resume(seen.clone()))
            };
            let task = tasks.0.store.edit(&GuidedRef::from(&task), resume).await?;
            tasks.hold(&task, claim);
            tasks.start_driver(&task);
            Ok(task)
        })
        .await
    }

    async fn look(
        &self,
        target: &GuidedRef,
        require: fn(&GuidedTask) -> Result<()>,
    ) -> Result<(GuidedTask, Observation, Permit)> {
        let Loaded { head, task, .. } = self.load_for_work(target).await?;
        require(&task)?;
        let permit = self.permit(&task, task.epoch)?;
        self.require_authorized(&task, head.now).await?;
        let call = ObserveCall { task: task.clone(), cancellation: permit.abort.clone() };
        let seen = permit.read(&task, self.0.settings.actuator.observe(call)).await?;
        self.require_authorized(&task, head.now).await?;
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
            let Loaded { head, task, .. } = tasks.load_for_work(&target).await?;
            // The reducer's reasons come before the policy is troubled.
            task.apply(Transition::Prepare(proposal.clone()), head.now)?;
            let permit = tasks.permit(&task, task.epoch)?;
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
            permit.supervise(&task, self.0.settings.actuator.act(call)).await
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
            let Loaded { head, task, .. } = tasks.load_recovered(&target).await?;
            let unknown = task.operation.clone().filter(|operation| operation.status == OperationStatus::Unknown);
            let proposal = unknown
                .ok_or_else(|| wrong_state("no operation has an unknown outcome; read the task again"))?
                .proposal;
            tasks.require_authorized(&task, head.now).await?;

            let permit = tasks.permit(&task, task.epoch + 1)?;
            let task = tasks.step(&task, Transition::Recover).await?;
            tasks.release(task.id, task.epoch);
            let id = proposal.id.clone();
            let call = tasks.operation_call(&task, proposal, &permit);
            let finding = match permit.read(&task, tasks.0.settings.actuator.read_back(call)).await {
                Ok(finding) => finding,
                Err(error) => {
                    tracing::warn!(
                        task = %task.id, operation = %id, %error,
                        "could not read back an operation's outcome"
                    );
                    Finding::Unknown
                }
            };
            tasks.require_unmoved(&task).await.map_err(fenced_if_moved)?;
            tasks.step(&task, Transition::Reconcile(id, finding)).await.map_err(fenced_if_moved)
        })
        .await
    }

    fn operation_call(&self, task: &GuidedTask, proposal: Proposal, permit: &Permit) -> OperationCall {
        let tasks = self.clone();
        let seen = task.clone();
        let mut call = OperationCall::new(task.clone(), proposal, move || {
            let tasks = tasks.clone();
            let task = seen.clone();
            async move {
                let dispatched = task.operation.as_ref().filter(|it| it.status == OperationStatus::Dispatched);
                let now = tasks.require_unmoved(&task).await;
                now.is_ok_and(|now| dispatched.is_none_or(|it| task.check_proposal(&it.proposal, now).is_ok()))
            }
        });
        call.cancellation = permit.abort.clone();
        call
    }

    /// The task, if this runtime may work on it.
    pub(crate) async fn load_for_work(&self, target: &GuidedRef) -> Result<Loaded> {
        self.require_healthy()?;
        let loaded = self.load_recovered(target).await?;
        self.require_not_held_elsewhere(&loaded)?;
        Ok(loaded)
    }

    async fn step(&self, task: &GuidedTask, transition: Transition) -> Result<GuidedTask> {
        self.yield_to_stops(&task.owner).await?;
        self.0.store.edit(&task.into(), |edit| edit.apply(transition.clone())).await
    }
}

fn has_unfinished_task() -> Error {
    Error::new("task.busy", "the owner has an unfinished task; finish or cancel it first")
}

/// A stop may have come between the wait for cleanups and the commit.
fn require_cleaned_up(document: &TaskDocument) -> Result<()> {
    if document.cleanups.is_empty() {
        return Ok(());
    }
    Err(Error::new("task.busy", "a cleanup is pending; try again").with_retryable(true))
}

fn fenced_if_moved(error: Error) -> Error {
    if error.code() == "task.conflict" { fenced() } else { error }
}
