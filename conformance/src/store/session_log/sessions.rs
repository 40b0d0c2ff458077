//! Checks of creating and removing sessions, and of who can reach them.

use std::time::Duration;

use keelwork_core::log::{CommitOutcome, Due, Head, List, Read, RemoveOutcome, SessionKind, session_not_found};
use keelwork_core::{Bytes, Owner, Queue, Seq, SessionId, Timestamp};

use crate::Checked;
use crate::store::Store;
use crate::store::probe::{Probe, clock_reaches, draft, note, numbered, one_create_wins, soon, timeless};

pub(super) async fn create_keeps_the_header(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let parent = Probe::new(&log, "ann", "parent").await?;
    let mut create = draft("ann", "s")?;
    create.header.kind = SessionKind::Internal;
    create.header.parent = Some(parent.key.id.clone());
    let labels = [("title", "It's \"100%\" \\ ☃\n"), ("Title", ""), ("", "nul \0")];
    create.header.labels = labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect();

    let before = parent.head().await?.now;
    let returned = log.create(create.clone()).await?;
    let found = Probe::of(&log, &create.header).head().await?;
    let at = returned.created_at;
    ensure!(before <= at && at <= found.now, "a session made between {before} and {} is dated {at}", found.now);
    let expected = timeless(Head::new(create.header, at));
    ensure_eq!(timeless(returned), expected, "the head that create returned");
    ensure_eq!(timeless(found), expected, "the stored head");
    Ok(())
}

pub(super) async fn create_keeps_first_records(store: &dyn Store) -> Checked {
    let mut create = draft("ann", "fork")?;
    create.records = numbered((1..=3).map(note));
    let probe = Probe::create(&store.open().await?, create.clone()).await?;
    let (head, records) = probe.contents().await?;
    ensure_eq!(records, create.records, "the list of records");
    ensure_eq!((head.revision.0, head.last_seq.0), (0, 3), "revision and seq");
    ensure_eq!(probe.apply(probe.commit(0, [note(4)])).await?.last_seq, Seq(4), "the next record's seq");
    Ok(())
}

pub(super) async fn create_keeps_state_and_wake(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let mut create = draft("ann", "s")?;
    create.state = Bytes::from_static(b"\0\xff");
    create.wake_at = Some(Timestamp::from_millis(7));
    create.queue = Queue::new("work")?;
    for head in [log.create(create.clone()).await?, Probe::of(&log, &create.header).head().await?] {
        ensure_eq!(head.state, create.state, "a new session's state");
        ensure_eq!(head.wake_at, create.wake_at, "a new session's wake time");
        ensure_eq!(head.queue, create.queue, "a new session's queue");
    }
    Ok(())
}

pub(super) async fn create_leaves_a_taken_name_alone(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let first = draft("ann", "s")?;
    let probe = Probe::create(&log, first.clone()).await?;
    probe.apply(probe.full_commit(0, 1)).await?;
    let before = probe.contents().await?;
    let mut rival = draft("ann", "s")?;
    rival.records = numbered((7..12).map(note));
    for create in [rival, first] {
        ensure_eq!(timeless(log.create(create).await?), before.0, "the head that a second create returned");
        ensure_eq!(probe.contents().await?, before, "the session after a second create");
    }
    Ok(())
}

pub(super) async fn racing_creates_agree(store: &dyn Store) -> Checked {
    one_create_wins(&[store.open().await?]).await
}

/// Requires that every operation finds no such session.
pub(super) async fn is_missing(probe: &Probe, revision: u64) -> Checked {
    let Probe { log, key, .. } = probe;
    ensure_eq!(log.head(key).await?, None, "the head of a missing session");
    let read = log.read(Read::new(key.clone(), Seq(0))).await;
    ensure_eq!(read, Err(session_not_found(key)), "a read of a missing session");
    let outcome = log.commit(probe.commit(revision, [note(1)])).await;
    ensure_eq!(outcome, CommitOutcome::Conflict, "a commit to a missing session");
    soon("a wait for a missing session", log.changed(probe.watch(revision))).await??;
    let listed = log.list(List::new(key.owner.clone())).await?.items;
    ensure!(listed.iter().all(|head| head.header.key.id != key.id), "a missing session is listed");
    probe.remove(revision + 7).await?;
    probe.remove(revision).await
}

pub(super) async fn missing_session_is_not_found(store: &dyn Store) -> Checked {
    is_missing(&Probe::of(&store.open().await?, &draft("ann", "s")?.header), 0).await
}

pub(super) async fn remove_needs_the_revision(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    let commit = probe.full_commit(0, 1);
    probe.apply(commit.clone()).await?;
    for wrong in [0, 2] {
        ensure_eq!(probe.try_remove(wrong).await?, RemoveOutcome::Conflict, "a removal at revision {wrong} of 1");
    }
    probe.holds(&[commit]).await
}

pub(super) async fn remove_leaves_nothing(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let kept = Probe::new(&log, "ann", "kept").await?;
    let probe = Probe::new(&log, "ann", "s").await?;
    let kept_commit = kept.commit(0, [note(9)]);
    kept.apply(kept_commit.clone()).await?;
    probe.apply(probe.full_commit(0, 1)).await?;
    probe.apply(probe.full_commit(1, 2)).await?;

    probe.remove(2).await?;
    is_missing(&probe, 2).await?;
    ensure_eq!(log.due(Due::default()).await?.items, [], "the list of due sessions");
    kept.holds(&[kept_commit]).await?;

    let successor = Probe::new(&log, "ann", "s").await?;
    successor.holds(&[]).await?;
    let commit = successor.commit(0, [note(3)]);
    successor.apply(commit.clone()).await?;
    successor.holds(&[commit]).await
}

pub(super) async fn old_incarnation_is_fenced(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let old = Probe::new(&log, "ann", "s").await?;
    let applied = old.commit(0, [note(1)]);
    old.apply(applied.clone()).await?;
    old.remove(1).await?;

    let new = Probe::new(&log, "ann", "s").await?;
    new.idle(applied, CommitOutcome::Conflict, "a repeat of the old incarnation's commit").await?;
    new.idle(old.full_commit(0, 2), CommitOutcome::Conflict, "a commit to the old incarnation").await?;
    let mut read = Read::new(old.key.clone(), Seq(0));
    read.incarnation = Some(old.incarnation);
    ensure_eq!(log.read(read.clone()).await, Err(session_not_found(&old.key)), "a read of the old incarnation");
    old.remove(1).await?;
    old.remove(0).await?;
    read.incarnation = Some(new.incarnation);
    ensure_eq!(log.read(read).await, Ok(Vec::new()), "a read of the new incarnation");
    new.holds(&[]).await
}

pub(super) async fn owners_are_isolated(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let anns = Probe::new(&log, "ann", "s").await?;
    let commit = anns.full_commit(0, 1);
    anns.apply(commit.clone()).await?;
    let mut child = draft("ann", "child")?;
    child.header.parent = Some(anns.key.id.clone());
    Probe::create(&log, child).await?;

    // Even the right incarnation and revision give nothing.
    let mut guess = anns.clone();
    guess.key.owner = Owner::new("bob")?;
    is_missing(&guess, 1).await?;
    let mut children = List::new(guess.key.owner.clone());
    children.parent = Some(SessionId::new("s")?);
    ensure_eq!(log.list(children).await?.items, [], "the list of another owner's children");

    let bobs = Probe::new(&log, "bob", "s").await?;
    bobs.apply(bobs.full_commit(0, 2)).await?;
    bobs.remove(1).await?;
    anns.holds(&[commit]).await
}

pub(super) async fn reads_write_nothing(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let probe = Probe::new(&log, "ann", "s").await?;
    let commit = probe.full_commit(0, 1);
    let at = probe.apply(commit.clone()).await?.at;
    // A read that touched `updated_at` in the same millisecond would not show.
    clock_reaches(&probe, at + Duration::from_millis(2)).await?;

    let missing = Probe::of(&log, &draft("ann", "missing")?.header);
    for target in [&probe, &missing] {
        let _ = target.contents().await;
        let _ = target.records().await;
        soon("a wait for a change that has happened", log.changed(target.watch(0))).await??;
    }
    log.due(Due::default()).await?;
    let listed = log.list(List::new(probe.key.owner.clone())).await?.items;
    let dates: Vec<Timestamp> = listed.iter().map(|head| head.updated_at).collect();
    ensure_eq!(dates, [at], "the list of the sessions' update times");
    probe.holds(&[commit]).await
}
