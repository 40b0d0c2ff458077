//! The leases of the tasks that this runtime runs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use keelwork_core::{Owner, Result, Timestamp};
use keelwork_durable::{Claim, Lease};

use crate::document::task_key;
use crate::errors::busy;
use crate::runtime::Inner;
use crate::store::Loaded;
use crate::{GuidedId, GuidedTask, GuidedTasks};

/// A task, and the epoch in which this runtime created or resumed it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct HoldId {
    pub(crate) task: GuidedId,
    pub(crate) epoch: u64,
}

/// A lease that this runtime renews. Dropping it gives the lease up, and the task is then recovered.
pub(crate) struct Hold {
    pub(crate) owner: Owner,
    pub(crate) claim: Claim,
}

impl GuidedTasks {
    /// The lease to store for `claim`, if the store's clock says `now`.
    pub(crate) fn lease_from(&self, claim: &Claim, now: Timestamp) -> Lease {
        claim.lease(now + self.0.settings.lease)
    }

    /// Renews the lease that has been stored for `claim`, until the task is stopped.
    pub(crate) fn hold(&self, task: &GuidedTask, claim: Claim) {
        let id = HoldId { task: task.id, epoch: task.epoch };
        self.0.holds.lock().insert(id, Hold { owner: task.owner.clone(), claim });
        tokio::spawn(renew_while_held(Arc::downgrade(&self.0), id, self.0.settings.lease / 3));
    }

    /// Gives up the holds on the task that were taken before `epoch`.
    pub(crate) fn release(&self, task: GuidedId, epoch: u64) {
        self.0.holds.lock().retain(|id, _| id.task != task || id.epoch >= epoch);
    }

    /// Whether `lease` has a holder. This runtime does not take a task from itself because a renewal is late.
    pub(crate) async fn is_held(&self, lease: &Lease, now: Timestamp) -> bool {
        self.0.leases.is_claimed(lease) || self.0.leases.is_held(lease, now).await
    }

    pub(crate) fn require_not_held_elsewhere(&self, loaded: &Loaded) -> Result<()> {
        if loaded.document.lease.is_some_and(|lease| !self.0.leases.is_ours(&lease)) {
            return Err(busy("another process runs the task"));
        }
        Ok(())
    }

    /// Whether `lease` is the one that the hold `id` stands for.
    pub(crate) fn holds(&self, id: HoldId, lease: &Lease) -> bool {
        self.0.holds.lock().get(&id).is_some_and(|hold| hold.claim.owns(lease))
    }

    /// Says whether the stored lease is still that of the hold `id`.
    async fn renew_lease(&self, id: HoldId) -> Result<bool> {
        let Some(owner) = self.0.holds.lock().get(&id).map(|hold| hold.owner.clone()) else { return Ok(false) };
        let key = task_key(&owner, id.task.number())?;
        let renewal = self.0.store.tasks.change(&key, |draft| {
            draft.urgent = true;
            let expires_at = draft.now() + self.0.settings.lease;
            let stored = draft.value.as_mut().and_then(|document| document.lease.as_mut());
            let Some(lease) = stored.filter(|lease| self.holds(id, lease)) else { return Ok(false) };
            lease.expires_at = expires_at;
            Ok(true)
        });
        renewal.await
    }
}

/// It holds the runtime weakly, so that dropping the runtime lets its leases expire.
async fn renew_while_held(runtime: Weak<Inner>, id: HoldId, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(tasks) = runtime.upgrade().map(GuidedTasks) else { return };
        match tasks.renew_lease(id).await {
            Ok(true) if !tasks.is_poisoned() => {}
            Ok(_) => {
                tasks.0.holds.lock().remove(&id);
                return;
            }
            Err(error) => tracing::warn!(task = %id.task, %error, "a guided task's lease was not renewed"),
        }
    }
}
