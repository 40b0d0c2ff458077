//! What others may do to a session, whether or not a turn is running.

use std::sync::Arc;

use keelwork_core::event::{CancelRequested, EventBody, InboxDelivered, InboxDropped, Origin, TurnStatus, WaitKind};
use keelwork_core::sessions::{Cancel, Settle, Withdraw};
use keelwork_core::state::{OpenCall, TurnState};
use keelwork_core::{Error, Principal, Result, TurnNumber};

use super::{Draft, begin::Situation, check_message, close, own_turn, standing, unfinished_turn, waits};
use crate::delegation::belongs_to_parent;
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
    let number = turn.number;
    // A holder may be there for an earlier turn's pending call.
    if at.holding == Holding::Free || turn.ended.is_some() {
        close::cancel(draft, number)?;
    } else if !turn.cancel_requested {
        draft.push(Some(number), EventBody::CancelRequested(CancelRequested::default()))?;
    }
    close::withdraw_steering(draft, number)?;
    Ok(Some(number))
}

/// The result of a pending call waits in the inbox too, and is nobody's to take back.
pub(crate) fn withdraw(draft: &mut Draft<'_>, withdraw: &Withdraw) -> Result<bool> {
    let mut messages = draft.state().inbox().iter().filter(|entry| entry.result_of.is_none());
    let Some(entry) = messages.find(|entry| entry.entry == withdraw.entry) else { return Ok(false) };
    let (sender, role) = (entry.principal.role, withdraw.role);
    if role < sender {
        let message =
            format!("this message was sent with the role {sender}, and your role is {role}, so you cannot withdraw it");
        return Err(Error::new("turn.forbidden", message));
    }
    draft.push(None, EventBody::InboxDropped(InboxDropped::withdrawn(withdraw.entry.clone())))?;
    Ok(true)
}

pub(crate) fn deliver(
    draft: &mut Draft<'_>,
    entry: InboxDelivered,
    at: &Situation<'_>,
    max_waiting: usize,
) -> Result<bool> {
    if draft.state().was_delivered(&entry.entry) {
        return Ok(false);
    }
    if draft.state().is_delegated() {
        return Err(belongs_to_parent(at.session));
    }
    check_message(&entry.parts)?;
    if draft.state().inbox().len() >= max_waiting {
        let message = format!(
            "{max_waiting} messages are already waiting in this session, which is the limit; try again once one has \
             been answered"
        );
        return Err(Error::new("inbox.full", message).with_retryable(true));
    }
    draft.push(None, EventBody::InboxDelivered(Arc::new(entry))).map(|()| true)
}

pub(crate) fn steer(
    draft: &mut Draft<'_>,
    mut entry: InboxDelivered,
    at: &Situation<'_>,
    max_waiting: usize,
) -> Result<bool> {
    if draft.state().was_delivered(&entry.entry) {
        return Ok(false);
    }
    let Some(turn) = unfinished_turn(draft.state()).filter(|turn| turn.started.origin != Origin::Host) else {
        return Err(Error::new("turn.not_running", "there is no turn to steer; send the message as a new turn"));
    };
    standing::check(entry.principal.role, turn, "steer it; deliver the message to the inbox instead")?;
    entry.steers = Some(turn.number);
    deliver(draft, entry, at, max_waiting)
}

pub(crate) fn check_not_running(at: &Situation<'_>) -> Result<()> {
    if at.holding == Holding::Free { Ok(()) } else { Err(busy(at.session)) }
}

/// A whole call waits for a quiet session, because its settlement adds a note to the history.
pub(crate) fn settle(draft: &mut Draft<'_>, settle: &Settle, at: &Situation<'_>) -> Result<()> {
    let Settle { reconciled, role, .. } = settle;
    let state = draft.state();
    let person = reconciled.settlement.by.as_ref().map(|id| Principal::new(id, *role));
    let settlement = &reconciled.settlement;
    let named_wait = state.wait(&reconciled.call.as_str().into());
    let latest_wait = state.unfinished_call(&reconciled.call).and_then(|call| state.waits_of(call).next_back());
    let step = named_wait.or(latest_wait).filter(|it| matches!(it.wait.kind, WaitKind::Settlement { .. }));
    // A request that is sent again must not settle whatever of the call has become unknown since.
    let is_repeat = state.step_settlements(&reconciled.call).any(|earlier| earlier.evidence == settlement.evidence);
    if is_repeat && step.is_none_or(|wait| wait.is_open()) {
        let message = "this evidence has already settled an earlier step of the call; check which step's outcome is \
                       unknown now, and give evidence for that step";
        return Err(Error::new("wait.conflict", message));
    }
    if let Some(wait) = step.cloned() {
        let by = person.unwrap_or_else(|| Principal::new(&at.session.owner, *role));
        return waits::settle_step(draft, &wait, settlement, &by, at.now);
    }
    // A turn that can go on would read the evidence. The second person of a call is trusted with that.
    let has_approver = state.unknown_calls().iter().any(|it| it.call == reconciled.call && it.approver.is_some());
    let can_go_on = |turn: &&TurnState| !matches!(turn.status(), Some(TurnStatus::Completed | TurnStatus::Partial));
    if let Some(turn) = own_turn(state).filter(can_go_on).filter(|_| !has_approver) {
        standing::check(*role, turn, "settle a call until the turn is over")?;
    }
    check_not_running(at)?;
    close::recover(draft)?;
    let is_meant = |call: &OpenCall| call.call.id == reconciled.call;
    let stranded_in = draft.state().stranded_calls().find(|call| is_meant(call)).map(OpenCall::turn);
    if let Some(turn) = stranded_in {
        close::close_calls(draft, turn, "its turn failed while it ran", is_meant)?;
    }
    let Some(unknown) = draft.state().unknown_calls().iter().find(|unknown| unknown.call == reconciled.call) else {
        let message =
            format!("session `{}` has no call {:?} with an unknown outcome", at.session.id, reconciled.call.as_str());
        return Err(Error::new("call.not_unknown", format!("{message}; it may be settled already")));
    };
    // A fork that copied no turn may still remember a call.
    let turn = draft.state().turn(unknown.turn);
    match unknown.approver.zip(person) {
        Some((approver, person)) => {
            let requester = turn.map_or(at.session.owner.as_str(), |turn| &turn.started.principal.id);
            standing::check_second_person(&person, approver, requester, "call.forbidden", "settle this call")?;
        }
        None => standing::check_role(*role, unknown.role, "settle its calls")?,
    }
    let turn = turn.map(|turn| turn.number);
    draft.push(turn, EventBody::ToolReconciled(reconciled.clone()))
}
