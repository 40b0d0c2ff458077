//! What the kits say when the store has a bug.

use std::sync::Arc;

use keelwork_conformance::Verdict;
use keelwork_conformance::store::{Intercept, Intercepted, Store, recovery, session_log};
use keelwork_core::log::{Commit, CommitOutcome, Head, SessionLog};
use keelwork_core::{BlobId, Bytes, Owner, Result, SessionKey, Unique, async_trait, serde_json};

use crate::OnDisk;

#[derive(Clone, Copy, Debug, PartialEq)]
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

fn broken(bug: Bug) -> Arc<dyn Store> {
    Arc::new(Broken(OnDisk::new(), bug))
}

#[tokio::test]
async fn each_bug_is_named_by_the_check_that_catches_it() {
    let planted = [
        (Bug::IgnoresDeadlines, "deadline_is_honoured", "a commit past its deadline is Committed"),
        (Bug::ForgetsCommitIds, "repeat_gets_the_first_receipt", "a repeat of the last commit is Conflict"),
        (Bug::ParsesPayloads, "entries_are_verbatim", "record 8 is"),
        (Bug::KeepsOldState, "state_lasts_until_replaced", r#"the state is b"", not"#),
        (Bug::ReversesLongCommits, "commits_append_without_gaps", r#"\"n\":15"#),
        (Bug::IgnoresOwners, "owners_are_isolated", "the head of a missing session is Some("),
        (Bug::HasNoBlobsYet, "blobs_are_kept", "blobs are not written yet"),
    ];
    session_log::kit().assert_catches(broken, &planted).await;
    let planted = [(Bug::StartsEmpty, "writes_survive_reopening", "the session `s` of `ann` is missing")];
    recovery::kit().assert_catches(broken, &planted).await;
}

#[tokio::test]
async fn failure_names_the_promise_and_shows_long_values_only_where_they_differ() {
    let verdict = session_log::kit().check("commits_append_without_gaps", broken(Bug::ReversesLongCommits)).await;
    let Verdict::Failed(failure) = verdict else { panic!("the check ended as {verdict:?}") };
    let message = failure.to_string();
    let (promise, seen) = message.split_once("\nseen: ").unwrap();
    assert!(promise.starts_with("broken promise: A commit's records follow the last"), "{promise}");
    assert!(seen.len() < 700, "the message does not fit a few lines");
}
