//! Decisions, and calls whose outcome is unknown.

use keelwork_core::event::{Settlement, ToolReconciled, TurnStatus};
use keelwork_core::message::ToolStatus;
use keelwork_core::sessions::{Begun, NewTurn, Settle, Start};
use keelwork_core::{CancelReason, tool::Effect, turn::Ending};
use serde_json::json;

use super::{HOUR, Subject, two};
use crate::Checked;
use crate::turns::rig::{calls, code, dispatch};

pub(super) async fn first_decision_wins(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let approval = here.suspend(HOUR).await?;
    ensure_eq!(code(here.decide(&"ap_invented".into(), true).await), "approval.not_found", "an invented id");
    let (yes, no) = tokio::join!(here.decide(&approval, true), there.decide(&approval, false));
    let (approved, mut answers) = (yes.is_ok(), [code(yes), code(no)]);
    answers.sort();
    ensure_eq!(answers, ["approval.conflict", "ok"], "what two rivals are told");
    ensure_eq!(code(there.decide(&approval, approved).await), "ok", "the same decision again");
    ensure_eq!(here.count("approval.decided").await?, 1, "the number of decisions");
    Ok(())
}

pub(super) async fn decision_makes_the_session_due(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let approval = here.suspend(HOUR).await?;
    ensure!(!there.is_due().await?, "an undecided session is due");
    let waiting = there.outcome(Start::Resume).await?;
    ensure_eq!((waiting.status, waiting.approvals.len()), (TurnStatus::Suspended, 1), "a resume before the decision");
    there.decide(&approval, true).await?;
    ensure!(here.is_due().await?, "a decided session is not due");
    ensure_eq!(
        here.hold(Start::Due).await?.with_state(|state| state.open_calls().count()),
        1,
        "the calls that the worker finds open"
    );
    Ok(())
}

pub(super) async fn approval_expires(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let approval = here.suspend(HOUR).await?;
    subject.pass_time(HOUR * 2).await?;
    ensure_eq!(code(there.decide(&approval, true).await), "approval.expired", "a late decision");
    ensure!(there.is_due().await?, "a session whose approval has expired is not due");
    ensure!(matches!(there.begin(Start::Due).await?, Begun::Held(_)), "the worker was not given the turn");
    Ok(())
}

pub(super) async fn new_message_cancels_approvals(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let approval = here.suspend(HOUR).await?;
    let turn = there.hold(NewTurn::message("never mind")).await?;
    ensure_eq!(here.statuses().await?, [ToolStatus::Cancelled], "the results once the new turn has begun");
    ensure_eq!(code(here.decide(&approval, true).await), "approval.cancelled", "a decision after that");
    ensure_eq!(turn.with_state(|state| state.pending_approvals().count()), 0, "the number of pending approvals");
    here.transcript().await.map(drop)
}

pub(super) async fn unknown_call_can_be_settled(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("pay").await?;
    let call = calls(&turn, &[("pay", json!({}))])?.remove(0);
    dispatch(&turn, &call, Effect::Once)?;
    ensure_eq!(turn.end(Ending::Cancelled(CancelReason::Requested)).await?.unknown.len(), 1, "the unknown calls");

    let settled = ToolReconciled::new(call.id, Settlement::happened("receipt 7"));
    there.sessions.settle(Settle::new(there.key.clone(), settled.clone())).await?;
    ensure_eq!(
        code(here.sessions.settle(Settle::new(here.key.clone(), settled)).await),
        "call.not_unknown",
        "settling it again"
    );
    ensure_eq!(here.sessions.state(&here.key).await?.unknown_calls().len(), 0, "the unknown calls afterwards");
    let transcript = here.transcript().await?;
    ensure!(transcript.last().is_some_and(|last| last.contains("receipt 7")), "the model is not told: {transcript:?}");
    Ok(())
}
