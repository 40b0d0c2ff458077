//! The writer: groups, lanes, locks, and how much a commit writes.

use std::fs;

use futures_util::future::join_all;
use keelwork_core::log::{Commit, CommitOutcome, Create, KEPT_RECEIPTS, SessionLog, Watch};
use keelwork_core::{Revision, Seq, Timestamp, log::Record};
use keelwork_sqlite::{SqliteLog, SqliteOptions};

use crate::fixture::{Site, apply, commit, count_notes, create, key, note, queue};

/// The numbers of pages and of transactions in the write-ahead log.
fn wal(site: &Site) -> (usize, usize) {
    let bytes = fs::read(site.folder.path().join("sessions.db-wal")).unwrap();
    let frames = bytes[32..].chunks(24 + 4096);
    (frames.len(), frames.filter(|frame| frame[4..8] != [0; 4]).count())
}

#[tokio::test]
async fn commit_writes_few_pages_and_no_index_that_it_leaves_as_it_was() {
    let site = Site::new();
    // No checkpoint may empty the log while its pages are counted.
    let db = site.sql();
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = OFF").unwrap();
    let log = SqliteLog::from_connection(db).await.unwrap();
    let ids: Vec<_> = (0..200).map(|n| format!("s{n}")).collect();
    let head = join_all(ids.iter().map(|id| create(&log, id))).await.remove(100);
    let keys = || {
        let select = "SELECT group_concat(hex(key)) FROM keelwork_keys";
        site.sql().query_row(select, [], |row| row.get::<_, String>(0)).unwrap()
    };

    let keys_before = keys();
    let pages_before = wal(&site).0;
    for revision in 0..200 {
        let mut commit = commit(&head, revision, 300);
        commit.state = Some("the same".into());
        commit.labels = Some(head.header.labels.clone());
        apply(&log, commit).await;
    }
    // One page for the receipt and one for the record, and the rest for pages that split.
    let pages = wal(&site).0 - pages_before;
    assert!((400..=700).contains(&pages), "{pages} pages");
    assert!(keys() == keys_before);

    let before = wal(&site);
    assert_eq!(log.commit(commit(&head, 0, 100)).await, CommitOutcome::Conflict);
    assert_eq!(wal(&site), before);
}

#[tokio::test]
async fn document_takes_no_more_room_however_often_it_changes() {
    let site = Site::new();
    let log = site.open().await;
    let head = log.create(Create::internal(key("ledger"))).await.unwrap();
    for revision in 0..200 {
        let mut commit = Commit::new(key("ledger"), head.header.incarnation, Revision(revision));
        commit.state = Some("x".repeat([20_000, 900, 10][revision as usize % 3]).into());
        apply(&log, commit).await;
    }
    let rows = |table| site.sql().query_row(&format!("SELECT count(*) FROM keelwork_{table}"), [], |row| row.get(0));
    assert_eq!(["commits", "pieces", "long_values"].map(rows), [Ok(KEPT_RECEIPTS as i64), Ok(5), Ok(0)]);
}

#[tokio::test]
async fn waiting_commits_share_a_sync() {
    let site = Site::new();
    let log = site.open().await;
    let ids: Vec<_> = (0..100).map(|n| format!("s{n}")).collect();
    let heads = join_all(ids.iter().map(|id| create(&log, id))).await;
    let before = wal(&site).1;
    let lock = site.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut writes: Vec<_> = heads.iter().map(|head| log.commit(commit(head, 0, 10))).collect();
    queue(&mut writes).await;
    drop(lock);

    assert!(join_all(writes).await.iter().all(|outcome| matches!(outcome, CommitOutcome::Committed(_))));
    // The writer may have taken some before the rest were queued.
    assert!(matches!(wal(&site).1 - before, 1 | 2));
}

#[tokio::test]
async fn urgent_commit_passes_a_full_queue() {
    let site = Site::new();
    let log = site.open().await;
    let ids: Vec<_> = (0..2000).map(|n| format!("s{n}")).collect();
    let heads = join_all(ids.iter().map(|id| create(&log, id))).await;
    let lock = site.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    // The urgent commit is sent last, and is the rival of one that is far back in the queue.
    let mut urgent = commit(&heads[600], 0, 10);
    urgent.urgent = true;
    let mut writes: Vec<_> =
        heads.iter().map(|head| commit(head, 0, 10)).chain([urgent]).map(|c| log.commit(c)).collect();
    queue(&mut writes).await;
    drop(lock);

    let outcomes = join_all(writes).await;
    let losers: Vec<_> = (0..=2000).filter(|n| !matches!(outcomes[*n], CommitOutcome::Committed(_))).collect();
    assert_eq!(losers, [600]);
}

#[tokio::test]
async fn queue_is_bounded_and_callers_beyond_it_have_begun_nothing() {
    let site = Site::new();
    let log = site.open().await;
    let head = create(&log, "s").await;
    let lock = site.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut writes: Vec<_> = (0..2000).map(|revision| log.commit(commit(&head, revision, 1))).collect();
    queue(&mut writes).await;
    drop((writes, lock));
    log.close().await.unwrap();
    // A full lane, and at most one group that the writer had taken.
    assert!((1024..=1024 + 256).contains(&count_notes(&site.open().await, "s", 1).await));
}

#[tokio::test]
async fn held_lock_fails_writes_as_retryable_and_lets_reads_through() {
    let site = Site::new();
    let mut options = SqliteOptions::new(&site.path);
    options.busy_timeout_ms = 20;
    let log = SqliteLog::open_with(options).await.unwrap();
    let head = create(&log, "s").await;
    let lock = site.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    let CommitOutcome::Failed(error) = log.commit(commit(&head, 0, 1)).await else { panic!("it should fail") };
    assert!(error.code() == "store.unavailable" && error.is_retryable(), "{error}");
    assert_eq!(count_notes(&log, "s", 1).await, 0);
    drop(lock);
    apply(&log, commit(&head, 0, 1)).await;
}

#[tokio::test]
async fn refusal_after_an_indeterminate_commit_is_made_final_by_a_write() {
    let site = Site::new();
    site.open().await.close().await.unwrap();
    // A deferred constraint makes the `COMMIT` itself fail.
    let db = site.sql();
    db.execute_batch(
        "PRAGMA foreign_keys = ON;
         CREATE TABLE trap (id INTEGER PRIMARY KEY, parent REFERENCES trap DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER spring AFTER INSERT ON keelwork_commits WHEN new.last_seq > 0
         BEGIN INSERT INTO trap VALUES (1, 2); END",
    )
    .unwrap();
    let log = SqliteLog::from_connection(db).await.unwrap();
    let mut commit = commit(&create(&log, "s").await, 0, 1);
    assert!(matches!(log.commit(commit.clone()).await, CommitOutcome::Indeterminate(_)));

    commit.deadline = Some(Timestamp::from_millis(1));
    for transactions in [1, 0] {
        let before = wal(&site).1;
        assert_eq!(log.commit(commit.clone()).await, CommitOutcome::Expired);
        assert_eq!(wal(&site).1 - before, transactions);
    }
}

#[tokio::test]
async fn one_poll_serves_many_watchers_and_wakes_only_those_concerned() {
    let site = Site::new();
    let log = site.open().await;
    let other = site.open().await;
    let ids: Vec<_> = (0..1500).map(|n| format!("s{n}")).collect();
    let heads = join_all(ids.iter().map(|id| create(&log, id))).await;
    let mut watchers = tokio::task::JoinSet::new();
    for head in &heads {
        let log = log.clone();
        let key = head.header.key.clone();
        let watch = Watch::new(key.clone(), head.header.incarnation, head.revision);
        watchers.spawn(async move { log.changed(watch).await.map(|()| key) });
    }
    for n in [1499, 700, 0] {
        apply(&other, commit(&heads[n], 0, 1)).await;
        assert_eq!(watchers.join_next().await.unwrap().unwrap(), Ok(key(&ids[n])));
    }
    assert!(watchers.try_join_next().is_none());
}

#[tokio::test]
async fn misnumbered_first_records_are_refused() {
    let site = Site::new();
    let log = site.open().await;
    let mut create = Create::new(key("s").into());
    create.records.push(Record::new(Seq(2), Timestamp::now(), note(0, 1)));
    assert!(log.create(create).await.unwrap_err().message().contains("number them from 1"));
    assert_eq!(log.head(&key("s")).await, Ok(None));
}
