//! Tells `tracing` of what is worth counting, or an operator's attention. Only the process that commits an event does so, and only then, so a
//! resumed or replayed turn counts nothing twice, and what a recovery writes is counted too.

use keelwork_core::event::{Event, EventBody, TurnStatus};
use keelwork_core::{Error, message::ToolStatus};
use tracing::{info, warn};

/// Exporters find the events by this.
const TARGET: &str = "keelwork::journal";

pub(crate) fn committed(event: &Event) {
    count(event);
    match &event.body {
        EventBody::TurnEnded(ended) if ended.outcome == TurnStatus::Failed => {
            report(event, "a turn failed", ended.error.as_ref());
        }
        EventBody::InboxDropped(dropped) if !dropped.withdrawn => {
            report(event, "a message was dropped, because its turn failed", dropped.error.as_ref());
        }
        _ => {}
    }
}

/// Any other error's message may be a provider's or a host's, and quote the conversation. It is in the journal.
fn report(event: &Event, what: &str, error: Option<&Error>) {
    let is_ours = |error: &&Error| error.code().starts_with("store.") || error.code().starts_with("session.");
    warn!(
        session = event.session.as_str(),
        turn = event.turn.map(|turn| turn.0),
        code = error.map(Error::code),
        error = error.filter(is_ours).map(Error::message),
        "{what}",
    );
}

fn count(event: &Event) {
    match &event.body {
        EventBody::TurnEnded(ended) => info!(
            target: TARGET,
            message = event.kind(),
            session = event.session.as_str(),
            keelwork.turn.outcome = %ended.outcome,
            keelwork.turn.limit = ended.limit.map(tracing::field::display),
            "error.type" = ended.error.as_ref().map(|error| error.code()),
        ),
        EventBody::ToolResult(result) => info!(
            target: TARGET,
            message = event.kind(),
            session = event.session.as_str(),
            // The name of a call that passed no check may be anything that a model wrote.
            gen_ai.tool.name = (!result.invalid && result.status != ToolStatus::Cancelled).then_some(&*result.tool),
            keelwork.tool.status = %result.status,
            keelwork.tool.refusal = result.reason.map(tracing::field::display),
        ),
        EventBody::ToolReconciled(reconciled) => {
            let status = if reconciled.settlement.has_happened() { ToolStatus::Ok } else { ToolStatus::Error };
            info!(target: TARGET, message = event.kind(), keelwork.tool.status = %status);
        }
        EventBody::ApprovalRequested(_) => approval(event, "requested"),
        EventBody::ApprovalDecided(decided) => approval(event, if decided.approved { "approved" } else { "denied" }),
        EventBody::ApprovalCancelled(_) => approval(event, "cancelled"),
        _ => {}
    }
}

fn approval(event: &Event, state: &str) {
    info!(target: TARGET, message = event.kind(), keelwork.approval.state = state);
}
