//! Waits, and the conversation that goes on beside them.

use std::sync::Arc;

use keelwork_core::event::{
    ApprovalDecided, ApprovalRequested, EventBody, FlowStepStarted, Signal, ToolDispatched, TurnStatus, Wait, WaitEnd,
    WaitEnded, WaitKind,
};
use keelwork_core::message::{ToolCall, ToolResult, ToolStatus};
use keelwork_core::sessions::{Answer, CancelCall, Decide, NewTurn, RemoveSession, SendSignal, Start};
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{Error, Key, Principal, Result, Role, TurnNumber, WaitId, tool::Effect};
use serde_json::{Value, json};

use super::{HOUR, Subject, two};
use crate::Checked;
use crate::turns::rig::{Talk, calls, code};

/// A held turn whose one call is durable.
async fn durable_call(talk: &Talk) -> Checked<(Turn, ToolCall)> {
    let turn = talk.ask("pay").await?;
    let call = calls(&turn, &[("pay", json!({}))])?.remove(0);
    let mut dispatched = ToolDispatched::new(&call, Effect::Once, call.id.as_str().into());
    dispatched.durable = true;
    turn.append(EventBody::ToolDispatched(dispatched))?;
    Ok((turn, call))
}

/// Suspends `turn` on a wait called `paid`, which takes an integer and lasts an hour.
async fn suspend_on(turn: Turn, call: &ToolCall, kind: WaitKind) -> Checked<WaitId> {
    let mut wait = Wait::new(kind);
    wait.call = Some(call.id.clone());
    wait.name = Some("paid".into());
    wait.schema = Some(json!({ "type": "integer" }).into());
    wait.expires_at = Some(turn.now() + HOUR);
    let id = wait.wait.clone();
    turn.append(EventBody::WaitOpened(Arc::new(wait)))?;
    turn.end(Ending::Suspended).await?;
    Ok(id)
}

async fn question(talk: &Talk) -> Checked<WaitId> {
    let (turn, call) = durable_call(talk).await?;
    suspend_on(turn, &call, WaitKind::Question { question: "How much?".into(), options: Vec::new(), url: None }).await
}

/// A call that has begun a once-only step, and waits for the signal `paid`.
async fn payout(talk: &Talk) -> Checked<(ToolCall, WaitId)> {
    let (turn, call) = durable_call(talk).await?;
    turn.append(EventBody::FlowStepStarted(FlowStepStarted::new(call.id.clone(), "reserve".into(), Effect::Once)))?;
    let wait = suspend_on(turn, &call, WaitKind::Signal { trusted: false }).await?;
    Ok((call, wait))
}

async fn answer(talk: &Talk, wait: &WaitId, value: Value) -> Result<TurnNumber> {
    talk.sessions.answer(Answer::new(talk.key.clone(), wait.clone(), value)).await
}

async fn signal(talk: &Talk, key: &str, value: Value) -> Result<bool> {
    let mut signal = Signal::new(Key::new("paid")?, value, "ada".into());
    signal.key = Key::new(key)?;
    talk.sessions.signal(SendSignal::new(talk.key.clone(), signal)).await
}

fn end_of(turn: &Turn, wait: &WaitId) -> Option<WaitEnd> {
    turn.with_state(|state| state.wait(wait)?.end.clone())
}

pub(super) async fn first_answer_wins(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let wait = question(&here).await?;
    ensure!(!here.is_due().await?, "a session that only waits is due");
    let (one, two) = tokio::join!(answer(&here, &wait, json!(1)), answer(&there, &wait, json!(2)));
    let winner = if one.is_ok() { 1 } else { 2 };
    let mut told = [code(one), code(two)];
    told.sort();
    ensure_eq!(told, ["ok", "wait.conflict"], "what two rivals are told");
    ensure_eq!(code(answer(&there, &wait, json!(winner)).await), "ok", "the same answer again");
    ensure_eq!(here.count("tool.wait_ended").await?, 1, "the number of endings");
    ensure!(here.is_due().await?, "an answered session is not due");
    Ok(())
}

pub(super) async fn bad_answer_leaves_the_wait_open(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    let wait = question(&here).await?;
    let mut strangers = Answer::new(here.key.clone(), wait.clone(), json!(1));
    strangers.principal = Principal::owner("bob");
    ensure_eq!(code(here.sessions.answer(strangers).await), "wait.forbidden", "an answer by someone else");
    ensure_eq!(code(answer(&here, &wait, json!("one")).await), "wait.invalid_answer", "an answer that does not fit");
    ensure_eq!(code(answer(&here, &wait, json!(1)).await), "ok", "a good answer after those");
    Ok(())
}

pub(super) async fn timeout_is_stored_before_it_is_acted_on(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let wait = question(&here).await?;
    subject.pass_time(HOUR * 2).await?;
    ensure!(there.is_due().await?, "a session whose wait is overdue is not due");
    let turn = there.hold(Start::Due).await?;
    ensure_eq!(end_of(&turn, &wait), Some(WaitEnd::Expired), "the ending that the holder finds");
    ensure_eq!(here.count("tool.wait_ended").await?, 1, "the number of stored endings by then");
    ensure_eq!(code(answer(&here, &wait, json!(1)).await), "wait.expired", "a late answer");
    let own = turn.append(EventBody::WaitEnded(WaitEnded::new(wait, WaitEnd::Expired)));
    ensure_eq!(code(own), "event.unstorable", "an ending that the holder appends itself");
    Ok(())
}

pub(super) async fn early_signal_is_kept(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let (turn, call) = durable_call(&here).await?;
    turn.flush().await?;
    // The holder has not heard of these when it opens its wait.
    signal(&there, "misfit", json!("seventy")).await?;
    signal(&there, "good", json!(70)).await?;
    let wait = suspend_on(turn, &call, WaitKind::Signal { trusted: false }).await?;
    ensure!(there.is_due().await?, "a session that keeps the signal it waits for is not due");
    let end = end_of(&there.hold(Start::Due).await?, &wait);
    ensure!(matches!(&end, Some(WaitEnd::Answered { value, .. }) if **value == 70), "the wait ended with {end:?}");
    ensure_eq!(here.count("inbox.signal_rejected").await?, 1, "the number of rejected signals");
    Ok(())
}

pub(super) async fn signal_is_taken_once_for_its_key(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    payout(&here).await?;
    ensure_eq!(signal(&here, "a", json!(70)).await, Ok(true), "the first signal");
    ensure_eq!(code(signal(&there, "a", json!(71)).await), "wait.key_conflict", "its key with another payload");
    ensure_eq!(signal(&there, "a", json!(70)).await, Ok(false), "the same signal again");
    ensure_eq!(code(signal(&there, "b", json!(71)).await), "wait.conflict", "another signal for the ended wait");
    Ok(())
}

pub(super) async fn second_person_decides_and_a_message_leaves_that_open(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("pay").await?;
    let call = calls(&turn, &[("pay", json!({})), ("mail", json!({}))])?.remove(0);
    let mut request = ApprovalRequested::new(&call, "it pays", "ada".into(), turn.now() + HOUR);
    request.approver = Some(Role::Admin);
    let approval = request.approval.clone();
    turn.append(EventBody::ApprovalRequested(Arc::new(request)))?;
    turn.end(Ending::Suspended).await?;
    there.exchange(NewTurn::message("any news?"), "soon").await?;
    ensure_eq!(here.statuses().await?, [ToolStatus::Pending, ToolStatus::Cancelled], "the results of the batch");

    let cases = [
        ("bob", Role::User, "approval.forbidden"),
        ("ada", Role::Owner, "approval.forbidden"),
        ("eve", Role::Admin, "ok"),
    ];
    for (by, role, expected) in cases {
        let mut decide = Decide::new(here.key.clone(), ApprovalDecided::new(approval.clone(), true, by));
        decide.role = role;
        ensure_eq!(code(here.sessions.decide(decide).await), expected, "the decision of the {role} {by}");
    }
    Ok(())
}

pub(super) async fn pending_call_continues_beside_a_suspended_turn(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let (call, _) = payout(&here).await?;
    let approval = here.suspend(HOUR).await?;
    signal(&there, "a", json!(70)).await?;
    ensure!(there.is_due().await?, "a session whose pending call has its signal is not due");
    let turn = there.hold(Start::Due).await?;
    ensure_eq!(turn.info().number, TurnNumber::FIRST, "the turn that the worker is given");
    turn.append(EventBody::ToolFinished(ToolResult::new(&call, ToolStatus::Ok, "Paid.")))?;
    ensure_eq!(turn.end(Ending::Completed).await?.waiting, 1, "the number of results that wait for the model");
    ensure_eq!(here.statuses().await?, [ToolStatus::Pending], "the results that the model sees as such");
    ensure_eq!(code(here.decide(&approval, true).await), "ok", "a decision for the suspended turn after that");
    Ok(())
}

pub(super) async fn cancel_call_ends_the_wait_early(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let (call, wait) = payout(&here).await?;
    here.exchange(NewTurn::message("any news?"), "soon").await?;
    there.sessions.cancel_call(CancelCall::new(there.key.clone(), call.id)).await?;
    ensure_eq!(code(signal(&here, "a", json!(70)).await), "wait.cancelled", "a signal after that");
    let end = end_of(&here.hold(Start::Due).await?, &wait);
    ensure!(matches!(end, Some(WaitEnd::Cancelled { .. })), "the wait ended with {end:?}");
    Ok(())
}

pub(super) async fn waiting_call_is_unknown_in_a_fork_and_stops_a_removal(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    payout(&here).await?;
    for id in ["waiting", "pending"] {
        let fork = here.fork(id, None).await?;
        let state = fork.sessions.state(&fork.key).await?;
        ensure_eq!(
            (state.unknown_calls().len(), state.open_waits().count()),
            (1, 0),
            "a fork's unknown calls and waits"
        );
        let removal = here.sessions.remove(RemoveSession::new(here.key.clone())).await;
        ensure_eq!(code(removal), "session.unknown_calls", "a removal while the call is {id}");
        here.exchange(NewTurn::message("any news?"), "soon").await?;
    }
    Ok(())
}

pub(super) async fn turn_waits_for_its_provider(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let away = Error::new("model.server", "down").with_retryable(true).with_retry_after(HOUR / 2);
    let outcome = here.ask("hello").await?.end(Ending::ProviderAway(away)).await?;
    ensure_eq!((outcome.status, outcome.waits.len()), (TurnStatus::Suspended, 1), "how the turn ends");
    ensure!(!there.is_due().await?, "a session is due before its back-off has passed");
    subject.pass_time(HOUR).await?;
    ensure!(there.is_due().await?, "a session is not due after its back-off");
    ensure_eq!(there.hold(Start::Due).await?.info().number, outcome.turn, "the turn that the worker is given");
    Ok(())
}
