//! Who holds a turn, and what happens when they stop.

use futures_util::future::join_all;
use keelwork_core::event::TurnStatus;
use keelwork_core::message::ToolStatus;
use keelwork_core::sessions::{Begun, Cancel, NewTurn, Start};
use keelwork_core::{CancelReason, TurnNumber, tool::Effect, turn::Ending};
use serde_json::json;

use super::{HOUR, Subject, two};
use crate::Checked;
use crate::turns::rig::{answer, calls, code, dispatch, keyed};

pub(super) async fn one_turn_is_open_at_a_time(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let rivals = join_all([&here, &there, &here, &there].map(|talk| talk.begin(NewTurn::message("mine")))).await;
    let mut answers: Vec<_> = rivals.iter().map(|rival| code(rival.as_ref().map_err(Clone::clone))).collect();
    answers.sort();
    ensure_eq!(answers, ["ok", "turn.busy", "turn.busy", "turn.busy"], "what four rivals are told");
    ensure_eq!(there.count("turn.started").await?, 1, "the number of turns");
    Ok(())
}

pub(super) async fn cancel_reaches_another_process(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let turn = here.ask("wait").await?;
    ensure_eq!(
        there.sessions.cancel(Cancel::new(there.key.clone())).await?,
        Some(TurnNumber::FIRST),
        "the turn that was cancelled"
    );
    let reason = turn.info().cancellation.cancelled().await;
    ensure_eq!(reason, CancelReason::Requested, "the holder's signal");
    ensure_eq!(turn.end(Ending::Cancelled(reason)).await?.status, TurnStatus::Cancelled, "the outcome");
    ensure_eq!(there.sessions.cancel(Cancel::new(there.key.clone())).await?, None, "a cancel with no turn");
    ensure!(!here.ask("again").await?.info().cancellation.is_cancelled(), "the cancel reached the next turn too");
    Ok(())
}

pub(super) async fn lost_lease_commits_nothing(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let old = here.ask("pay").await?;
    subject.pass_time(HOUR).await?;
    let new = there.hold(Start::Due).await?;
    let wrote = async {
        dispatch(&old, &calls(&old, &[("pay", json!({}))])?[0], Effect::Once)?;
        Checked::Ok(old.flush().await?)
    };
    ensure!(wrote.await.is_err(), "the old holder's dispatch was acknowledged");
    ensure!(old.end(Ending::Completed).await.is_err(), "the old holder ended the turn");
    answer(new, "mine").await?;
    ensure_eq!(here.transcript().await?, ["pay", "mine"], "the history");
    ensure_eq!(here.count("tool.dispatched").await?, 0, "the number of dispatches");
    Ok(())
}

pub(super) async fn next_holder_repairs_the_history(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let old = here.hold(keyed("k", "go")?).await?;
    let made = calls(&old, &[("pay", json!({})), ("save", json!({})), ("look", json!({}))])?;
    dispatch(&old, &made[0], Effect::Once)?;
    dispatch(&old, &made[1], Effect::Idempotent)?;
    old.flush().await?;
    ensure!(!there.is_due().await?, "a session is due while its lease is good");
    subject.pass_time(HOUR).await?;
    ensure!(there.is_due().await?, "a session is not due once its lease has expired");

    let new = there.hold(keyed("k", "go")?).await?;
    let open: Vec<_> = new.with_state(|state| state.open_calls().map(|open| open.call.name.to_string()).collect());
    ensure_eq!(open, ["save", "look"], "the calls that are still open");
    ensure_eq!(there.statuses().await?, [ToolStatus::Unknown], "the results");
    ensure_eq!(new.end(Ending::Completed).await?.unknown.len(), 2, "the unknown calls once the rest is given up");
    Ok(())
}

pub(super) async fn crash_loop_is_parked(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let mut crashed = vec![here.ask("crash").await?];
    let parked = loop {
        ensure!(crashed.len() < 20, "the turn was resumed after 20 crashes in a row");
        subject.pass_time(HOUR).await?;
        match there.begin(Start::Due).await? {
            Begun::Held(turn) => crashed.push(turn),
            _ => break there.outcome(Start::Follow(TurnNumber::FIRST)).await?,
        }
    };
    ensure_eq!(code(parked.into_result()), "session.parked", "the turn's error");
    ensure!(!there.is_due().await?, "a parked session is still due");
    ensure_eq!(here.exchange(Start::Resume, "mended").await?.status, TurnStatus::Completed, "an explicit resume");
    Ok(())
}

pub(super) async fn cancel_stops_only_the_turn_it_names(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    here.exchange(NewTurn::message("one"), "1").await?;
    here.suspend(HOUR).await?;
    for (named, stopped) in [(1, None), (2, Some(TurnNumber(2)))] {
        let mut cancel = Cancel::new(there.key.clone());
        cancel.turn = Some(TurnNumber(named));
        ensure_eq!(there.sessions.cancel(cancel).await?, stopped, "the turn that was cancelled");
    }
    Ok(())
}
