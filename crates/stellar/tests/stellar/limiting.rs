//! What holds across sessions, owners and processes.

use std::{sync::Arc, time::Duration};

use keelwork::log::{Commit, List, Read, SessionKind};
use keelwork::message::ToolStatus;
use keelwork::{CancelReason, Cancellation, Owner, Result, Seq, async_trait, sqlite::SqliteLog};
use keelwork_stellar::simulation::{Mishap, SimulatedNetwork};
use keelwork_stellar::{KeySigner, SignRequest, Signer};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::rig::*;

/// Signs only once `meeting` has everyone, so that all of them have passed their checks by then.
struct Slow {
    meeting: Arc<Barrier>,
    release: Cancellation,
}

#[async_trait]
impl Signer for Slow {
    async fn sign(&self, request: SignRequest) -> Result<[u8; 64]> {
        if !self.release.is_cancelled() {
            self.meeting.wait().await;
            self.release.cancelled().await;
        }
        KeySigner::new(secret(0))?.sign(request).await
    }
}

#[tokio::test]
async fn the_daily_limit_is_shared_by_owners_and_by_two_names_of_one_account_and_lasts_a_day() {
    let rig = Rig::with(|stellar| stellar.wallet("alias", wallet())).await;
    assert_refused(&try_prepare(&rig.ada, order("50.0000001")).await, "over_limit");
    pay(&rig.ada, "50").await;
    pay(&rig.bob, "49.9999999").await;
    let aliased = with(order("0.0000002"), json!({"wallet": "alias"}));
    assert_refused(&try_prepare(&rig.ada, aliased).await, "over_limit");
    let unprepared = forged(&prepare(&rig.ada, "0.0000001").await, |envelope| envelope.tx.seq_num.0 += 1);
    pay(&rig.ada, "0.0000001").await;
    assert_refused(&submit(&rig.ada, &unprepared).await, "over_limit");

    let wait = async |minutes: u64| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(minutes * 60)).await;
        tokio::time::resume();
    };
    wait(23 * 60 + 50).await;
    assert_refused(&try_prepare(&rig.ada, order("1")).await, "over_limit");
    wait(71).await;
    pay(&rig.ada, "50").await;
}

#[tokio::test]
async fn of_four_agents_that_race_on_one_database_one_sends() {
    let (horizon, folder) = (SimulatedNetwork::start(&[PAYER, PAYEE]).await.unwrap(), tempfile::tempdir().unwrap());
    let (meeting, release, mut racing) = (Arc::new(Barrier::new(5)), Cancellation::new(), Vec::new());
    for racer in 1..=4 {
        let log = Arc::new(SqliteLog::open(folder.path().join("store.db")).await.unwrap());
        let signer = Slow { meeting: meeting.clone(), release: release.clone() };
        let agent = agent(stellar(&horizon).signer("main", signer), log).await;
        let session = agent.session(["ada", "bob"][racer % 2], racer.to_string()).await.unwrap();
        let prepared = prepare(&session, &racer.to_string()).await;
        racing.push(tokio::spawn(async move { submit(&session, &prepared).await.status }));
    }
    meeting.wait().await;
    release.cancel(CancelReason::Requested);
    let mut statuses = Vec::new();
    for racer in racing {
        statuses.push(racer.await.unwrap());
    }
    statuses.retain(|status| *status != ToolStatus::Error);
    assert_eq!((statuses, horizon.state().received.len()), (vec![ToolStatus::Ok], 1));
}

#[tokio::test]
async fn a_block_and_the_days_spending_outlive_the_agent_and_the_session() {
    let (horizon, folder) = (SimulatedNetwork::start(&[PAYER, PAYEE]).await.unwrap(), tempfile::tempdir().unwrap());
    let start = async || {
        agent(stellar(&horizon), Arc::new(SqliteLog::open(folder.path().join("store.db")).await.unwrap())).await
    };
    let first = start().await;
    let ada = first.session("ada", "a").await.unwrap();
    pay(&ada, "50").await;
    horizon.state().mishaps.push_back(Mishap::TimedOut);
    submit(&ada, &prepare(&ada, "50").await).await;
    ada.force_remove().await.unwrap();
    first.shutdown(Duration::from_secs(60)).await.unwrap();

    let bob = start().await.session("bob", "b").await.unwrap();
    assert_refused(&try_prepare(&bob, order("1")).await, "blocked");
    let late = horizon.state().received[1].clone();
    horizon.state().chain.apply(&late).unwrap();
    assert_refused(&try_prepare(&bob, order("1")).await, "over_limit");
}

#[tokio::test]
async fn a_call_that_was_given_up_for_lost_cannot_send_when_it_wakes() {
    let (meeting, release) = (Arc::new(Barrier::new(2)), Cancellation::new());
    let signer = Slow { meeting: meeting.clone(), release: release.clone() };
    let rig = Rig::with(|stellar| stellar.signer("main", signer)).await;
    let (prepared, ada) = (prepare(&rig.ada, "1").await, rig.ada.clone());
    let arguments = prepared.clone();
    let frozen = tokio::spawn(async move { submit(&ada, &arguments).await });
    meeting.wait().await;

    // What the next holder of the session would ask, once the lease had run out.
    let events = json!(rig.ada.events().await.unwrap());
    let key =
        events.as_array().unwrap().iter().find(|event| event["type"] == "tool.dispatched").unwrap()["key"].clone();
    let context = keelwork::tool::ReconcileContext::new(rig.ada.key().clone(), key.as_str().unwrap().into());
    let settlement = rig.wallets.tools()[1].look_up(&prepared, context).unwrap().await.unwrap().unwrap();
    assert!(!settlement.has_happened());

    release.cancel(CancelReason::Requested);
    assert_refused(&frozen.await.unwrap(), "withdrawn");
    assert_eq!(rig.horizon.state().received.len(), 0);
    assert_eq!(submit(&rig.ada, &prepared).await.status, ToolStatus::Ok);
}

#[tokio::test]
async fn preparing_writes_no_record_and_no_conversation_can_open_one() {
    let rig = Rig::new().await;
    let mut internal = List::new(Owner::new("keelwork").unwrap());
    internal.kind = Some(SessionKind::Internal);
    let prepared = prepare(&rig.ada, "1").await;
    assert_eq!(rig.log.list(internal.clone()).await.unwrap().items.len(), 0);
    submit(&rig.ada, &prepared).await;
    assert_eq!(rig.log.list(internal).await.unwrap().items[0].header.key, wallet_key());
    assert!(rig.agent.session(wallet_key().owner, wallet_key().id).await.is_err());
}

#[tokio::test]
async fn the_stored_format_is_pinned_and_a_record_that_cannot_be_read_stops_payments() {
    let rig = Rig::new().await;
    let prepared = prepare(&rig.ada, "1.5").await;
    submit(&rig.ada, &prepared).await;
    let records = rig.log.read(Read::new(wallet_key(), Seq(0))).await.unwrap();
    let [sent, settled] = [0, 1].map(|at| serde_json::from_slice::<Value>(&records[at].entry.payload).unwrap());
    let (hash, call, sequence) = (&prepared["hash"], sent["call"].as_str().unwrap(), (7_i64 << 32) + 1);
    assert_eq!([&*records[0].entry.kind, &*records[1].entry.kind], ["stellar.sent", "stellar.settled"]);
    let pinned = json!({
        "owner": "ada", "call": call, "hash": hash, "envelope": rig.horizon.state().received[0], "sequence": sequence,
        "max_time": 1_700_000_300, "ledger": 1000, "asset": "XLM", "stroops": 15_000_000,
    });
    assert_eq!(sent, pinned);
    assert_eq!(settled, json!({"call": call, "hash": hash, "fate": "paid", "evidence": settled["evidence"]}));

    let stored = json!({
        "format": 2, "pending": pinned, "withdrawn": ["a-call"], "last_settled": settled,
        "spent": [{"asset": "XLM", "stroops": 20_000_000, "until": "9000-01-01T00:00:00.000Z"}],
        "consumed": {"sequence": 1, "max_time": 2},
    });
    let status_with = async |state: String| {
        let head = rig.log.head(&wallet_key()).await.unwrap().unwrap();
        let mut commit = Commit::new(wallet_key(), head.header.incarnation, head.revision);
        commit.state = Some(state.into());
        let _ = rig.log.commit(commit).await;
        rig.wallets.status("main").await
    };
    let status = status_with(stored.to_string()).await.unwrap();
    assert_eq!(json!([status.pending, status.spent]), json!([hash, {"XLM": "2"}]));
    for (state, code) in [(r#"{"format": 3}"#, "store.newer_format"), ("{}", "store.corrupt"), ("", "store.corrupt")] {
        assert_eq!(status_with(state.into()).await.unwrap_err().code(), code);
        assert!(try_prepare(&rig.ada, order("1")).await.parts.text().contains(code));
    }
}
