//! Checks of what a commit stores, and of its outcomes.

use std::time::Duration;

use keelwork_core::log::CommitOutcome::{Committed, Conflict, Expired, Failed};
use keelwork_core::log::{Entry, KEPT_RECEIPTS, Read, SessionKind, blob_missing};
use keelwork_core::{Blob, Bytes, Seq, Timestamp, TurnNumber, Unique};

use crate::Checked;
use crate::store::Store;
use crate::store::probe::{
    HOUR, Probe, clock_reaches, committed, draft, naming, note, numbered, one_writer_wins, race, race_commits,
};

const LONG_AGO: u64 = 1;

async fn session(store: &dyn Store) -> Checked<Probe> {
    Probe::new(&store.open().await?, "ann", "s").await
}

pub(super) async fn commits_append_without_gaps(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let other = Probe::new(&probe.log, "ann", "other").await?;
    let mut commits = Vec::new();
    let mut last_seq = 0;
    for (revision, count) in [(0, 1), (1, 3), (2, 12)] {
        other.apply(other.commit(revision, [note(0)])).await?;
        let commit = probe.commit(revision, (last_seq..last_seq + count).map(note));
        let receipt = probe.apply(commit.clone()).await?;
        last_seq += count;
        ensure_eq!((receipt.revision.0, receipt.last_seq.0), (revision + 1, last_seq), "a receipt's revision and seq");
        commits.push(commit);
        probe.holds(&commits).await?;
    }
    Ok(())
}

pub(super) async fn empty_commit_raises_the_revision(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let commits = [probe.commit(0, []), probe.commit(1, [note(1)]), probe.commit(2, [])];
    for (commit, expected) in commits.iter().zip([(1, 0), (2, 1), (3, 1)]) {
        let receipt = probe.apply(commit.clone()).await?;
        ensure_eq!((receipt.revision.0, receipt.last_seq.0), expected, "a receipt's revision and seq");
    }
    probe.holds(&commits).await
}

pub(super) async fn entries_are_verbatim(store: &dyn Store) -> Checked {
    // Each is JSON that a store would change or refuse if it parsed it.
    let payloads = [
        " {\"z\" : 1,\r\n\t\"a\":2, \"z\":3}\n",
        "[1.0, 1e2, -0, 0.10000000000000000001, 123456789012345678901234567890]",
        r#""\u0000 \ud800 \u00e9 \/ '); DROP TABLE records; --""#,
        "\"é e\u{301} 😀 \u{feff}\"",
        "7e0",
        "null",
    ];
    let mut entries: Vec<_> = payloads.into_iter().map(|payload| Entry::new("note", payload)).collect();
    let blobs = [Blob::new("one"), Blob::new("two")];
    let mut odd = naming(&[&blobs[1], &blobs[0], &blobs[1]]);
    odd.kind = "Future.'kind' ☃".into();
    odd.version = u16::MAX;
    odd.critical = true;
    odd.turn = Some(TurnNumber(1 << 40));
    entries.push(odd);
    entries[0].turn = Some(TurnNumber::FIRST);
    entries[0].version = 0;

    let mut create = draft("ann", "s")?;
    create.records = numbered(entries.clone());
    create.blobs = blobs.into();
    let probe = Probe::create(&store.open().await?, create).await?;
    probe.apply(probe.commit(0, entries.clone())).await?;
    let records = probe.records().await?;
    ensure_eq!(records.len(), 2 * entries.len(), "the number of records");
    for (record, entry) in records.iter().zip(entries.iter().cycle()) {
        ensure_eq!(record.entry, *entry, "record {}", record.seq);
    }
    Ok(())
}

pub(super) async fn large_values_are_whole(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let text = format!("\"{}\"", "0123456789abcdefg".repeat(300_000));
    let blob = Blob::new(text[..2 << 20].to_owned());
    let entries = [Entry::new("note", text), naming(&[&blob])].into_iter().chain((0..2500).map(note));
    let mut commit = probe.commit(0, entries);
    commit.state = Some(blob.bytes().slice(..100_000));
    commit.blobs = vec![blob.clone()];
    probe.apply(commit.clone()).await?;

    // No value is quoted, as it would fill the screen.
    let (head, records) = probe.contents().await?;
    ensure!(records.iter().map(|record| &record.entry).eq(&commit.entries), "the large commit's records differ");
    ensure!(Some(head.state) == commit.state, "a state of 100 KB differs");
    ensure!(probe.blob(&blob).await?.as_ref() == Some(blob.bytes()), "a blob of 2 MiB differs");
    Ok(())
}

pub(super) async fn state_lasts_until_replaced(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let mut commits = Vec::new();
    let states: [Option<&[u8]>; 7] =
        [None, Some(b"{ \"a\": 1 }"), None, Some(b"\0\xff"), Some(b"\0\xff"), Some(b""), None];
    for (state, revision) in states.into_iter().zip(0..) {
        let mut commit = probe.commit(revision, []);
        commit.state = state.map(Bytes::from_static);
        // A store may write the two together, or each only when it changes.
        commit.wake_at = Some(Timestamp::from_millis(revision / 2));
        probe.apply(commit.clone()).await?;
        commits.push(commit);
        probe.holds(&commits).await?;
    }
    Ok(())
}

pub(super) async fn wrong_revision_conflicts(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    for (revision, urgent) in [(0, false), (1, true)] {
        let mut commit = probe.full_commit(revision, revision);
        commit.urgent = urgent;
        probe.apply(commit).await?;
    }
    for (wrong, urgent) in [0, 1, 3, (1 << 32) + 2, u64::MAX].into_iter().flat_map(|n| [(n, false), (n, true)]) {
        let mut commit = probe.full_commit(wrong, 9);
        commit.urgent = urgent;
        probe.idle(commit, Conflict, &format!("a commit at revision {wrong} of 2 (urgent: {urgent})")).await?;
    }
    Ok(())
}

pub(super) async fn repeat_gets_the_first_receipt(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let mut sent = Vec::new();
    for commit in [probe.full_commit(0, 1), probe.commit(1, []), probe.full_commit(2, 2)] {
        let receipt = probe.apply(commit.clone()).await?;
        probe.idle(commit.clone(), Committed(receipt), "a repeat of the last commit").await?;
        sent.push((commit, receipt));
    }
    for revision in 3..150 {
        probe.apply(probe.commit(revision, [note(revision)])).await?;
    }
    for (mut commit, receipt) in sent {
        probe.idle(commit.clone(), Committed(receipt), "a repeat of an old commit").await?;
        commit.id = Unique::random();
        probe.idle(commit, Conflict, "an old commit's content under a new id").await?;
    }
    Ok(())
}

pub(super) async fn internal_session_keeps_its_last_receipts(store: &dyn Store) -> Checked {
    let mut create = draft("ann", "document")?;
    create.header.kind = SessionKind::Internal;
    let probe = Probe::create(&store.open().await?, create).await?;
    let mut sent = Vec::new();
    for revision in 0..KEPT_RECEIPTS + 3 {
        let commit = probe.commit(revision, [note(revision)]);
        sent.push((probe.apply(commit.clone()).await?, commit));
    }
    ensure_eq!(probe.records().await?.len(), sent.len(), "the number of records, which are all kept,");
    for ((receipt, commit), age) in sent.into_iter().rev().zip(0..) {
        let expected = if age < KEPT_RECEIPTS { Committed(receipt) } else { Conflict };
        probe.idle(commit, expected, &format!("a repeat after {age} later commits")).await?;
    }
    Ok(())
}

pub(super) async fn racing_repeats_apply_once(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let commits: Vec<_> = (0..10).map(|revision| probe.full_commit(revision, revision)).collect();
    for commit in &commits {
        let outcomes = race_commits(std::slice::from_ref(&probe.log), &vec![commit.clone(); 6]).await?;
        ensure!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "copies of one commit ended as {outcomes:?}");
        committed(outcomes[0].clone())?;
    }
    probe.holds(&commits).await
}

pub(super) async fn deadline_is_honoured(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let mut commit = probe.full_commit(0, 1);
    commit.deadline = Some(Timestamp::from_millis(LONG_AGO));
    probe.idle(commit, Expired, "a commit past its deadline").await?;
    let mut commit = probe.full_commit(0, 2);
    commit.deadline = Some(probe.head().await?.now + HOUR);
    probe.apply(commit.clone()).await?;
    probe.holds(&[commit]).await
}

pub(super) async fn outcomes_have_an_order(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let mut applied = probe.commit(0, [note(1)]);
    let receipt = probe.apply(applied.clone()).await?;
    applied.deadline = Some(Timestamp::from_millis(LONG_AGO));
    probe.idle(applied, Committed(receipt), "a repeat past its deadline").await?;
    for (expected, outcome) in [(0, Conflict), (1, Expired)] {
        let mut commit = probe.commit(expected, [naming(&[&Blob::new("missing")])]);
        commit.deadline = Some(Timestamp::from_millis(LONG_AGO));
        probe.idle(commit, outcome, &format!("a late commit at revision {expected} of 1 with a missing blob")).await?;
    }
    Ok(())
}

pub(super) async fn clock_dates_commits(store: &dyn Store) -> Checked {
    let probe = session(store).await?;
    let created = probe.head().await?.created_at;
    let earliest = created + Duration::from_millis(20);
    clock_reaches(&probe, earliest).await?;
    let at = probe.apply(probe.commit(0, [note(1), note(2)])).await?.at;
    let head = probe.head().await?;
    ensure!(earliest <= at && at <= head.now, "a commit between {earliest} and {} is dated {at}", head.now);
    ensure_eq!((head.created_at, head.updated_at), (created, at), "the head's pair of times");
    let dates: Vec<_> = probe.records().await?.iter().map(|record| record.at).collect();
    ensure_eq!(dates, [at, at], "the list of the records' times");
    Ok(())
}

pub(super) async fn racing_writers_have_one_winner(store: &dyn Store) -> Checked {
    one_writer_wins(&[store.open().await?]).await
}

pub(super) async fn neighbours_do_not_share_fate(store: &dyn Store) -> Checked {
    let log = store.open().await?;
    let missing = Blob::new("missing");
    let mut probes = Vec::new();
    let mut commits = Vec::new();
    let mut refusals = Vec::new();
    for n in 0..32 {
        let probe = Probe::new(&log, "ann", &format!("s{n}")).await?;
        let mut commit = probe.full_commit(u64::from(n % 4 == 1), n);
        if n % 4 == 2 {
            commit.deadline = Some(Timestamp::from_millis(LONG_AGO));
        } else if n % 4 == 3 {
            commit.entries.push(naming(&[&missing]));
        }
        refusals.push(
            [None, Some(Conflict), Some(Expired), Some(Failed(blob_missing(missing.id())))][n as usize % 4].clone(),
        );
        probes.push(probe);
        commits.push(commit);
    }
    let outcomes = race_commits(&[log], &commits).await?;
    for (n, outcome) in outcomes.into_iter().enumerate() {
        if let Some(refusal) = &refusals[n] {
            ensure_eq!(outcome, *refusal, "a bad commit's outcome");
            probes[n].holds(&[]).await?;
        } else {
            committed(outcome)?;
            probes[n].holds(&commits[n..=n]).await?;
        }
    }
    Ok(())
}

pub(super) async fn reads_see_whole_commits(store: &dyn Store) -> Checked {
    const COMMITS: u64 = 40;
    let probe = session(store).await?;
    let reader = probe.clone();
    let reading = race([async move {
        loop {
            let head = reader.head().await?;
            let revision = head.revision.0;
            let state = if revision == 0 { Bytes::new() } else { note(revision).payload };
            ensure_eq!((head.last_seq.0, head.state), (3 * revision, state), "seq and state at revision {revision}");
            // Pages may be short, so only an empty one shows where the records end.
            let records = reader.records().await?.len() as u64;
            ensure!(
                records.is_multiple_of(3) && records >= 3 * revision,
                "{records} records follow {revision} commits of 3"
            );
            if revision == COMMITS {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }]);
    for revision in 0..COMMITS {
        probe.apply(probe.full_commit(revision, revision + 1)).await?;
        let newest = probe.log.read(Read::new(probe.key.clone(), Seq(3 * revision + 2))).await?;
        ensure_eq!(newest.len(), 1, "the number of records read just after their commit");
        tokio::task::yield_now().await;
    }
    reading.await.map(drop)
}
