//! The engine's labels, the host's, and the last activity.

use keelwork_core::event::{Settlement, TurnStatus};
use keelwork_core::log::{Labels, List};
use keelwork_core::message::ToolStatus;
use keelwork_core::sessions::{Cancel, Deliver, NewTurn, Relabel, SessionStatus, SessionSummary};
use keelwork_core::{Result, label};

use super::{HOUR, Subject, act, inbox::entry, settle, two};
use crate::Checked;
use crate::turns::rig::{Talk, answer, code};

async fn summary(talk: &Talk) -> Result<SessionSummary> {
    Ok(SessionSummary::from(&talk.sessions.head(&talk.key).await?))
}

async fn relabel(talk: &Talk, change: Relabel) -> Result<()> {
    talk.sessions.relabel(&talk.key, change).await.map(drop)
}

/// The ids that the list which `narrow` makes of all the owner's gives.
async fn listed(talk: &Talk, narrow: impl FnOnce(List) -> List) -> Result<Vec<String>> {
    let page = talk.sessions.list(narrow(List::new(talk.key.owner.clone()))).await?;
    Ok(page.items.iter().map(|head| head.header.key.id.to_string()).collect())
}

async fn expect(talk: &Talk, status: impl Into<SessionStatus>, has_pending: bool, when: &str) -> Checked {
    let status = status.into();
    ensure_eq!(listed(talk, |all| all.status(status)).await?, ["talk"], "the {status} sessions {when}");
    ensure_eq!(summary(talk).await?.has_pending, has_pending, "whether anything is pending {when}");
    Ok(())
}

pub(super) async fn labels_follow_the_journal(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    here.named("ada", "idle")?.open().await?;
    ensure_eq!(summary(&there).await?.status, None, "the status before any turn");
    let turn = here.ask("hello").await?;
    expect(&there, SessionStatus::Running, false, "during a turn").await?;
    answer(turn, "hi").await?;
    expect(&there, TurnStatus::Completed, false, "after it").await?;

    let approval = here.suspend(HOUR).await?;
    expect(&there, TurnStatus::Suspended, true, "while an approval waits").await?;
    there.decide(&approval, false).await?;
    expect(&here, TurnStatus::Suspended, false, "once it is decided").await?;
    there.sessions.cancel(Cancel::new(there.key.clone())).await?;
    expect(&here, TurnStatus::Cancelled, false, "after a cancel").await?;

    let lost = act(&here, "pay", ToolStatus::Unknown).await?;
    expect(&there, TurnStatus::Completed, true, "while a call is unknown").await?;
    settle(&there, &lost, Settlement::happened("it is listed")).await?;
    expect(&here, TurnStatus::Completed, false, "once it is settled").await?;
    let SessionSummary { turns, preview, .. } = summary(&there).await?;
    ensure_eq!((turns, preview.as_deref()), (3, Some("hello")), "the number of turns and the preview");
    Ok(())
}

pub(super) async fn turns_and_messages_are_activity_and_titles_are_not(subject: &dyn Subject) -> Checked {
    let (talk, _) = two(subject).await?;
    let moment = || subject.pass_time(HOUR / 3600);
    let recent = || listed(&talk, List::recent);
    moment().await?;
    let other = talk.named("ada", "other")?.open().await?;
    moment().await?;
    relabel(&talk, Relabel::new().title("Renamed").set("team", "red")).await?;
    ensure_eq!(recent().await?, ["other", "talk"], "the order after a new title");

    let turn = talk.ask("hello").await?;
    ensure_eq!(recent().await?, ["talk", "other"], "the order after a turn's start");
    moment().await?;
    other.sessions.deliver(Deliver::new(other.key.clone(), entry("a")?)).await?;
    ensure_eq!(recent().await?, ["other", "talk"], "the order after a delivery");
    moment().await?;
    answer(turn, "hi").await?;
    ensure_eq!(recent().await?, ["talk", "other"], "the order after a turn's end");
    Ok(())
}

pub(super) async fn holder_keeps_labels_that_others_change(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    relabel(&here, Relabel::new().set("old", "1")).await?;
    let turn = here.ask("work").await?;
    relabel(&there, Relabel::new().title("From afar").remove("old")).await?;
    // This commit follows one that the holder has not heard of.
    here.sessions.steer(Deliver::new(here.key.clone(), entry("a")?)).await?;
    relabel(&here, Relabel::new().set("team", "red")).await?;
    answer(turn, "done").await?;

    let SessionSummary { title, labels, status, .. } = summary(&there).await?;
    ensure_eq!(title.as_deref(), Some("From afar"), "the title");
    ensure_eq!(labels, Labels::from([("team".into(), "red".into())]), "the host's labels");
    ensure_eq!(status, Some(TurnStatus::Completed.into()), "the status");
    ensure_eq!(listed(&there, |all| all.label("team", "red")).await?, ["talk"], "the sessions with the label");
    Ok(())
}

pub(super) async fn labels_are_bounded_and_the_engines_are_reserved(subject: &dyn Subject) -> Checked {
    let (talk, _) = two(subject).await?;
    talk.exchange(NewTurn::message("hello"), "hi").await?;
    let longest = |n: usize| format!("{n:0width$}", width = label::MAX_NAME_BYTES);
    let full =
        (0..label::MAX_LABELS).fold(Relabel::new(), |all, n| all.set(longest(n), "v".repeat(label::MAX_VALUE_BYTES)));
    relabel(&talk, full.title("é".repeat(label::MAX_TITLE_CHARS))).await?;
    let before = summary(&talk).await?;

    let with_room = || Relabel::new().remove(longest(0));
    for (what, change) in [
        ("one label too many", Relabel::new().set("more", "v")),
        ("a long name", with_room().set(longest(0) + "n", "v")),
        ("an empty name", with_room().set("", "v")),
        ("a name with a colon", with_room().set("a:b", "v")),
        ("a long value", with_room().set("name", "v".repeat(label::MAX_VALUE_BYTES + 1))),
        ("a long title", with_room().title("é".repeat(label::MAX_TITLE_CHARS + 1))),
        ("a title of two lines", with_room().title("one\ntwo")),
        ("a status", with_room().set(label::STATUS, "failed")),
        ("the status's removal", with_room().remove(label::STATUS)),
    ] {
        ensure_eq!(code(relabel(&talk, change).await), "input.invalid_label", "the answer to {what}");
        ensure!(summary(&talk).await? == before, "{what} changed the session");
    }
    relabel(&talk, Relabel::new().title(" ")).await?;
    ensure_eq!(summary(&talk).await?.title, None, "the title after a blank one");
    Ok(())
}

pub(super) async fn fork_has_labels_of_its_own_journal(subject: &dyn Subject) -> Checked {
    let (talk, _) = two(subject).await?;
    relabel(&talk, Relabel::new().title("Refund").set("team", "red")).await?;
    talk.exchange(NewTurn::message("hello"), "hi").await?;
    talk.suspend(HOUR).await?;

    for (id, turn, status, turns) in [
        ("none", 0, None, 0),
        ("first", 1, Some(TurnStatus::Completed), 1),
        ("both", 2, Some(TurnStatus::Cancelled), 2),
    ] {
        let copy = summary(&talk.fork(id, Some(turn)).await?).await?;
        ensure_eq!((copy.status, copy.turns), (status.map(Into::into), turns), "where the fork `{id}` stands");
        ensure!(!copy.has_pending, "the fork `{id}` is marked with the original's approval");
        ensure_eq!(copy.title.as_deref(), Some("Refund"), "the title of `{id}`");
    }
    ensure_eq!(listed(&talk, |all| all.label("team", "red")).await?.len(), 4, "the sessions with the host's label");
    act(&talk, "pay", ToolStatus::Unknown).await?;
    ensure!(summary(&talk.fork("early", Some(1)).await?).await?.has_pending, "a remembered unknown call is not marked");
    Ok(())
}
