//! How a turn ends, and what its caller learns.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::event::{ApprovalRequested, Limit, Origin, TurnStatus, Wait};
use crate::hosted::Citation;
use crate::message::{ToolResult, ToolStatus};
use crate::state::{SessionState, UnknownCall};
use crate::{CancelReason, Error, Result, SessionId, TurnNumber, Usage, Usd, budget::Spend, json};

/// Why work on a turn stops.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// It is finished.
    Completed,
    /// A limit stopped it.
    Partial(Limit),
    /// A call has an open wait.
    Suspended,
    /// Its [provider is away](Error::is_provider_away) and nobody awaits it, so it waits and is tried again.
    ProviderAway(Error),
    /// An error stopped it. After an [outage](Error::is_outage) it is stored as interrupted, and tried again.
    Failed(Error),
    /// Its signal fired.
    Cancelled(CancelReason),
}

/// An error is a failed turn.
impl From<Result<Ending>> for Ending {
    fn from(result: Result<Ending>) -> Self {
        result.unwrap_or_else(Self::Failed)
    }
}

/// A turn's stored ending, with what a caller wants to know of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The session.
    pub session: SessionId,
    /// The turn.
    pub turn: TurnNumber,
    /// The named agent that the conversation is with after it. `None` is the root agent.
    pub agent: Option<Arc<str>>,
    /// How it ended.
    pub status: TurnStatus,
    /// The text of the model's last reply, or of the result if the host called a tool. If a turn with an output schema
    /// completed, it is the JSON alone.
    pub reply: String,
    /// The web pages that `reply` rests on.
    pub citations: Vec<Citation>,
    /// The tokens of the whole turn, and of the turns that it delegated. `None` if no reply reported any.
    pub usage: Option<Usage>,
    /// Their cost. `None` if any reply's is unknown.
    pub cost_usd: Option<Usd>,
    /// Its replies, summaries and failed attempts, apart. `usage` and `cost_usd` hold only what providers reported.
    pub spend: Spend,
    /// Why it failed or was interrupted. If the host's own call did not succeed, `call.unknown` or `call.failed`.
    pub error: Option<Error>,
    /// What made it partial.
    pub limit: Option<Limit>,
    /// What the model was not given, such as an image that its provider rejected.
    pub warnings: Vec<Error>,
    /// The decisions that it, or a turn that it delegated, waits for.
    pub approvals: Vec<Arc<ApprovalRequested>>,
    /// All that it waits for, those approvals included.
    pub waits: Vec<Arc<Wait>>,
    /// The session's calls, of this turn, an earlier one or a delegated one, whose outcome is still unknown.
    pub unknown: Vec<UnknownCall>,
    /// The result, if the host called a tool or if the turn went on for a pending call.
    pub result: Option<ToolResult>,
    /// How many inbox entries wait for a turn of their own.
    pub waiting: usize,
    /// The turns, perhaps this one among them, with a call whose wait has just ended, so that they can go on at once.
    pub ready: Vec<TurnNumber>,
}

impl Outcome {
    /// The outcome of a turn of `state`, if that turn has ended.
    pub fn of(session: &SessionId, state: &SessionState, number: TurnNumber) -> Option<Self> {
        let turn = state.turn(number)?;
        let ended = turn.ended.as_ref()?;
        let result = turn.result.clone().filter(|result| {
            (turn.started.origin == Origin::Host || turn.is_overtaken) && result.status != ToolStatus::Pending
        });
        let open = state.open_waits().filter(|open| open.turn == number).map(|open| open.wait.clone());
        let pending = state.pending_approvals().filter(|approval| approval.turn == number);
        let reply = result.as_ref().map_or(&turn.reply, |result| &result.parts);
        let totals = turn.totals();
        Some(Self {
            session: session.clone(),
            turn: number,
            agent: turn.agent.clone(),
            status: ended.outcome,
            reply: reply.text().into_owned(),
            citations: reply.citations(),
            usage: totals.usage,
            cost_usd: totals.cost_usd,
            spend: totals.spend,
            error: ended.error.clone(),
            limit: ended.limit,
            warnings: turn.warnings.clone(),
            approvals: pending.map(|approval| approval.request.clone()).collect(),
            waits: open.chain(turn.wait_for_provider()).collect(),
            unknown: state.unknown_calls().iter().filter(|call| call.turn <= number).cloned().collect(),
            result,
            waiting: state.inbox().len(),
            ready: state.turns_just_answered().collect(),
        })
    }

    /// The turn's error if it failed, and otherwise the outcome.
    pub fn into_result(self) -> Result<Self> {
        match (self.status, &self.error) {
            (TurnStatus::Failed, Some(error)) => Err(error.clone()),
            _ => Ok(self),
        }
    }

    /// The reply of a turn that was given an output schema, as a `T`.
    ///
    /// # Errors
    ///
    /// `output.incomplete` unless the turn completed, and `output.invalid` if the reply does not fit.
    pub fn output<T: DeserializeOwned>(&self) -> Result<T> {
        if self.status != TurnStatus::Completed {
            let message = format!("turn {} has no output, because it is {}; see its outcome", self.turn, self.status);
            return Err(Error::new("output.incomplete", message));
        }
        // A turn that Keelwork 0.1.0 stored, or another loop ran, may have its output in a code block.
        serde_json::from_str(&self.reply)
            .or_else(|cause| serde_json::from_str(json::code_block(&self.reply).ok_or(cause)?))
            .map_err(|cause| format!("it is not JSON: {cause}"))
            .and_then(|value| json::read(&value))
            .map_err(|cause| Error::new("output.invalid", format!("the reply does not fit the output type: {cause}")))
    }
}
