//! The owners who are connected to their servers now.

use std::sync::{Arc, Weak};
use std::time::Duration;

use hashlink::LinkedHashMap;
use keelwork_core::Owner;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::McpClient;

/// The most owners who stay connected, beyond those with a call that is held open for their answer.
const MAX_OWNERS: usize = 1024;
/// How long an owner stays connected after their last turn began, unless such a call is open.
const IDLE: Duration = Duration::from_secs(20 * 60);
const IDLE_CHECK: Duration = Duration::from_secs(60);

type Slot = Arc<OnceCell<Arc<McpClient>>>;
/// The owner whose last turn began longest ago is first.
type ByOwner = Mutex<LinkedHashMap<Owner, Connections>>;

#[derive(Default)]
pub(crate) struct Connected(Arc<ByOwner>);

/// A plugin's clone may be given to another agent, with other servers and another store. So it starts with nobody.
impl Clone for Connected {
    fn clone(&self) -> Self {
        Self::default()
    }
}

struct Connections {
    client: Slot,
    used_at: Instant,
}

impl Connections {
    fn may_close(&self) -> bool {
        self.client.get().is_none_or(|client| !client.has_parked_calls())
    }
}

impl Connected {
    /// Where `owner`'s client is. It is empty if they have none, or have been signed out since it connected.
    pub(crate) async fn slot_of(&self, owner: &Owner) -> Slot {
        let slot = self.touch(owner);
        let Some(client) = slot.get().filter(|client| !client.has_parked_calls()) else { return slot };
        if !client.was_signed_out().await {
            return slot;
        }
        let empty = Slot::default();
        self.0.lock().get_mut(owner).into_iter().for_each(|connections| connections.client = empty.clone());
        empty
    }

    fn touch(&self, owner: &Owner) -> Slot {
        let mut connected = self.0.lock();
        if let Some(connections) = connected.to_back(owner) {
            connections.used_at = Instant::now();
            return connections.client.clone();
        }
        if connected.len() >= MAX_OWNERS
            && let Some(oldest) = connected.iter().find(|(_, it)| it.may_close()).map(|(owner, _)| owner.clone())
        {
            connected.remove(&oldest);
        }
        let client = Slot::default();
        connected.insert(owner.clone(), Connections { client: client.clone(), used_at: Instant::now() });
        tokio::spawn(disconnect_when_idle(Arc::downgrade(&self.0), owner.clone()));
        client
    }
}

async fn disconnect_when_idle(connected: Weak<ByOwner>, owner: Owner) -> Option<Connections> {
    loop {
        sleep(IDLE_CHECK).await;
        let connected = connected.upgrade()?;
        let mut connected = connected.lock();
        let connections = connected.get(&owner)?;
        if connections.used_at.elapsed() >= IDLE && connections.may_close() {
            return connected.remove(&owner);
        }
    }
}
