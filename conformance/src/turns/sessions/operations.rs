//! What an operator asks: across owners, what is pending, and export, erasure and retention.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use keelwork_core::event::Custom;
use keelwork_core::log::{Header, List, Owners};
use keelwork_core::message::ToolStatus;
use keelwork_core::sessions::{
    Deliver, EraseOwner, Export, Exported, KeptBecause, ListPending, NewTurn, Observed, Pending, Prune, RecordEvent,
    Relabel, RemoveSession,
};
use keelwork_core::{Blob, Owner, Result, SessionKey};
use serde_json::json;

use super::{HOUR, Subject, act, inbox::entry, two};
use crate::Checked;
use crate::turns::rig::{Talk, answer, code};

fn name(session: &SessionKey) -> String {
    format!("{}/{}", session.owner, session.id)
}

async fn attach(talk: &Talk, blob: &Blob) -> Result<()> {
    let event = Custom::new("host.note", &json!({}))?.with_blob(blob.clone());
    talk.sessions.record(RecordEvent::new(talk.key.clone(), event)).await
}

async fn export(talk: &Talk, export: Export) -> Result<Vec<Exported>> {
    talk.sessions.export(export).try_collect().await
}

async fn everybodys(talk: &Talk) -> Result<Vec<String>> {
    let page = talk.sessions.list_all_owners(List::all_owners()).await?;
    Ok(page.items.iter().map(|head| name(&head.header.key)).collect())
}

/// Every item of `list`, read one session at a time.
async fn pending(talk: &Talk, mut list: ListPending) -> Result<Vec<String>> {
    list.limit = 1;
    let mut found = Vec::new();
    loop {
        let page = talk.sessions.pending(list.clone()).await?;
        found.extend(page.items.iter().map(|(session, pending)| match pending {
            Pending::Approval(request) => format!("{} approves {}", name(session), request.tool),
            Pending::Unknown(call) => format!("{} settles {}", name(session), call.tool),
            Pending::Wait(wait) => format!("{} has a {}", name(session), wait.kind.name()),
            Pending::Overdue { queue, .. } => format!("{} waits in {queue}", name(session)),
        }));
        list.after = page.next;
        if list.after.is_none() {
            return Ok(found);
        }
    }
}

pub(super) async fn owners_are_listed_without_the_reserved_one(subject: &dyn Subject) -> Checked {
    let (talk, _) = two(subject).await?;
    talk.named("zoe", "talk")?.open().await?;
    ensure_eq!(everybodys(&talk).await?, ["ada/talk", "zoe/talk"], "everybody's sessions");
    let mut reserved = Header::from(SessionKey::new(Owner::RESERVED, "child")?);
    let refused = talk.sessions.open(reserved.clone()).await;
    ensure_eq!(code(refused), "input.invalid_id", "a new conversation of the reserved owner");
    reserved.parent = Some(talk.key.id.clone());
    talk.sessions.open(reserved).await?;

    let mut owners = Owners::default();
    owners.limit = 1;
    for (expected, has_more) in [("ada", true), ("zoe", false)] {
        let page = talk.sessions.owners(owners.clone()).await?;
        ensure_eq!((&page.items, page.has_more), (&vec![Owner::new(expected)?], has_more), "a page of owners");
        owners.after = page.items.last().cloned();
    }
    Ok(())
}

pub(super) async fn pending_lists_approvals_and_unknown_calls(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    act(&here, "wire", ToolStatus::Unknown).await?;
    let approval = here.suspend(HOUR).await?;
    act(&here.named("ada", "done")?.open().await?, "wire", ToolStatus::Ok).await?;
    here.named("bob", "talk")?.open().await?.suspend(HOUR).await?;

    let adas = || pending(&there, ListPending::new(there.key.owner.clone()));
    ensure_eq!(adas().await?, ["ada/talk approves pay", "ada/talk settles wire"], "what is pending for one owner");
    here.decide(&approval, true).await?;
    let all = pending(&there, ListPending::all_owners()).await?;
    ensure_eq!(all, ["ada/talk settles wire", "bob/talk approves pay"], "what is pending for all, after a decision");
    Ok(())
}

pub(super) async fn pending_lists_overdue_queues(subject: &dyn Subject) -> Checked {
    let (talk, _) = two(subject).await?;
    talk.sessions.deliver(Deliver::new(talk.key.clone(), entry("a")?)).await?;
    ensure_eq!(pending(&talk, ListPending::all_owners()).await?.len(), 0, "the items while the work is fresh");
    subject.pass_time(HOUR).await?;
    for list in [ListPending::all_owners(), ListPending::new(talk.key.owner.clone())] {
        ensure_eq!(pending(&talk, list).await?, ["ada/talk waits in default"], "what is pending after an hour");
    }
    ensure_eq!(pending(&talk, ListPending::new(Owner::new("bob")?)).await?.len(), 0, "another owner's items");
    Ok(())
}

pub(super) async fn export_is_complete(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let blob = Blob::new(&b"a scan"[..]);
    let child = here.child().await?;
    let other = here.named("ada", "other")?.open().await?;
    for talk in [&here, &child, &other, &here.named("bob", "bobs")?.open().await?] {
        talk.exchange(NewTurn::message("hello"), "hi").await?;
        talk.sessions.relabel(&talk.key, Relabel::new().set("team", "red")).await?;
        attach(talk, &blob).await?;
    }

    for (scope, talks) in [
        (Export::Owner(here.key.owner.clone()), &[&here, &child, &other][..]),
        (Export::Session(here.key.clone()), &[&here, &child]),
    ] {
        let exported = export(&there, scope.clone()).await?;
        let mut expected = vec![Exported::Blob(blob.clone())];
        for talk in talks {
            expected.extend(talk.events().await?.into_iter().map(Exported::Event));
            let header = talk.sessions.head(&talk.key).await?.header;
            let is_it = |item: &Exported| matches!(item, Exported::Session(head) if head.header == header);
            ensure!(exported.iter().any(is_it), "{scope:?} lacks `{}` with its labels", talk.key.id);
        }
        ensure_eq!(expected.iter().find(|item| !exported.contains(item)), None, "what {scope:?} lacks");
        ensure_eq!(exported.len(), expected.len() + talks.len(), "the number of items in {scope:?}");
    }
    Ok(())
}

pub(super) async fn erasure_refuses_running_turns_and_unknown_calls(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    here.named("ada", "idle")?.open().await?;
    let mut forced = EraseOwner::new(here.key.owner.clone());
    forced.force = true;
    let turn = here.ask("work").await?;
    ensure_eq!(code(there.sessions.erase_owner(forced.clone()).await), "turn.busy", "an erasure during a turn");
    answer(turn, "done").await?;
    act(&here, "pay", ToolStatus::Unknown).await?;
    let unforced = there.sessions.erase_owner(EraseOwner::new(here.key.owner.clone())).await;
    ensure_eq!(code(unforced), "session.unknown_calls", "an erasure of an unknown call");
    ensure_eq!(everybodys(&here).await?, ["ada/idle", "ada/talk"], "the sessions after two refusals");

    there.sessions.erase_owner(forced).await?;
    ensure_eq!(everybodys(&here).await?.len(), 0, "the sessions after an erasure by force");
    Ok(())
}

pub(super) async fn erasure_leaves_nothing_of_the_owner(subject: &dyn Subject) -> Checked {
    let (here, there) = two(subject).await?;
    let blob = Blob::new(&b"a scan"[..]);
    let removed = here.named("ada", "removed")?.open().await?;
    let bobs = here.named("bob", "talk")?.open().await?;
    for talk in [&here, &here.child().await?, &removed, &bobs] {
        attach(talk, &blob).await?;
        talk.suspend(HOUR).await?;
    }
    here.sessions.remove(RemoveSession::new(removed.key.clone())).await?;

    let ada = &here.key.owner;
    for _ in 0..2 {
        there.sessions.erase_owner(EraseOwner::new(ada.clone())).await?;
        ensure_eq!(export(&here, Export::Owner(ada.clone())).await?, [], "the export afterwards");
    }
    ensure_eq!(here.sessions.owners(Owners::default()).await?.items, [Owner::new("bob")?], "the owners");
    ensure_eq!(here.sessions.blob(ada, blob.id()).await?, None, "the owner's blob");
    ensure!(
        here.sessions.blob(&bobs.key.owner, blob.id()).await?.is_some(),
        "another owner's copy of the blob is gone"
    );
    ensure_eq!(here.open().await?.transcript().await?.len(), 0, "the history of a new session of the same id");
    Ok(())
}

pub(super) async fn pruning_keeps_what_is_in_use(subject: &dyn Subject) -> Checked {
    let (old, there) = two(subject).await?;
    let open = async |id| old.named("ada", id)?.open().await;
    old.exchange(NewTurn::message("hello"), "hi").await?;
    old.child().await?;
    old.named("bob", "talk")?.open().await?;
    let _running = open("running").await?.ask("work").await?;
    open("waiting").await?.suspend(HOUR * 100).await?;
    act(&open("unknown").await?, "pay", ToolStatus::Unknown).await?;
    let busy_child = open("parent").await?.child_named("busy").await?;
    subject.pass_time(HOUR * 3).await?;
    busy_child.exchange(NewTurn::message("hello"), "hi").await?;
    open("new").await?;

    let mut prune = Prune::new(old.key.owner.clone(), HOUR * 2);
    prune.limit = 2;
    let mut results = Vec::new();
    loop {
        let page = there.sessions.prune(prune.clone()).await?;
        results.extend(page.removed.iter().map(|session| (name(session), None)));
        results.extend(page.kept.iter().map(|(session, reason)| (name(session), Some(*reason))));
        prune.after = page.next;
        if prune.after.is_none() {
            break;
        }
    }
    results.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [
        ("ada/parent", Some(KeptBecause::ActiveChild)),
        ("ada/running", Some(KeptBecause::Running)),
        ("ada/talk", None),
        ("ada/unknown", Some(KeptBecause::Unknown)),
        ("ada/waiting", Some(KeptBecause::Waiting)),
    ];
    ensure_eq!(results, expected.map(|(name, reason)| (name.to_owned(), reason)), "what was removed and kept");
    let left = ["ada/busy", "ada/new", "ada/parent", "ada/running", "ada/unknown", "ada/waiting", "bob/talk"];
    ensure_eq!(everybodys(&there).await?, left, "the sessions that are left");

    ensure_eq!(there.sessions.prune(Prune::all_owners(Duration::MAX)).await?.removed, [], "what is older than time");
    let removed = there.sessions.prune(Prune::all_owners(HOUR * 2)).await?.removed;
    ensure_eq!(removed.iter().map(name).collect::<Vec<_>>(), ["bob/talk"], "what is removed across owners");
    Ok(())
}

pub(super) async fn observer_hears_every_session_and_is_told_of_lag(subject: &dyn Subject) -> Checked {
    let (talk, _) = two(subject).await?;
    let mut observations = talk.sessions.subscribe_all();
    for talk in [&talk, &talk.named("bob", "talk")?.open().await?] {
        let turn = talk.ask("work").await?;
        talk.sessions.steer(Deliver::new(talk.key.clone(), entry("a")?)).await?;
        answer(turn, "done").await?;
        for event in talk.events().await? {
            let expected = Observed::Event(talk.key.owner.clone(), event);
            ensure_eq!(observations.next().now_or_never().flatten(), Some(expected), "the next observation");
        }
    }
    ensure_eq!(observations.next().now_or_never(), None, "an observation beyond the journals' events");

    let turn = talk.ask("flood").await?;
    for _ in 0..100_000 {
        turn.emit_delta(keelwork_core::model::DeltaKind::Text, "x");
    }
    answer(turn, "done").await?;
    let next = observations.next().await;
    ensure!(matches!(next, Some(Observed::Lagged(1..))), "after 100,000 unread events came {next:?}");
    Ok(())
}
