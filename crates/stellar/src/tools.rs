//! The two tools: their arguments, their rules and what the model reads.

use std::{sync::Arc, time::Duration};

use keelwork_core::hook::{CallRequest, HookError, Policy, Verdict};
use keelwork_core::tool::{ReconcileContext, Tool, ToolContext, ToolError, ToolOutput};
use keelwork_core::{Error, Owner, Result, async_trait, json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use stellar_xdr::Memo;

use crate::memo::{self, MemoType};
use crate::payment::{Envelope, instant};
use crate::payments::{Order, Payments, Route};
use crate::state::{Fate, Sent};
use crate::{address, asset::Asset};

const SUBMIT: &str = "wallet.submit_payment";
/// Room for the reads, a slow signer and a submission that times out.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Prepare {
    /// The id of the wallet that pays.
    wallet: String,
    /// The recipient's address, which starts with G or M.
    destination: String,
    /// A plain decimal in a string, with at most 7 decimals, such as "12.5".
    amount: String,
    /// `XLM`, which is the default, or `CODE:ISSUER`.
    asset: Option<String>,
    /// The memo, exactly as the recipient gave it.
    memo: Option<String>,
    /// `text` (the default, up to 28 bytes), `id` (a whole number), `hash` or `return` (64 hex digits).
    memo_type: Option<MemoType>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Submit {
    /// The id of the wallet that pays.
    wallet: String,
    /// The prepared payment's `envelope`, unchanged.
    envelope: String,
    /// The prepared payment's `hash`, unchanged.
    hash: String,
}

pub(crate) fn prepare_payment(payments: Arc<Payments>) -> Tool {
    let description = "Check a Stellar payment and build its unsigned transaction. Nothing is paid until it is \
                       submitted. Submit each payment before you prepare the wallet's next.";
    let run = move |arguments: Prepare, call: ToolContext| {
        let payments = payments.clone();
        async move { prepare(&payments, &call.session().owner, arguments).await.map_err(ToolError::failed) }
    };
    Tool::new("wallet.prepare_payment", description, run).read_only().sends_data()
}

pub(crate) fn submit_payment(payments: Arc<Payments>) -> Tool {
    let description = "Sign and send a prepared Stellar payment, once a person approves it. If its outcome is \
                       unknown, never prepare it again: it will be looked up in the ledger.";
    let runs = payments.clone();
    let asks = payments.clone();
    let run = move |arguments: Submit, call: ToolContext| {
        let payments = runs.clone();
        async move { submit(&payments, arguments, call).await }
    };
    let ask = move |Submit { envelope, hash, .. }| {
        Some(match asks.decode(&envelope, &hash) {
            Ok(envelope) => envelope.to_string(),
            Err(error) => format!("This call will pay nothing: {}", error.message()),
        })
    };
    let look_up = move |Submit { envelope, hash, .. }, call: ReconcileContext| {
        let payments = payments.clone();
        async move { Ok(payments.reconcile(call.idempotency_key(), &payments.decode(&envelope, &hash)?).await?) }
    };
    Tool::new(SUBMIT, description, run)
        .needs_grant("wallet.pay")
        .needs_approval_if(ask)
        .reconcile(look_up)
        .timeout(SUBMIT_TIMEOUT)
}

async fn prepare(payments: &Payments, owner: &Owner, arguments: Prepare) -> Result<Value> {
    let wallet = payments.wallet(owner, &arguments.wallet)?;
    let order = Order {
        destination: address::destination(&arguments.destination)?,
        amount: arguments.amount.parse()?,
        asset: arguments.asset.as_deref().map_or(Ok(Asset::Native), str::parse)?,
        memo: match (arguments.memo_type.unwrap_or_default(), arguments.memo.as_deref().unwrap_or_default()) {
            (MemoType::Text, "") => Memo::None,
            (kind, value) => memo::parse(kind, value)?,
        },
    };
    let (envelope, earlier) = payments.prepare(wallet, order).await?;
    let mut prepared = json!({
        "wallet": arguments.wallet,
        "envelope": envelope.unsigned(),
        "hash": envelope.hash(),
        "uri": envelope.uri(),
        "summary": envelope.to_string(),
    });
    if let Some(earlier) = earlier {
        prepared["warning"] =
            format!("Check that this does not repeat the wallet's last payment. {}", earlier.evidence).into();
    }
    Ok(prepared)
}

async fn submit(payments: &Payments, arguments: Submit, call: ToolContext) -> Result<ToolOutput, ToolError> {
    let unsent = |error: Error| ToolError::failed(format!("this call sent nothing: {error}"));
    let claimed = call.cancellation().guard(claim(payments, &arguments, &call)).await;
    let (envelope, sent) =
        claimed.map_err(|_| ToolError::failed("this call was stopped, and sent nothing"))?.map_err(unsent)?;
    match payments.send(&envelope.account(), &sent).await {
        Ok(settled) if settled.fate == Fate::Paid => {
            Ok(ToolOutput::new(settled.evidence).with_details(json!({ "hash": settled.hash })))
        }
        Ok(settled) => Err(ToolError::failed(settled.evidence)),
        Err(error) => Err(ToolError::unknown(format!(
            "{}. Transaction {} may be paid until {}, and the wallet is blocked until the ledger shows whether it was",
            error.message(),
            sent.hash,
            instant(sent.max_time)
        ))),
    }
}

async fn claim(payments: &Payments, arguments: &Submit, call: &ToolContext) -> Result<(Envelope, Sent)> {
    let owner = &call.session().owner;
    let envelope = screen(payments, owner, arguments)?;
    let route = Route::Call(call.idempotency_key(), payments.signer(&arguments.wallet)?);
    let sent = payments.claim(owner, &arguments.wallet, &envelope, route).await?;
    Ok((envelope, sent))
}

/// The envelope, unless the arguments alone show that it will not be paid.
fn screen(payments: &Payments, owner: &Owner, Submit { wallet, envelope, hash }: &Submit) -> Result<Envelope> {
    let envelope = payments.decode(envelope, hash)?;
    payments.admit(owner, wallet, &envelope)?;
    payments.signer(wallet).map(|_| envelope)
}

/// Spares a person the request to approve a call that will be refused. The tool makes the same checks itself.
pub(crate) struct Screening(pub(crate) Arc<Payments>);

#[async_trait]
impl Policy for Screening {
    async fn check(&self, call: CallRequest) -> Result<Verdict, HookError> {
        let arguments = (*call.tool == *SUBMIT).then(|| json::read(&call.arguments).ok()).flatten();
        let fault = arguments.and_then(|arguments| screen(&self.0, &call.turn.session.owner, &arguments).err());
        Ok(fault.map_or(Verdict::Allow, |fault| Verdict::Deny(fault.to_string())))
    }
}
