//! The port: each call runs its transaction on a thread that may block.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Head, List, Owners, Page, Position, QueueHead, Read,
    Record, Remove, RemoveOutcome, SessionLog, Watch,
};
use keelwork_core::{BlobId, Bytes, Owner, Result, SessionKey, async_trait};
use redb::Database;
use tokio::{sync::watch, task::spawn_blocking};

use crate::fault::{Fallible, Fault};
use crate::{format, indexes, tables};

/// Sessions in a redb file. Clones are the same handle.
#[derive(Clone, Debug)]
pub struct RedbLog {
    /// `None` once it is closed.
    db: Arc<RwLock<Option<Database>>>,
    /// Marked after each write. No other process can write, so nothing needs polling.
    written: watch::Sender<()>,
}

/// `work` goes on to its end even if the future is dropped, so a write is never left half done.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Fallible<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.unwrap_or_else(|error| Err(Fault::failed(error))).map_err(|fault| fault.0)
}

impl RedbLog {
    /// Opens the file, creating it if it is missing.
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let db = blocking(move || Ok(Database::create(path)?)).await?;
        let log = Self { db: Arc::new(RwLock::new(Some(db))), written: watch::Sender::new(()) };
        if log.call(format::prepare).await? {
            keelwork_durable::migration::convert_format_1(&log).await?;
            log.call(format::note_conversion).await?;
        }
        Ok(log)
    }

    /// Waits for the calls under way, and unlocks the file. Later calls fail.
    pub async fn close(&self) -> Result<()> {
        let log = self.clone();
        blocking(move || {
            log.db.write().unwrap_or_else(PoisonError::into_inner).take();
            log.written.send_replace(());
            Ok(())
        })
        .await
    }

    async fn call<T: Send + 'static>(&self, work: impl FnOnce(&Database) -> Fallible<T> + Send + 'static) -> Result<T> {
        let db = self.db.clone();
        blocking(move || match &*db.read().unwrap_or_else(PoisonError::into_inner) {
            Some(db) => work(db),
            None => Err(Fault::failed("it has been closed")),
        })
        .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Fallible<T> + Send + 'static,
    ) -> Result<T> {
        let written = self.written.clone();
        self.call(move |db| work(db).inspect(|_| written.send_replace(()))).await
    }
}

#[async_trait]
impl SessionLog for RedbLog {
    fn durability(&self) -> Durability {
        // redb syncs each transaction unless it is told not to.
        Durability::Synced
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.write(move |db| tables::create(db, create)).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        let session = session.clone();
        self.call(move |db| tables::head(db, &session)).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.call(move |db| indexes::list(db, &list.into())).await
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.call(move |db| indexes::list(db, &list.into())).await
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.call(move |db| indexes::owners(db, &owners)).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        self.call(move |db| tables::read(db, &read)).await
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        let commit =
            move |db: &Database| Ok(tables::commit(db, commit).unwrap_or_else(|it| CommitOutcome::Failed(it.0)));
        // The outer error may be a panic, which says nothing of how far the commit got.
        self.write(commit).await.unwrap_or_else(CommitOutcome::Indeterminate)
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        self.write(move |db| tables::remove(db, &remove)).await
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        let owner = owner.clone();
        self.write(move |db| tables::erase_owner(db, &owner)).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        let owner = owner.clone();
        self.call(move |db| tables::blob(db, &owner, id)).await
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        self.call(move |db| indexes::due(db, &due)).await
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        self.call(indexes::queues).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        // Listen first and then look, or a write in between would be missed.
        let mut written = self.written.subscribe();
        let is_same = |head: Head| (head.header.incarnation, head.revision) == (watch.incarnation, watch.revision);
        while self.head(&watch.session).await?.is_some_and(is_same) && written.changed().await.is_ok() {}
        Ok(())
    }
}
