//! What others may do to a session, whether or not a turn is running.

use std::sync::Arc;

use keelwork_core::event::{CancelRequested, EventBody, InboxDelivered, Origin, TurnStatus};
use keelwork_core::sessions::{Cancel, Decide, Settle};
use keelwork_core::state::{Approval, ApprovalStatus, TurnState};
use keelwork_core::{CancelReason, Error, Result, TurnNumber, turn::Ending};

use super::{Draft, begin::Situation, check_message, close, own_turn, standing, unfinished_turn};
use crate::lease::{Holding, busy};

pub(crate) fn cancel(draft: &mut Draft<'_>, cancel: &Cancel, at: &Situation<'_>) -> Result<Option<TurnNumber>> {
    // A failed turn may still hold approved calls, which a resume would run.
    let state = draft.state();
    let failed = |turn: &&TurnState| turn.status() == Some(TurnStatus::Failed) && state.open_calls().next().is_some();
    let is_meant = |turn: &&TurnState| cancel.turn.is_none_or(|meant| meant == turn.number);
    let Some(turn) = unfinished_turn(state).or(own_turn(state).filter(failed)).filter(is_meant) else {
        return Ok(None);
    };
    standing::check(cancel.role, turn, "cancel it")?;
    let number = Some(turn.number);
    if at.holding == Holding::Free {
        close::end(draft, Ending::Cancelled(CancelReason::Requested))?;
    } else if !turn.cancel_requested {
        draft.push(number, EventBody::CancelRequested(CancelRequested::default()))?;
    }
    Ok(number)
}

pub(crate) fn decide(draft: &mut Draft<'_>, decide: &Decide, at: &Situation<'_>) -> Result<Approval> {
    let decision = &decide.decision;
    let id = &decision.approval;
    let find = |draft: &Draft<'_>| {
        draft.state().approval(id).cloned().ok_or_else(|| {
            let message = format!("session `{}` has no approval {:?}; check both ids", at.session.id, id.as_str());
            Error::new("approval.not_found", message)
        })
    };
    let approval = find(draft)?;
    let turn = draft.state().turn(approval.turn);
    turn.map_or(Ok(()), |turn| standing::check(decide.role, turn, "approve or deny its calls"))?;
    let stopping = turn.is_some_and(|turn| turn.cancel_requested);
    let refuse = |code, cause: &str| Err(Error::new(code, format!("the approval `{id}` {cause}")));
    match &approval.decision {
        _ if approval.status == ApprovalStatus::Cancelled || (stopping && approval.decision.is_none()) => {
            refuse("approval.cancelled", "was cancelled with its turn; ask the agent again")
        }
        Some(first) if first.approved == decision.approved => Ok(approval),
        Some(first) => {
            let verb = if first.approved { "approved" } else { "denied" };
            refuse("approval.conflict", &format!("was already {verb} by {}, and the first decision stands", first.by))
        }
        None if approval.is_expired(at.now) => {
            refuse("approval.expired", &format!("expired at {}; ask the agent again", approval.request.expires_at))
        }
        None => {
            draft.push(Some(approval.turn), EventBody::ApprovalDecided(decision.clone()))?;
            find(draft)
        }
    }
}

pub(crate) fn deliver(draft: &mut Draft<'_>, entry: InboxDelivered, max_waiting: usize) -> Result<bool> {
    if draft.state().was_delivered(&entry.entry) {
        return Ok(false);
    }
    check_message(&entry.parts)?;
    if draft.state().inbox().len() >= max_waiting {
        let message = format!("{max_waiting} messages already wait in this session; send again once one is answered");
        return Err(Error::new("inbox.full", message).with_retryable(true));
    }
    draft.push(None, EventBody::InboxDelivered(Arc::new(entry))).map(|()| true)
}

pub(crate) fn steer(draft: &mut Draft<'_>, mut entry: InboxDelivered, max_waiting: usize) -> Result<bool> {
    if draft.state().was_delivered(&entry.entry) {
        return Ok(false);
    }
    let Some(turn) = unfinished_turn(draft.state()).filter(|turn| turn.started.origin != Origin::Host) else {
        return Err(Error::new("turn.not_running", "there is no turn to steer; send the message as a new turn"));
    };
    standing::check(entry.principal.role, turn, "steer it; deliver the message to the inbox instead")?;
    entry.steers = Some(turn.number);
    deliver(draft, entry, max_waiting)
}

/// It waits for a quiet session, because it adds a note to the history.
pub(crate) fn settle(draft: &mut Draft<'_>, settle: &Settle, at: &Situation<'_>) -> Result<()> {
    let Settle { reconciled, role, .. } = settle;
    // A turn that can go on would read the evidence.
    let can_go_on = |turn: &&TurnState| !matches!(turn.status(), Some(TurnStatus::Completed | TurnStatus::Partial));
    if let Some(turn) = own_turn(draft.state()).filter(can_go_on) {
        standing::check(*role, turn, "settle a call until the turn is over")?;
    }
    if at.holding != Holding::Free {
        return Err(busy(at.session));
    }
    close::recover(draft)?;
    let Some(unknown) = draft.state().unknown_calls().iter().find(|unknown| unknown.call == reconciled.call) else {
        let message = format!("session `{}` has no unknown call {:?}", at.session.id, reconciled.call.as_str());
        return Err(Error::new("call.not_unknown", format!("{message}; it may be settled already")));
    };
    standing::check_role(*role, unknown.role, "settle its calls")?;
    // A fork that copied no turn may still remember a call.
    let turn = draft.state().turn(unknown.turn).map(|turn| turn.number);
    draft.push(turn, EventBody::ToolReconciled(reconciled.clone()))
}
