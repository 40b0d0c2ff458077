//! The one policy for calls of a store.
//!
//! A retryable error is tried again until the caller's deadline, with pauses that double from 10 ms to 640 ms. Any other
//! error of the store gets three attempts. A commit is always repeated under its own id, so it applies at most once.

use std::time::Duration;

use keelwork_core::log::{Commit, CommitOutcome, KEPT_RECEIPTS, Receipt, SessionKind, SessionLog};
use keelwork_core::{Error, Result, SessionKey};
use tokio::time::{Instant, sleep, timeout_at};

/// How long a call is retried unless its caller has a deadline of its own.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How often a call is made whose error is not retryable.
const ATTEMPTS: u32 = 3;
/// How often a change is worked out again after losing a race.
const MAX_CONFLICTS: u64 = 200;

/// The instant at which a call that begins now has used up [`PATIENCE`].
pub fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// A commit's outcome once it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Settled {
    /// It is applied.
    Committed(Receipt),
    /// It is not applied, because the session has moved on or is gone.
    Conflict,
    /// It is not applied, because its own deadline has passed.
    Expired,
}

/// Makes a call that is safe to repeat, until it succeeds or it is time to `give_up`.
///
/// # Errors
///
/// The call's last error, or `store.unavailable` if it did not answer in time.
pub async fn call<T, F: Future<Output = Result<T>>>(give_up: Instant, call: impl Fn() -> F) -> Result<T> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        match timeout_at(give_up, call()).await.map_err(|_| no_answer())? {
            Err(error) if error.code().starts_with("store.") && pause(&error, attempt, give_up).await => {}
            result => return result,
        }
    }
}

/// Sends `commit` until its outcome is known or it is time to `give_up`.
///
/// # Errors
///
/// The store's last error, whose message says so if the commit may have been stored.
pub async fn commit(log: &dyn SessionLog, commit: &Commit, give_up: Instant) -> Result<Settled> {
    commit_observed(log, commit, give_up, || ()).await
}

/// As [`commit`], and calls `on_failure` after each attempt that fails.
pub async fn commit_observed(
    log: &dyn SessionLog,
    commit: &Commit,
    give_up: Instant,
    on_failure: impl Fn(),
) -> Result<Settled> {
    let mut attempt = 0;
    let mut in_doubt = false;
    let error = loop {
        attempt += 1;
        let outcome = timeout_at(give_up, log.commit(commit.clone())).await;
        let error = match outcome.unwrap_or_else(|_| CommitOutcome::Indeterminate(no_answer())) {
            CommitOutcome::Committed(receipt) => return Ok(Settled::Committed(receipt)),
            CommitOutcome::Expired => return Ok(Settled::Expired),
            CommitOutcome::Conflict if !in_doubt => return Ok(Settled::Conflict),
            CommitOutcome::Conflict => match Box::pin(check_receipt_is_kept(log, commit, give_up)).await {
                Ok(()) => return Ok(Settled::Conflict),
                Err(error) => break error,
            },
            CommitOutcome::Failed(error) => error,
            CommitOutcome::Indeterminate(error) => {
                in_doubt = true;
                error
            }
        };
        on_failure();
        if !pause(&error, attempt, give_up).await {
            break error;
        }
    };
    let error = if in_doubt { doubt(error) } else { error };
    let SessionKey { owner, id, .. } = &commit.session;
    tracing::error!(%owner, session = %id, %error, "a write to the store failed");
    Err(error)
}

/// A store forgets an internal session's older receipts. It then answers `Conflict` even to a commit that it applied.
async fn check_receipt_is_kept(log: &dyn SessionLog, commit: &Commit, give_up: Instant) -> Result<()> {
    let Some(head) = call(give_up, || log.head(&commit.session)).await? else { return Ok(()) };
    let is_same = head.header.kind == SessionKind::Internal && head.header.incarnation == commit.incarnation;
    if is_same && head.revision.0.saturating_sub(commit.expected.0) > KEPT_RECEIPTS {
        let message = format!(
            "the store's answer to a write was lost, and `{}` has changed too often since then to tell whether the \
             write was stored",
            commit.session.id
        );
        return Err(Error::new("store.unavailable", message).with_retryable(true));
    }
    Ok(())
}

/// Counts the races that one change has lost, in a loop that reads, decides and commits.
#[derive(Debug, Default)]
pub struct Conflicts(u64);

impl Conflicts {
    /// Notes a lost race for `session`. After the first few it pauses for some milliseconds, to get out of step with the
    /// other writers.
    ///
    /// # Errors
    ///
    /// [`contended`], after 200.
    pub async fn lost(&mut self, session: &SessionKey) -> Result<()> {
        self.0 += 1;
        match self.0 {
            ..=2 => {}
            MAX_CONFLICTS.. => return Err(contended(session)),
            count => sleep(Duration::from_millis(fastrand::u64(1..=count.min(10)))).await,
        }
        Ok(())
    }
}

/// `session.contended`, which is retryable.
pub fn contended(session: &SessionKey) -> Error {
    let message = format!("session `{}` is being changed by too many writers at once; try again", session.id);
    Error::new("session.contended", message).with_retryable(true)
}

/// Waits before another attempt, or says that there should be none.
async fn pause(error: &Error, attempt: u32, give_up: Instant) -> bool {
    let wait = Duration::from_millis(5 << attempt.min(7));
    let again = (error.is_retryable() || attempt < ATTEMPTS) && Instant::now() + wait < give_up;
    if again {
        tracing::debug!(code = error.code(), attempt, "retrying a store call");
        sleep(wait).await;
    }
    again
}

fn no_answer() -> Error {
    Error::new("store.unavailable", "the store did not answer in time; check that it is running").with_retryable(true)
}

fn doubt(error: Error) -> Error {
    let message = format!("{}. The write may have been stored; repeat it with the same key", error.message());
    Error::new(error.code().to_owned(), message).with_retryable(error.is_retryable()).with_source(error)
}
