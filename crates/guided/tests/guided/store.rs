//! A store that a test can break, count the calls of, and rewrite.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::log::*;
use keelwork_core::{Error, Result, SessionKey, async_trait};
use keelwork_sessions::MemoryLog;
use serde_json::Value;

#[derive(Clone, Default)]
pub(crate) struct Probe {
    pub(crate) is_full: Arc<AtomicBool>,
    /// Every commit fails in a way that may pass.
    pub(crate) is_away: Arc<AtomicBool>,
    /// So does every read of a head.
    pub(crate) is_unreadable: Arc<AtomicBool>,
    pub(crate) is_hung: Arc<AtomicBool>,
    /// Another writer wins every commit.
    pub(crate) is_crowded: Arc<AtomicBool>,
    pub(crate) records_read: Arc<AtomicUsize>,
    pub(crate) heads_listed: Arc<AtomicUsize>,
    /// Leaves out the records that hold this text.
    hidden: Option<&'static str>,
}

impl Probe {
    /// It has no presence, so only an expired lease shows that its process is gone.
    pub(crate) fn on(log: &MemoryLog) -> Intercepted<Self> {
        Self::hiding(log, None)
    }

    pub(crate) fn hiding(log: &MemoryLog, hidden: Option<&'static str>) -> Intercepted<Self> {
        Intercepted::new(Arc::new(log.handle()), Self { hidden, ..Self::default() }).without_presence()
    }
}

#[async_trait]
impl Intercept for Probe {
    fn durability(&self, _: &dyn SessionLog) -> Durability {
        Durability::Synced
    }

    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        if self.is_unreadable.load(SeqCst) {
            return Err(Error::new("store.unavailable", "the store is away").with_retryable(true));
        }
        log.head(session).await
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        let page = log.list(list).await?;
        self.heads_listed.fetch_add(page.items.len(), SeqCst);
        // Lets a writer in between two lists.
        tokio::task::yield_now().await;
        Ok(page)
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        // Lets a writer in between two reads.
        tokio::task::yield_now().await;
        let mut records = log.read(read).await?;
        self.records_read.fetch_add(records.len(), SeqCst);
        if let Some(hidden) = self.hidden {
            records.retain(|record| !String::from_utf8_lossy(&record.entry.payload).contains(hidden));
        }
        Ok(records)
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        // Lets a writer in between a reading and its commit.
        tokio::task::yield_now().await;
        if self.is_hung.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        if self.is_crowded.load(SeqCst) {
            return CommitOutcome::Conflict;
        }
        if self.is_away.load(SeqCst) {
            return CommitOutcome::Failed(Error::new("store.unavailable", "the store is away").with_retryable(true));
        }
        if self.is_full.load(SeqCst) {
            return CommitOutcome::Failed(Error::new("store.full", "the disk is full"));
        }
        log.commit(commit).await
    }
}

/// The document of Ada's first task.
pub(crate) fn session() -> SessionKey {
    SessionKey::new("ada", "keelwork:guided-task:ffffffff").unwrap()
}

pub(crate) async fn head(log: &MemoryLog) -> Head {
    log.head(&session()).await.unwrap().unwrap()
}

/// Changes that document behind the runtime's back.
pub(crate) async fn tamper(log: &MemoryLog, change: impl FnOnce(&mut Value)) {
    let head = head(log).await;
    let mut state = serde_json::from_slice(&head.state).unwrap();
    change(&mut state);
    let mut commit = Commit::on(&head);
    commit.state = Some(state.to_string().into());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
}
