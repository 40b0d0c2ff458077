//! The turns, feeds and uploads under way, and each owner's share of them.

use std::sync::Arc;

use keelwork_core::Owner;
use keelwork_support::slots::{NoSlot, OwnerLimit, Slots};
use parking_lot::Mutex;

/// Slots that the requests of one router share.
pub(crate) struct SharedSlots(Arc<Mutex<Slots>>);

/// Some of them, which are freed when this is dropped.
pub(crate) struct Slot {
    slots: Arc<Mutex<Slots>>,
    owner: Owner,
    count: usize,
}

impl SharedSlots {
    pub(crate) fn new(total: usize, limit: OwnerLimit) -> Self {
        Self(Arc::new(Mutex::new(Slots::new(total, limit))))
    }

    pub(crate) fn taken(&self) -> usize {
        self.0.lock().taken()
    }

    /// A holder of no slots yet.
    pub(crate) fn empty(&self, owner: &Owner) -> Slot {
        Slot { slots: self.0.clone(), owner: owner.clone(), count: 0 }
    }

    pub(crate) fn take_one(&self, owner: &Owner) -> Result<Slot, NoSlot> {
        let mut slot = self.empty(owner);
        slot.add(1).map(|()| slot)
    }
}

impl Slot {
    pub(crate) fn add(&mut self, count: usize) -> Result<(), NoSlot> {
        self.slots.lock().take(&self.owner, count)?;
        self.count += count;
        Ok(())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.lock().release(&self.owner, self.count);
    }
}
