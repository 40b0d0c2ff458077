//! Effects that must not be forgotten: in a fork, across a family of sessions, and on removal.

use keelwork_core::event::{EventBody, Settlement, TurnStatus};
use keelwork_core::message::{ToolCall, ToolResult, ToolStatus};
use keelwork_core::sessions::{Cancel, Input, NewTurn, RemoveSession};
use keelwork_core::{Result, Role, tool::Effect, turn::Ending};
use serde_json::json;

use super::{HOUR, Subject, act, settle, two};
use crate::Checked;
use crate::turns::rig::{Talk, calls, code, dispatch};

/// The tools of the remembered calls, and of the unknown ones.
async fn remembered(talk: &Talk) -> Result<(Vec<String>, Vec<String>)> {
    let state = talk.sessions.state(&talk.key).await?;
    let remembered = state.remembered_calls().iter().map(|call| call.tool.to_string()).collect();
    Ok((remembered, state.unknown_calls().iter().map(|call| call.tool.to_string()).collect()))
}

/// The sessions that have the unknown calls which a turn of `talk` is told of.
async fn related(talk: &Talk) -> Checked<Vec<String>> {
    let turn = talk.ask("look").await?;
    let related = turn.related_calls().await?.unknown;
    turn.end(Ending::Completed).await?;
    Ok(related.into_iter().map(|(session, _)| session.to_string()).collect())
}

async fn remove(talk: &Talk, role: Role, force: bool) -> String {
    let mut remove = RemoveSession::new(talk.key.clone());
    remove.role = role;
    remove.force = force;
    code(talk.sessions.remove(remove).await)
}

pub(super) async fn fork_remembers_what_it_leaves_out(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    here.exchange(NewTurn::message("one"), "1").await?;
    here.exchange(NewTurn::message("two"), "2").await?;
    act(&here, "paid", ToolStatus::Ok).await?;
    act(&here, "declined", ToolStatus::Error).await?;
    let bounced = act(&here, "bounced", ToolStatus::Unknown).await?;
    settle(&here, &bounced, Settlement::did_not_happen("it bounced")).await?;
    let lost = act(&here, "lost", ToolStatus::Unknown).await?;
    let running = here.ask("act").await?;
    dispatch(&running, &calls(&running, &[("running", json!({}))])?[0], Effect::Once)?;
    running.flush().await?;

    let copy = there.fork("copy", Some(2)).await?;
    for fork in [&copy, &copy.fork("copy of the copy", Some(1)).await?] {
        let (all, unknown) = remembered(fork).await?;
        ensure_eq!(all, ["paid", "lost", "running"], "the calls that `{}` remembers", fork.key.id);
        ensure_eq!(unknown, ["lost", "running"], "the unknown calls of `{}`", fork.key.id);
        let note = fork.transcript().await?.pop().unwrap_or_default();
        ensure!(all.iter().all(|tool| note.contains(tool)), "the model is told only {note:?}");
    }
    settle(&copy, &lost, Settlement::did_not_happen("it was lost")).await?;
    ensure_eq!(remembered(&copy).await?.0, ["paid", "running"], "the remembered calls after a settlement");
    Ok(())
}

pub(super) async fn family_hears_of_unknown_calls(subject: &dyn Subject) -> Checked {
    let (root, there) = two(subject).await?;
    let child = there.child().await?;
    let grandchild = child.child_named("grandchild").await?;
    let lost = act(&grandchild, "pay", ToolStatus::Unknown).await?;
    ensure_eq!(related(&root).await?, ["grandchild"], "whose unknown calls the root hears of");
    settle(&grandchild, &lost, Settlement::happened("it is listed")).await?;
    ensure_eq!(related(&root).await?.len(), 0, "the calls that the root hears of after the settlement");

    // This call becomes unknown outside any turn.
    let crashed = child.ask("act").await?;
    dispatch(&crashed, &calls(&crashed, &[("pay", json!({}))])?[0], Effect::Once)?;
    crashed.flush().await?;
    subject.pass_time(HOUR).await?;
    root.sessions.cancel(Cancel::new(child.key.clone())).await?;
    act(&root, "wire", ToolStatus::Unknown).await?;
    ensure_eq!(related(&grandchild).await?, ["talk", "child"], "whose unknown calls the grandchild hears of");
    Ok(())
}

pub(super) async fn removing_an_unknown_call_needs_force(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let child = here.child().await?;
    let lost = act(&child, "pay", ToolStatus::Unknown).await?;
    ensure_eq!(remove(&there, Role::Owner, false).await, "session.unknown_calls", "a removal above an unknown call");
    settle(&child, &lost, Settlement::happened("it is listed")).await?;

    let crashed = here.ask("act").await?;
    dispatch(&crashed, &calls(&crashed, &[("pay", json!({}))])?[0], Effect::Once)?;
    crashed.flush().await?;
    subject.pass_time(HOUR).await?;
    ensure_eq!(
        remove(&there, Role::Owner, false).await,
        "session.unknown_calls",
        "a removal after a crash in mid-call"
    );
    ensure_eq!(remove(&there, Role::User, true).await, "turn.forbidden", "a user's removal of the owner's call");
    ensure_eq!(remove(&there, Role::Owner, true).await, "ok", "a removal by force");
    ensure_eq!(code(child.events().await), "session.not_found", "the child afterwards");
    Ok(())
}

pub(super) async fn host_call_completes_only_if_it_succeeded(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    for (status, expected) in [
        (ToolStatus::Ok, (TurnStatus::Completed, None)),
        (ToolStatus::Error, (TurnStatus::Partial, Some("call.failed"))),
        (ToolStatus::Unknown, (TurnStatus::Partial, Some("call.unknown"))),
    ] {
        let turn = here.hold(NewTurn::new(Input::Call(ToolCall::new("", "pay", json!({}))))).await?;
        let calls: Vec<_> = turn.with_state(|state| state.open_calls().map(|open| open.call.clone()).collect());
        ensure_eq!(calls.len(), 1, "the number of open calls");
        dispatch(&turn, &calls[0], Effect::Once)?;
        turn.append(EventBody::ToolResult(ToolResult::new(&calls[0], status, "result")))?;
        let outcome = turn.end(Ending::Completed).await?;
        let error = outcome.error.as_ref().map(|error| error.code());
        ensure_eq!((outcome.status, error), expected, "the outcome of a call that is {status}");
    }
    Ok(())
}
