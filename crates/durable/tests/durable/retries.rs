//! Calls of a store that fails, or whose answers are lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::log::{Commit, CommitOutcome, Create, Head, KEPT_RECEIPTS, SessionLog};
use keelwork_core::{Error, Result, async_trait};
use keelwork_durable::{Documents, retry};
use tokio::time::Instant;

use crate::documents::count;
use crate::rig::*;

fn no_answer() -> Error {
    Error::new("store.unavailable", "no answer").with_retryable(true)
}

/// Applies every write, and loses the first answer. Before that is noticed, others commit `overtaken` times.
#[derive(Default)]
struct LosesAnAnswer {
    overtaken: u64,
    writes: AtomicU64,
}

#[async_trait]
impl Intercept for LosesAnAnswer {
    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        let head = log.create(create).await;
        if self.writes.fetch_add(1, Ordering::Relaxed) == 0 { Err(no_answer()) } else { head }
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let session = commit.session.clone();
        let outcome = log.commit(commit).await;
        if self.writes.fetch_add(1, Ordering::Relaxed) > 0 {
            return outcome;
        }
        for _ in 0..self.overtaken {
            let _ = log.commit(Commit::on(&log.head(&session).await.unwrap().unwrap())).await;
        }
        CommitOutcome::Indeterminate(no_answer())
    }
}

#[tokio::test(start_paused = true)]
async fn write_whose_answer_was_lost_applies_once() {
    let log = memory();
    for expected in [1, 2] {
        let notes = Documents::new(behind(&log, LosesAnAnswer { overtaken: KEPT_RECEIPTS - 1, ..Default::default() }));
        assert_eq!(notes.change(&key("ada", 1), count).await, Ok(expected));
        assert_eq!(notes.get(&key("ada", 1)).await.unwrap().unwrap().value.count, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn write_whose_receipt_is_forgotten_is_reported_as_in_doubt_and_not_applied_again() {
    let log = memory();
    Documents::new(log.clone()).change(&key("ada", 1), count).await.unwrap();
    let notes = Documents::new(behind(&log, LosesAnAnswer { overtaken: KEPT_RECEIPTS, ..Default::default() }));
    let error = notes.change(&key("ada", 1), count).await.unwrap_err();
    assert!(error.message().contains("may have been stored"), "{error}");
    assert_eq!(notes.get(&key("ada", 1)).await.unwrap().unwrap().value.count, 2);
}

struct Fails(Error, AtomicU64);

#[async_trait]
impl Intercept for Fails {
    async fn commit(&self, _: &dyn SessionLog, _: Commit) -> CommitOutcome {
        self.1.fetch_add(1, Ordering::Relaxed);
        CommitOutcome::Failed(self.0.clone())
    }
}

#[tokio::test(start_paused = true)]
async fn retryable_error_is_tried_until_the_deadline_and_another_three_times() {
    for (retryable, attempts) in [(false, 3), (true, 21)] {
        let error = Error::new("store.failed", "down").with_retryable(retryable);
        let log = Arc::new(Intercepted::new(memory(), Fails(error.clone(), AtomicU64::new(0))));
        let commit = Commit::on(&log.create(Create::internal(key("ada", 1))).await.unwrap());
        let give_up = retry::deadline();
        assert_eq!(retry::commit(&*log, &commit, give_up).await, Err(error));
        assert_eq!(log.intercept().1.load(Ordering::Relaxed), attempts);
        assert!(Instant::now() <= give_up);
    }
}

#[tokio::test(start_paused = true)]
async fn call_that_never_answers_ends_at_the_deadline() {
    let error = retry::call(retry::deadline(), std::future::pending::<Result<()>>).await.unwrap_err();
    assert_eq!((error.code(), error.is_retryable()), ("store.unavailable", true));
}
