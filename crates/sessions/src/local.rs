//! What this process has going on in each session: holders and subscribers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use keelwork_core::{Cancellation, SessionKey};
use parking_lot::Mutex;

use crate::{holder::Holder, observers::Observers, subscription::Audience, watchdog::Watchdog};

/// The sessions with a holder or a subscriber. A slot leaves when its last user does.
#[derive(Default)]
pub(crate) struct Slots {
    slots: Mutex<HashMap<SessionKey, Weak<Slot>>>,
    claims_made: AtomicU64,
    pub(crate) observers: Arc<Observers>,
    pub(crate) watchdog: Watchdog,
}

pub(crate) struct Slot {
    session: SessionKey,
    slots: Arc<Slots>,
    claims: Mutex<Vec<Claimant>>,
    pub(crate) audience: Audience,
}

/// Someone in this process who holds the lease, or is committing to take it.
#[derive(Clone)]
pub(crate) struct Claimant {
    id: u64,
    pub(crate) cancellation: Cancellation,
    pub(crate) holder: Weak<Holder>,
}

/// While this lives, a lease that names it is alive.
pub(crate) struct Claim {
    pub(crate) id: u64,
    slot: Arc<Slot>,
}

impl Slots {
    pub(crate) fn slot(self: &Arc<Self>, session: &SessionKey) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(session).and_then(Weak::upgrade) {
            return slot;
        }
        let audience = Audience::new(session.clone(), self.observers.clone());
        let slot = Arc::new(Slot { session: session.clone(), slots: self.clone(), claims: Mutex::default(), audience });
        slots.insert(session.clone(), Arc::downgrade(&slot));
        slot
    }
}

impl Slot {
    pub(crate) fn session(&self) -> &SessionKey {
        &self.session
    }

    pub(crate) fn claim(self: &Arc<Self>, cancellation: Cancellation) -> Claim {
        let id = self.slots.claims_made.fetch_add(1, Ordering::Relaxed);
        self.claims.lock().push(Claimant { id, cancellation, holder: Weak::new() });
        Claim { id, slot: self.clone() }
    }

    pub(crate) fn claimant(&self, id: u64) -> Option<Claimant> {
        self.claims.lock().iter().find(|claimant| claimant.id == id).cloned()
    }

    pub(crate) fn is_claimed(&self) -> bool {
        !self.claims.lock().is_empty()
    }

    pub(crate) fn holder(&self) -> Option<Arc<Holder>> {
        self.claims.lock().iter().rev().find_map(|claimant| claimant.holder.upgrade())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.slots.slots.lock();
        // A new slot may have taken this one's place already.
        if slots.get(&self.session).is_some_and(|slot| slot.strong_count() == 0) {
            slots.remove(&self.session);
        }
    }
}

impl Claim {
    pub(crate) fn held_by(&self, holder: &Arc<Holder>) {
        if let Some(claimant) = self.slot.claims.lock().iter_mut().find(|claimant| claimant.id == self.id) {
            claimant.holder = Arc::downgrade(holder);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.slot.claims.lock().retain(|claimant| claimant.id != self.id);
    }
}
