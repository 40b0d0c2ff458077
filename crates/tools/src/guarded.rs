//! What a tool gives, on its way through the guardrails. The tool has already run, so a refusal changes no status.

use std::{pin::pin, sync::Arc};

use keelwork_core::Result;
use keelwork_core::event::{EventBody, ToolProgress};
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::state::OpenCall;
use keelwork_core::tool::{Effect, Tool};
use keelwork_support::guardrail::Guardrails;
use serde_json::Value;
use tokio::sync::mpsc::channel;
use tokio::time::{sleep, timeout};

use crate::dispatch::{Answer, GRACE};
use crate::{gate::TurnGate, output};

/// The most lines of progress that wait for the guardrails. Later ones are dropped, as they are for a slow subscriber.
const MAX_WAITING_PROGRESS: usize = 256;

impl TurnGate<'_> {
    /// Runs the call, with its progress and its result checked by `guardrails`.
    pub(crate) async fn dispatch_guarded(
        &self,
        open: &OpenCall,
        tool: &Tool,
        arguments: Arc<Value>,
        guardrails: Guardrails,
    ) -> Result<Answer> {
        let guardrails = guardrails.for_tool(tool.definition().name().into());
        let (sender, mut progress) = channel(MAX_WAITING_PROGRESS);
        let mut showing = pin!(async {
            while let Some(text) = progress.recv().await {
                if let Ok(text) = guardrails.text(text).await {
                    self.turn.emit(EventBody::ToolProgress(ToolProgress::new(open.call.id.clone(), text)));
                }
            }
        });
        let mut running = pin!(self.dispatch(open, tool, arguments, Some(sender)));
        let answer = tokio::select! {
            biased;
            answer = &mut running => {
                // A tool may have kept its context, and with it the sender.
                let _ = timeout(GRACE, showing).await;
                answer
            }
            () = &mut showing => running.await,
        };
        let result = match answer? {
            Answer::Done(result) => output::clean(result, self.secrets(), usize::MAX),
            open @ (Answer::Waits | Answer::Stopped(_)) => return Ok(open),
        };
        let stopped = async {
            let reason = self.turn.info().cancellation.cancelled().await;
            sleep(GRACE).await;
            reason
        };
        Ok(tokio::select! {
            biased;
            checked = check(&guardrails, result.clone()) => {
                Answer::Done(checked.unwrap_or_else(|refusal| self.withheld(result, refusal.message())))
            }
            reason = stopped => match tool.rules().effect {
                Effect::Once => Answer::Done(self.withheld(result, "the turn was stopped before it was checked")),
                Effect::ReadOnly | Effect::Idempotent => Answer::Stopped(reason),
            },
        })
    }

    /// `result` with nothing left of it but how the call ended.
    fn withheld(&self, mut result: ToolResult, reason: &str) -> ToolResult {
        let ending = match result.status {
            ToolStatus::Ok => "The call ran and succeeded. Do not repeat it to see its result.",
            ToolStatus::Unknown => "Outcome unknown. The action may have happened; do not assume that it did not.",
            ToolStatus::Error | ToolStatus::Refused => "Error: the call failed.",
            ToolStatus::Cancelled => "Cancelled: the call had no effect.",
            ToolStatus::Pending => "The call is pending.",
        };
        let steps = self.turn.with_state(|state| state.unfinished_call(&result.call).map(OpenCall::list_of_steps));
        result.parts = format!("{ending} Its output is withheld: {reason}{}", steps.unwrap_or_default()).into();
        result.withheld = true;
        result.details = None;
        result.keep = None;
        result
    }
}

async fn check(guardrails: &Guardrails, mut result: ToolResult) -> Result<ToolResult> {
    result.parts = guardrails.parts(&result.parts).await?;
    if let Some(details) = result.details.take() {
        result.details = Some(Arc::new(guardrails.json(Arc::unwrap_or_clone(details)).await?));
    }
    Ok(result)
}

/// What may be stored of a settlement's `evidence`. Its verdict stands whatever the guardrails say.
pub(crate) async fn evidence(guardrails: Option<Guardrails>, tool: &Arc<str>, evidence: String) -> String {
    let Some(guardrails) = guardrails else { return evidence };
    let checked = guardrails.for_tool(tool.clone()).text(evidence).await;
    checked.unwrap_or_else(|refusal| format!("The evidence is withheld: {}", refusal.message()))
}
