//! The store that lives in memory: its handles, its clock and its plugin.

mod lists;
mod tables;

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Head, List, Owners, Page, Position, Presence, QueueHead,
    Read, Record, Remove, RemoveOutcome, SessionLog, Watch,
};
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{BlobId, Bytes, Owner, Result, SessionKey, Timestamp, Unique, async_trait};
use parking_lot::{Mutex, MutexGuard};
use tables::Tables;
use tokio::time::Instant;

/// A [`SessionLog`] that lives in memory, and the plugin `memory-log` that provides it.
///
/// It holds every session until that is removed or the last handle is dropped. Its clock follows Tokio's, so a test
/// that pauses time also decides when leases expire. A clone is the same handle; [`handle`](Self::handle) makes
/// another.
///
/// ```
/// use keelwork_core::SessionKey;
/// use keelwork_core::log::{Create, SessionLog};
/// use keelwork_sessions::MemoryLog;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> keelwork_core::Result<()> {
/// let (log, key) = (MemoryLog::new(), SessionKey::new("user-1", "chat")?);
/// log.create(Create::new(key.clone().into())).await?;
/// assert!(log.handle().head(&key).await?.is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MemoryLog(Arc<Handle>);

struct Handle {
    store: Arc<Mutex<Store>>,
    presence: Presence,
}

struct Store {
    tables: Tables,
    /// What the clock showed at `started`, plus all that it has been advanced by.
    origin: Timestamp,
    started: Instant,
    /// Begins every token of this store, so that a foreign token is not taken for a dropped handle's.
    prefix: [u8; 8],
    handles: HashSet<Presence>,
}

impl Store {
    fn now(&self) -> Timestamp {
        self.origin + self.started.elapsed()
    }
}

impl MemoryLog {
    /// An empty store.
    pub fn new() -> Self {
        let (origin, started, random) = (Timestamp::now(), Instant::now(), Unique::random().to_bytes());
        let prefix = std::array::from_fn(|i| random[i]);
        let store = Store { tables: Tables::default(), origin, started, prefix, handles: HashSet::new() };
        Self::attach(Arc::new(Mutex::new(store)))
    }

    /// Another handle of the same store, which stands for another process.
    ///
    /// It has its own [`presence`](SessionLog::presence), which is gone once it and its clones are dropped.
    #[must_use]
    pub fn handle(&self) -> Self {
        Self::attach(self.0.store.clone())
    }

    /// Moves the store's clock forward, for every handle. Tokio's timers do not move.
    pub fn advance(&self, by: Duration) {
        let mut store = self.store();
        store.origin = store.origin + by;
    }

    fn attach(store: Arc<Mutex<Store>>) -> Self {
        let mut token = Unique::random().to_bytes();
        token[..8].copy_from_slice(&store.lock().prefix);
        let presence = Presence(Unique::from_bytes(token));
        store.lock().handles.insert(presence);
        Self(Arc::new(Handle { store, presence }))
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.0.store.lock()
    }

    /// Runs `act` on the tables and the time, as one atomic step.
    fn timed<T>(&self, act: impl FnOnce(&mut Tables, Timestamp) -> T) -> T {
        let mut store = self.store();
        let now = store.now();
        act(&mut store.tables, now)
    }
}

impl Default for MemoryLog {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryLog").finish_non_exhaustive()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.store.lock().handles.remove(&self.presence);
    }
}

#[async_trait]
impl SessionLog for MemoryLog {
    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.timed(|tables, now| tables.create(create, now))
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        Ok(self.timed(|tables, now| tables.head(session, now)))
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        Ok(self.timed(|tables, now| tables.list(&list.into(), now)))
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        Ok(self.timed(|tables, now| tables.list(&list.into(), now)))
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        Ok(self.store().tables.owners(&owners))
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        self.store().tables.read(&read)
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        self.timed(|tables, now| tables.commit(commit, now))
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        Ok(self.store().tables.remove(&remove))
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        self.store().tables.erase_owner(owner);
        Ok(())
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        Ok(self.store().tables.blob(owner, id))
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        Ok(self.timed(|tables, now| tables.due(&due, now)))
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        Ok(self.timed(|tables, now| tables.queues(now)))
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        let signal = self.store().tables.watch(&watch);
        if let Some(mut signal) = signal {
            // Nothing is ever sent: a change drops the sender.
            let _ = signal.changed().await;
        }
        Ok(())
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        Ok(Some(self.0.presence))
    }

    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        let store = self.store();
        Ok(presence.0.to_bytes().starts_with(&store.prefix) && !store.handles.contains(&presence))
    }
}

#[async_trait]
impl Plugin for MemoryLog {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("memory-log").provides::<dyn SessionLog>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        wiring.provide::<dyn SessionLog>(Arc::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use keelwork_core::plugin::Ports;

    use super::*;

    fn draft() -> Create {
        Create::new(SessionKey::new("ann", "s").unwrap().into())
    }

    #[tokio::test(start_paused = true)]
    async fn clock_is_paused_time_plus_what_was_advanced() {
        let log = MemoryLog::new();
        let head = log.create(draft()).await.unwrap();
        tokio::time::advance(Duration::from_secs(60)).await;
        log.handle().advance(Duration::from_secs(5));
        assert_eq!(log.head(&head.header.key).await.unwrap().unwrap().now.since(head.now), Duration::from_secs(65));
    }

    #[tokio::test]
    async fn handle_is_present_until_its_last_clone_is_dropped() {
        let log = MemoryLog::new();
        let handle = log.handle();
        let (clone, token) = (handle.clone(), handle.presence().await.unwrap().unwrap());
        drop(handle);
        assert_eq!(log.is_gone(token).await, Ok(false));
        drop(clone);
        assert_eq!(log.is_gone(token).await, Ok(true));
        assert_eq!(MemoryLog::new().is_gone(token).await, Ok(false), "another store cannot know");
    }

    #[tokio::test]
    async fn plugin_provides_the_same_store() {
        let log = MemoryLog::new();
        let mut wiring = Wiring::new(Arc::new(log.manifest()), Ports::new(), None);
        log.activate(NoOptions::default(), &mut wiring).await.unwrap();
        let head = wiring.finish().ports.get::<dyn SessionLog>().unwrap().create(draft()).await.unwrap();
        assert!(log.head(&head.header.key).await.unwrap().is_some());
    }
}
