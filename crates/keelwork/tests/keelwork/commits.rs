//! A plugin's own commits, sent until their outcome is known.

use std::future::ready;
use std::sync::Arc;

use keelwork::log::{Commit, CommitOutcome, Create, Entry, Head, Receipt, SessionLog};
use keelwork::{Error, Result, SessionKey};
use keelwork_conformance::store::Intercepted;
use parking_lot::Mutex;

use crate::rig::{Tapped, code};

async fn book() -> (Tapped, Head) {
    let store = Tapped::new();
    let head = store.log.create(Create::internal(SessionKey::new("ada", "keelwork:book").unwrap())).await.unwrap();
    (store, head)
}

/// Sends one entry on `head`, and counts the pauses.
async fn send(store: &Tapped, head: &Head) -> (Result<Option<Receipt>>, usize) {
    let (mut commit, pauses) = (Commit::on(head), Mutex::new(Vec::new()));
    commit.entries.push(Entry::new("book.entry", "{}"));
    let log = Intercepted::new(Arc::new(store.log.clone()), store.clone());
    let pause = |length| {
        pauses.lock().push(length);
        ready(())
    };
    let result = commit.send(&log, pause).await;
    (result, pauses.into_inner().len())
}

#[tokio::test]
async fn commit_whose_answer_was_lost_applies_once_and_a_stale_one_not_at_all() {
    let (store, head) = book().await;
    store.on("book.entry", |before, log, commit| async move {
        let outcome = log.commit(commit).await;
        if before < 2 { CommitOutcome::Indeterminate(Error::new("store.failed", "no answer")) } else { outcome }
    });
    let (receipt, pauses) = send(&store, &head).await;
    assert_eq!((receipt.unwrap().unwrap().last_seq.0, pauses), (1, 2));
    assert_eq!(send(&store, &head).await, (Ok(None), 0));
}

#[tokio::test]
async fn commit_is_tried_for_longer_if_the_error_may_pass() {
    for (retryable, expected) in [(false, 2), (true, 6)] {
        let (store, head) = book().await;
        let error = Error::new("store.failed", "down").with_retryable(retryable);
        store.on("book.entry", move |_, _, _| ready(CommitOutcome::Failed(error.clone())));
        let (result, pauses) = send(&store, &head).await;
        assert_eq!((code(result), pauses), ("store.failed".into(), expected));
    }
}
