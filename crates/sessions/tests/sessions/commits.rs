//! A plugin's own commits, sent until their outcome is known.

use std::future::ready;
use std::sync::Arc;

use keelwork_conformance::rig::{Tapped, code, scripted, session};
use keelwork_conformance::{Step, store::Intercepted};
use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Head, Receipt, SessionLog};
use keelwork_core::{Error, Result, SessionKey};
use parking_lot::Mutex;
use serde_json::json;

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

#[tokio::test]
async fn commit_on_a_head_keeps_its_wake_time() {
    let (store, head) = book().await;
    let (mut commit, session) = (Commit::on(&head), &head.header.key);
    commit.wake_at = Some(head.now);
    commit.send(&store.log, tokio::time::sleep).await.unwrap().unwrap();
    send(&store, &store.log.head(session).await.unwrap().unwrap()).await.0.unwrap().unwrap();
    assert_eq!(store.log.head(session).await.unwrap().unwrap().wake_at, Some(head.now));
}

#[tokio::test(start_paused = true)]
async fn spend_ledger_sends_one_commit_until_its_patience_ends() {
    // One `send` makes 7 attempts in under 8 s.
    for (lost_answers, expected) in [(16, "ok"), (usize::MAX, "store.unavailable")] {
        let (store, ids) = (Tapped::new(), Arc::new(Mutex::new(Vec::new())));
        let seen = ids.clone();
        store.on("budget.reserved", move |before, log, commit| {
            seen.lock().push(commit.id);
            async move {
                let outcome = log.commit(commit).await;
                let lost = Error::new("store.unavailable", "no answer").with_retryable(true);
                if before < lost_answers { CommitOutcome::Indeterminate(lost) } else { outcome }
            }
        });
        let budget = json!({"owner_max_cost_usd": 1, "price": {"input": 1, "output": 1}});
        let session = session(store.under(scripted([Step::text("hi")]).0.configure("budget", budget))).await;
        assert_eq!(code(session.turn("go").await), expected);
        let ids = ids.lock();
        assert!(ids.len() > 16 && ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    }
}
