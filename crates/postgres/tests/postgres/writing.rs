//! What a commit costs, what it waits for, and what it says when things go wrong.

use std::time::Duration;

use futures_util::FutureExt;
use keelwork_core::log::{CommitOutcome, Entry, Read, SessionLog};
use keelwork_core::{Blob, Bytes, Seq};

use crate::fixture::{BLOCKED, Session, Site, committed, soon, verdict};
use crate::tap::{Answers, Tap};

#[tokio::test]
async fn commit_is_one_round_trip_from_the_first() {
    let (tap, site) = Tap::on(&Site::new()).await;
    let log = site.open().await;
    let session = Session::create(&log, "s").await;
    let before = tap.trips();
    for revision in 0..20 {
        let mut commit = session.commit(revision, &[Blob::new(format!("blob {revision}")), Blob::new("shared")]);
        commit.entries.push(Entry::new("note", "{}"));
        commit.state = Some("state".into());
        committed(log.commit(commit).await);
    }
    let after = tap.trips();
    // The connection that was opened last made the session. The only one since is for notifications.
    let used = before.len() - 1;
    let trips = &after[used][before[used].len()..];
    assert_eq!(trips.len(), 20);
    assert!(trips.iter().all(|trip| trip.matches("commit_session($1").count() == 1));
    assert!(after.len() <= before.len() + 1);
    assert!(
        after[before.len()..].iter().flatten().all(|trip| !trip.contains(&format!("\"{}\".", site.options.schema)))
    );
}

#[tokio::test]
async fn urgent_commit_passes_data_that_holds_every_connection() {
    let mut site = Site::new();
    site.options.max_connections = 1;
    site.options.timeout_seconds = 120;
    let log = site.open().await;
    let admin = site.admin().await;
    let stuck = Session::create(&log, "stuck").await;
    let free = Session::create(&log, "free").await;
    admin.run("BEGIN; SELECT FROM sessions WHERE id = 'stuck' FOR UPDATE").await;

    let overtake = async {
        admin.until_blocking().await;
        let mut renewal = free.commit(0, &[]);
        renewal.urgent = true;
        // The data is sent first, and for the same revision, so it conflicts only if it was overtaken.
        let renew = async {
            committed(log.commit(renewal).await);
            admin.run("COMMIT").await;
        };
        tokio::join!(biased; log.commit(free.commit(0, &[])), renew).0
    };
    let (first, queued) = soon(async { tokio::join!(log.commit(stuck.commit(0, &[])), overtake) }).await;
    committed(first);
    assert_eq!(queued, CommitOutcome::Conflict);
}

#[tokio::test]
async fn commit_whose_answer_is_lost_is_indeterminate_and_applies_once() {
    let mut direct = Site::new();
    let other = direct.open().await;
    direct.options.timeout_seconds = 2;
    let (tap, site) = Tap::on(&direct).await;
    let log = site.open().await;
    let session = Session::create(&other, "s").await;
    for (fate, revision) in [(Answers::HangUp, 0), (Answers::Vanish, 1)] {
        let commit = session.commit(revision, &[]);
        *tap.answers.lock() = fate;
        assert_eq!(verdict(&log.commit(commit.clone()).await), ("indeterminate", "store.unavailable"));
        assert_eq!(session.revision(&other).await, revision + 1);
        *tap.answers.lock() = Answers::Pass;
        assert_eq!(committed(log.commit(commit).await).last_seq, Seq(revision + 1));
    }
}

#[tokio::test]
async fn commit_whose_backend_is_ended_is_indeterminate() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let commit = Session::create(&log, "s").await.commit(0, &[]);
    admin.run("BEGIN; SELECT FROM sessions FOR UPDATE").await;
    let end = async {
        admin.until_blocking().await;
        admin.run(&format!("SELECT pg_terminate_backend(pid) FROM ({BLOCKED}) AS blocked")).await;
    };
    let (outcome, ()) = tokio::join!(log.commit(commit.clone()), end);
    assert_eq!(verdict(&outcome), ("indeterminate", "store.unavailable"));
    admin.run("COMMIT").await;
    committed(log.commit(commit).await);
}

#[tokio::test]
async fn commit_that_times_out_on_a_lock_has_failed() {
    let mut site = Site::new();
    let session = Session::create(&site.open().await, "s").await;
    site.options.timeout_seconds = 2;
    let log = site.open().await;
    let admin = site.admin().await;
    admin.run("BEGIN; SELECT FROM sessions FOR UPDATE").await;
    assert_eq!(verdict(&log.commit(session.commit(0, &[])).await), ("failed", "store.unavailable"));
    admin.run("COMMIT").await;
    assert_eq!(session.revision(&log).await, 0);
}

#[tokio::test]
async fn error_at_the_very_end_of_the_transaction_fails_the_commit() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let session = Session::create(&log, "s").await;
    // The function has returned its receipt by the time that a deferred trigger runs.
    admin
        .run(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
             CREATE CONSTRAINT TRIGGER late AFTER INSERT ON commits INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION refuse()",
        )
        .await;
    assert_eq!(verdict(&log.commit(session.commit(0, &[])).await), ("failed", "store.full"));
    assert_eq!(session.revision(&log).await, 0);
}

#[tokio::test]
async fn deadline_that_passes_while_waiting_for_a_lock_expires_the_commit() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let blobs = [Blob::new("shared")];
    committed(log.commit(Session::create(&log, "other").await.commit(0, &blobs)).await);
    let session = Session::create(&log, "s").await;
    for table in ["sessions", "blobs"] {
        admin.run(&format!("BEGIN; SELECT FROM {table} FOR UPDATE")).await;
        let mut commit = session.commit(0, &blobs);
        let now = log.head(&session.key).await.unwrap().unwrap().now;
        let deadline = now + Duration::from_millis(500);
        commit.deadline = Some(deadline);
        let release = async {
            admin.until(&format!("clock() >= {}", deadline.as_millis())).await;
            admin.run("COMMIT").await;
        };
        assert_eq!(tokio::join!(log.commit(commit), release).0, CommitOutcome::Expired, "{table}");
        assert_eq!(admin.value::<i64>("SELECT count(*) FROM blob_references").await, 1);
    }
}

#[tokio::test]
async fn abandoned_statement_does_not_hold_up_the_next_caller() {
    let mut site = Site::new();
    site.options.max_connections = 1;
    site.options.timeout_seconds = 120;
    let log = site.open().await;
    let admin = site.admin().await;
    let session = Session::create(&log, "s").await;
    admin.run("BEGIN; SELECT FROM sessions FOR UPDATE").await;
    tokio::select! {
        outcome = log.commit(session.commit(0, &[])) => panic!("a locked session gave {outcome:?}"),
        () = admin.until_blocking() => {}
    }
    assert_eq!(soon(session.revision(&log)).await, 0);
}

#[tokio::test]
async fn calls_that_are_left_unpolled_hold_no_connection() {
    let mut site = Site::new();
    site.options.max_connections = 1;
    site.options.timeout_seconds = 120;
    let log = site.open().await;
    let session = Session::create(&log, "s").await;
    let mut reading = log.head(&session.key);
    let mut writing = log.commit(session.commit(0, &[]));
    assert!((&mut reading).now_or_never().is_none() && (&mut writing).now_or_never().is_none());
    assert_eq!(soon(session.revision(&log)).await, 1);
}

#[tokio::test]
async fn write_past_the_limit_is_refused_unsent() {
    let log = Site::new().open().await;
    let session = Session::create(&log, "s").await;
    let payload = Bytes::from(vec![b'1'; 1 << 20]);
    let mut commit = session.commit(0, &[]);
    commit.entries = vec![Entry::new("note", payload); 513];
    assert_eq!(verdict(&log.commit(commit.clone()).await), ("failed", "store.failed"));

    commit.entries.truncate(6);
    committed(log.commit(commit).await);
    assert_eq!(log.read(Read::new(session.key, Seq(0))).await.unwrap().len(), 4, "a page ends at 4 MiB");
}
