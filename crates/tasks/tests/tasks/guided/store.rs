//! A store that a test can break, count the calls of, and rewrite.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use keelwork::sessions::MemoryLog;
use keelwork_core::log::*;
use keelwork_core::{BlobId, Bytes, Error, Owner, Result, SessionKey, async_trait};
use serde_json::Value;

#[derive(Clone)]
pub(super) struct Probe {
    log: MemoryLog,
    pub(super) is_full: Arc<AtomicBool>,
    pub(super) is_hung: Arc<AtomicBool>,
    /// Another writer wins every commit.
    pub(super) is_crowded: Arc<AtomicBool>,
    pub(super) records_read: Arc<AtomicUsize>,
    /// Leaves out the records that hold this text.
    pub(super) hidden: Option<&'static str>,
}

impl Probe {
    /// It has no presence, so only an expired lease shows that its process is gone.
    pub(super) fn on(log: &MemoryLog) -> Self {
        let (is_full, is_hung, is_crowded, records_read) = Default::default();
        Self { log: log.handle(), is_full, is_hung, is_crowded, records_read, hidden: None }
    }
}

#[async_trait]
impl SessionLog for Probe {
    fn durability(&self) -> Durability {
        Durability::Synced
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.log.create(create).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        self.log.head(session).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.log.list(list).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        // Lets a writer in between two reads.
        tokio::task::yield_now().await;
        let mut records = self.log.read(read).await?;
        self.records_read.fetch_add(records.len(), SeqCst);
        if let Some(hidden) = self.hidden {
            records.retain(|record| !String::from_utf8_lossy(&record.entry.payload).contains(hidden));
        }
        Ok(records)
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        // Lets a writer in between a reading and its commit.
        tokio::task::yield_now().await;
        if self.is_hung.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        if self.is_crowded.load(SeqCst) {
            return CommitOutcome::Conflict;
        }
        if self.is_full.load(SeqCst) {
            return CommitOutcome::Failed(Error::new("store.full", "the disk is full"));
        }
        self.log.commit(commit).await
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        self.log.remove(remove).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.log.blob(owner, id).await
    }

    async fn due(&self, due: Due) -> Result<Page<SessionKey>> {
        self.log.due(due).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        self.log.changed(watch).await
    }
}

pub(super) fn session() -> SessionKey {
    SessionKey::new("ada", "keelwork:guided").unwrap()
}

pub(super) async fn head(log: &MemoryLog) -> Head {
    log.head(&session()).await.unwrap().unwrap()
}

/// Changes Ada's state document behind the runtime's back.
pub(super) async fn tamper(log: &MemoryLog, change: impl FnOnce(&mut Value)) {
    let head = head(log).await;
    let mut state = serde_json::from_slice(&head.state).unwrap();
    change(&mut state);
    let mut commit = Commit::new(session(), head.header.incarnation, head.revision);
    commit.state = Some(state.to_string().into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
}
