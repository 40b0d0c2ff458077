//! What the tests are built from.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::log::{Labels, SessionLog};
use keelwork_core::{Queue, SessionId, SessionKey, Timestamp, async_trait};
use keelwork_durable::{Document, Lease, Wake};
use keelwork_sessions::MemoryLog;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) count: u64,
    pub(crate) due: Option<Timestamp>,
    pub(crate) parent: Option<SessionId>,
    pub(crate) lease: Option<Lease>,
}

impl Document for Note {
    fn labels(&self) -> Labels {
        let is_even = self.count.is_multiple_of(2);
        let labels = [("even", is_even), ("leased", self.lease.is_some())];
        labels.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| (name.into(), "yes".into())).collect()
    }

    fn wake(&self) -> Option<Wake> {
        let at = self.lease.map(|lease| lease.expires_at).or(self.due)?;
        Some(Wake { queue: queue(), at })
    }

    fn parent(&self) -> Option<SessionId> {
        self.parent.clone()
    }
}

pub(crate) fn queue() -> Queue {
    Queue::new("notes").unwrap()
}

pub(crate) fn key(owner: &str, id: impl std::fmt::Display) -> SessionKey {
    SessionKey::new(owner, format!("keelwork:note:{id}")).unwrap()
}

pub(crate) fn memory() -> Arc<dyn SessionLog> {
    Arc::new(MemoryLog::new())
}

pub(crate) fn behind(log: &Arc<dyn SessionLog>, intercept: impl Intercept) -> Arc<dyn SessionLog> {
    Arc::new(Intercepted::new(log.clone(), intercept))
}

/// Counts the calls of a store, and lets other tasks run before each.
#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<AtomicUsize>);

impl Calls {
    pub(crate) fn take(&self) -> usize {
        self.0.swap(0, Ordering::Relaxed)
    }
}

#[async_trait]
impl Intercept for Calls {
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.0.fetch_add(1, Ordering::Relaxed);
        tokio::task::yield_now().await;
        call.await
    }
}
