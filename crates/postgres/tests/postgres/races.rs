//! Blobs that several transactions want at once.

use futures_util::future::join_all;
use keelwork_core::log::{CommitOutcome, Remove, RemoveOutcome, SessionLog, blob_missing};
use keelwork_core::{Blob, Owner, Revision};

use crate::fixture::{Session, Site, committed};

async fn remove(log: &dyn SessionLog, session: &Session) {
    let removal = log.remove(Remove::new(session.key.clone(), session.incarnation, Revision(1))).await;
    assert_eq!(removal, Ok(RemoveOutcome::Removed));
}

#[tokio::test]
async fn commit_that_waits_for_a_blobs_removal_stores_it_again_or_fails() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    for supplies in [false, true] {
        let blobs = [Blob::new(format!("{supplies}"))];
        committed(log.commit(Session::create(&log, "last").await.commit(0, &blobs)).await);
        let mut commit = Session::create(&log, &format!("next {supplies}")).await.commit(0, &blobs);
        commit.blobs.retain(|_| supplies);

        admin.run("BEGIN; SELECT remove_session(2, owner, id, incarnation, 1) FROM sessions WHERE id = 'last'").await;
        let finish = async {
            admin.until_blocking().await;
            admin.run("COMMIT").await;
        };
        let (outcome, ()) = tokio::join!(log.commit(commit.clone()), finish);
        if supplies {
            committed(outcome);
        } else {
            assert_eq!(outcome, CommitOutcome::Failed(blob_missing(blobs[0].id())));
        }
        assert_eq!(log.blob(&commit.session.owner, blobs[0].id()).await.unwrap().is_some(), supplies);
    }
}

#[tokio::test]
async fn removal_that_waits_for_a_new_reference_keeps_the_blob() {
    let site = Site::new();
    let log = site.open().await;
    let admin = site.admin().await;
    let blobs = [Blob::new("shared")];
    let last = Session::create(&log, "last").await;
    let _ = Session::create(&log, "next").await;
    committed(log.commit(last.commit(0, &blobs)).await);
    admin
        .run("BEGIN; SELECT refer(number, owner, ARRAY[sha256('shared')], '{NULL}') FROM sessions WHERE id = 'next'")
        .await;
    tokio::join!(remove(&log, &last), async {
        admin.until_blocking().await;
        admin.run("COMMIT").await;
    });
    assert!(log.blob(&last.key.owner, blobs[0].id()).await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn rivals_for_the_same_blobs_neither_deadlock_nor_leave_one_behind() {
    // The store must not depend on the server's default isolation.
    let site = Site::new().with("options=-c%20default_transaction_isolation%3Dserializable");
    let log = site.open().await;
    let rival = async |rival: usize| {
        let mut blobs: Vec<_> = (0..6).map(|n| Blob::new(format!("blob {n}"))).collect();
        for round in 0..15 {
            blobs.rotate_left(rival % 6);
            let session = Session::create(&log, &format!("{rival} {round}")).await;
            committed(log.commit(session.commit(0, &blobs[..4])).await);
            assert!(log.blob(&session.key.owner, blobs[0].id()).await.unwrap().is_some());
            remove(&log, &session).await;
        }
    };
    join_all((0..8).map(rival)).await;
    let rows = "SELECT count(*) FROM (SELECT 1 FROM blobs UNION ALL SELECT 1 FROM blob_references
                UNION ALL SELECT 1 FROM records UNION ALL SELECT 1 FROM commits
                UNION ALL SELECT 1 FROM listings) AS rows";
    assert_eq!(site.admin().await.value::<i64>(rows).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn erasure_beside_the_owners_writers_does_not_deadlock() {
    let log = Site::new().open().await;
    let owner = Owner::new("ann").unwrap();
    let writer = async |writer: usize| {
        let mut blobs: Vec<_> = (0..6).map(|n| Blob::new(format!("blob {n}"))).collect();
        for round in 0..15 {
            blobs.rotate_left(writer % 6);
            let session = Session::create(&log, &format!("{round} {writer}")).await;
            let outcome = log.commit(session.commit(0, &blobs[..3])).await;
            assert!(matches!(outcome, CommitOutcome::Committed(_) | CommitOutcome::Conflict), "{outcome:?}");
        }
    };
    let erase = async || {
        for _ in 0..20 {
            log.erase_owner(&owner).await.unwrap();
        }
    };
    tokio::join!(join_all((0..6).map(writer)), erase(), erase());
}
