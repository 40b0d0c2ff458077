//! The memory store, with some of its behaviour replaced.

use keelwork::log::{
    Commit, CommitOutcome, Create, Due, Durability, Head, List, Page, Presence, Read, Record, Remove, RemoveOutcome,
    SessionLog, Watch,
};
use keelwork::sessions::MemoryLog;
use keelwork::{BlobId, Bytes, Owner, Result, SessionKey, async_trait};

#[async_trait]
pub(super) trait Intercept: Send + Sync + 'static {
    /// Goes around each call that is not replaced.
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn head(&self, log: &MemoryLog, session: &SessionKey) -> Result<Option<Head>> {
        self.around(log.head(session)).await
    }

    async fn read(&self, log: &MemoryLog, read: Read) -> Result<Vec<Record>> {
        self.around(log.read(read)).await
    }

    async fn commit(&self, log: &MemoryLog, commit: Commit) -> CommitOutcome {
        self.around(log.commit(commit)).await
    }
}

/// It gives no presence, so a dead holder's lease must expire.
pub(super) struct Intercepted<I>(pub(super) I, pub(super) MemoryLog);

impl Intercept for () {}

#[async_trait]
impl<I: Intercept> SessionLog for Intercepted<I> {
    fn durability(&self) -> Durability {
        self.1.durability()
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.0.around(self.1.create(create)).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        self.0.head(&self.1, session).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.0.around(self.1.list(list)).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        self.0.read(&self.1, read).await
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        self.0.commit(&self.1, commit).await
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        self.0.around(self.1.remove(remove)).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.0.around(self.1.blob(owner, id)).await
    }

    async fn due(&self, due: Due) -> Result<Page<SessionKey>> {
        self.0.around(self.1.due(due)).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        self.1.changed(watch).await
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        Ok(None)
    }
}
