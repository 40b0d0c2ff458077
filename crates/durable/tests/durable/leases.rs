//! The three ways in which a lease ends.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::store::Intercepted;
use keelwork_core::Timestamp;
use keelwork_durable::Leases;
use keelwork_sessions::MemoryLog;

#[tokio::test]
async fn lease_ends_when_it_expires_or_its_claim_is_dropped_or_its_process_is_gone() {
    let log = MemoryLog::new();
    let here = Leases::new(Arc::new(log.handle()));
    let there = Leases::new(Arc::new(log.handle()));
    let without_proof = Leases::new(Arc::new(Intercepted::new(Arc::new(log), ()).without_presence()));
    let now = Timestamp::now();
    let claim = here.claim().await;
    let lease = claim.lease(now + Duration::from_secs(60));
    assert!(claim.owns(&lease) && !here.claim().await.owns(&lease) && !there.claim().await.owns(&lease));

    for leases in [&here, &there] {
        assert!(leases.is_held(&lease, now).await);
        assert!(!leases.is_held(&lease, lease.expires_at).await);
    }
    drop(claim);
    assert!(!here.is_held(&lease, now).await);
    assert!(there.is_held(&lease, now).await, "only its own process knows");
    drop(here);
    assert!(!there.is_held(&lease, now).await);
    assert!(without_proof.is_held(&lease, now).await);
}
