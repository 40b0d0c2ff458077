//! Finding an earlier settlement, in a wallet of today and in one of format 1.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use keelwork::log::{Commit, CommitOutcome, Create, Head, List, Read, Record, SessionLog};
use keelwork::sessions::MemoryLog;
use keelwork::{Result, Seq, SessionKey, async_trait, tool::ReconcileContext};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_durable::migration::convert_format_1;
use keelwork_stellar::Wallets;
use keelwork_stellar::simulation::Mishap;
use serde_json::{Value, json};

use crate::rig::*;

/// Counts the heads and the records that are read of wallets.
#[derive(Default)]
struct Reads(AtomicUsize);

#[async_trait]
impl Intercept for Reads {
    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.0.fetch_add(usize::from(session.owner == wallet_key().owner), SeqCst);
        log.head(session).await
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        let is_wallet = read.session.owner == wallet_key().owner;
        log.read(read).await.inspect(|records| _ = self.0.fetch_add(usize::from(is_wallet) * records.len(), SeqCst))
    }
}

async fn journal(log: &dyn SessionLog) -> Vec<Record> {
    log.read(Read::new(wallet_key(), Seq(0))).await.unwrap()
}

/// The idempotency key of the call that sent the wallet's first payment.
async fn first_call(log: &dyn SessionLog) -> String {
    let sent: Value = serde_json::from_slice(&journal(log).await[0].entry.payload).unwrap();
    sent["call"].as_str().unwrap().to_owned()
}

async fn has_happened(wallets: &Wallets, call: &str, arguments: &Value) -> bool {
    let context = ReconcileContext::new(SessionKey::new("ada", "a").unwrap(), call.into());
    wallets.tools()[1].look_up(arguments, context).unwrap().await.unwrap().unwrap().has_happened()
}

#[tokio::test]
async fn first_payment_is_found_at_the_same_cost_however_many_followed() {
    let rig = Rig::new().await;
    let first = prepare(&rig.ada, "1").await;
    submit(&rig.ada, &first).await;
    let call = first_call(&*rig.log).await;
    let store = Arc::new(Intercepted::new(rig.log.clone(), Reads::default()));
    let agent = agent(stellar(&rig.horizon), store.clone()).await;
    let session = agent.session("ada", "later").await.unwrap();
    let mut costs = Vec::new();
    for _ in 0..2 {
        for _ in 0..4 {
            pay(&rig.ada, "1").await;
        }
        store.intercept().0.store(0, SeqCst);
        assert!(has_happened(&agent.port::<Wallets>().unwrap(), &call, &first).await);
        assert_refused(&submit(&session, &first).await, "already_paid");
        costs.push(store.intercept().0.load(SeqCst));
    }
    assert_eq!(costs[0], costs[1]);
}

/// A store with only the wallet of `log`, as format 1 kept it: the same journal, and a state with no index.
async fn in_format_1(log: &dyn SessionLog) -> Arc<MemoryLog> {
    let mut state: Value = serde_json::from_slice(&log.head(&wallet_key()).await.unwrap().unwrap().state).unwrap();
    state.as_object_mut().unwrap().remove("last_settled");
    state["format"] = json!(1);
    let old = MemoryLog::new();
    let mut commit = Commit::on(&old.create(Create::internal(wallet_key())).await.unwrap());
    commit.entries = journal(log).await.into_iter().map(|record| record.entry).collect();
    commit.state = Some(state.to_string().into());
    assert!(matches!(old.commit(commit).await, CommitOutcome::Committed(_)));
    Arc::new(old)
}

#[tokio::test]
async fn converted_wallet_knows_its_settlements_its_spending_and_its_payment_in_doubt() {
    let rig = Rig::new().await;
    let first = prepare(&rig.ada, "1").await;
    submit(&rig.ada, &first).await;
    pay(&rig.ada, "2").await;
    let doubted = rig.doubt(Mishap::ReplyLost).await;

    let old = in_format_1(&*rig.log).await;
    let agent = agent(stellar(&rig.horizon), old.clone()).await;
    let wallets = agent.port::<Wallets>().unwrap();
    assert_eq!(wallets.status("main").await.unwrap_err().code(), "store.corrupt", "it has no index yet");
    let (one, other) = tokio::join!(convert_format_1(&*old), convert_format_1(&*old));
    assert_eq!(one.unwrap().converted + other.unwrap().converted, 1);

    let status = wallets.status("main").await.unwrap();
    assert_eq!(json!([status.pending, status.spent]), json!([doubted["hash"], {"XLM": "3"}]));
    assert!(has_happened(&wallets, &first_call(&*old).await, &first).await);
    assert!(!has_happened(&wallets, "a call that sent nothing", &first).await);
    pay(&agent.session("ada", "later").await.unwrap(), "1").await;
    assert_eq!(convert_format_1(&*old).await.unwrap().converted, 0);
}

#[tokio::test]
async fn wallet_is_no_owners_and_is_not_erased_with_one() {
    let rig = Rig::new().await;
    pay(&rig.ada, "1").await;
    let sessions = rig.agent.steps().sessions();
    let owners = sessions.owners(Default::default()).await.unwrap().items;
    assert_eq!(json!(owners), json!(["ada", "bob"]));
    for owner in ["ada", "keelwork"] {
        let _ = sessions.erase_owner(keelwork::sessions::EraseOwner::new(owner.parse().unwrap())).await;
    }
    assert_eq!(rig.log.list(List::new("ada".parse().unwrap())).await.unwrap().items, []);
    assert_eq!(json!(rig.wallets.status("main").await.unwrap().spent), json!({"XLM": "1"}));
}
