//! The owner's ledger when commits fail and when a period ends.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{sync::Arc, time::Duration};

use keelwork_budget::{Balance, Ledger, Period};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::Limit;
use keelwork_core::log::{Commit, CommitOutcome, Create, Head, SessionLog};
use keelwork_core::{Error, Owner, Result, SessionId, SessionKey, Timestamp, async_trait};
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
    fault: Fault,
    at: usize,
    seen: AtomicUsize,
}

#[async_trait]
impl Intercept for Flaky {
    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let is_ledgers = commit.session.id.as_str().starts_with("keelwork:spend:");
        if !is_ledgers || self.seen.fetch_add(1, Ordering::Relaxed) != self.at {
            return log.commit(commit).await;
        }
        let error = Error::new("store.unavailable", "the line dropped");
        match self.fault {
            Fault::Fails => CommitOutcome::Failed(error),
            Fault::UnknownAndLost => CommitOutcome::Indeterminate(error),
            Fault::UnknownAndApplied => {
                assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
                CommitOutcome::Indeterminate(error)
            }
        }
    }
}

/// A store that is unavailable for one of the calls that read or create a ledger: that with the number `at`.
struct Absent {
    at: usize,
    seen: AtomicUsize,
}

impl Absent {
    fn check(&self, session: &SessionKey) -> Result<()> {
        let is_ledger = session.id.as_str().starts_with(SessionId::RESERVED_PREFIX);
        if is_ledger && self.seen.fetch_add(1, Ordering::Relaxed) == self.at {
            return Err(Error::new("store.unavailable", "the line dropped").with_retryable(true));
        }
        Ok(())
    }
}

#[async_trait]
impl Intercept for Absent {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.check(session)?;
        log.head(session).await
    }

    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        self.check(&create.header.key)?;
        log.create(create).await
    }
}

fn greeting() -> ScriptedModel {
    ScriptedModel::from_fn(|_| costing_a_cent(Step::text("Hi")))
}

#[tokio::test]
async fn a_reservation_or_a_settlement_that_is_sent_again_counts_once() {
    for fault in [Fault::Fails, Fault::UnknownAndLost, Fault::UnknownAndApplied] {
        for at in [0, 1] {
            let flaky = Flaky { fault, at, seen: AtomicUsize::new(0) };
            let log = Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), flaky));
            let (agent, session) = open(capped(&greeting(), 1.0).provide::<dyn SessionLog>("flaky", log.clone())).await;
            assert_eq!(session.turn("Hi").await.unwrap().reply, "Hi");
            let Balance { spent, reserved, .. } = balance(&agent).await;
            let sent = log.intercept().seen.load(Ordering::Relaxed);
            assert_eq!((spent, reserved, sent), (usd(0.01), usd(0.0), 3), "{fault:?} {at}");
        }
    }
}

#[tokio::test]
async fn a_passing_error_in_opening_the_ledger_neither_fails_the_turn_nor_loses_the_settlement() {
    for at in 0..3 {
        let log = Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), Absent { at, seen: AtomicUsize::new(0) }));
        let (agent, session) = open(capped(&greeting(), 1.0).provide::<dyn SessionLog>("absent", log.clone())).await;
        assert_eq!(session.turn("Hi").await.unwrap().reply, "Hi");
        assert!(log.intercept().seen.load(Ordering::Relaxed) > at);
        let Balance { spent, reserved, .. } = balance(&agent).await;
        assert_eq!((spent, reserved), (usd(0.01), usd(0.0)), "{at}");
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

#[tokio::test]
async fn a_credit_lets_an_owner_go_on_and_counts_once_however_often_it_is_sent() {
    let (agent, session) = open(capped(&greeting(), 0.03)).await;
    let turns = async |limits: &[_]| {
        for limit in limits {
            assert_eq!(session.turn("Hi").await.unwrap().limit, *limit);
        }
    };
    turns(&[None, None, Some(Limit::OwnerCost)]).await;

    // Each has a ledger of its own, as two processes would.
    let credit = async |owner, dollars, key| {
        let ledger = Ledger::new(agent.port::<dyn SessionLog>().unwrap(), Period::Month);
        ledger.credit(&Owner::new(owner).unwrap(), Timestamp::now(), usd(dollars), key).await
    };
    let (first, second) = tokio::join!(credit("ada", 0.01, "refund-1"), credit("ada", 0.01, "refund-1"));
    first.and(second).unwrap();
    credit("bob", 5.0, "refund-1").await.unwrap();
    turns(&[None, Some(Limit::OwnerCost)]).await;

    credit("ada", 0.01, "refund-1").await.unwrap();
    assert_eq!(credit("ada", 0.02, "refund-1").await.unwrap_err().code(), "budget.credit_conflict");
    assert!(credit("ada", 0.02, "").await.unwrap_err().code().starts_with("input."));
    let Balance { spent, credited, .. } = balance(&agent).await;
    assert_eq!((spent, credited), (usd(0.03), usd(0.01)));
}

#[tokio::test]
async fn credits_are_bounded_and_lapse_with_their_period() {
    let ledger = Ledger::new(Arc::new(MemoryLog::new()), Period::Day);
    let (owner, today) = (Owner::new("ada").unwrap(), Timestamp::now());
    for number in 0..1000 {
        ledger.credit(&owner, today, usd(0.01), &number.to_string()).await.unwrap();
    }
    assert_eq!(ledger.credit(&owner, today, usd(0.01), "more").await.unwrap_err().code(), "budget.too_many_credits");
    assert_eq!(ledger.balance(&owner, today).await.unwrap().credited, usd(10.0));
    assert_eq!(ledger.balance(&owner, today + Duration::from_secs(24 * 3600)).await.unwrap(), Balance::default());
}
