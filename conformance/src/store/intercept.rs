//! A store with some of its behaviour replaced.

use std::{fmt, sync::Arc};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Head, List, Owners, Page, Position, Presence, QueueHead,
    Read, Record, Remove, RemoveOutcome, SessionLog, Watch,
};
use keelwork_core::{BlobId, Bytes, Owner, Result, SessionKey, async_trait};

/// What an [`Intercepted`] store does in place of the real one, which each method is given as `log`.
///
/// Every method passes its call on unless it is replaced, so `()` changes nothing.
#[async_trait]
pub trait Intercept: Send + Sync + 'static {
    /// Goes around each call that is not replaced, to delay or count them all. [`changed`](Self::changed) is left
    /// out, since it waits.
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    /// In place of [`SessionLog::durability`].
    fn durability(&self, log: &dyn SessionLog) -> Durability {
        log.durability()
    }

    /// In place of [`SessionLog::create`].
    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        self.around(log.create(create)).await
    }

    /// In place of [`SessionLog::head`].
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.around(log.head(session)).await
    }

    /// In place of [`SessionLog::list`].
    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        self.around(log.list(list)).await
    }

    /// In place of [`SessionLog::list_all_owners`].
    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        self.around(log.list_all_owners(list)).await
    }

    /// In place of [`SessionLog::owners`].
    async fn owners(&self, log: &dyn SessionLog, owners: Owners) -> Result<Page<Owner>> {
        self.around(log.owners(owners)).await
    }

    /// In place of [`SessionLog::erase_owner`].
    async fn erase_owner(&self, log: &dyn SessionLog, owner: &Owner) -> Result<()> {
        self.around(log.erase_owner(owner)).await
    }

    /// In place of [`SessionLog::queues`].
    async fn queues(&self, log: &dyn SessionLog) -> Result<Vec<QueueHead>> {
        self.around(log.queues()).await
    }

    /// In place of [`SessionLog::read`].
    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        self.around(log.read(read)).await
    }

    /// In place of [`SessionLog::commit`].
    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        self.around(log.commit(commit)).await
    }

    /// In place of [`SessionLog::remove`].
    async fn remove(&self, log: &dyn SessionLog, remove: Remove) -> Result<RemoveOutcome> {
        self.around(log.remove(remove)).await
    }

    /// In place of [`SessionLog::remove_damaged`].
    async fn remove_damaged(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<RemoveOutcome> {
        self.around(log.remove_damaged(session)).await
    }

    /// In place of [`SessionLog::blob`].
    async fn blob(&self, log: &dyn SessionLog, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.around(log.blob(owner, id)).await
    }

    /// In place of [`SessionLog::due`].
    async fn due(&self, log: &dyn SessionLog, due: Due) -> Result<Page<Position>> {
        self.around(log.due(due)).await
    }

    /// In place of [`SessionLog::changed`].
    async fn changed(&self, log: &dyn SessionLog, watch: Watch) -> Result<()> {
        log.changed(watch).await
    }

    /// In place of [`SessionLog::presence`].
    async fn presence(&self, log: &dyn SessionLog) -> Result<Option<Presence>> {
        self.around(log.presence()).await
    }

    /// In place of [`SessionLog::is_gone`].
    async fn is_gone(&self, log: &dyn SessionLog, presence: Presence) -> Result<bool> {
        self.around(log.is_gone(presence)).await
    }
}

impl Intercept for () {}

/// A store whose calls pass through an [`Intercept`], for tests that need it to be slow, faulty or counted.
///
/// ```
/// use std::sync::Arc;
///
/// use keelwork_conformance::store::{Intercept, Intercepted};
/// use keelwork_core::log::{Create, Head, SessionLog};
/// use keelwork_core::{Error, Result, SessionKey, async_trait};
/// use keelwork_sessions::MemoryLog;
///
/// struct Full;
///
/// #[async_trait]
/// impl Intercept for Full {
///     async fn create(&self, _: &dyn SessionLog, _: Create) -> Result<Head> {
///         Err(Error::new("store.full", "the disk is full"))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let log = Intercepted::new(Arc::new(MemoryLog::new()), Full);
/// let key = SessionKey::new("user-1", "chat")?;
/// let created = log.create(Create::new(key.clone().into())).await;
/// assert_eq!(created.unwrap_err().code(), "store.full");
/// assert!(log.head(&key).await?.is_none());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Intercepted<I> {
    log: Arc<dyn SessionLog>,
    intercept: I,
    has_presence: bool,
}

impl<I: Intercept> Intercepted<I> {
    /// `log`, behind `intercept`.
    pub fn new(log: Arc<dyn SessionLog>, intercept: I) -> Self {
        Self { log, intercept, has_presence: true }
    }

    /// Makes it a store with no [presence](SessionLog::presence), on which a dead holder's lease must expire.
    #[must_use]
    pub fn without_presence(self) -> Self {
        Self { has_presence: false, ..self }
    }

    /// What its calls pass through.
    pub fn intercept(&self) -> &I {
        &self.intercept
    }
}

#[async_trait]
impl<I: Intercept> SessionLog for Intercepted<I> {
    fn durability(&self) -> Durability {
        self.intercept.durability(&*self.log)
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.intercept.create(&*self.log, create).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        self.intercept.head(&*self.log, session).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.intercept.list(&*self.log, list).await
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.intercept.list_all_owners(&*self.log, list).await
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.intercept.owners(&*self.log, owners).await
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        self.intercept.erase_owner(&*self.log, owner).await
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        self.intercept.queues(&*self.log).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        self.intercept.read(&*self.log, read).await
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        self.intercept.commit(&*self.log, commit).await
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        self.intercept.remove(&*self.log, remove).await
    }

    async fn remove_damaged(&self, session: &SessionKey) -> Result<RemoveOutcome> {
        self.intercept.remove_damaged(&*self.log, session).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.intercept.blob(&*self.log, owner, id).await
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        self.intercept.due(&*self.log, due).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        self.intercept.changed(&*self.log, watch).await
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        if self.has_presence { self.intercept.presence(&*self.log).await } else { Ok(None) }
    }

    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        Ok(self.has_presence && self.intercept.is_gone(&*self.log, presence).await?)
    }
}

impl<I> fmt::Debug for Intercepted<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Intercepted").field("has_presence", &self.has_presence).finish_non_exhaustive()
    }
}
