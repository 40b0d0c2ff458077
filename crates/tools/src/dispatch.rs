//! Running one call: record, run, and say honestly how it ended.

use std::{pin::pin, sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, ToolDispatched, ToolStarted};
use keelwork_core::message::{ToolCall, ToolResult, ToolStatus};
use keelwork_core::tool::{Effect, Tool, ToolContext, ToolError, ToolOutput};
use keelwork_core::{CancelReason, Cancellation, Result, SecretSource, catch_panic, state::OpenCall};
use keelwork_support::redaction::redact;
use serde_json::Value;
use tokio::time::timeout;
use tracing::Instrument;

use crate::{check::Job, gate::TurnGate, output};

/// How long a `once` call that was told to stop has to say how it ended, before it is unknown.
const GRACE: Duration = Duration::from_millis(250);

/// A call's result, or why it is left open to be run on resume.
type Answer = Result<ToolResult, CancelReason>;

/// Tells a tool's other threads to stop, however the call is given up.
struct StopOnDrop(Cancellation);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.cancel(CancelReason::Requested);
    }
}

impl TurnGate<'_> {
    pub(crate) async fn perform(&self, job: Job<'_>) -> Result<Answer> {
        let span = self.open_span(&job);
        let answer = match job {
            Job::Run { call, tool, arguments } => self.dispatch(call, tool, arguments).instrument(span.clone()).await,
            Job::Decline { call, why } => self.withdraw_approval(call).map(|()| Ok(why.into_result(call))),
        };
        let secrets = self.hooks::<dyn SecretSource>();
        let limit = self.gate.options.max_result_bytes;
        let answer = answer.map(|answer| answer.map(|result| output::clean(result, &secrets, limit)));
        self.close_span(span, &answer);
        answer
    }

    /// `text` as it may be stored.
    pub(crate) fn clean(&self, text: String) -> String {
        output::clean_text(text, &self.hooks::<dyn SecretSource>(), self.gate.options.max_result_bytes)
    }

    async fn dispatch(&self, open: &OpenCall, tool: &Tool, arguments: Arc<Value>) -> Result<Answer> {
        let turn = self.turn;
        let call = &open.call;
        let effect = tool.rules().effect;
        if let Some(reason) = turn.info().cancellation.reason() {
            return Ok(Err(reason));
        }
        let key = open.idempotency_key(turn.info().incarnation);
        let rewritten = (arguments != call.arguments).then(|| arguments.clone());
        if effect != Effect::ReadOnly || rewritten.is_some() {
            let mut dispatched = ToolDispatched::new(call, effect, key.clone());
            dispatched.arguments = rewritten;
            turn.append(EventBody::ToolDispatched(dispatched))?;
        }
        if effect != Effect::ReadOnly {
            turn.flush().await?;
            if let Some(reason) = turn.info().cancellation.reason() {
                // The journal says that it may have run, and only we know that it did not.
                return Ok(if open.may_have_acted() { Err(reason) } else { Ok(ToolResult::cancelled(call)) });
            }
        }
        turn.emit(EventBody::ToolStarted(ToolStarted::new(call.id.clone(), call.name.clone())));
        let secrets = self.hooks::<dyn SecretSource>();
        let context = ToolContext::new(turn.clone(), call.id.clone(), key, move |text| redact(&secrets, text));
        let mut answer = self.supervise(call, tool, &arguments, context).await;
        if let Ok(result) = &mut answer {
            result.untrusted = tool.rules().untrusted;
        }
        Ok(answer)
    }

    async fn supervise(&self, call: &ToolCall, tool: &Tool, arguments: &Value, context: ToolContext) -> Answer {
        let effect = tool.rules().effect;
        let limit = self.gate.timeout_of(tool);
        let stop = StopOnDrop(context.cancellation().clone());
        let mut running = pin!(async {
            let finished = catch_panic(async { tool.invoke(arguments, context).await }).await;
            finished.unwrap_or_else(|| Err("the tool panicked".into()))
        });
        let (reason, cause) = tokio::select! {
            biased;
            finished = &mut running => return Ok(result(call, effect, finished)),
            reason = self.turn.info().cancellation.cancelled() => {
                stop.0.cancel(reason);
                if effect != Effect::Once {
                    return Err(reason);
                }
                (reason, "the turn was stopped while the call ran".to_owned())
            }
            () = tokio::time::sleep(limit) => (CancelReason::Deadline, format!("it timed out after {limit:?}")),
        };
        stop.0.cancel(reason);
        let late = if effect == Effect::Once { timeout(GRACE, running).await.ok() } else { None };
        Ok(result(call, effect, late.unwrap_or_else(|| Err(cause.into()))))
    }
}

fn result(call: &ToolCall, effect: Effect, finished: Result<ToolOutput, ToolError>) -> ToolResult {
    match finished {
        Ok(output) => {
            let mut result = ToolResult::new(call, ToolStatus::Ok, output.parts);
            result.details = output.details.map(Arc::new);
            result.keep = output.keep;
            result
        }
        Err(error) if error.is_unknown_for(effect) => ToolResult::unknown(call, error.message()),
        Err(error) => ToolResult::new(call, ToolStatus::Error, format!("Error: {error}")),
    }
}
