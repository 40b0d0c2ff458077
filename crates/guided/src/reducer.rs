//! The rules of a guided task, as a pure function.

use keelwork_core::{Digest, Error, Key, Result, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GuidedStatus::{Active, Blocked, Cancelled, Completed, Paused, Waiting};
use crate::errors::{busy, check_size, denied, limit, wrong_state};
use crate::operation::MAX_CONTENT_BYTES;
use crate::{Finding, GuidedEvent, GuidedTask, Observation, Operation, OperationStatus, Proposal};

const MAX_OPERATIONS: usize = 1000;
/// Past this a task takes no more work. It can always be stopped.
const MAX_REVISION: u64 = 100_000;

/// Something that happens to a guided task.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Transition {
    /// Stores a newer observation, and cancels a prepared operation.
    Observe(Observation),
    /// As `Observe`, and makes a paused task active.
    Resume(Observation),
    /// Accepts a proposal.
    Prepare(Proposal),
    /// Checks the prepared operation of this id again, and hands it to the actuator.
    Dispatch(Key),
    /// Ends the dispatched operation of this id.
    Result(Key, Finding),
    /// Stops the task until it is resumed.
    Pause,
    /// As `Pause`, for a task whose process is gone. One that has ended stays so.
    Recover,
    /// Gives the task up.
    Cancel,
    /// As `Recover`, and ends the authorization for good.
    Revoke,
    /// Records what was read back of the unknown operation of this id.
    Reconcile(Key, Finding),
    /// Cancels a revoked task, and accepts that its operation stays unknown.
    Acknowledge,
    /// Ends a task that has reached its goal.
    Complete,
}

/// What an event tells of: the task's creation, or the transition of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TransitionKind {
    /// The task was created.
    Create,
    /// A newer observation was stored.
    Observe,
    /// The task was made active again.
    Resume,
    /// A proposal was accepted.
    Prepare,
    /// The operation was handed to the actuator.
    Dispatch,
    /// The actuator answered.
    Result,
    /// The task was paused.
    Pause,
    /// The task was fenced, because its process was gone or before a reading back.
    Recover,
    /// The task was given up.
    Cancel,
    /// The authorization was ended for good.
    Revoke,
    /// An unknown operation was read back.
    Reconcile,
    /// The owner accepted that the operation stays unknown.
    Acknowledge,
    /// The task reached its goal.
    Complete,
}

impl Transition {
    fn kind(&self) -> TransitionKind {
        match self {
            Self::Observe(_) => TransitionKind::Observe,
            Self::Resume(_) => TransitionKind::Resume,
            Self::Prepare(_) => TransitionKind::Prepare,
            Self::Dispatch(_) => TransitionKind::Dispatch,
            Self::Result(..) => TransitionKind::Result,
            Self::Pause => TransitionKind::Pause,
            Self::Recover => TransitionKind::Recover,
            Self::Cancel => TransitionKind::Cancel,
            Self::Revoke => TransitionKind::Revoke,
            Self::Reconcile(..) => TransitionKind::Reconcile,
            Self::Acknowledge => TransitionKind::Acknowledge,
            Self::Complete => TransitionKind::Complete,
        }
    }
}

impl GuidedTask {
    /// The task at its next revision, and that revision's event. A `now` before the last update counts as that update.
    ///
    /// | Transition | Requires | Result | Epoch |
    /// | --- | --- | --- | --- |
    /// | observe | authorized; nothing dispatched or unknown; a newer observation | stores it; cancels a prepared operation | |
    /// | resume | as observe, and paused | active | |
    /// | prepare | active; a current, permitted, unexpired proposal; an unused id; nothing unresolved | prepared | |
    /// | dispatch | that prepared operation, checked again | dispatched; task waiting | |
    /// | result | that dispatched operation | task active, or blocked if unknown | |
    /// | pause, recover | pause: not terminal | prepared becomes cancelled, dispatched unknown; paused unless terminal | +1 |
    /// | cancel | not terminal | as pause; task cancelled | +1 |
    /// | revoke | | as recover; the authorization ends for good | +1 |
    /// | reconcile | an unknown operation; not revoked | if resolved: observation cleared, blocked becomes paused | +1 if resolved |
    /// | acknowledge | an unknown operation; revoked | task cancelled; the slot is free | +1 |
    /// | complete | nothing unresolved | completed | +1 |
    ///
    /// # Errors
    ///
    /// `task.ended`, `task.wrong_state` or `task.busy` if the task does not take it now, and `task.denied` once its
    /// authorization has ended. For a proposal, `task.stale_action`, `task.action_denied` or `task.replay`; for an
    /// observation, `task.stale_observation`. `task.invalid` for content that is too large, `task.limit` past the most
    /// operations or revisions, and `task.quarantined` if the task breaks an invariant.
    pub fn apply(&self, transition: Transition, now: Timestamp) -> Result<(Self, GuidedEvent)> {
        use TransitionKind::{Acknowledge, Reconcile, Recover, Revoke};
        self.check()?;
        let kind = transition.kind();
        if !matches!(kind, Reconcile | Recover | Revoke | Acknowledge) {
            self.require_open()?;
        }
        let mut next = self.clone();
        next.revision = self.revision + 1;
        next.updated_at = now.max(self.updated_at);
        next.change(transition)?;
        next.check()?;
        let tells_of_operation = next.operation != self.operation || matches!(kind, Reconcile | Acknowledge);
        let event = GuidedEvent::of(&next, kind, tells_of_operation);
        Ok((next, event))
    }

    fn change(&mut self, transition: Transition) -> Result<()> {
        match transition {
            Transition::Observe(observation) => self.observe(observation)?,
            Transition::Resume(observation) => {
                self.require_resumable()?;
                self.observe(observation)?;
                self.status = Active;
            }
            Transition::Prepare(proposal) => self.prepare(proposal)?,
            Transition::Dispatch(id) => {
                let proposal = self.operation_in(&id, OperationStatus::Prepared)?.proposal.clone();
                self.check_proposal(&proposal, self.updated_at)?;
                self.operation_in(&id, OperationStatus::Prepared)?.status = OperationStatus::Dispatched;
                self.status = Waiting;
            }
            Transition::Result(id, finding) => {
                self.operation_in(&id, OperationStatus::Dispatched)?.record(&finding);
                self.status = if self.has_unknown_outcome() { Blocked } else { Active };
            }
            Transition::Pause | Transition::Recover => self.fence(),
            Transition::Cancel => {
                self.fence();
                self.status = Cancelled;
            }
            Transition::Revoke => {
                self.fence();
                self.revoked = true;
            }
            Transition::Reconcile(id, finding) => self.reconcile(&id, &finding)?,
            Transition::Acknowledge => {
                if !self.revoked || !self.has_unknown_outcome() || self.acknowledged {
                    return Err(wrong_state(
                        "an operation can be acknowledged only once, and only if its outcome is unknown and its task \
                         is revoked; reconcile the operation, or revoke the task first",
                    ));
                }
                self.fence();
                self.status = Cancelled;
                self.acknowledged = true;
            }
            Transition::Complete => {
                self.require_resolved()?;
                self.status = Completed;
                self.epoch += 1;
            }
        }
        Ok(())
    }

    fn observe(&mut self, observation: Observation) -> Result<()> {
        self.require_observable()?;
        check_size("the observation", &observation.content, MAX_CONTENT_BYTES)?;
        if observation.version <= self.observed {
            let message = format!("the observation is not newer than version {}; observe again", self.observed);
            return Err(Error::new("task.stale_observation", message));
        }
        self.move_operation(OperationStatus::Prepared, OperationStatus::Cancelled);
        self.observed = observation.version;
        self.observation = Some(observation);
        Ok(())
    }

    fn prepare(&mut self, proposal: Proposal) -> Result<()> {
        // A collision could only refuse an id that is new.
        let digest = Digest::of(proposal.id.as_str().as_bytes()).to_string()[..16].to_owned();
        if self.used.contains(&digest) {
            return Err(Error::new(
                "task.replay",
                format!("the operation id `{}` is already in use; choose another", proposal.id),
            ));
        }
        self.require_resolved()?;
        self.check_proposal(&proposal, self.updated_at)?;
        if self.status != Active {
            return Err(wrong_state("the task is paused; resume it first"));
        }
        check_size("the proposal", &proposal.arguments, MAX_CONTENT_BYTES)?;
        self.require_room()?;
        if self.used.len() >= MAX_OPERATIONS {
            return Err(limit(format!("the task has had {MAX_OPERATIONS} operations; end it and start another")));
        }
        self.used.push(digest);
        self.operation = Some(Operation { proposal, status: OperationStatus::Prepared, evidence: None });
        Ok(())
    }

    fn reconcile(&mut self, id: &Key, finding: &Finding) -> Result<()> {
        if self.revoked {
            return Err(denied());
        }
        self.operation_in(id, OperationStatus::Unknown)?.record(finding);
        if !self.has_unknown_outcome() {
            self.observation = None;
            self.fence();
        }
        Ok(())
    }

    /// Voids every plan and every answer that is on its way.
    fn fence(&mut self) {
        self.move_operation(OperationStatus::Prepared, OperationStatus::Cancelled);
        self.move_operation(OperationStatus::Dispatched, OperationStatus::Unknown);
        self.epoch += 1;
        if !self.status.has_ended() {
            self.status = Paused;
        }
    }

    fn move_operation(&mut self, from: OperationStatus, to: OperationStatus) {
        if let Some(operation) = self.operation.as_mut().filter(|operation| operation.status == from) {
            operation.status = to;
        }
    }

    fn operation_in(&mut self, id: &Key, status: OperationStatus) -> Result<&mut Operation> {
        let found = self.operation.as_mut().filter(|it| it.proposal.id == *id && it.status == status);
        found.ok_or_else(|| {
            let status = format!("{status:?}").to_lowercase();
            wrong_state(format!("the task has no {status} operation `{id}`; read the task again"))
        })
    }

    pub(crate) fn check_proposal(&self, proposal: &Proposal, now: Timestamp) -> Result<()> {
        let allowed = &self.authorization;
        if !self.is_authorized(now)
            || proposal.authorization != allowed.id
            || !allowed.capabilities.contains(&proposal.capability)
        {
            let message = "the task is not authorized for this action; use an action that its authorization and \
                           capabilities allow";
            return Err(Error::new("task.action_denied", message));
        }
        let seen = self.observation.as_ref().map(|seen| (seen.version, seen.input_revision));
        let cause = if proposal.epoch != self.epoch {
            "was planned before the task was stopped"
        } else if seen != Some((proposal.observation, proposal.input_revision)) {
            "was not planned on the current observation"
        } else if proposal.expires_at <= now.max(self.updated_at) {
            "has expired"
        } else {
            return Ok(());
        };
        Err(Error::new("task.stale_action", format!("the proposal {cause}; observe and plan again")))
    }

    fn require_open(&self) -> Result<()> {
        if self.status.has_ended() {
            return Err(Error::new("task.ended", "the task has ended; start another"));
        }
        Ok(())
    }

    fn require_room(&self) -> Result<()> {
        if self.revision > MAX_REVISION {
            return Err(limit(format!("the task has had {MAX_REVISION} transitions; end it and start another")));
        }
        Ok(())
    }

    fn require_resolved(&self) -> Result<()> {
        if self.operation_status() == Some(OperationStatus::Prepared) {
            return Err(busy("an operation is prepared and has not run yet"));
        }
        self.require_known()
    }

    fn require_known(&self) -> Result<()> {
        use OperationStatus::{Cancelled, Dispatched, Failed, Prepared, Succeeded, Unknown};
        match self.operation_status() {
            Some(Dispatched) => Err(busy("an operation is running")),
            Some(Unknown) => Err(Error::new("task.busy", "an operation's outcome is unknown; reconcile it first")),
            Some(Prepared | Succeeded | Failed | Cancelled) | None => Ok(()),
        }
    }

    pub(crate) fn require_observable(&self) -> Result<()> {
        self.require_open()?;
        if !self.is_authorized(self.updated_at) {
            return Err(denied());
        }
        self.require_room()?;
        self.require_known()
    }

    pub(crate) fn require_resumable(&self) -> Result<()> {
        self.require_observable()?;
        if self.status != Paused {
            return Err(wrong_state("the task is not paused; read it again"));
        }
        Ok(())
    }
}
