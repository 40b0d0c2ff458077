//! Tells `tracing` of what is worth counting. Only the process that commits an event does so, and only then, so a
//! resumed or replayed turn counts nothing twice, and what a recovery writes is counted too.

use keelwork_core::event::{Event, EventBody};
use keelwork_core::message::ToolStatus;
use tracing::info;

/// Exporters find the events by this.
const TARGET: &str = "keelwork::journal";

pub(crate) fn committed(event: &Event) {
    match &event.body {
        EventBody::TurnEnded(ended) => info!(
            target: TARGET,
            message = event.kind(),
            keelwork.turn.outcome = %ended.outcome,
            keelwork.turn.limit = ended.limit.map(tracing::field::display),
            "error.type" = ended.error.as_ref().map(|error| error.code()),
        ),
        EventBody::ToolResult(result) => info!(
            target: TARGET,
            message = event.kind(),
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
