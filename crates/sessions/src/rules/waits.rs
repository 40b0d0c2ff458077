//! How waits end. Each rule here runs on committed state, and its commit applies only while that state stands, so an
//! answer and a timeout can never both count.

use std::sync::Arc;

use keelwork_core::event::{ApprovalDecided, EventBody, Settlement, TurnStatus, Wait, WaitEnd, WaitEnded, WaitKind};
use keelwork_core::sessions::{Answer, CancelCall, Decide};
use keelwork_core::state::{Approval, OpenCall, WaitState};
use keelwork_core::{Error, Principal, Result, Role, Timestamp, TurnNumber, json};
use keelwork_support::schema::Validator;
use serde_json::Value;

use super::{Draft, Situation, close, signals, standing};
use crate::lease::{Holding, busy};

/// The most bytes of JSON in an answer, a signal's payload or a settlement's value.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// Ends each open wait that a kept signal answers or, failing that, whose time has passed.
pub(crate) fn end_those_due(draft: &mut Draft<'_>, now: Timestamp) -> Result<()> {
    let open: Vec<_> = draft.state().open_waits().cloned().collect();
    for state in open {
        if !signals::deliver(draft, &state)? && state.wait.is_overdue(now) {
            end(draft, &state, WaitEnd::Expired)?;
        }
    }
    Ok(())
}

pub(crate) fn decide(draft: &mut Draft<'_>, decide: &Decide, at: &Situation<'_>) -> Result<Approval> {
    let id = &decide.decision.approval;
    let not_found = || {
        let message = format!("session `{}` has no approval {:?}; check both ids", at.session.id, id.as_str());
        Error::new("approval.not_found", message)
    };
    let state = draft.state().wait(&id.as_str().into()).cloned().ok_or_else(not_found)?;
    let approval = state.approval().ok_or_else(not_found)?;
    check_who(draft, &state, &Principal::new(&decide.decision.by, decide.role))?;

    let mut decision = decide.decision.clone();
    decision.role = Some(decide.role);
    decision.arguments.take_if(|edited| *edited == approval.request.arguments);
    if let Some(edited) = &decision.arguments {
        if !decision.approved || approval.request.step.is_some() {
            let message = "arguments cannot be changed when you deny a call or decide on one of its steps; send the \
                           decision without arguments";
            return Err(Error::new("approval.invalid_arguments", message));
        }
        check_size(edited, "approval.invalid_arguments")?;
    }
    if is_new_ending(draft, &state, &WaitEnd::Decided(decision.clone()), at.now)? {
        let call = draft.state().unfinished_call(&approval.request.call);
        if decision.arguments.is_some() && call.is_some_and(|call| call.dispatch.is_some()) {
            let message = "the call has begun, so its arguments cannot be changed; approve it as it is, or deny it";
            return Err(Error::new("approval.invalid_arguments", message));
        }
        draft.push(Some(state.turn), EventBody::ApprovalDecided(decision))?;
    }
    draft.state().approval(id).ok_or_else(not_found)
}

/// Gives the turn whose call was answered.
pub(crate) fn answer(draft: &mut Draft<'_>, answer: &Answer, at: &Situation<'_>) -> Result<TurnNumber> {
    let Some(state) = draft.state().wait(&answer.wait).cloned() else {
        let message = format!("session `{}` has no wait {:?}; check both ids", at.session.id, answer.wait.as_str());
        return Err(Error::new("wait.not_found", message));
    };
    let remedy = match state.wait.kind {
        WaitKind::Question { .. } | WaitKind::Client { .. } => None,
        WaitKind::Approval { .. } => Some("approve or deny it"),
        WaitKind::Signal { .. } => Some("send its signal"),
        WaitKind::Settlement { .. } => Some("settle its call"),
        WaitKind::Agent { .. } => Some("answer what the delegated agent is waiting for, or cancel the call"),
        WaitKind::Timer | WaitKind::Retry { .. } => Some("wait until it is due, or cancel its call"),
    };
    if let Some(remedy) = remedy {
        let message = format!("the {} `{}` cannot be answered; {remedy}", state.wait.kind.name(), answer.wait);
        return Err(Error::new("wait.invalid_answer", message));
    }
    check_who(draft, &state, &answer.principal)?;
    let answered = WaitEnd::Answered { value: Arc::new(answer.value.clone()), by: answer.principal.id.clone() };
    if is_new_ending(draft, &state, &answered, at.now)? {
        check_value(&state.wait, &answer.value)?;
        end(draft, &state, answered)?;
    }
    Ok(state.turn)
}

/// Settles the step that `state` waits for.
pub(crate) fn settle_step(
    draft: &mut Draft<'_>,
    state: &WaitState,
    settlement: &Settlement,
    by: &Principal,
    now: Timestamp,
) -> Result<()> {
    check_who(draft, state, by)?;
    let settled = WaitEnd::Settled(settlement.clone());
    if !is_new_ending(draft, state, &settled, now)? {
        return Ok(());
    }
    if settlement.has_happened() {
        check_value(&state.wait, settlement.value.as_deref().unwrap_or(&Value::Null))?;
    }
    end(draft, state, settled)
}

/// Ends the call's wait early, and gives the call's turn.
pub(crate) fn cancel_call(draft: &mut Draft<'_>, cancel: &CancelCall, at: &Situation<'_>) -> Result<TurnNumber> {
    let state = draft.state();
    let has_waited = |call: &&OpenCall| call.is_pending() || call.is_durable() || state.waits_of(call).next().is_some();
    let Some(call) = state.unfinished_call(&cancel.call).filter(has_waited) else {
        let message = format!("session `{}` has no waiting call {:?}", at.session.id, cancel.call.as_str());
        return Err(Error::new("call.not_waiting", format!("{message}; it may have ended already")));
    };
    let number = call.turn();
    let is_approver = call.approver().is_some_and(|approver| cancel.principal.role >= approver);
    if let Some(turn) = state.turn(number).filter(|_| !is_approver) {
        standing::check(cancel.principal.role, turn, "cancel its calls")?;
    }
    let Some(wait) = state.open_wait(call).cloned() else {
        let call = call.clone();
        return cancel_after_wait(draft, &call, at).map(|()| number);
    };
    if matches!(wait.wait.kind, WaitKind::Settlement { .. }) {
        check_who(draft, &wait, &cancel.principal)?;
    }
    end(draft, &wait, WaitEnd::Cancelled { by: cancel.principal.id.clone() }).map(|()| number)
}

/// A call that has not started is closed, and so is one that cannot go on, as when its tool is gone. Any other must go on,
/// to use its answer or to undo its steps.
fn cancel_after_wait(draft: &mut Draft<'_>, call: &OpenCall, at: &Situation<'_>) -> Result<()> {
    let state = draft.state();
    let number = call.turn();
    let is_stuck =
        state.turn(number).is_some_and(|turn| turn.retry().is_some() || turn.status() == Some(TurnStatus::Failed));
    let is_next = state.next_calls(number).any(|next| next.call.id == call.call.id);
    let last_end = state.waits_of(call).next_back().and_then(|wait| wait.end.as_ref());
    if !is_stuck && matches!(last_end, Some(WaitEnd::Cancelled { .. })) {
        return Ok(());
    }
    if !is_stuck && call.dispatch.is_some() {
        let message =
            format!("the call {:?} is no longer waiting, so it is too late to cancel it", call.call.id.as_str());
        return Err(Error::new("call.not_waiting", message));
    }
    if at.holding != Holding::Free {
        return Err(busy(at.session));
    }
    close::recover(draft)?;
    if call.is_pending() || is_stuck && is_next {
        close::cancel(draft, number)?;
    }
    let is_it = |other: &OpenCall| other.call.id == call.call.id;
    close::withdraw_approvals(draft, number, is_it)?;
    close::close_calls(draft, number, "it was cancelled", is_it)
}

pub(super) fn end(draft: &mut Draft<'_>, state: &WaitState, end: WaitEnd) -> Result<()> {
    draft.push(Some(state.turn), EventBody::WaitEnded(WaitEnded::new(state.wait.wait.clone(), end)))
}

/// Refuses someone who may not end the wait.
fn check_who(draft: &Draft<'_>, state: &WaitState, who: &Principal) -> Result<()> {
    let Some(turn) = draft.state().turn(state.turn) else { return Ok(()) };
    let requester = &turn.started.principal;
    match state.wait.kind {
        WaitKind::Approval { approver: None, .. } => standing::check(who.role, turn, "approve or deny its calls"),
        WaitKind::Approval { approver: Some(approver), .. } => {
            standing::check_second_person(who, approver, &requester.id, "approval.forbidden", "decide it")
        }
        WaitKind::Settlement { approver: None, .. } => standing::check(who.role, turn, "settle its calls"),
        WaitKind::Settlement { approver: Some(approver), .. } => {
            standing::check_second_person(who, approver, &requester.id, "call.forbidden", "settle it")
        }
        WaitKind::Question { .. } | WaitKind::Client { .. } if who.id == requester.id => {
            standing::check(who.role, turn, "answer it")
        }
        WaitKind::Question { .. } | WaitKind::Client { .. } => {
            Err(Error::new("wait.forbidden", "only the person who began the turn can answer this; ask them"))
        }
        WaitKind::Signal { .. } | WaitKind::Timer | WaitKind::Agent { .. } | WaitKind::Retry { .. } => {
            check_host(who.role)
        }
    }
}

pub(super) fn check_host(role: Role) -> Result<()> {
    if role < Role::Owner {
        return Err(Error::new("wait.forbidden", format!("only the host can send a signal, and your role is {role}")));
    }
    Ok(())
}

/// `true` if the wait can still end so, and `false` if it already has. Otherwise the error says why not.
pub(super) fn is_new_ending(draft: &Draft<'_>, state: &WaitState, end: &WaitEnd, now: Timestamp) -> Result<bool> {
    let wait = &state.wait;
    let (cancelled, conflict, expired) = match wait.kind {
        WaitKind::Approval { .. } => ("approval.cancelled", "approval.conflict", "approval.expired"),
        _ => ("wait.cancelled", "wait.conflict", "wait.expired"),
    };
    let name = wait.name.as_deref().filter(|_| matches!(wait.kind, WaitKind::Signal { .. }));
    let what = format!("the {} `{}`", wait.kind.name(), name.unwrap_or(wait.wait.as_str()));
    let refuse = |code, cause: String| Err(Error::new(code, format!("{what} {cause}")));
    let late = || format!("expired at {}; ask the agent again", wait.expires_at.unwrap_or(now));
    let is_stopping = draft.state().turn(state.turn).is_some_and(|turn| turn.cancel_requested);
    match &state.end {
        _ if state.is_void => refuse(cancelled, "was cancelled with its turn; ask the agent again".into()),
        None if is_stopping || !state.is_open() => {
            refuse(cancelled, "was cancelled with its turn; ask the agent again".into())
        }
        None if wait.is_overdue(now) => refuse(expired, late()),
        None => Ok(true),
        Some(WaitEnd::Expired) => refuse(expired, late()),
        Some(WaitEnd::Cancelled { by }) => refuse(cancelled, format!("was cancelled by {by}; ask the agent again")),
        Some(first) if is_same(first, end) => Ok(false),
        Some(WaitEnd::Decided(ApprovalDecided { approved, by, .. })) => {
            let verb = if *approved { "approved" } else { "denied" };
            refuse(conflict, format!("was already {verb} by {by}, and the first decision stands"))
        }
        Some(WaitEnd::Answered { .. } | WaitEnd::Settled(_)) => {
            refuse(conflict, "already has another answer, and the first one stands".into())
        }
    }
}

/// Whether two endings say the same, whoever gave them and in whatever words.
fn is_same(first: &WaitEnd, second: &WaitEnd) -> bool {
    match (first, second) {
        (WaitEnd::Decided(a), WaitEnd::Decided(b)) => a.approved == b.approved && a.arguments == b.arguments,
        (WaitEnd::Answered { value: a, .. }, WaitEnd::Answered { value: b, .. }) => a == b,
        (WaitEnd::Settled(a), WaitEnd::Settled(b)) => a.has_happened() == b.has_happened() && a.value == b.value,
        _ => false,
    }
}

/// Refuses a value that is too large, or does not fit the wait's schema.
pub(super) fn check_value(wait: &Wait, value: &Value) -> Result<()> {
    check_size(value, "wait.invalid_answer")?;
    let Some(schema) = &wait.schema else { return Ok(()) };
    let violations: Vec<_> =
        Validator::with_formats(schema)?.violations(value).iter().map(ToString::to_string).collect();
    if violations.is_empty() {
        return Ok(());
    }
    let message =
        format!("the value does not fit the {}, which stays open: {}", wait.kind.name(), violations.join("; "));
    Err(Error::new("wait.invalid_answer", message))
}

pub(super) fn check_size(value: &Value, code: &'static str) -> Result<()> {
    if json::is_too_deep(value) || value.to_string().len() > MAX_VALUE_BYTES {
        let limits = format!("{MAX_VALUE_BYTES} bytes and {} levels", json::MAX_DEPTH);
        return Err(Error::new(code, format!("the value is too large; the limits are {limits}")));
    }
    Ok(())
}
