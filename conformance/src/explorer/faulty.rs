//! The store as a process sees it: slow, and faulty at the planned step.
//!
//! The process stands still while the real store works, and then waits a fixed time. So the order of its steps is the
//! same on every store, however fast.

use std::{sync::Arc, time::Duration};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Entry, Head, List, Owners, Page, Position, Presence,
    QueueHead, Read, Record, Remove, RemoveOutcome, SessionLog, Watch,
};
use keelwork_core::{BlobId, Bytes, Error, Owner, Result, SessionKey, Unique, async_trait};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::point::StepKind;
use super::{Fault, Process};

/// The way to the store, and again the way back.
const LATENCY: Duration = Duration::from_millis(1);
/// Twice the default lease.
const OUTAGE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub(super) struct Outage {
    until: Instant,
    writes_only: bool,
}

/// A call that the explorer has spoilt.
struct Spoilt {
    error: Error,
    applied: bool,
}

impl From<Spoilt> for Error {
    fn from(spoilt: Spoilt) -> Self {
        spoilt.error
    }
}

pub(super) struct FaultyLog(pub(super) Process);

impl FaultyLog {
    async fn call<T, F>(
        &self,
        kind: StepKind,
        what: impl Into<String>,
        call: impl FnOnce(Arc<dyn SessionLog>) -> F,
    ) -> Result<T, Spoilt>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (process, life) = (&self.0, &self.0.0);
        sleep(LATENCY).await;
        let fault = process.step(kind, what.into()).await;
        let begin_outage =
            |writes_only| *life.outage.lock() = Some(Outage { until: Instant::now() + OUTAGE, writes_only });
        if fault == Some(Fault::KeepFailing) {
            begin_outage(true);
        }
        let outage = life.outage.lock().filter(|outage| Instant::now() < outage.until);
        match outage {
            Some(Outage { writes_only: true, .. }) if kind == StepKind::Write => {
                let error = Error::new("store.full", "the crash explorer has filled the store");
                return Err(Spoilt { error, applied: false });
            }
            Some(Outage { writes_only: false, .. }) => return Err(unavailable(false)),
            _ if fault == Some(Fault::FailOnce) => return Err(unavailable(false)),
            _ => {}
        }

        process.tick();
        let answer = process.outside(call(life.log.clone()));
        if kind == StepKind::Write {
            life.written.send_replace(());
        }
        match fault {
            Some(Fault::CrashAfter) => process.crash().await,
            Some(Fault::LostAckThenOutage) => begin_outage(false),
            _ => {}
        }
        sleep(LATENCY).await;
        if matches!(fault, Some(Fault::LostAck | Fault::LostAckThenOutage)) {
            Err(unavailable(true))
        } else {
            Ok(answer)
        }
    }

    fn token(restarts: u8) -> Presence {
        Presence(Unique::from_bytes([restarts; 16]))
    }
}

fn unavailable(applied: bool) -> Spoilt {
    let error = Error::new("store.unavailable", "the crash explorer has cut off the store").with_retryable(true);
    Spoilt { error, applied }
}

/// Such as ``tool.dispatched `refund` ``.
fn describe(entry: &Entry) -> String {
    let payload: Value = serde_json::from_slice(&entry.payload).unwrap_or_default();
    match payload["tool"].as_str().or(payload["outcome"].as_str()) {
        Some(detail) => format!("{} `{detail}`", entry.kind),
        None => entry.kind.to_string(),
    }
}

#[async_trait]
impl SessionLog for FaultyLog {
    fn durability(&self) -> Durability {
        self.0.0.log.durability()
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.call(StepKind::Write, "the creation of a session", |log| async move { log.create(create).await }).await?
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        let session = session.clone();
        self.call(StepKind::Read, "a read of a session's head", |log| async move { log.head(&session).await }).await?
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.call(StepKind::Read, "a listing of sessions", |log| async move { log.list(list).await }).await?
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.call(StepKind::Read, "a listing of sessions", |log| async move { log.list_all_owners(list).await }).await?
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.call(StepKind::Read, "a listing of owners", |log| async move { log.owners(owners).await }).await?
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        let owner = owner.clone();
        self.call(StepKind::Write, "the erasure of an owner", |log| async move { log.erase_owner(&owner).await })
            .await?
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        self.call(StepKind::Read, "a listing of queues", |log| async move { log.queues().await }).await?
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        let what = format!("a read of the events after {}", read.after);
        self.call(StepKind::Read, what, |log| async move { log.read(read).await }).await?
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        let what = match commit.entries.iter().map(describe).collect::<Vec<_>>().join(", ") {
            entries if entries.is_empty() => "a commit of no events, such as a lease's renewal".to_owned(),
            entries => format!("the commit of [{entries}]"),
        };
        match self.call(StepKind::Write, what, |log| async move { log.commit(commit).await }).await {
            Ok(outcome) => outcome,
            Err(Spoilt { error, applied: true }) => CommitOutcome::Indeterminate(error),
            Err(Spoilt { error, applied: false }) => CommitOutcome::Failed(error),
        }
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        self.call(StepKind::Write, "the removal of a session", |log| async move { log.remove(remove).await }).await?
    }

    async fn remove_damaged(&self, session: &SessionKey) -> Result<RemoveOutcome> {
        let session = session.clone();
        let removal = |log: Arc<dyn SessionLog>| async move { log.remove_damaged(&session).await };
        self.call(StepKind::Write, "the removal of a damaged session", removal).await?
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        let owner = owner.clone();
        self.call(StepKind::Read, "a read of a blob", |log| async move { log.blob(&owner, id).await }).await?
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        self.call(StepKind::Read, "a search for due sessions", |log| async move { log.due(due).await }).await?
    }

    /// Every write passes through here, so the real store's notifications, which come in real time, are not needed.
    async fn changed(&self, watch: Watch) -> Result<()> {
        let (mut written, session) = (self.0.0.written.subscribe(), watch.session);
        let head = |log: Arc<dyn SessionLog>| async move { log.head(&session).await };
        let head = self.call(StepKind::Read, "a wait for a session to change", head).await??;
        if head.is_some_and(|head| (head.header.incarnation, head.revision) == (watch.incarnation, watch.revision)) {
            // The sender lives in `self`.
            let _ = written.changed().await;
        }
        Ok(())
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        let token = self.0.0.run.has_presence.then(|| Self::token(self.0.0.restarts));
        Ok(self.call(StepKind::Read, "a request for the process's presence", |_| async move { token }).await?)
    }

    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        let gone = (0..self.0.0.restarts).any(|earlier| Self::token(earlier) == presence);
        Ok(self.call(StepKind::Read, "a check that a holder is gone", |_| async move { gone }).await?)
    }
}
