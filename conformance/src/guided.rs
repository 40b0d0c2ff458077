//! What an [`Actuator`] of guided tasks promises.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use keelwork_core::{CancelReason, Grant, Key, Owner, Result, Timestamp, async_trait};
use keelwork_guided::{
    ActError, Actuator, Authorization, Cleanup, CleanupReason, Finding, GuidedTask, ObserveCall, OperationCall,
    Proposal, Transition,
};
use serde_json::Value;

use crate::{Checked, Failure};

kit! { $ actuator_tests, guided::kit, dyn Subject;
    observations_advance: "Each observation is newer than the task's last, also after a restart, and changes nothing.",
    action_has_one_effect: "A current action has its effect once, and succeeds with a proper evidence reference.",
    stale_action_has_no_effect: "An action that is no longer current has no effect, and is reported as not dispatched.",
    aborted_action_has_no_effect: "An action that was aborted before it began has no effect, and does not succeed.",
    read_back_tells_the_truth: "Reading back changes nothing, and never contradicts what happened.",
    read_back_settles needs read_back: "After a restart, reading back proves an effect that happened and one that did not.",
    cleanup_can_be_repeated: "A cleanup succeeds for each reason, again and after a restart, and has no effect.",
}

/// An actuator under test, on a world of its own in which nothing has happened.
#[async_trait]
pub trait Subject: Send + Sync + 'static {
    /// The actuator as a newly started process would have it.
    async fn open(&self) -> Result<Arc<dyn Actuator>>;

    /// The capability and the arguments of an action that succeeds, and has one effect that can be counted.
    fn action(&self) -> (Grant, Value);

    /// How often that effect has happened, as the world itself tells.
    async fn effects(&self) -> Result<usize>;
}

async fn observe(actuator: &dyn Actuator, task: &GuidedTask) -> Checked<GuidedTask> {
    let seen = actuator.observe(ObserveCall::new(task.clone())).await?;
    Ok(task.apply(Transition::Observe(seen), Timestamp::now())?.0)
}

async fn observed(actuator: &dyn Actuator) -> Checked<GuidedTask> {
    let allowed = Authorization::new(Key::random(), actuator.capabilities());
    observe(actuator, &GuidedTask::new(Owner::new("ada")?, "Check the actuator", allowed, Timestamp::now())?).await
}

/// An actuator, and a task that waits for it to carry out the subject's action.
struct Dispatched {
    actuator: Arc<dyn Actuator>,
    task: GuidedTask,
    proposal: Proposal,
}

impl Dispatched {
    async fn new(subject: &dyn Subject) -> Checked<Self> {
        let (actuator, (capability, arguments)) = (subject.open().await?, subject.action());
        let task = observed(&*actuator).await?;
        let proposal = task.propose(Key::random(), capability, arguments);
        let (task, _) = task.apply(Transition::Prepare(proposal.clone()), Timestamp::now())?;
        let (task, _) = task.apply(Transition::Dispatch(proposal.id.clone()), Timestamp::now())?;
        Ok(Self { actuator, task, proposal })
    }

    fn call(&self, is_current: bool) -> OperationCall {
        OperationCall::new(self.task.clone(), self.proposal.clone(), move || async move { is_current })
    }

    async fn act(&self, call: OperationCall) -> Checked<Finding> {
        self.actuator.act(call).await.map_err(|error| Failure::new(format!("the action gave {error:?}")))
    }

    /// What a restarted process reads back.
    async fn read_back(&self, subject: &dyn Subject) -> Checked<Finding> {
        let (task, _) = self.task.apply(Transition::Recover, Timestamp::now())?;
        let call = OperationCall::new(task, self.proposal.clone(), || async { true });
        Ok(subject.open().await?.read_back(call).await?)
    }
}

fn is_reference(text: &str) -> bool {
    Key::new(text).is_ok() && !text.trim().is_empty()
}

async fn observations_advance(subject: &dyn Subject) -> Checked {
    let actuator = subject.open().await?;
    let task = observe(&*actuator, &observed(&*actuator).await?).await?;
    observe(&*subject.open().await?, &task).await?;
    ensure_eq!(subject.effects().await?, 0, "the count of effects");
    Ok(())
}

async fn action_has_one_effect(subject: &dyn Subject) -> Checked {
    let (it, asked) = (Dispatched::new(subject).await?, Arc::new(AtomicUsize::new(0)));
    let counter = asked.clone();
    let call = OperationCall::new(it.task.clone(), it.proposal.clone(), move || {
        counter.fetch_add(1, SeqCst);
        async { true }
    });
    let finding = it.act(call).await?;
    ensure!(matches!(&finding, Finding::Succeeded(text) if is_reference(text)), "the finding is {finding:?}");
    ensure_eq!(subject.effects().await?, 1, "the count of effects");
    ensure!(asked.load(SeqCst) > 0, "it never called `ensure_current`");
    Ok(())
}

async fn stale_action_has_no_effect(subject: &dyn Subject) -> Checked {
    let it = Dispatched::new(subject).await?;
    let answer = it.actuator.act(it.call(false)).await;
    ensure_eq!(subject.effects().await?, 0, "the count of effects");
    ensure!(matches!(answer, Err(ActError::NotDispatched)), "the answer is {answer:?}");
    Ok(())
}

async fn aborted_action_has_no_effect(subject: &dyn Subject) -> Checked {
    let it = Dispatched::new(subject).await?;
    let call = it.call(true);
    call.cancellation.cancel(CancelReason::Requested);
    let answer = it.actuator.act(call).await;
    ensure_eq!(subject.effects().await?, 0, "the count of effects");
    ensure!(!matches!(answer, Ok(Finding::Succeeded(_))), "the answer is {answer:?}");
    Ok(())
}

/// What is read back of an action that was carried out, and of one that never reached the actuator.
async fn findings(subject: &dyn Subject) -> Checked<(Finding, Finding)> {
    let done = Dispatched::new(subject).await?;
    done.act(done.call(true)).await?;
    let before = subject.effects().await?;
    let findings = (done.read_back(subject).await?, Dispatched::new(subject).await?.read_back(subject).await?);
    ensure_eq!(subject.effects().await?, before, "the count of effects after reading back");
    Ok(findings)
}

async fn read_back_tells_the_truth(subject: &dyn Subject) -> Checked {
    let (done, undone) = findings(subject).await?;
    ensure!(!matches!(done, Finding::Failed(_)), "an action that had its effect is read back as {done:?}");
    ensure!(!matches!(undone, Finding::Succeeded(_)), "an action that never ran is read back as {undone:?}");
    Ok(())
}

async fn read_back_settles(subject: &dyn Subject) -> Checked {
    let (done, undone) = findings(subject).await?;
    ensure!(matches!(&done, Finding::Succeeded(text) if is_reference(text)), "an effect is read back as {done:?}");
    ensure!(matches!(&undone, Finding::Failed(text) if is_reference(text)), "no effect is read back as {undone:?}");
    Ok(())
}

async fn cleanup_can_be_repeated(subject: &dyn Subject) -> Checked {
    use CleanupReason::{Cancel, Close, Complete, Pause, Revoke};
    let actuator = subject.open().await?;
    let (task, _) = observed(&*actuator).await?.apply(Transition::Pause, Timestamp::now())?;
    for actuator in [actuator.clone(), actuator, subject.open().await?] {
        for reason in [Pause, Close, Cancel, Revoke, Complete] {
            actuator.clean_up(Cleanup::new(&task, reason)).await?;
        }
    }
    ensure_eq!(subject.effects().await?, 0, "the count of effects");
    Ok(())
}
