//! What a store promises across restarts, handles and interruptions.
//!
//! | Capability | The subject's [`Store::open`] |
//! | --- | --- |
//! | `reopen` | finds the data again after every handle has been dropped |
//! | `handles` | works while other handles are open |
//! | `presence` | does so, and gives handles that offer [`presence`](keelwork_core::log::SessionLog::presence) |

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use keelwork_core::log::{CommitOutcome, Due, List, Presence, RemoveOutcome, SessionKind};
use keelwork_core::{Blob, Owner, Queue, Timestamp};
use tokio::time::sleep;

use super::Store;
use super::pages::{all_owners, due_places, listed};
use super::probe::{Log, Probe, committed, draft, naming, note, numbered, one_create_wins, one_writer_wins, soon};
use crate::{Checked, Failure};

kit! { $ recovery_tests, store::recovery::kit, dyn Store;
    writes_survive_reopening needs reopen: "Headers, records, state, wake times and blobs are there after a restart.",
    repeats_survive_reopening needs reopen: "After a restart, a repeated commit gets its first receipt.",
    references_survive_reopening needs reopen: "After a restart, what was removed stays so and blobs die when due.",
    searches_survive_reopening needs reopen: "After a restart, lists and queues are as they were, erasures included.",
    handles_see_each_others_writes needs handles: "A write that has returned on one handle is seen on every other.",
    handles_share_receipts needs handles: "A commit that is repeated on another handle gets its first receipt.",
    racing_handles_have_one_winner needs handles: "Rival creates and commits on several handles have one winner.",
    changed_notices_other_handles needs handles: "A commit or removal on one handle wakes those who wait on another.",
    leaked_handle_blocks_nobody needs handles: "A handle that is never closed keeps nobody from its sessions.",
    interrupted_commit_is_whole_or_absent: "A commit whose future is dropped applies whole or not at all, and once.",
    interrupted_create_is_whole_or_absent: "A create whose future is dropped applies whole or not at all.",
    interrupted_remove_is_whole_or_absent: "A removal whose future is dropped applies whole or not at all.",
    deadline_is_the_first_expired_instant: "A commit never applies at or after its deadline on the store's clock.",
    live_handle_is_not_gone needs presence: "Each handle has a token of its own, which is not gone while it lives.",
    dropped_handle_is_gone needs presence: "A dropped handle's token is gone, and stays so when others arrive.",
}

/// Drops `probes`, which must hold the only handle, and finds their sessions through a new one.
async fn restart<const N: usize>(store: &dyn Store, probes: [Probe; N]) -> Checked<[Probe; N]> {
    let names = probes.map(|probe| (probe.key, probe.incarnation));
    let log = store.open().await?;
    Ok(names.map(|(key, incarnation)| Probe { log: log.clone(), key, incarnation }))
}

async fn writes_survive_reopening(store: &dyn Store) -> Checked {
    let mut create = draft("ann", "s")?;
    create.records = numbered([note(1)]);
    create.header.kind = SessionKind::Internal;
    create.header.labels.insert("title".into(), "Refund".into());
    let probe = Probe::create(&store.open().await?, create).await?;
    let commit = probe.full_commit(0, 2);
    probe.apply(commit.clone()).await?;
    let before = probe.contents().await?;

    let [probe] = restart(store, [probe]).await?;
    ensure_eq!(probe.contents().await?, before, "the session after a restart");
    ensure_eq!(probe.blob(&commit.blobs[0]).await?.as_ref(), Some(commit.blobs[0].bytes()), "a blob after a restart");
    ensure_eq!(
        probe.log.due(Due::default()).await?.map(|due| due.session).items,
        [commit.session],
        "the list of due sessions"
    );
    ensure_eq!(probe.apply(probe.commit(1, [note(3)])).await?.last_seq.0, 5, "the next record's seq");
    Ok(())
}

async fn repeats_survive_reopening(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    let mut sent = Vec::new();
    for commit in [probe.full_commit(0, 1), probe.commit(1, []), probe.full_commit(2, 2)] {
        sent.push((probe.apply(commit.clone()).await?, commit));
    }
    let [probe] = restart(store, [probe]).await?;
    for (receipt, commit) in sent {
        probe.idle(commit, CommitOutcome::Committed(receipt), "a repeat after a restart").await?;
    }
    Ok(())
}

async fn references_survive_reopening(store: &dyn Store) -> Checked {
    let a = Probe::new(&store.open().await?, "ann", "a").await?;
    let b = Probe::new(&a.log, "ann", "b").await?;
    let c = Probe::new(&a.log, "ann", "c").await?;
    let blob = a.full_commit(0, 1).blobs.remove(0);
    for probe in [&a, &b, &c] {
        probe.apply(probe.full_commit(0, 1)).await?;
    }
    a.remove(1).await?;

    let [a, b, c] = restart(store, [a, b, c]).await?;
    ensure_eq!(a.log.head(&a.key).await?, None, "a removed session's head after a restart");
    b.remove(1).await?;
    ensure!(c.blob(&blob).await?.is_some(), "after a restart, a blob died while a session still named it");
    c.remove(1).await?;
    ensure!(c.blob(&blob).await?.is_none(), "after a restart, a blob outlived its last session");
    Ok(())
}

async fn searches_survive_reopening(store: &dyn Store) -> Checked {
    let older = Probe::new(&store.open().await?, "ann", "a").await?;
    let newer = Probe::new(&older.log, "ann", "b").await?;
    Probe::new(&older.log, "bob", "a").await?;
    let queue = Queue::new("work")?;
    for probe in [&newer, &older] {
        probe.tick().await?;
        let mut commit = probe.full_commit(0, 1);
        commit.queue = Some(queue.clone());
        probe.apply(commit).await?;
    }
    older.log.erase_owner(&Owner::new("bob")?).await?;

    let [Probe { log, key, .. }, _] = restart(store, [older, newer]).await?;
    let list = List::new(key.owner).label("n", "1").recent();
    ensure_eq!(listed(&log, list).await?, ["a", "b"], "the recent list by a label after a restart");
    ensure_eq!(due_places(&log, Due::new(queue)).await?.len(), 2, "the number due in a queue after a restart");
    ensure_eq!(all_owners(&log, 10).await?, ["ann"], "the list of owners after a restart");
    Ok(())
}

/// One session, as two handles reach it.
async fn shared(store: &dyn Store) -> Checked<[Probe; 2]> {
    let first = store.open().await?;
    let second = store.open().await?;
    let create = draft("ann", "s")?;
    // A handle must not remember that a session was missing.
    second.head(&create.header.key).await?;
    let probe = Probe::create(&first, create).await?;
    Ok([probe.through(&second), probe])
}

async fn handles_see_each_others_writes(store: &dyn Store) -> Checked {
    let probes = shared(store).await?;
    let mut commits = Vec::new();
    for (writer, revision) in probes.iter().cycle().zip(0..6) {
        let commit = writer.full_commit(revision, revision);
        writer.apply(commit.clone()).await?;
        commits.push(commit);
        for reader in &probes {
            reader.holds(&commits).await?;
        }
    }
    let [first, second] = probes;
    first.remove(6).await?;
    ensure_eq!(second.log.head(&second.key).await?, None, "the head of a session that another handle removed");
    Probe::new(&first.log, "ann", "s").await?.through(&second.log).holds(&[]).await
}

async fn handles_share_receipts(store: &dyn Store) -> Checked {
    let [first, second] = shared(store).await?;
    let commit = first.full_commit(0, 1);
    let receipt = first.apply(commit.clone()).await?;
    second.idle(commit, CommitOutcome::Committed(receipt), "a repeat on another handle").await
}

async fn racing_handles_have_one_winner(store: &dyn Store) -> Checked {
    let logs = [store.open().await?, store.open().await?, store.open().await?];
    one_create_wins(&logs).await?;
    one_writer_wins(&logs).await
}

async fn changed_notices_other_handles(store: &dyn Store) -> Checked {
    let [watcher, writer] = shared(store).await?;
    watcher.notices(0, async { writer.apply(writer.commit(0, [])).await.map(drop) }).await?;
    watcher.notices(1, writer.remove(1)).await
}

async fn leaked_handle_blocks_nobody(store: &dyn Store) -> Checked {
    let leaked = Probe::new(&store.open().await?, "ann", "s").await?;
    let commits = [leaked.full_commit(0, 1), leaked.full_commit(1, 2)];
    leaked.apply(commits[0].clone()).await?;
    leaked.holds(&commits[..1]).await?;
    leaked.log.presence().await?;

    let probe = leaked.through(&soon("opening beside a leaked handle", store.open()).await??);
    std::mem::forget(leaked);
    probe.holds(&commits[..1]).await?;
    soon("a commit beside a leaked handle", probe.apply(commits[1].clone())).await??;
    probe.holds(&commits).await?;
    soon("a removal beside a leaked handle", probe.remove(2)).await?
}

/// The numbers of polls after which a write is dropped.
const POLLS: std::ops::Range<u64> = 0..12;

/// Polls `future` at most `polls` times, with a pause between in which it can get on, and drops it.
async fn interrupt(future: impl Future, polls: u64) {
    let mut future = pin!(future);
    for poll in 0..polls {
        if poll > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        if poll_fn(|context| Poll::Ready(future.as_mut().poll(context).is_ready())).await {
            return;
        }
    }
}

async fn interrupted_commit_is_whole_or_absent(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    let mut applied = Vec::new();
    for (polls, with_rival) in POLLS.flat_map(|polls| [(polls, false), (polls, true)]) {
        let revision = applied.len() as u64;
        let dropped = probe.full_commit(revision, revision);
        let rival = probe.full_commit(revision, 1000 + revision);
        interrupt(probe.log.commit(dropped.clone()), polls).await;
        // It may still be on its way, so only a commit for the same revision settles it.
        let next = if with_rival { rival } else { dropped.clone() };
        match soon("a commit after an interrupted one", probe.log.commit(next.clone())).await? {
            CommitOutcome::Conflict if with_rival => applied.push(dropped),
            outcome => applied.push(committed(outcome).map(|_| next)?),
        }
        probe.holds(&applied).await?;
    }
    Ok(())
}

async fn interrupted_create_is_whole_or_absent(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    for polls in POLLS {
        let mut create = draft("ann", &format!("s{polls}"))?;
        let blob = Blob::new(format!("blob {polls}"));
        create.records = numbered([note(1), naming(&[&blob]), note(2)]);
        create.blobs = vec![blob.clone()];
        create.wake_at = Some(Timestamp::from_millis(1));
        interrupt(log.create(create.clone()), polls).await;
        let probe = soon("a create after an interrupted one", Probe::create(&log, create.clone())).await??;
        let (head, records) = probe.contents().await?;
        ensure_eq!((records, head.wake_at), (create.records, create.wake_at), "a session whose create was repeated");
        ensure!(probe.blob(&blob).await?.is_some(), "a session whose create was repeated lacks its blob");
    }
    Ok(())
}

async fn interrupted_remove_is_whole_or_absent(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    for polls in POLLS {
        let probe = Probe::new(&log, "ann", &format!("s{polls}")).await?;
        let commits = [probe.full_commit(0, polls), probe.commit(1, [])];
        probe.apply(commits[0].clone()).await?;
        interrupt(probe.try_remove(1), polls).await;
        match soon("a commit after an interrupted removal", log.commit(commits[1].clone())).await? {
            CommitOutcome::Conflict => {
                ensure_eq!(log.head(&probe.key).await?, None, "the head after a removal that won");
                ensure_eq!(probe.blob(&commits[0].blobs[0]).await?, None, "the blob after a removal that won");
            }
            outcome => {
                committed(outcome)?;
                ensure_eq!(probe.try_remove(1).await?, RemoveOutcome::Conflict, "a repeat of a removal that lost");
                probe.holds(&commits).await?;
            }
        }
    }
    Ok(())
}

async fn deadline_is_the_first_expired_instant(store: &dyn Store) -> Checked {
    let probe = Probe::new(&store.open().await?, "ann", "s").await?;
    // A real clock cannot be stopped, so the boundary is met by aiming at it many times.
    for ahead in (0..4).cycle().take(80) {
        let head = probe.head().await?;
        let mut commit = probe.commit(head.revision.0, []);
        let deadline = head.now + Duration::from_millis(ahead);
        commit.deadline = Some(deadline);
        match probe.log.commit(commit).await {
            CommitOutcome::Expired => {
                let after = probe.head().await?;
                ensure!(after.now >= deadline, "a commit with deadline {deadline} expired by {}", after.now);
                ensure_eq!(after.revision, head.revision, "the revision after an expired commit");
            }
            outcome => {
                let at = committed(outcome)?.at;
                ensure!(ahead > 0 && at < deadline, "a commit with deadline {deadline} applied at {at}");
            }
        }
    }
    Ok(())
}

async fn present(store: &dyn Store) -> Checked<(Log, Presence)> {
    let log = store.open().await?;
    let token = log.presence().await?;
    Ok((log, token.ok_or_else(|| Failure::new("no token; if the store offers none, declare it without `presence`"))?))
}

async fn live_handle_is_not_gone(store: &dyn Store) -> Checked {
    let (first, token) = present(store).await?;
    let (second, other) = present(store).await?;
    ensure!(token != other, "two handles have one token");
    ensure_eq!(first.presence().await?, Some(token), "a handle's token, asked for again,");
    drop(present(store).await?);
    // Asking must not disturb the proof, so each asks twice.
    for asker in [&first, &second, &first, &second] {
        ensure!(!asker.is_gone(token).await? && !asker.is_gone(other).await?, "a live handle is said to be gone");
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn dropped_handle_is_gone(store: &dyn Store) -> Checked {
    let asker = store.open().await?;
    let (holder, token) = present(store).await?;
    drop(holder);
    let proof = async {
        while !asker.is_gone(token).await? {
            sleep(Duration::from_millis(5)).await;
        }
        Checked::Ok(())
    };
    soon("proving that a dropped handle is gone", proof).await??;

    let (newcomer, own) = present(store).await?;
    for asker in [&asker, &newcomer] {
        ensure!(asker.is_gone(token).await?, "a dropped handle is no longer gone once another has arrived");
        ensure!(!asker.is_gone(own).await?, "a dropped handle's successor is said to be gone");
    }
    Ok(())
}
