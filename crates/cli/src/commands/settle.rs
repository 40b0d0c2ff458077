//! `keelwork settle`.

use keelwork::event::Settlement;
use serde_json::json;

use crate::args::Settle;
use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};
use crate::{host::Host, store::Store};

pub(super) async fn settle(args: Settle, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let Settle { session: id, call, happened, did_not_happen } = args;
    let has_happened = happened.is_some();
    let settlement = happened.map(Settlement::happened).or(did_not_happen.map(Settlement::did_not_happen));
    let mut settlement = settlement.expect("the parser requires one of the two flags");
    settlement.evidence = host.redact(settlement.evidence).await?;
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
