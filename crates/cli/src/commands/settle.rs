//! `keelwork settle`.

use clap::{ArgGroup, Args};
use keelwork::{SessionId, event::Settlement};
use serde_json::{Value, json};

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};
use crate::{host::Host, store::Store};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("finding").required(true))]
pub(crate) struct Settle {
    /// The session
    session: SessionId,
    /// The call's id, as `resume` or `sessions show` printed it
    call: String,
    /// Record that the call took effect. EVIDENCE says how you know, and is shown to the model
    #[arg(long, value_name = "EVIDENCE", group = "finding", value_parser = evidence)]
    happened: Option<String>,
    /// Record that the call did not take effect, and cannot take effect later
    #[arg(long, value_name = "EVIDENCE", group = "finding", value_parser = evidence)]
    did_not_happen: Option<String>,
    /// The value that the step returned, when settling a step of a durable tool
    #[arg(long, value_name = "JSON", conflicts_with = "did_not_happen", value_parser = crate::flags::json)]
    value: Option<Value>,
}

fn evidence(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the evidence is empty; say how you know") } else { Ok(text.to_owned()) }
}

pub(super) async fn settle(args: Settle, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let Settle { session: id, call, happened, did_not_happen, value } = args;
    let has_happened = happened.is_some();
    let settlement = happened.map(Settlement::happened).or(did_not_happen.map(Settlement::did_not_happen));
    let mut settlement = settlement.expect("the parser requires one of the two flags");
    settlement.evidence = host.redact(settlement.evidence).await?;
    if let Some(value) = value {
        let redacted = host.redact(value.to_string()).await?;
        settlement = settlement.with_value(serde_json::from_str(&redacted).unwrap_or(Value::String(redacted)));
    }
    let store_it = async |store: &Store| {
        let session = store.session(&id).await?;
        session.settle(call.as_str(), settlement).await?;
        session.unknown_calls().await
    };
    let unknown: Vec<_> = host.store().await?.close_after(store_it).await?.into_iter().map(|left| left.call).collect();
    if console.is_json() {
        console.record("settled", &json!({"session": id, "call": call, "happened": has_happened, "unknown": unknown}));
    } else {
        let finding = if has_happened { "took effect" } else { "did not take effect" };
        console.note(Tone::Plain, &format!("Stored that call {call} {finding}."));
        unknown.iter().for_each(|left| console.note(Tone::Warning, &format!("Outcome still unknown: call {left}")));
    }
    Ok(Status::Completed)
}
