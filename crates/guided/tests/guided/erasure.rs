//! Erasing an owner who has a guided task.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use keelwork_core::Result;
use keelwork_core::sessions::{EraseOwner, Sessions};
use keelwork_sessions::{MemoryLog, SessionManager};

use crate::device::{ada, blocked, observed, refused, rig};

pub(crate) async fn erase(log: &MemoryLog, force: bool) -> Result<()> {
    let mut request = EraseOwner::new(ada());
    request.force = force;
    SessionManager::new(Arc::new(log.handle())).erase_owner(request).await
}

#[tokio::test(start_paused = true)]
async fn lease_and_pending_cleanup_stop_an_erasure_unless_it_is_forced() {
    let (tasks, device, log) = rig();
    let task = observed(&tasks).await;
    refused(erase(&log, false).await, "session.unknown_calls");
    device.cleanup_fails.store(true, SeqCst);
    // The cancel is stored whatever becomes of its cleanup.
    let _ = tasks.cancel(&task).await;
    assert!(tasks.history(&ada()).await.unwrap().tasks[0].task.status.has_ended());
    refused(erase(&log, false).await, "session.unknown_calls");
    erase(&log, true).await.unwrap();
    assert!(tasks.history(&ada()).await.unwrap().tasks.is_empty());
}

#[tokio::test(start_paused = true)]
async fn unknown_operation_stops_an_erasure_until_it_is_acknowledged() {
    let (tasks, _, log) = rig();
    let revoked = tasks.revoke(&blocked(&tasks).await).await.unwrap();
    refused(erase(&log, false).await, "session.unknown_calls");
    tasks.acknowledge(&revoked).await.unwrap();
    erase(&log, false).await.unwrap();
    assert!(tasks.history(&ada()).await.unwrap().tasks.is_empty());
}
