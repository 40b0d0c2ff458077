//! What the kits say when the store has a bug.

use std::sync::Arc;

use keelwork_conformance::Verdict;
use keelwork_conformance::store::{Intercept, Intercepted, Store, recovery, session_log};
use keelwork_core::log::{Commit, CommitOutcome, Head, SessionLog};
use keelwork_core::{BlobId, Bytes, Owner, Result, SessionKey, Unique, async_trait, serde_json};

use crate::OnDisk;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    IgnoresDeadlines,
    ForgetsCommitIds,
    ParsesPayloads,
    KeepsOldState,
    ReversesLongCommits,
    IgnoresOwners,
    HasNoBlobsYet,
    StartsEmpty,
}

#[async_trait]
impl Intercept for Bug {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        match self {
            Self::IgnoresOwners => log.head(&SessionKey::new("ann", &session.id)?).await,
            _ => log.head(session).await,
        }
    }

    async fn commit(&self, log: &dyn SessionLog, mut commit: Commit) -> CommitOutcome {
        match self {
            Self::IgnoresDeadlines => commit.deadline = None,
            Self::ForgetsCommitIds => commit.id = Unique::random(),
            Self::KeepsOldState if commit.expected.0 > 0 => commit.state = None,
            Self::ReversesLongCommits if commit.entries.len() > 10 => commit.entries.reverse(),
            Self::ParsesPayloads => {
                for entry in &mut commit.entries {
                    if let Ok(value) = serde_json::from_slice::<serde_json::Value>(&entry.payload) {
                        entry.payload = value.to_string().into();
                    }
                }
            }
            _ => {}
        }
        log.commit(commit).await
    }

    async fn blob(&self, log: &dyn SessionLog, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        assert!(*self != Self::HasNoBlobsYet, "blobs are not written yet");
        log.blob(owner, id).await
    }
}

struct Broken(OnDisk, Bug);

#[async_trait]
impl Store for Broken {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        if self.1 == Bug::StartsEmpty {
            _ = std::fs::remove_file(self.0.0.path().join("sessions.redb"));
        }
        Ok(Arc::new(Intercepted::new(self.0.open().await?, self.1)))
    }
}

/// Requires that `check` fails on a store with `bug`, and that its message holds `promise` and `seen`.
async fn is_told(bug: Bug, check: &str, promise: &str, seen: &str) {
    let kit = if bug == Bug::StartsEmpty { recovery::kit() } else { session_log::kit() };
    let Verdict::Failed(failure) = kit.check(check, Arc::new(Broken(OnDisk::new(), bug))).await else {
        panic!("`{check}` did not fail");
    };
    let message = failure.to_string();
    println!("{message}");
    let (first, second) = message.split_once("\nseen: ").unwrap();
    assert!(first.starts_with(&format!("broken promise: {promise}")) && second.contains(seen));
    assert!(second.len() < 700, "the message does not fit a few lines");
}

#[tokio::test]
async fn ignored_deadline_is_named() {
    let promise = "A commit applies before its deadline, and expires with no change after it";
    is_told(Bug::IgnoresDeadlines, "deadline_is_honoured", promise, "a commit past its deadline is Committed").await;
}

#[tokio::test]
async fn forgotten_commit_is_named() {
    let (check, promise) = ("repeat_gets_the_first_receipt", "A repeated commit gets its first receipt");
    is_told(Bug::ForgetsCommitIds, check, promise, "a repeat of the last commit is Conflict").await;
}

#[tokio::test]
async fn changed_payload_is_named() {
    let promise = "Every field of an entry is kept, and its payload byte for byte";
    is_told(Bug::ParsesPayloads, "entries_are_verbatim", promise, "record 8 is").await;
}

#[tokio::test]
async fn stale_state_is_named() {
    let promise = "The state is kept byte for byte until a commit sets another";
    is_told(Bug::KeepsOldState, "state_lasts_until_replaced", promise, "the state is b\"\", not").await;
}

#[tokio::test]
async fn first_difference_of_long_values_is_shown() {
    let promise = "A commit's records follow the last";
    is_told(Bug::ReversesLongCommits, "commits_append_without_gaps", promise, r#"\"n\":15"#).await;
}

#[tokio::test]
async fn leak_between_owners_is_named() {
    let promise = "Another owner's session is indistinguishable from a missing one";
    is_told(Bug::IgnoresOwners, "owners_are_isolated", promise, "the head of a missing session is Some(").await;
}

#[tokio::test]
async fn panic_is_quoted() {
    let promise = "A blob that an entry names can be read";
    is_told(Bug::HasNoBlobsYet, "blobs_are_kept", promise, "blobs are not written yet").await;
}

#[tokio::test]
async fn loss_at_a_restart_is_named() {
    let promise = "Headers, records, state, wake times and blobs are there after a restart";
    is_told(Bug::StartsEmpty, "writes_survive_reopening", promise, "the session `s` of `ann` is missing").await;
}
