//! The right to do something for a while, which passes on when its holder dies or goes silent.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, sync::Arc};

use keelwork_core::log::{Head, Presence, SessionLog};
use keelwork_core::{Timestamp, Unique};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

/// Who holds something, and until when. Store it with what it guards: a lease is taken, renewed and given up by commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// Names the [`Claims`] that it was taken from.
    manager: Unique,
    claim: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    presence: Option<Presence>,
    /// When it ends, on the store's clock.
    pub expires_at: Timestamp,
}

impl Lease {
    /// The lease of a conversation's turn, if its state holds one that can be read.
    pub fn of_turn(conversation: &Head) -> Option<Self> {
        #[derive(Deserialize)]
        struct State {
            lease: Option<Lease>,
        }
        serde_json::from_slice::<State>(&conversation.state).ok()?.lease
    }

    /// The same holder's lease, until `expires_at`.
    #[must_use]
    pub fn renewed(self, expires_at: Timestamp) -> Self {
        Self { expires_at, ..self }
    }

    /// The store handle of its holder, if the store gives such tokens.
    pub fn presence(&self) -> Option<Presence> {
        self.presence
    }
}

/// The claims that are alive in one process.
#[derive(Debug)]
pub(crate) struct Claims {
    id: Unique,
    made: AtomicU64,
    alive: Mutex<HashSet<u64>>,
}

impl Default for Claims {
    fn default() -> Self {
        Self { id: Unique::random(), made: AtomicU64::new(0), alive: Mutex::default() }
    }
}

/// Makes claims, and tells whether a stored [`Lease`] still has a holder. Clones know the same claims.
///
/// A lease is over in three cases: it has expired, the store [proves](SessionLog::is_gone) that its process is gone, or
/// it is this process's and its [`Claim`] has been dropped.
#[derive(Clone)]
pub struct Leases {
    log: Arc<dyn SessionLog>,
    claims: Arc<Claims>,
    presence: Arc<OnceCell<Option<Presence>>>,
}

impl Leases {
    /// Leases in `log`, with no claims yet. In a plugin, prefer [`Worker::leases`](crate::Worker::leases).
    pub fn new(log: Arc<dyn SessionLog>) -> Self {
        Self::sharing(log, Arc::default())
    }

    pub(crate) fn sharing(log: Arc<dyn SessionLog>, claims: Arc<Claims>) -> Self {
        Self { log, claims, presence: Arc::default() }
    }

    /// A new claim. Make it before you commit its lease, and keep it for as long as you mean to hold that.
    pub async fn claim(&self) -> Claim {
        // The store may refuse a token, and then the lease's expiry has to serve.
        let presence = self.presence.get_or_try_init(|| self.log.presence()).await.ok().copied().flatten();
        let number = self.claims.made.fetch_add(1, Ordering::Relaxed);
        self.claims.alive.lock().insert(number);
        Claim { claims: self.claims.clone(), number, presence }
    }

    /// Whether `lease` was taken here, whatever has become of it.
    pub fn is_ours(&self, lease: &Lease) -> bool {
        lease.manager == self.claims.id
    }

    /// Whether `lease` was taken here and its claim is alive, even if it has expired.
    pub fn is_claimed(&self, lease: &Lease) -> bool {
        self.is_ours(lease) && self.claims.alive.lock().contains(&lease.claim)
    }

    /// Whether `lease` has a holder at `now`, on the store's clock. If the store cannot say, it has.
    pub async fn is_held(&self, lease: &Lease, now: Timestamp) -> bool {
        if lease.expires_at <= now {
            return false;
        }
        if self.is_ours(lease) {
            return self.is_claimed(lease);
        }
        match lease.presence {
            Some(presence) => !self.log.is_gone(presence).await.unwrap_or(false),
            None => true,
        }
    }
}

impl fmt::Debug for Leases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leases").field("claims", &self.claims).finish_non_exhaustive()
    }
}

/// One holder in this process. Once it is dropped, this process takes its lease to be over, with no commit.
#[derive(Debug)]
pub struct Claim {
    claims: Arc<Claims>,
    number: u64,
    presence: Option<Presence>,
}

impl Claim {
    /// The lease to store for this holder.
    pub fn lease(&self, expires_at: Timestamp) -> Lease {
        Lease { manager: self.claims.id, claim: self.number, presence: self.presence, expires_at }
    }

    /// Whether `lease` names this holder.
    pub fn owns(&self, lease: &Lease) -> bool {
        lease.manager == self.claims.id && lease.claim == self.number
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.alive.lock().remove(&self.number);
    }
}
