//! An agent pays 25 XLM, the network's reply is lost, and the ledger shows that it must not pay again.
//!
//! It runs against the simulated network, with a scripted model and a public throwaway key:
//! `cargo run -p keelwork-stellar --example payment`.

use std::{error::Error, io};

use keelwork::message::MessageBody;
use keelwork::model::ModelRequest;
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_stellar::simulation::{Mishap, SimulatedNetwork};
use keelwork_stellar::{AssetLimit, KeySigner, Stellar, Wallet};
use serde_json::{Value, json};

/// Everyone knows this key. Never fund it.
const THROWAWAY: &str = "SC2YIZLBTXRFNA5FBI45IF5JHRKUKWTBHCNMV2DPPMHKZC2DTT4KAX6R";
const LANDLORD: &str = "GDEM72GDLZLBPGF7Q4MF3JG3BKL6CXIVIALNUSGU5M6ASNJMAYHKYNWR";

/// In place of a model: it prepares the rent when asked, submits what was prepared, and repeats any other result.
fn decide(request: &ModelRequest) -> Step {
    let Some(MessageBody::Tool(result)) = request.messages.last().map(|message| message.body()) else {
        let rent = json!({"wallet": "home", "destination": LANDLORD, "amount": "25", "memo": "rent"});
        return Step::call("wallet.prepare_payment", rent);
    };
    match serde_json::from_str::<Value>(&result.parts.text()) {
        Ok(prepared) => Step::call(
            "wallet.submit_payment",
            json!({"wallet": "home", "envelope": prepared["envelope"], "hash": prepared["hash"]}),
        ),
        Err(_) => Step::text(result.parts.text()),
    }
}

/// Returns how many payments reached the ledger.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(approves: fn(&str) -> io::Result<bool>) -> Result<usize, Box<dyn Error>> {
    let signer = KeySigner::new(THROWAWAY)?;
    let horizon = SimulatedNetwork::start(&[&signer.address(), LANDLORD]).await?;
    let stellar = Stellar::new()
        .configure(|options| options.horizon_url = Some(horizon.url().to_owned()))
        .wallet("home", Wallet::new(signer.address()).owner("ada").limit("XLM", AssetLimit::new("50", "100")))
        .signer("home", signer);
    let agent = keelwork::standard().plugin(ScriptedModel::from_fn(decide)).plugin(stellar).grant("wallet.pay");
    let agent = agent.build().await?;

    let session = agent.session("ada", "rent").await?;
    let outcome = session.turn("Pay the rent").await?;
    let request = outcome.approvals.first().ok_or_else(|| outcome.reply.clone())?;
    if !approves(&request.reason)? {
        println!("agent: {}", session.deny(&request.approval).await?.reply);
        return Ok(horizon.payments());
    }

    println!("\nThe network applies the payment, but its reply is lost and Horizon lags behind.");
    let before = horizon.state().chain.clone();
    horizon.state().view = Some(before);
    horizon.state().mishaps.push_back(Mishap::ReplyLost);
    println!("agent: {}", session.approve(&request.approval).await?.reply);

    println!("\nAda asks again in another conversation.");
    println!("agent: {}", agent.session("ada", "again").await?.turn("Pay the rent").await?.reply);

    println!("\nHorizon catches up.");
    horizon.state().view = None;
    session.reconcile().await?;
    for event in session.events().await? {
        if let keelwork::EventBody::ToolReconciled(reconciled) = event.body {
            println!("reconciled: {}", reconciled.settlement.evidence);
        }
    }
    Ok(horizon.payments())
}

#[cfg_attr(test, allow(dead_code))]
fn main() -> Result<(), Box<dyn Error>> {
    let payments = run(|payment| {
        println!("{payment}\nApprove? [y/N]");
        Ok(io::stdin().lines().next().transpose()?.is_some_and(|answer| answer.trim().eq_ignore_ascii_case("y")))
    })?;
    println!("\nPayments in the ledger: {payments}");
    Ok(())
}
