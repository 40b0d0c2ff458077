//! Forks and removal.

use keelwork_core::TurnNumber;
use keelwork_core::message::ToolStatus;
use keelwork_core::sessions::{Begun, Deliver, NewTurn, RemoveSession, Start};

use super::{HOUR, Subject, inbox::entry, two};
use crate::Checked;
use crate::turns::rig::{answer, code, keyed};

pub(super) async fn fork_copies_closed_turns(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    here.exchange(NewTurn::message("one"), "1").await?;
    here.exchange(NewTurn::message("two"), "2").await?;
    let running = here.ask("three").await?;

    ensure_eq!(code(there.fork("open", Some(3)).await), "turn.not_closed", "a fork at the running turn");
    ensure_eq!(there.fork("all", None).await?.transcript().await?, ["one", "1", "two", "2"], "a whole fork");
    ensure_eq!(code(there.fork("all", None).await), "session.exists", "a fork onto a taken id");
    let early = there.fork("early", Some(1)).await?;
    ensure_eq!(early.exchange(NewTurn::message("other"), "x").await?.turn, TurnNumber(2), "the fork's next turn");
    ensure_eq!(early.transcript().await?, ["one", "1", "other", "x"], "the fork's history");
    answer(running, "3").await?;
    ensure_eq!(here.transcript().await?, ["one", "1", "two", "2", "three", "3"], "the original's history");
    Ok(())
}

pub(super) async fn fork_inherits_no_claims(subject: &dyn Subject) -> Checked {
    let (here, _) = two(subject).await?;
    here.exchange(keyed("k", "hello")?, "hi").await?;
    let approval = here.suspend(HOUR).await?;
    here.sessions.deliver(Deliver::new(here.key.clone(), entry("a")?)).await?;

    let copy = here.fork("copy", None).await?;
    ensure_eq!(code(copy.decide(&approval, true).await), "approval.not_found", "a decision in the fork");
    ensure_eq!(copy.statuses().await?, [ToolStatus::Cancelled], "the fork's results");
    ensure_eq!(code(copy.begin(Start::Resume).await), "turn.nothing_to_resume", "resuming the fork");
    ensure!(matches!(copy.begin(Start::Due).await?, Begun::Idle), "the fork has work waiting");
    copy.exchange(keyed("k", "hello")?, "again").await?;
    copy.transcript().await?;
    ensure_eq!(code(here.decide(&approval, true).await), "ok", "a decision in the original");
    Ok(())
}

pub(super) async fn remove_refuses_a_live_turn(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let child = here.child().await?;
    for busy in [&here, &child] {
        let turn = busy.ask("work").await?;
        ensure_eq!(
            code(there.sessions.remove(RemoveSession::new(there.key.clone())).await),
            "turn.busy",
            "a removal during a turn"
        );
        answer(turn, "done").await?;
    }
    there.sessions.remove(RemoveSession::new(there.key.clone())).await?;
    ensure_eq!(code(child.events().await), "session.not_found", "the child afterwards");
    ensure_eq!(there.open().await?.events().await?.len(), 0, "the events of a new session of the same id");
    ensure_eq!(here.transcript().await?.len(), 0, "its history, in the process that had the old one");
    Ok(())
}
