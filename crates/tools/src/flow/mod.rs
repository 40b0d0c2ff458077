//! Running a durable tool's call: its function is run from the top, in stretches, until it returns or must wait.

mod steps;
mod stretch;
mod waits;

use std::{pin::pin, sync::Arc};

use keelwork_core::event::{WaitEnd, WaitKind};
use keelwork_core::message::{ToolResult, ToolStatus};
use keelwork_core::state::{OpenCall, SessionState};
use keelwork_core::tool::{Effect, Tool, ToolContext, ToolError, ToolOutput};
use keelwork_core::{CancelReason, Result, catch_panic};
use serde_json::Value;
use stretch::{Interruption, Stretch};
use tokio::time::{sleep, timeout};

use crate::dispatch::{Answer, GRACE, StopOnDrop, succeeded};
use crate::gate::TurnGate;

impl TurnGate<'_> {
    /// Runs the call until it has a result, waits, or is stopped. `context` makes the context of each stretch.
    pub(crate) async fn run_flow(
        &self,
        open: &OpenCall,
        tool: &Tool,
        arguments: &Arc<Value>,
        context: impl Fn() -> ToolContext,
    ) -> Result<Answer> {
        loop {
            let context = context();
            let stretch = Arc::new(Stretch::new(self, open, tool, arguments, context.clone()));
            let ended = self.run_stretch(&stretch, tool, arguments, context).await;
            let finished = match ended {
                Ok(finished) => finished,
                Err(Interruption::Waits) => return Ok(Answer::Waits),
                Err(Interruption::Stopped(reason)) => return Ok(Answer::Stopped(reason)),
                Err(Interruption::Failed(error)) => return Err(error),
                Err(Interruption::Again(pause)) => match self.turn.info().cancellation.guard(sleep(pause)).await {
                    Ok(()) => continue,
                    Err(reason) => return Ok(Answer::Stopped(reason)),
                },
            };
            return Ok(Answer::Done(stretch.with_call(|state, call| result(state, call, tool, finished))?));
        }
    }

    async fn run_stretch(
        &self,
        stretch: &Arc<Stretch>,
        tool: &Tool,
        arguments: &Value,
        context: ToolContext,
    ) -> Result<Result<ToolOutput, ToolError>, Interruption> {
        let limit = self.gate.timeout_of(tool);
        let stop = StopOnDrop(context.cancellation().clone());
        let context = context.with_flow_journal(stretch.clone());
        let mut running = pin!(async {
            tokio::select! {
                biased;
                finished = catch_panic(async { tool.invoke(arguments, context).await }) => {
                    Ok(finished.unwrap_or_else(|| Err("the tool panicked".into())))
                }
                interruption = stretch.interruption() => Err(interruption),
            }
        });
        let reason = tokio::select! {
            biased;
            ended = &mut running => return stretch.close(ended),
            reason = self.turn.info().cancellation.cancelled() => Some(reason),
            () = sleep(limit) => None,
        };
        stop.0.cancel(reason.unwrap_or(CancelReason::Deadline));
        // A once-only step may still say how it ended. No further step begins.
        let late = if stretch.is_in_once_step() { timeout(GRACE, running).await.ok() } else { None };
        stretch.close(late.unwrap_or_else(|| match reason {
            Some(reason) => Err(Interruption::Stopped(reason)),
            None => Ok(Err(format!("it timed out after {limit:?}").into())),
        }))
    }
}

/// The result of a call whose function has returned.
fn result(state: &SessionState, call: &OpenCall, tool: &Tool, finished: Result<ToolOutput, ToolError>) -> ToolResult {
    let once_only = || call.steps.iter().filter(|step| step.effect == Effect::Once);
    let mut result = match finished {
        // A deploy has removed the step, or the function no longer comes to it.
        Ok(_) if once_only().any(|step| step.is_unknown()) => call.unknown("one of its steps was cut off"),
        Ok(output) => succeeded(&call.call, output),
        Err(error) if once_only().any(|step| step.may_have_acted()) => call.unknown(error.message()),
        // Effects happen in steps, so `?` outside them leaves no doubt.
        Err(error) if error.is_unknown_for(Effect::Idempotent) && tool.rules().effect != Effect::ReadOnly => {
            call.unknown(error.message())
        }
        Err(error) if error.is_cancelled() && !call.may_have_acted() => ToolResult::cancelled(&call.call),
        Err(error) => ToolResult::new(&call.call, ToolStatus::Error, format!("Error: {error}{}", call.list_of_steps())),
    };
    result.untrusted = state.waits_of(call).any(|it| {
        let is_foreign = matches!(it.wait.kind, WaitKind::Signal { trusted: false } | WaitKind::Client { .. });
        is_foreign && matches!(it.end, Some(WaitEnd::Answered { .. }))
    });
    result
}
