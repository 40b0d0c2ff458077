//! The port through which a guided task sees and changes the outside world.

use std::{fmt, sync::Arc};

use keelwork_core::{BoxFuture, Cancellation, Grants, Owner, Result, async_trait};
use serde::{Deserialize, Serialize};

use crate::{Finding, GuidedId, GuidedTask, Observation, Proposal};

/// A browser, a device or a wallet. `keelwork-conformance` checks each promise made here.
///
/// A call should return soon after its `cancellation` fires. One that has not after five seconds is dropped.
///
/// An operation succeeds or fails on a `Finding` with an evidence reference, and fails on `ActError::NotDispatched`.
/// Any other error, a panic or a timeout leaves it unknown.
///
/// Call `ensure_current` just before the effect. A stop can still fall between the two, and the operation is then
/// unknown. A process that was frozen there may act after its task was recovered, so `read_back` must say `Failed` only
/// when the effect can no longer happen.
///
/// To try a whole task in the crash explorer, give it `process.log()`, and wrap effects in `process.effect`.
#[async_trait]
pub trait Actuator: Send + Sync + 'static {
    /// What it can do.
    fn capabilities(&self) -> Grants;

    /// Looks, and changes nothing. The version must exceed the task's [`observed`](GuidedTask::observed), also after a
    /// restart.
    async fn observe(&self, call: ObserveCall) -> Result<Observation>;

    /// Has the proposal's effect, once. It calls [`OperationCall::ensure_current`] just before the effect.
    ///
    /// Every error but [`ActError::NotDispatched`], a panic, and a finding without a proper reference all leave the
    /// operation unknown.
    async fn act(&self, call: OperationCall) -> Result<Finding, ActError>;

    /// Reads back whether an unknown operation had its effect, and changes nothing. In doubt, and while the effect may
    /// still be on its way, it says [`Finding::Unknown`], as the default always does.
    async fn read_back(&self, call: OperationCall) -> Result<Finding> {
        let _ = call;
        Ok(Finding::Unknown)
    }

    /// Lets go of what the task holds, such as a pressed key or a tab. It may be repeated, in any process on the store.
    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        let _ = cleanup;
        Ok(())
    }
}

/// Asks an actuator to look.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ObserveCall {
    /// The task.
    pub task: GuidedTask,
    /// Fires when the task is stopped, or the call has taken too long.
    pub cancellation: Cancellation,
}

impl ObserveCall {
    /// A call that has not been aborted.
    pub fn new(task: GuidedTask) -> Self {
        Self { task, cancellation: Cancellation::new() }
    }
}

/// Asks an actuator to carry out an operation, or to read it back.
#[derive(Clone)]
#[non_exhaustive]
pub struct OperationCall {
    /// The task.
    pub task: GuidedTask,
    /// The operation. Its id is unique only together with the task's.
    pub proposal: Proposal,
    /// Fires when the task is stopped, or the call has taken too long.
    pub cancellation: Cancellation,
    is_current: Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>,
}

impl OperationCall {
    /// A call that is current while it has not been aborted and `is_current` says so.
    pub fn new<F>(task: GuidedTask, proposal: Proposal, is_current: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { task, proposal, cancellation: Cancellation::new(), is_current: Arc::new(move || Box::pin(is_current())) }
    }

    /// Asks the store and the policy whether the effect is still wanted. If not, or in doubt, it gives
    /// [`ActError::NotDispatched`], so pass that on with `?` only while no part of the effect has happened.
    pub async fn ensure_current(&self) -> Result<(), ActError> {
        match self.cancellation.guard((self.is_current)()).await {
            Ok(true) if !self.cancellation.is_cancelled() => Ok(()),
            _ => Err(ActError::NotDispatched),
        }
    }
}

impl fmt::Debug for OperationCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OperationCall").field("proposal", &self.proposal).finish_non_exhaustive()
    }
}

/// Why an actuator has no finding. Any error converts with `?`, and then means that the outcome is unknown.
#[derive(Debug)]
#[non_exhaustive]
pub enum ActError {
    /// Certainly nothing was done. The operation fails, with the evidence `not-dispatched`.
    NotDispatched,
    /// Something may have been done.
    Unknown(Box<dyn std::error::Error + Send + Sync>),
}

impl fmt::Display for ActError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotDispatched => f.write_str("the operation was not dispatched"),
            Self::Unknown(cause) => write!(f, "the operation's outcome is unknown: {cause}"),
        }
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for ActError {
    fn from(error: E) -> Self {
        Self::Unknown(error.into())
    }
}

/// Which stop asked for a cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CleanupReason {
    /// The task was paused.
    Pause,
    /// The task was paused because its window or its process is closing.
    Close,
    /// The task was cancelled.
    Cancel,
    /// The task's authorization was revoked.
    Revoke,
    /// The task was completed.
    Complete,
}

/// Asks an actuator to let go of what a task holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cleanup {
    /// Whose task.
    pub owner: Owner,
    /// The task.
    pub task: GuidedId,
    /// The epoch that the stop began. What was taken in this epoch or later is not to be let go.
    pub epoch: u64,
    /// Why.
    pub reason: CleanupReason,
}

impl Cleanup {
    /// The cleanup after the stop that left `task` as it is.
    pub fn new(task: &GuidedTask, reason: CleanupReason) -> Self {
        Self { owner: task.owner.clone(), task: task.id, epoch: task.epoch, reason }
    }
}
