//! What an owner has spent, with a cap or without.

use std::{sync::Arc, time::Duration};

use keelwork_budget::{Balance, Ledger, Period};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::hook::Cap;
use keelwork_core::log::{List, Remove, RemoveOutcome, SessionKind, SessionLog};
use keelwork_core::sessions::Fork;
use keelwork_core::{Error, Owner, Result, Timestamp, Usd, async_trait};
use keelwork_sdk::AgentBuilder;
use keelwork_sessions::MemoryLog;
use serde_json::json;

use crate::owners::{balance, capped, costing_a_cent};
use crate::rig::*;

fn greeting() -> ScriptedModel {
    ScriptedModel::from_fn(|_| costing_a_cent(Step::text("Hi")))
}

fn uncapped(model: &ScriptedModel) -> AgentBuilder {
    capped(model, 1.0).configure("budget", json!({ "owner_max_cost_usd": null }))
}

#[tokio::test]
async fn spend_without_a_cap_is_counted_at_once_and_writes_nothing() {
    let model = ScriptedModel::new([call("look"), Step::text("Hi"), Step::text("Hi")].map(costing_a_cent));
    let (agent, session) = open(uncapped(&model)).await;
    session.turn("Hi").await.unwrap();
    agent.session("bob", "talk").await.unwrap().turn("Hi").await.unwrap();
    let Balance { spent, uncapped, reserved, .. } = balance(&agent).await;
    assert_eq!((spent, uncapped, reserved), (usd(0.02), usd(0.02), usd(0.0)));

    let mut documents = List::all_owners();
    documents.kind = Some(SessionKind::Internal);
    assert_eq!(agent.port::<dyn SessionLog>().unwrap().list_all_owners(documents).await.unwrap().items, []);
}

#[tokio::test]
async fn calls_under_a_cap_count_once_beside_those_without() {
    let builder = uncapped(&greeting()).owner_cap(|turn| async move {
        Ok(if turn.number.0 % 2 == 0 { Cap::AtMost(Usd::from_cents(50)) } else { Cap::Unlimited })
    });
    let (agent, session) = open(builder).await;
    for _ in 0..5 {
        session.turn("Hi").await.unwrap();
    }
    let Balance { spent, uncapped, .. } = balance(&agent).await;
    assert_eq!((spent, uncapped), (usd(0.05), usd(0.03)));
    let ledger = agent.port::<Ledger>().unwrap();
    assert_eq!(ledger.capped_balance(&session.key().owner, Timestamp::now()).await.unwrap().spent, usd(0.02));
}

#[tokio::test(start_paused = true)]
async fn reservation_is_shown_apart_and_is_spent_when_it_expires() {
    let log = MemoryLog::new();
    let model = ScriptedModel::new([Step::hang()]);
    let (agent, session) = open(capped(&model, 1.0).plugin(log.clone())).await;
    let running = session.turn("Hi").spawn();
    model.wait_for_requests(1).await;
    let Balance { spent, reserved, .. } = balance(&agent).await;
    assert_eq!((spent, reserved), (usd(0.0), usd(0.02)));

    log.advance(Duration::from_secs(2 * 3600));
    session.cancel().await.unwrap();
    let _ = running.outcome().await;
    let Balance { spent, reserved, .. } = balance(&agent).await;
    assert_eq!((spent, reserved), (usd(0.02), usd(0.0)));
}

/// The process dies just before a removal.
struct NeverRemoves;

#[async_trait]
impl Intercept for NeverRemoves {
    async fn remove(&self, _: &dyn SessionLog, _: Remove) -> Result<RemoveOutcome> {
        Err(Error::new("store.failed", "gone"))
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_fork_nor_a_removal_that_is_cut_off_or_finished_changes_the_count() {
    let log = MemoryLog::new();
    let dying = Arc::new(Intercepted::new(Arc::new(log.handle()), NeverRemoves));
    let (_dying, doomed) = open(uncapped(&greeting()).provide::<dyn SessionLog>("dying", dying)).await;
    let (agent, session) = open(uncapped(&greeting()).plugin(log)).await;
    session.turn("Hi").await.unwrap();
    let copy = agent.steps().sessions().fork(Fork::new(session.key().clone())).await.unwrap().header.key;
    let copy = agent.session(&copy.owner, &copy.id).await.unwrap();
    copy.turn("Hi").await.unwrap();
    assert_eq!(balance(&agent).await.spent, usd(0.02));

    doomed.remove().await.unwrap_err();
    session.turn("Hi").await.unwrap();
    assert_eq!(balance(&agent).await.spent, usd(0.03));
    session.remove().await.unwrap();
    copy.remove().await.unwrap();
    agent.session("ada", "talk").await.unwrap().turn("Hi").await.unwrap();
    assert_eq!(balance(&agent).await.spent, usd(0.04));
}

#[tokio::test(start_paused = true)]
async fn call_counts_in_the_period_in_which_it_was_made() {
    for (period, hours) in [(Period::Hour, 1), (Period::Day, 24), (Period::Month, 31 * 24)] {
        let log = MemoryLog::new();
        let (_agent, session) = open(uncapped(&greeting()).plugin(log.clone())).await;
        let mut instants = Vec::new();
        for turns in [1, 2] {
            for _ in 0..turns {
                session.turn("Hi").await.unwrap();
            }
            instants.push(log.head(session.key()).await.unwrap().unwrap().now);
            log.advance(Duration::from_secs(hours * 3600));
        }
        session.remove().await.unwrap();
        let ledger = Ledger::new(Arc::new(log), period);
        for (at, cents) in instants.into_iter().zip([1, 2]) {
            let spent = ledger.balance(&Owner::new("ada").unwrap(), at).await.unwrap().spent;
            assert_eq!(spent, Usd::from_cents(cents), "{period:?}");
        }
    }
}
