//! A refund agent that you can kill whenever you like. It never pays twice.
//!
//! ```text
//! cargo run -p keelwork --example refund
//! ```
//!
//! It stops three times: for your approval, before the bank pays, and before the bank answers. At any of them, press
//! Ctrl-C (or `kill -9` it) and run it again. Its database and the bank's ledger are in `target/refund-demo`; delete
//! that folder to start over. It needs no key, since the model is scripted.

use std::{io, time::Duration};

use keelwork::message::{MessageBody, ToolStatus};
use keelwork::tool::ReconcileContext;
use keelwork::{Principal, Role, Settlement, Sqlite, Tool, ToolContext, ToolError};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::json;

const DATABASE: &str = "target/refund-demo/sessions.db";
const LEDGER: &str = "target/refund-demo/ledger.txt";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The order's number.
    order: u32,
    /// How much to pay back.
    cents: u64,
}

/// Runs at most once for each call. If the process dies in here, the call's outcome is `unknown`.
async fn refund(args: Refund, call: ToolContext) -> Result<String, ToolError> {
    bank::pay(call.idempotency_key(), args.order, args.cents).await?;
    Ok(format!("Paid {} cents.", args.cents))
}

/// Settles an `unknown` call. It only reads.
async fn look_in_ledger(_: Refund, call: ReconcileContext) -> Result<Option<Settlement>, ToolError> {
    let reference = format!("{} ", call.idempotency_key());
    // This bank dies with the process, so a payment that is not in its ledger never will be. With a real bank the
    // request may still be on its way: return `None` until you can prove that it is not.
    let settlement = match bank::payments()?.iter().any(|payment| payment.starts_with(&reference)) {
        true => Settlement::happened("The ledger shows the payment."),
        false => Settlement::did_not_happen("The ledger shows no payment."),
    };
    println!("agent: I was killed in mid-refund. {}", settlement.evidence);
    Ok(Some(settlement))
}

#[tokio::main]
pub(crate) async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tool = Tool::new("refund", "Refund an order", refund)
        .needs_approval_by(Role::Admin)
        .reconcile(look_in_ledger)
        .timeout(Duration::from_secs(1800));
    let agent = keelwork::standard()
        .plugin(scripted_model()) // For a real one: `.model("anthropic:claude-sonnet-5")`.
        .plugin(Sqlite::at(DATABASE))
        .system("You handle refunds.")
        .tool(tool)
        .build()
        .await?;
    let session = agent.session("user-1", "ticket-42").await?;
    // You are the manager. The customer cannot approve their own refund.
    let manager = session.acting_as(Principal::new("manager-7", Role::Admin));

    // There is no recovery code. Thanks to `key`, this line starts the turn, continues it, or gives its stored outcome.
    let mut outcome = session.turn("Please refund order 42.").key("message-1").await?;
    while let Some(request) = outcome.approvals.first() {
        let answer = ask(format!("agent: May I call {} with {}? [y/n]", request.tool, request.arguments)).await?;
        outcome = match answer.trim() {
            "y" => manager.approve(&request.approval).await?,
            "n" => manager.deny(&request.approval).await?,
            _ => {
                println!("That was neither y nor n, so the request still waits. Run me again to answer it.");
                return Ok(agent.shutdown(Duration::ZERO).await?);
            }
        };
    }

    println!("agent: {}", outcome.reply);
    println!("Payments in {LEDGER}: {}", bank::payments()?.len());
    Ok(agent.shutdown(Duration::ZERO).await?)
}

/// Does what a real model would: asks for the refund, asks again if it is known not to have happened, and reports.
fn scripted_model() -> ScriptedModel {
    ScriptedModel::from_fn(|request| match request.messages.last().map(|message| message.body()) {
        Some(MessageBody::Tool(result)) if result.status == ToolStatus::Ok => Step::text("Order 42 is refunded."),
        Some(MessageBody::Tool(result)) => Step::text(result.parts.text()),
        Some(MessageBody::User(note)) if note.parts.text().contains("did happen") => {
            Step::text("Order 42 is refunded.")
        }
        _ => Step::call("refund", json!({ "order": 42, "cents": 1999 })),
    })
}

/// Prints `prompt` and waits for a line.
async fn ask(prompt: String) -> io::Result<String> {
    println!("{prompt}");
    tokio::task::spawn_blocking(|| io::stdin().lines().next().unwrap_or(Ok(String::new()))).await?
}

/// A stand-in for a bank. It pays as often as it is asked, so only the agent stands between you and a second payment.
mod bank {
    use std::fs::OpenOptions;
    use std::io::{self, Write};

    use super::{LEDGER, ask};

    pub(super) async fn pay(reference: &str, order: u32, cents: u64) -> io::Result<()> {
        ask("bank:  I have the request and have not paid yet. Press Enter, or kill me.".into()).await?;
        let mut ledger = OpenOptions::new().create(true).append(true).open(LEDGER)?;
        ledger.write_all(format!("{reference} order {order}: {cents} cents\n").as_bytes())?;
        ledger.sync_all()?;
        ask("bank:  I have paid and have not answered yet. Press Enter, or kill me.".into()).await.map(drop)
    }

    pub(super) fn payments() -> io::Result<Vec<String>> {
        match std::fs::read_to_string(LEDGER) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            ledger => Ok(ledger?.lines().map(str::to_owned).collect()),
        }
    }
}
