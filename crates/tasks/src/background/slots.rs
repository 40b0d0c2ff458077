//! Limiting how many tasks run at once, fairly among owners.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use keelwork_core::Owner;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// A task takes one of its owner's permits before it queues for a slot. So an owner may use every slot, but its backlog
/// waits outside the queue that all owners share.
pub(super) struct Slots {
    count: usize,
    shared: Semaphore,
    by_owner: Mutex<HashMap<Owner, Weak<Semaphore>>>,
}

/// The right to run one task, until it is dropped.
pub(super) struct Slot<'a> {
    _shared: SemaphorePermit<'a>,
    _owners: OwnedSemaphorePermit,
}

impl Slots {
    pub(super) fn new(count: usize) -> Self {
        let count = count.clamp(1, Semaphore::MAX_PERMITS);
        Self { count, shared: Semaphore::new(count), by_owner: Mutex::default() }
    }

    pub(super) async fn acquire(&self, owner: &Owner) -> Slot<'_> {
        let owners = self.permits_of(owner).await.acquire_owned().await.expect("it is never closed");
        let shared = self.shared.acquire().await.expect("it is never closed");
        Slot { _shared: shared, _owners: owners }
    }

    async fn permits_of(&self, owner: &Owner) -> Arc<Semaphore> {
        let mut by_owner = self.by_owner.lock().await;
        if let Some(permits) = by_owner.get(owner).and_then(Weak::upgrade) {
            return permits;
        }
        by_owner.retain(|_, permits| permits.strong_count() > 0);
        let permits = Arc::new(Semaphore::new(self.count));
        by_owner.insert(owner.clone(), Arc::downgrade(&permits));
        permits
    }
}
