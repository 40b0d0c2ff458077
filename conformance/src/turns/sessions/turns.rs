//! Beginning, ending and repeating turns.

use futures_util::StreamExt;
use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::log::List;
use keelwork_core::message::{AssistantMessage, ToolStatus};
use keelwork_core::sessions::{Cancel, Fork, NewTurn, RemoveSession, Start, Subscribe};
use keelwork_core::{CancelReason, Seq, TurnNumber, tool::Effect, turn::Ending};
use serde_json::json;

use super::{Subject, two};
use crate::turns::rig::{answer, calls, code, dispatch, keyed};
use crate::{Checked, Failure};

pub(super) async fn acknowledged_events_are_stored(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("hello").await?;
    ensure_eq!(there.transcript().await?, ["hello"], "the history after begin");
    turn.append(EventBody::AssistantMessage(AssistantMessage::new("kit:model", "hi")))?;
    turn.flush().await?;
    ensure_eq!(there.transcript().await?, ["hello", "hi"], "the history after flush");
    let outcome = turn.end(Ending::Completed).await?;
    ensure_eq!((outcome.turn, &*outcome.reply), (TurnNumber::FIRST, "hi"), "the outcome");
    let events = there.events().await?;
    let kinds: Vec<_> = events.iter().map(|event| event.kind()).collect();
    ensure_eq!(kinds, ["turn.started", "user.message", "assistant.message", "turn.ended"], "the journal");
    Ok(())
}

pub(super) async fn subscribers_hear_stored_events_in_order(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let mut subscription = here.sessions.subscribe(Subscribe::new(here.key.clone()));
    let talk = async {
        here.exchange(NewTurn::message("one"), "1").await?;
        there.exchange(NewTurn::message("two"), "2").await?;
        here.exchange(NewTurn::message("three"), "3").await
    };
    let listen = async {
        for expected in (1..=12).map(Seq) {
            let event = subscription.next().await.ok_or_else(|| Failure::new("the subscription ended"))??;
            ensure_eq!(event.seq, Some(expected), "the next event's place");
            ensure!(there.events().await?.contains(&event), "event {expected} was announced, and is not stored");
        }
        Ok(())
    };
    tokio::try_join!(talk, listen).map(drop)
}

pub(super) async fn owners_are_isolated(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    let approval = here.suspend(super::HOUR).await?;
    let other = here.named("bob", "talk")?;
    let (sessions, key) = (&other.sessions, &other.key);
    let answers = [
        code(sessions.head(key).await),
        code(other.events().await),
        code(sessions.state(key).await),
        code(other.begin(NewTurn::message("hello")).await),
        code(sessions.cancel(Cancel::new(key.clone())).await),
        code(other.decide(&approval, true).await),
        code(sessions.fork(Fork::new(key.clone())).await),
        code(sessions.remove(RemoveSession::new(key.clone())).await),
    ];
    ensure_eq!(answers, ["session.not_found"; 8], "what another owner is told");
    ensure_eq!(sessions.list(List::new(key.owner.clone())).await?.items.len(), 0, "the other owner's list");
    let namesake = other.open().await?;
    ensure_eq!(code(namesake.decide(&approval, true).await), "approval.not_found", "a decision in a namesake");
    Ok(())
}

pub(super) async fn reads_write_nothing(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("pay").await?;
    dispatch(&turn, &calls(&turn, &[("pay", json!({}))])?[0], Effect::Once)?;
    turn.flush().await?;
    subject.pass_time(super::HOUR).await?;
    let before = there.sessions.head(&there.key).await?.revision;
    there.transcript().await?;
    there.events().await?;
    there.is_due().await?;
    there.sessions.list(List::new(there.key.owner.clone())).await?;
    ensure_eq!(there.sessions.head(&there.key).await?.revision, before, "the revision after reads");
    Ok(())
}

pub(super) async fn key_replays_the_outcome(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let first = here.exchange(keyed("k", "hello")?, "hi").await?;
    here.exchange(NewTurn::message("more"), "yes").await?;
    ensure_eq!(there.outcome(keyed("k", "hello")?).await?, first, "the repeat's outcome");
    ensure_eq!(code(there.begin(keyed("k", "goodbye")?).await), "turn.key_conflict", "the key with other input");
    ensure_eq!(there.count("turn.started").await?, 2, "the number of turns");
    Ok(())
}

pub(super) async fn key_attaches_to_the_running_turn(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.hold(keyed("k", "hello")?).await?;
    let finish = async {
        // A round trip or two, so that the repeat finds the turn running.
        there.events().await?;
        tokio::task::yield_now().await;
        answer(turn, "hi").await
    };
    let (repeat, first) = tokio::try_join!(biased; there.outcome(keyed("k", "hello")?), finish)?;
    ensure_eq!(repeat, first, "the repeat's outcome");
    Ok(())
}

pub(super) async fn dropped_turn_is_cancelled(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    let turn = here.ask("pay").await?;
    let made = calls(&turn, &[("pay", json!({})), ("mail", json!({}))])?;
    dispatch(&turn, &made[0], Effect::Once)?;
    drop(turn);
    here.exchange(NewTurn::message("well?"), "done").await?;
    ensure_eq!(here.outcome(Start::Follow(TurnNumber::FIRST)).await?.status, TurnStatus::Cancelled, "the dropped turn");
    ensure_eq!(here.statuses().await?, [ToolStatus::Unknown, ToolStatus::Cancelled], "its calls' results");
    ensure_eq!(here.transcript().await?.len(), 6, "the number of messages");
    Ok(())
}

pub(super) async fn resume_keeps_the_number(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    ensure_eq!(code(here.begin(Start::Resume).await), "turn.nothing_to_resume", "resuming an empty session");
    let turn = here.ask("look").await?;
    calls(&turn, &[("look", json!({}))])?;
    turn.end(Ending::Cancelled(CancelReason::Requested)).await?;

    let resumed = there.hold(Start::Resume).await?;
    ensure_eq!(
        (resumed.info().number, resumed.with_state(|state| state.open_calls().count())),
        (TurnNumber::FIRST, 1),
        "what resumed"
    );
    resumed.end(Ending::Completed).await?;
    ensure_eq!(here.outcome(Start::Resume).await?.status, TurnStatus::Completed, "the turn's last ending");
    ensure_eq!(here.count("turn.resumed").await?, 1, "the number of resumptions");
    Ok(())
}
