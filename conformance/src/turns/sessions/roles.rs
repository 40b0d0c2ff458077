//! What a lesser role may do to a greater role's turn.

use keelwork_core::event::{ApprovalDecided, Settlement, ToolReconciled};
use keelwork_core::sessions::{Begin, Cancel, Decide, NewTurn, RemoveSession, Settle, Start};
use keelwork_core::{CancelReason, Principal, Result, Role, TurnNumber, tool::Effect, turn::Ending};
use serde_json::json;

use super::{HOUR, Subject, two};
use crate::Checked;
use crate::turns::rig::{Talk, calls, code, dispatch};

fn users_message() -> NewTurn {
    let mut turn = NewTurn::message("mine");
    turn.principal = Some(Principal::new("eve", Role::User));
    turn
}

async fn user_cancels(talk: &Talk) -> Result<Option<TurnNumber>> {
    let mut cancel = Cancel::new(talk.key.clone());
    cancel.role = Role::User;
    talk.sessions.cancel(cancel).await
}

async fn user_removes(talk: &Talk) -> Result<()> {
    let mut remove = RemoveSession::new(talk.key.clone());
    remove.role = Role::User;
    talk.sessions.remove(remove).await
}

pub(super) async fn lesser_role_directs_no_greater_turn(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("pay").await?;
    let call = calls(&turn, &[("pay", json!({}))])?.remove(0);
    dispatch(&turn, &call, Effect::Once)?;
    ensure_eq!(code(user_cancels(&there).await), "turn.forbidden", "a user's cancel of the owner's turn");
    turn.end(Ending::Cancelled(CancelReason::Shutdown)).await?;

    let mut resume = Begin::new(there.key.clone(), Start::Resume);
    let mut settle = Settle::new(there.key.clone(), ToolReconciled::new(call.id, Settlement::happened("seen")));
    (resume.role, settle.role) = (Role::User, Role::User);
    ensure_eq!(code(there.sessions.begin(resume).await), "turn.forbidden", "a user's resume of it");
    ensure_eq!(code(there.sessions.settle(settle.clone()).await), "turn.forbidden", "a user's evidence for it");

    let own = there.hold(users_message()).await?;
    ensure_eq!(user_cancels(&here).await?, Some(TurnNumber(2)), "a user's cancel of a user's turn");
    own.end(Ending::Cancelled(CancelReason::Requested)).await?;
    let late = there.sessions.settle(settle.clone()).await;
    ensure_eq!(code(late), "turn.forbidden", "a user's evidence once the owner's turn is over");
    settle.role = Role::Owner;
    ensure_eq!(code(there.sessions.settle(settle).await), "ok", "the owner's evidence");
    Ok(())
}

pub(super) async fn lesser_role_decides_no_greater_roles_approval(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let approval = here.suspend(HOUR).await?;
    for approved in [true, false] {
        let mut decide = Decide::new(there.key.clone(), ApprovalDecided::new(approval.clone(), approved, "eve"));
        decide.role = Role::Admin;
        ensure_eq!(code(there.sessions.decide(decide).await), "turn.forbidden", "an admin's decision for the owner");
    }
    ensure_eq!(code(there.decide(&approval, true).await), "ok", "the owner's decision");
    Ok(())
}

pub(super) async fn lesser_role_voids_no_usable_approval(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let approval = here.suspend(HOUR).await?;
    for state in ["undecided", "approved"] {
        let answers = [code(there.begin(users_message()).await), code(user_removes(&there).await)];
        ensure_eq!((state, answers), (state, ["turn.forbidden"; 2].map(String::from)), "a user's message and removal");
        here.decide(&approval, true).await?;
    }
    subject.pass_time(HOUR * 2).await?;
    there.exchange(users_message(), "hi").await?;

    here.child().await?.suspend(HOUR).await?;
    ensure_eq!(code(user_removes(&there).await), "turn.forbidden", "a user's removal while a child waits");
    subject.pass_time(HOUR * 2).await?;
    ensure_eq!(code(user_removes(&there).await), "ok", "a user's removal once the approval has expired");
    Ok(())
}
