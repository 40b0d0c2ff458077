//! The owner's ledger when commits fail and when a period ends.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{sync::Arc, time::Duration};

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::Limit;
use keelwork_core::log::{
    Commit, CommitOutcome, Create, Due, Durability, Head, List, Page, Read, Record, Remove, RemoveOutcome, SessionLog,
    Watch,
};
use keelwork_core::{BlobId, Bytes, Error, Owner, Result, SessionKey, async_trait};
use keelwork_memory::Balance;
use keelwork_sessions::MemoryLog;

use crate::owners::{balance, capped, costing_a_cent};
use crate::rig::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Fails,
    UnknownAndLost,
    UnknownAndApplied,
}

/// A store in which the ledger's commit with the number `at` has a fault.
struct Flaky {
    log: MemoryLog,
    fault: Fault,
    at: usize,
    seen: AtomicUsize,
}

#[async_trait]
impl SessionLog for Flaky {
    async fn commit(&self, commit: Commit) -> CommitOutcome {
        let is_ledgers =
            commit.entries.iter().any(|entry| entry.kind == "budget.reserved" || entry.kind == "budget.settled");
        if !is_ledgers || self.seen.fetch_add(1, Ordering::Relaxed) != self.at {
            return self.log.commit(commit).await;
        }
        let error = Error::new("store.unavailable", "the line dropped");
        match self.fault {
            Fault::Fails => CommitOutcome::Failed(error),
            Fault::UnknownAndLost => CommitOutcome::Indeterminate(error),
            Fault::UnknownAndApplied => {
                assert!(matches!(self.log.commit(commit).await, CommitOutcome::Committed(_)));
                CommitOutcome::Indeterminate(error)
            }
        }
    }

    fn durability(&self) -> Durability {
        self.log.durability()
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.log.create(create).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        self.log.head(session).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.log.list(list).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        self.log.read(read).await
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        self.log.remove(remove).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        self.log.blob(owner, id).await
    }

    async fn due(&self, due: Due) -> Result<Page<SessionKey>> {
        self.log.due(due).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        self.log.changed(watch).await
    }
}

fn greeting() -> ScriptedModel {
    ScriptedModel::from_fn(|_| costing_a_cent(Step::text("Hi")))
}

#[tokio::test]
async fn a_reservation_or_a_settlement_that_is_sent_again_counts_once() {
    for fault in [Fault::Fails, Fault::UnknownAndLost, Fault::UnknownAndApplied] {
        for at in [0, 1] {
            let log = Arc::new(Flaky { log: MemoryLog::new(), fault, at, seen: AtomicUsize::new(0) });
            let (agent, session) = open(capped(&greeting(), 1.0).provide::<dyn SessionLog>("flaky", log.clone())).await;
            assert_eq!(session.turn("Hi").await.unwrap().reply, "Hi");
            let Balance { spent, reserved, .. } = balance(&agent).await;
            assert_eq!((spent, reserved, log.seen.load(Ordering::Relaxed)), (usd(0.01), usd(0.0), 3), "{fault:?} {at}");
        }
    }
}

#[tokio::test]
async fn a_new_period_has_the_whole_cap() {
    let log = MemoryLog::new();
    let (_agent, session) = open(capped(&greeting(), 0.03).plugin(log.clone())).await;
    for _ in 0..2 {
        for limit in [None, None, Some(Limit::OwnerCost)] {
            assert_eq!(session.turn("Hi").await.unwrap().limit, limit);
        }
        log.advance(Duration::from_secs(32 * 24 * 3600));
    }
}
