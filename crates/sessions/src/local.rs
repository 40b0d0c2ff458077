//! What this process has going on in each session: holders and subscribers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use keelwork_core::{Cancellation, SessionKey, Timestamp};
use keelwork_durable::Lease;
use parking_lot::Mutex;

use crate::{holder::Holder, observers::Observers, subscription::Audience, watchdog::Watchdog};

/// The sessions with a holder or a subscriber. A slot leaves when its last user does.
#[derive(Default)]
pub(crate) struct Slots {
    slots: Mutex<HashMap<SessionKey, Weak<Slot>>>,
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
    claim: Arc<keelwork_durable::Claim>,
    pub(crate) cancellation: Cancellation,
    pub(crate) holder: Weak<Holder>,
}

/// While this lives, a lease that names it is alive.
pub(crate) struct Claim {
    claim: Arc<keelwork_durable::Claim>,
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

    pub(crate) fn claim(self: &Arc<Self>, claim: keelwork_durable::Claim, cancellation: Cancellation) -> Claim {
        let claim = Arc::new(claim);
        self.claims.lock().push(Claimant { claim: claim.clone(), cancellation, holder: Weak::new() });
        Claim { claim, slot: self.clone() }
    }

    pub(crate) fn claimant(&self, lease: &Lease) -> Option<Claimant> {
        self.claims.lock().iter().find(|claimant| claimant.claim.owns(lease)).cloned()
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
    pub(crate) fn lease(&self, expires_at: Timestamp) -> Lease {
        self.claim.lease(expires_at)
    }

    fn is(&self, claimant: &Claimant) -> bool {
        Arc::ptr_eq(&self.claim, &claimant.claim)
    }

    pub(crate) fn held_by(&self, holder: &Arc<Holder>) {
        if let Some(claimant) = self.slot.claims.lock().iter_mut().find(|claimant| self.is(claimant)) {
            claimant.holder = Arc::downgrade(holder);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.slot.claims.lock().retain(|claimant| !self.is(claimant));
    }
}
