//! A payment under the crash explorer: whatever breaks, the payee gets it once and it counts once.

use std::sync::{Arc, OnceLock};

use keelwork::message::{MessageBody, ToolStatus};
use keelwork::{Digest, Result, Session, async_trait, model::ModelRequest, sessions::MemoryLog};
use keelwork_conformance::explorer::{Explorer, Process};
use keelwork_conformance::{Checked, ScriptedModel, Step};
use keelwork_stellar::network::{Account, Applied, Horizon, Network, NetworkStatus};
use keelwork_stellar::simulation::{Mishap, SimulatedNetwork};
use serde_json::json;

use crate::rig::*;

/// Horizon over a real socket, with a crash on each side of a submission.
struct Outside(Process, Arc<Horizon>);

#[async_trait]
impl Network for Outside {
    async fn status(&self) -> Result<NetworkStatus> {
        let horizon = self.1.clone();
        self.0.outside(async move { horizon.status().await })
    }

    async fn account(&self, address: &str) -> Result<Option<Account>> {
        let (horizon, address) = (self.1.clone(), address.to_owned());
        self.0.outside(async move { horizon.account(&address).await })
    }

    async fn transaction(&self, hash: Digest) -> Result<Option<Applied>> {
        let horizon = self.1.clone();
        self.0.outside(async move { horizon.transaction(hash).await })
    }

    async fn transaction_by_sequence(&self, address: &str, sequence: i64) -> Result<Option<Applied>> {
        let (horizon, address) = (self.1.clone(), address.to_owned());
        self.0.outside(async move { horizon.transaction_by_sequence(&address, sequence).await })
    }

    async fn submit(&self, envelope: &str) -> Result<Applied> {
        let (horizon, envelope) = (self.1.clone(), envelope.to_owned());
        self.0.effect("submit", async { self.0.outside(async move { horizon.submit(&envelope).await }) }).await
    }
}

/// Prepares a payment whenever it is asked to, and submits it.
fn decide(request: &ModelRequest) -> Step {
    match request.messages.last().unwrap().body() {
        MessageBody::User(_) if request.messages.last().unwrap().parts().text() == "Pay" => {
            Step::call(PREPARE, order("10"))
        }
        MessageBody::Tool(result) if &*result.tool == PREPARE && result.status == ToolStatus::Ok => {
            Step::call(SUBMIT, submission(result))
        }
        _ => Step::text("That is all"),
    }
}

/// Whether the journal says so. The scenario never looks at the ledger to decide.
async fn is_paid(session: &Session) -> Result<bool> {
    let events = json!(session.events().await?);
    let says_so = |event: &serde_json::Value| {
        event["status"] == "ok" && (event["type"] == "tool.reconciled" || event["tool"] == SUBMIT)
    };
    Ok(events.as_array().unwrap().iter().any(says_so))
}

async fn pay_until_it_is_paid(process: Process, mishap: Option<Mishap>) -> Checked {
    let world = process.world::<OnceLock<SimulatedNetwork>>();
    let horizon = world.get_or_init(|| {
        let horizon = process.outside(SimulatedNetwork::start(&[PAYER, PAYEE])).unwrap();
        let mut world = horizon.state();
        (world.view, world.mishaps) = (mishap.map(|_| world.chain.clone()), mishap.into_iter().collect());
        drop(world);
        horizon
    });
    let network = Outside(process.clone(), Arc::new(Horizon::new(horizon.url())?));
    let wallets = stellar(horizon).backend(network).build(process.log())?;
    let [prepares, submits] = <[_; 2]>::try_from(wallets.tools()).unwrap().map(|tool| process.tool(tool));
    let agent = keelwork::standard()
        .provide("store", process.log())
        .provide("model", process.model(ScriptedModel::from_fn(decide)))
        .tool(prepares)
        .tool(submits)
        .grant("wallet.pay")
        .build()
        .await?;

    let session = agent.session("ada", "rent").await?;
    for attempt in 1..=4 {
        let mut outcome = session.turn("Pay").key(format!("attempt-{attempt}")).await?;
        while let Some(asked) = outcome.approvals.first().cloned() {
            outcome = session.approve(&asked.approval).await?;
        }
        outcome.into_result()?;
        // After a restart, a later attempt may be under way or done.
        if session.state().await?.last_turn().is_some_and(|turn| turn.number.0 > attempt) {
            continue;
        }
        horizon.state().view = None;
        horizon.state().chain.advance(EXPIRY);
        // A look-up that the store's fault cut short leaves the call unknown.
        while !session.reconcile().await?.is_empty() {
            tokio::time::sleep(std::time::Duration::from_secs(30)).await;
        }
        if is_paid(&session).await? {
            break;
        }
    }
    let status = wallets.reconcile("main").await?;
    assert_eq!((horizon.payments(), status.pending, json!(status.spent)), (1, None, json!({"XLM": "10"})));
    Ok(())
}

fn explore(mishap: Option<Mishap>) {
    let explorer = Explorer::new(|_| async { Ok(MemoryLog::new()) });
    let report = explorer.run(move |process| pay_until_it_is_paid(process, mishap)).unwrap();
    report.assert_clean();
    println!("{} points", report.points().len());
    let at_the_socket = report.points().iter().filter(|point| point.to_string().contains("the effect `submit`"));
    assert!(at_the_socket.count() >= 2, "{report}");
}

#[test]
fn a_payment_is_made_once_whatever_breaks() {
    explore(None);
}

#[test]
fn a_payment_whose_reply_is_lost_is_made_once_whatever_else_breaks() {
    explore(Some(Mishap::ReplyLost));
}

#[test]
fn a_payment_that_times_out_is_made_once_whatever_else_breaks() {
    explore(Some(Mishap::TimedOut));
}
