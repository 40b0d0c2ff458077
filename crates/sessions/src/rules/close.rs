//! How a turn is closed, by its holder or by whoever comes after.

use keelwork_core::event::{ApprovalCancelled, EventBody, InboxDropped, Limit, Origin, TurnEnded, TurnStatus};
use keelwork_core::message::ToolStatus;
use keelwork_core::state::{ApprovalStatus, OpenCall, TurnState};
use keelwork_core::{CancelReason, Error, Result, turn::Ending};

use super::{Draft, MAX_OUTAGES, is_owed_a_retry, own_turn};

/// Ends the last turn. Calls that can still be run stay open if the turn can be resumed.
pub(crate) fn end(draft: &mut Draft<'_>, ending: Ending) -> Result<()> {
    let turn = draft.state().last_turn();
    let may_try_again = turn.is_some_and(|turn| turn.outages < MAX_OUTAGES && !turn.cancel_requested);
    let (status, limit, error) = match ending {
        Ending::Completed => match turn.and_then(shortfall) {
            Some(error) => (TurnStatus::Partial, None, Some(error)),
            None => (TurnStatus::Completed, None, None),
        },
        Ending::Partial(limit) => (TurnStatus::Partial, Some(limit), None),
        Ending::Suspended => (TurnStatus::Suspended, None, None),
        Ending::Failed(error) if error.is_outage() && may_try_again => (TurnStatus::Interrupted, None, Some(error)),
        Ending::Failed(error) => (TurnStatus::Failed, None, Some(error)),
        Ending::Cancelled(CancelReason::Requested) => (TurnStatus::Cancelled, None, None),
        Ending::Cancelled(CancelReason::Deadline) => (TurnStatus::Partial, Some(Limit::Deadline), None),
        Ending::Cancelled(CancelReason::Shutdown | CancelReason::JournalLost) => {
            (TurnStatus::Interrupted, None, Some(interruption("turn.shut_down", "shut down")))
        }
    };
    write_ending(draft, status, limit, error)
}

/// Why the host's own call is no success, if `turn` is one and its result says so.
fn shortfall(turn: &TurnState) -> Option<Error> {
    let result = turn.result.as_ref().filter(|_| turn.started.origin == Origin::Host)?;
    let call = format!("the `{:.64}` call {}", result.tool, result.call);
    match result.status {
        ToolStatus::Ok => None,
        ToolStatus::Unknown => {
            let message =
                format!("{call} may or may not have taken effect; find out, and settle it before you repeat it");
            Some(Error::new("call.unknown", message))
        }
        ToolStatus::Error | ToolStatus::Refused | ToolStatus::Cancelled => {
            Some(Error::new("call.failed", format!("{call} did not succeed; its result says why")))
        }
    }
}

/// Ends the last turn if its holder vanished and left it open.
pub(crate) fn recover(draft: &mut Draft<'_>) -> Result<()> {
    match own_turn(draft.state()).filter(|turn| turn.ended.is_none()) {
        None => Ok(()),
        Some(turn) if turn.cancel_requested => end(draft, Ending::Cancelled(CancelReason::Requested)),
        Some(_) => {
            let error = interruption(TurnState::ABANDONED, "died or lost its lease");
            write_ending(draft, TurnStatus::Interrupted, None, Some(error))
        }
    }
}

/// Gives up all that the last turn still waits for, so that something else can follow it.
pub(crate) fn supersede(draft: &mut Draft<'_>) -> Result<()> {
    cancel_approvals(draft)?;
    close_calls(draft, "it was interrupted and not resumed", |_| true)?;
    if own_turn(draft.state()).is_some_and(|turn| turn.status() == Some(TurnStatus::Suspended)) {
        end(draft, Ending::Cancelled(CancelReason::Requested))?;
    }
    Ok(())
}

fn interruption(code: &'static str, cause: &str) -> Error {
    Error::new(code, format!("the process that ran the turn {cause}; resume the turn")).with_retryable(true)
}

fn write_ending(draft: &mut Draft<'_>, status: TurnStatus, limit: Option<Limit>, error: Option<Error>) -> Result<()> {
    let is_final = matches!(status, TurnStatus::Completed | TurnStatus::Partial);
    if is_final || status == TurnStatus::Cancelled {
        cancel_approvals(draft)?;
    }
    close_calls(draft, "the turn stopped while the call ran", |call| is_final || !call.may_run())?;

    let Some(turn) = draft.state().last_turn() else { return Ok(()) };
    let (number, mut ended) = (Some(turn.number), TurnEnded::new(status));
    (ended.usage, ended.cost_usd, ended.limit, ended.error) = (turn.usage, turn.cost_usd, limit, error.clone());
    draft.push(number, EventBody::TurnEnded(ended))?;

    let given_up = |turn: &&TurnState| status == TurnStatus::Failed && turn.failures <= 2 && !is_owed_a_retry(turn);
    match draft.state().last_turn().filter(given_up).and_then(|turn| turn.entry.clone()) {
        Some(entry) => draft.push(number, EventBody::InboxDropped(InboxDropped::new(entry, error))),
        None => Ok(()),
    }
}

fn cancel_approvals(draft: &mut Draft<'_>) -> Result<()> {
    let state = draft.state();
    let unused = state.open_calls().filter(|call| call.dispatch.is_none()).filter_map(|call| state.approval_of(call));
    let unused = unused.filter(|approval| approval.status != ApprovalStatus::Denied);
    let events: Vec<_> = unused.map(|approval| (approval.turn, approval.request.approval.clone())).collect();
    events
        .into_iter()
        .try_for_each(|(turn, id)| draft.push(Some(turn), EventBody::ApprovalCancelled(ApprovalCancelled::new(id))))
}

fn close_calls(draft: &mut Draft<'_>, cause: &str, closes: impl Fn(&OpenCall) -> bool) -> Result<()> {
    let turn = draft.state().last_turn().map(|turn| turn.number);
    let results: Vec<_> = draft.state().open_calls().filter(|call| closes(call)).map(|c| c.abandoned(cause)).collect();
    results.into_iter().try_for_each(|result| draft.push(turn, EventBody::ToolResult(result)))
}
