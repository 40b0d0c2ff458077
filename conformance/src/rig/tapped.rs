//! A store that can be made to misbehave.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, sync::Arc};

use keelwork_core::log::{Commit, CommitOutcome, Durability, Read, Record, SessionLog};
use keelwork_core::{BoxFuture, Result, async_trait};
use keelwork_sdk::AgentBuilder;
use keelwork_sessions::MemoryLog;
use parking_lot::Mutex;

use crate::store::{Intercept, Intercepted};

type Tap = dyn Fn(MemoryLog, Commit) -> BoxFuture<'static, CommitOutcome> + Send + Sync;

/// A store whose commits pass through a function, and which counts the records that are read.
#[derive(Clone)]
pub struct Tapped {
    /// The store behind it.
    pub log: MemoryLog,
    durability: Durability,
    intercept: Arc<Mutex<Option<Arc<Tap>>>>,
    read: Arc<AtomicUsize>,
}

impl Tapped {
    /// An empty store that behaves.
    pub fn new() -> Self {
        Self {
            log: MemoryLog::new(),
            durability: Durability::Volatile,
            intercept: Arc::default(),
            read: Arc::default(),
        }
    }

    /// As [`new`](Self::new), but it claims that a power cut may lose its writes.
    pub fn buffered() -> Self {
        Self { durability: Durability::Buffered, ..Self::new() }
    }

    /// `builder` with this store.
    pub fn under(&self, builder: AgentBuilder) -> AgentBuilder {
        let log = Intercepted::new(Arc::new(self.log.clone()), self.clone()).without_presence();
        builder.provide::<dyn SessionLog>("tapped", Arc::new(log))
    }

    /// Hands each commit that holds an event of `kind` to `instead`, with the number of such commits before it.
    pub fn on<F>(&self, kind: &'static str, instead: impl Fn(usize, MemoryLog, Commit) -> F + Send + Sync + 'static)
    where
        F: Future<Output = CommitOutcome> + Send + 'static,
    {
        let seen = AtomicUsize::new(0);
        *self.intercept.lock() =
            Some(Arc::new(move |log, commit| match commit.entries.iter().any(|it| it.kind == kind) {
                true => Box::pin(instead(seen.fetch_add(1, Ordering::SeqCst), log, commit)),
                false => Box::pin(async move { log.commit(commit).await }),
            }));
    }

    /// Undoes [`on`](Self::on).
    pub fn mend(&self) {
        *self.intercept.lock() = None;
    }

    /// How many records have been read.
    pub fn records_read(&self) -> usize {
        self.read.load(Ordering::SeqCst)
    }
}

#[async_trait]
impl Intercept for Tapped {
    fn durability(&self, _: &dyn SessionLog) -> Durability {
        self.durability
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        log.read(read).await.inspect(|records| _ = self.read.fetch_add(records.len(), Ordering::SeqCst))
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let intercept = self.intercept.lock().clone();
        match intercept {
            Some(intercept) => intercept(self.log.clone(), commit).await,
            None => log.commit(commit).await,
        }
    }
}

impl Default for Tapped {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Tapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tapped").field("durability", &self.durability).finish_non_exhaustive()
    }
}
