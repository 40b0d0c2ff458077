//! How a turn is closed, by its holder or by whoever comes after.

use std::time::Duration;

use keelwork_core::agent::AGENT_MISSING;
use keelwork_core::event::{ApprovalCancelled, EventBody, InboxDropped, Limit, Origin, Retry, TurnEnded, TurnStatus};
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::state::{OpenCall, SessionState, TurnState};
use keelwork_core::tool::TOOL_MISSING;
use keelwork_core::{CancelReason, Error, Result, Timestamp, TurnNumber, turn::Ending};

use super::{Draft, own_turn};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause in the first hour of an outage, and after it.
const LONGEST_PAUSES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(600)];

/// Ends the open turn for its holder. An outage may put it off for up to `max_outage` from its first failure.
pub(crate) fn end(draft: &mut Draft<'_>, ending: Ending, now: Timestamp, max_outage: Duration) -> Result<()> {
    let Some(turn) = draft.state().open_turn() else { return Ok(()) };
    let since = turn.failing_since.unwrap_or(now);
    let may_retry = |error: &Error| {
        // A call that has waited is never dropped, however long its tool or its agent is away.
        let is_unbounded = turn.is_overtaken || matches!(error.code(), TOOL_MISSING | AGENT_MISSING);
        !turn.cancel_requested && (is_unbounded || now.since(since) < max_outage)
    };
    let retrying = |status, error: Error| {
        let mut ended = TurnEnded::new(status);
        ended.retry = Some(Retry::new(now + pause(now.since(since), &error), since));
        ended.error = Some(error);
        ended
    };
    let ended = match ending {
        Ending::Completed => completed(turn),
        Ending::Partial(limit) => partial(limit),
        Ending::Suspended => TurnEnded::new(TurnStatus::Suspended),
        Ending::ProviderAway(error) if may_retry(&error) => retrying(TurnStatus::Suspended, error),
        Ending::Failed(error) if (error.is_outage() || turn.is_overtaken) && may_retry(&error) => {
            retrying(TurnStatus::Interrupted, error)
        }
        Ending::Failed(error) | Ending::ProviderAway(error) => with_error(TurnStatus::Failed, error),
        // Whoever continued a pending call did not ask for it, so their leaving does not end it.
        Ending::Cancelled(_) if turn.is_overtaken => interrupted("turn.shut_down", "stopped"),
        Ending::Cancelled(CancelReason::Requested) => TurnEnded::new(TurnStatus::Cancelled),
        Ending::Cancelled(CancelReason::Deadline) => partial(Limit::Deadline),
        Ending::Cancelled(_) => interrupted("turn.shut_down", "shut down"),
    };
    let number = turn.number;
    // A request to cancel has withdrawn those that came before it, and a later one is meant to be answered.
    if ended.outcome == TurnStatus::Cancelled && !turn.cancel_requested {
        withdraw_steering(draft, number)?;
    }
    write_ending(draft, number, ended)
}

/// Takes back the messages that wait to steer the turn, so that none of them begins a turn of its own.
pub(super) fn withdraw_steering(draft: &mut Draft<'_>, number: TurnNumber) -> Result<()> {
    let steering = draft.state().inbox().iter().filter(|entry| entry.steers == Some(number));
    let dropped: Vec<_> = steering.map(|entry| InboxDropped::withdrawn(entry.entry.clone())).collect();
    dropped.into_iter().try_for_each(|dropped| draft.push(None, EventBody::InboxDropped(dropped)))
}

/// Ends every call and wait of a turn that nobody holds, pending ones too, so that it never goes on.
pub(super) fn give_up(draft: &mut Draft<'_>, number: TurnNumber) -> Result<()> {
    withdraw_steering(draft, number)?;
    let is_live = super::live_turns(draft.state()).any(|turn| turn.number == number);
    withdraw_approvals(draft, number, |_| true)?;
    close_calls(draft, number, "its turn was withdrawn", |_| true)?;
    if is_live { cancel(draft, number) } else { Ok(()) }
}

/// Ends a turn that nobody holds, or that is ending, as cancelled.
pub(crate) fn cancel(draft: &mut Draft<'_>, number: TurnNumber) -> Result<()> {
    write_ending(draft, number, TurnEnded::new(TurnStatus::Cancelled))
}

/// Ends a turn that nobody holds as failed.
pub(crate) fn fail(draft: &mut Draft<'_>, number: TurnNumber, error: Error) -> Result<()> {
    write_ending(draft, number, with_error(TurnStatus::Failed, error))
}

/// Ends the open turn, whose holder has vanished.
pub(crate) fn recover(draft: &mut Draft<'_>) -> Result<()> {
    if let Some(turn) = draft.state().open_turn().filter(|turn| !turn.cancel_requested) {
        write_ending(draft, turn.number, interrupted(TurnState::ABANDONED, "died or lost its lease"))?;
    }
    honour_cancel(draft)
}

/// Ends the last turn if it was asked to stop and has not: its holder vanished, or just then it suspended, or failed and
/// left calls open.
pub(crate) fn honour_cancel(draft: &mut Draft<'_>) -> Result<()> {
    let state = draft.state();
    let has_failed =
        |turn: &&TurnState| turn.status() == Some(TurnStatus::Failed) && state.open_calls().next().is_some();
    let may_go_on = super::unfinished_turn(state).or(own_turn(state).filter(has_failed));
    match may_go_on.filter(|turn| turn.cancel_requested) {
        Some(turn) => cancel(draft, turn.number),
        None => Ok(()),
    }
}

/// Gives up all that the last turn still waits for, so that something else can follow it. A call that
/// [outlasts](SessionState::outlasts_a_message) that becomes pending instead.
pub(crate) fn supersede(draft: &mut Draft<'_>) -> Result<()> {
    let state = draft.state();
    let Some(number) = state.last_turn().map(|turn| turn.number) else { return Ok(()) };
    let as_pending = |call: &OpenCall| ToolResult::pending(&call.call, state.open_wait(call).map(|open| &*open.wait));
    let pending: Vec<_> = state.calls_that_outlast().map(as_pending).collect();
    let goes_on = !pending.is_empty();
    for result in pending {
        draft.push(Some(number), EventBody::ToolResult(result))?;
    }
    withdraw_approvals(draft, number, |call| !call.is_pending())?;
    close_calls(draft, number, "it was interrupted and not resumed", |call| !call.is_pending())?;
    if !goes_on && own_turn(draft.state()).is_some_and(|turn| turn.status() == Some(TurnStatus::Suspended)) {
        cancel(draft, number)?;
    }
    Ok(())
}

/// As long as the outage has lasted, which doubles it each time, unless the far side asked for longer.
fn pause(lasted: Duration, error: &Error) -> Duration {
    let longest = LONGEST_PAUSES[usize::from(lasted >= Duration::from_secs(3600))];
    lasted.clamp(SHORTEST_PAUSE, longest).max(error.retry_after().unwrap_or_default().min(Duration::from_secs(3600)))
}

/// A turn that is only a call, as the host's own is, completes only if the call succeeded.
fn completed(turn: &TurnState) -> TurnEnded {
    let is_only_a_call = turn.started.origin == Origin::Host || turn.is_overtaken;
    let Some(result) = turn.result.as_ref().filter(|result| is_only_a_call && result.status != ToolStatus::Ok) else {
        return TurnEnded::new(TurnStatus::Completed);
    };
    let call = format!("the `{:.64}` call {}", result.tool, result.call);
    let error = if result.status == ToolStatus::Unknown {
        let message = format!(
            "{call} may or may not have taken effect; check whether it did, and settle the call before you repeat it"
        );
        Error::new("call.unknown", message)
    } else {
        Error::new("call.failed", format!("{call} did not succeed; its result says why"))
    };
    with_error(TurnStatus::Partial, error)
}

fn partial(limit: Limit) -> TurnEnded {
    let mut ended = TurnEnded::new(TurnStatus::Partial);
    ended.limit = Some(limit);
    ended
}

fn interrupted(code: &'static str, cause: &str) -> TurnEnded {
    let error = Error::new(code, format!("the process that ran the turn {cause}; resume the turn"));
    with_error(TurnStatus::Interrupted, error.with_retryable(true))
}

fn with_error(status: TurnStatus, error: Error) -> TurnEnded {
    let mut ended = TurnEnded::new(status);
    ended.error = Some(error);
    ended
}

/// Calls that can still be run stay open if the turn can be resumed.
fn write_ending(draft: &mut Draft<'_>, number: TurnNumber, mut ended: TurnEnded) -> Result<()> {
    let is_overtaken = draft.state().turn(number).is_some_and(|turn| turn.is_overtaken);
    let is_cancelled = ended.outcome == TurnStatus::Cancelled;
    let is_final = match ended.outcome {
        TurnStatus::Completed | TurnStatus::Partial => true,
        TurnStatus::Failed | TurnStatus::Cancelled => is_overtaken,
        TurnStatus::Suspended | TurnStatus::Interrupted => false,
    };
    if is_final || is_cancelled {
        withdraw_approvals(draft, number, |_| true)?;
    }
    // A call with a wait of its own that was left open would go on by itself after the next message.
    let closes = |call: &OpenCall| is_final || !call.may_run() || (is_cancelled && call.resumes_after_waits());
    close_calls(draft, number, "the turn stopped while the call ran", closes)?;

    let state = draft.state();
    let Some(turn) = state.turn(number) else { return Ok(()) };
    if is_overtaken && !is_final && state.calls_of(number).next().is_none() {
        ended = completed(turn);
    }
    let totals = turn.totals();
    ended.usage = totals.usage;
    ended.cost_usd = totals.cost_usd;
    let is_given_up = ended.outcome == TurnStatus::Failed && turn.failures == 0 && !is_overtaken;
    let dropped = turn.entry.clone().filter(|_| is_given_up).map(|entry| InboxDropped::new(entry, ended.error.clone()));
    draft.push(Some(number), EventBody::TurnEnded(ended))?;
    dropped.map_or(Ok(()), |dropped| draft.push(Some(number), EventBody::InboxDropped(dropped)))
}

pub(super) fn withdraw_approvals(
    draft: &mut Draft<'_>,
    number: TurnNumber,
    chosen: impl Fn(&OpenCall) -> bool,
) -> Result<()> {
    let state: &SessionState = draft.state();
    let unstarted = state.calls_of(number).filter(|call| call.dispatch.is_none() && chosen(call));
    let unused = unstarted.filter_map(|call| state.approval_of(call)).filter(|approval| approval.is_usable());
    let ids: Vec<_> = unused.map(|approval| approval.request.approval.clone()).collect();
    ids.into_iter()
        .try_for_each(|id| draft.push(Some(number), EventBody::ApprovalCancelled(ApprovalCancelled::new(id))))
}

/// Gives each chosen call of the turn the result of a call that is given up because of `cause`.
pub(super) fn close_calls(
    draft: &mut Draft<'_>,
    number: TurnNumber,
    cause: &str,
    chosen: impl Fn(&OpenCall) -> bool,
) -> Result<()> {
    let calls = draft.state().calls_of(number).filter(|call| chosen(call));
    let results: Vec<_> = calls.map(|call| call.ending_with(call.abandoned(cause))).collect();
    results.into_iter().try_for_each(|result| draft.push(Some(number), result))
}
