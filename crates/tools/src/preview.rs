//! What an approver is shown of a call's effect.

use keelwork_core::{catch_panic, guardrail::Subject, state::OpenCall};
use keelwork_support::guardrail::Guardrails;
use tokio::time::timeout;

use crate::{check::Passed, dispatch::StopOnDrop, gate::TurnGate};

impl TurnGate<'_> {
    /// The tool's preview of the call, cleaned as its result would be. No failure of it keeps a person from being asked.
    pub(crate) async fn preview(&self, open: &OpenCall, Passed { tool, request, .. }: &Passed<'_>) -> Option<String> {
        let context = self.context_of(open);
        let _stop = StopOnDrop(context.cancellation().clone());
        let describing = async {
            let text = self.clean(tool.describe(&request.arguments, context)?.await.ok()?);
            match Guardrails::of(self.turn, Subject::Result) {
                Some(guardrails) => guardrails.for_tool(request.tool.clone()).text(text).await.ok(),
                None => Some(text),
            }
        };
        let bounded = timeout(self.gate.timeout_of(tool), catch_panic(describing));
        let ended = self.turn.info().cancellation.guard(bounded).await;
        ended.ok()?.ok().flatten().flatten()
    }
}
