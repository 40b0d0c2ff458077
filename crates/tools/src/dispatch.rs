//! Running one call: record, run, and say honestly how it ended.

use std::{pin::pin, sync::Arc, time::Duration};

use keelwork_core::event::{EventBody, ToolDispatched, ToolStarted};
use keelwork_core::guardrail::Subject;
use keelwork_core::message::{ToolCall, ToolResult, ToolStatus};
use keelwork_core::tool::{AgentAction, Effect, Tool, ToolContext, ToolError, ToolOutput};
use keelwork_core::{CancelReason, Cancellation, Result, catch_panic, state::OpenCall};
use keelwork_support::{guardrail::Guardrails, redaction::redact};
use serde_json::Value;
use tokio::{sync::mpsc::Sender, time::timeout};
use tracing::Instrument;

use crate::{check::Job, gate::TurnGate, output};

/// How long a `once` call that was told to stop has to say how it ended, before it is unknown.
pub(crate) const GRACE: Duration = Duration::from_millis(250);

/// How work on one call stopped.
pub(crate) enum Answer {
    Done(ToolResult),
    /// It has opened a wait.
    Waits,
    /// The turn's signal fired, and the call is left open to be run on resume.
    Stopped(CancelReason),
}

/// Tells a tool's other threads to stop, however the call is given up.
pub(crate) struct StopOnDrop(pub(crate) Cancellation);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.cancel(CancelReason::Requested);
    }
}

impl TurnGate<'_> {
    pub(crate) async fn perform(&self, job: Job<'_>) -> Result<Answer> {
        let span = self.open_span(&job);
        let answer = match job {
            Job::Run { call, tool, arguments } => match Guardrails::of(self.turn, Subject::Result) {
                Some(guardrails) => {
                    Box::pin(self.dispatch_guarded(call, tool, arguments, guardrails)).instrument(span.clone()).await
                }
                None => self.dispatch(call, tool, arguments, None).instrument(span.clone()).await,
            },
            Job::Decline { call, why } => self.withdraw_approval(call).map(|()| Answer::Done(why.into_result(call))),
        };
        let limit = self.gate.options.max_result_bytes;
        let answer = answer.map(|answer| match answer {
            Answer::Done(result) => Answer::Done(output::clean(result, self.secrets(), limit)),
            open @ (Answer::Waits | Answer::Stopped(_)) => open,
        });
        self.close_span(span, &answer);
        answer
    }

    /// `text` as it may be stored.
    pub(crate) fn clean(&self, text: String) -> String {
        output::clean_text(text, self.secrets(), self.gate.options.max_result_bytes)
    }

    pub(crate) fn context_of(&self, open: &OpenCall) -> ToolContext {
        let secrets = self.secrets().clone();
        let key = open.idempotency_key(self.turn.info().incarnation);
        ToolContext::new(self.turn.clone(), open.call.id.clone(), key, move |text| redact(&secrets, text))
    }

    /// With a `progress` queue, the tool's progress goes there and is not shown.
    pub(crate) async fn dispatch(
        &self,
        open: &OpenCall,
        tool: &Tool,
        arguments: Arc<Value>,
        progress: Option<Sender<String>>,
    ) -> Result<Answer> {
        let turn = self.turn;
        let call = &open.call;
        let effect = tool.rules().effect;
        let is_durable = tool.rules().is_durable;
        if let Some(reason) = turn.info().cancellation.reason() {
            return Ok(Answer::Stopped(reason));
        }
        let rewritten = (arguments != call.arguments).then(|| arguments.clone());
        let is_recorded = is_durable && open.dispatch.as_ref().is_some_and(|it| it.durable && it.effect == effect);
        if !is_recorded && (effect != Effect::ReadOnly || rewritten.is_some() || is_durable) {
            let mut dispatched = ToolDispatched::new(call, effect, open.idempotency_key(turn.info().incarnation));
            dispatched.arguments = rewritten;
            dispatched.durable = is_durable;
            turn.append(EventBody::ToolDispatched(dispatched))?;
        }
        // A durable tool's steps wait for their own commits.
        if effect != Effect::ReadOnly && !is_durable {
            turn.flush().await?;
            if let Some(reason) = turn.info().cancellation.reason() {
                // The journal says that it may have run, and only we know that it did not.
                let stays_open = open.may_have_acted();
                return Ok(if stays_open {
                    Answer::Stopped(reason)
                } else {
                    Answer::Done(ToolResult::cancelled(call))
                });
            }
        }
        turn.emit(EventBody::ToolStarted(ToolStarted::new(call.id.clone(), call.name.clone())));
        let delegate = match &tool.rules().agent_action {
            Some(AgentAction::Delegate(agent)) => Some(agent),
            Some(AgentAction::HandOff(_) | AgentAction::HandBack) | None => None,
        };
        let context = || progress.clone().into_iter().fold(self.context_of(open), ToolContext::with_progress_queue);
        let mut answer = if let Some(agent) = open.delegated.as_ref().map(|begun| &begun.agent).or(delegate) {
            Box::pin(self.delegate(open, agent, &arguments)).await?
        } else if is_durable {
            Box::pin(self.run_flow(open, tool, &arguments, context)).await?
        } else {
            self.supervise(call, tool, &arguments, context()).await?
        };
        if let Answer::Done(result) = &mut answer {
            result.untrusted |= tool.rules().untrusted;
            self.tell_of_edit(open, result);
        }
        Ok(answer)
    }

    async fn supervise(&self, call: &ToolCall, tool: &Tool, arguments: &Value, context: ToolContext) -> Result<Answer> {
        let effect = tool.rules().effect;
        let limit = self.gate.timeout_of(tool);
        let stop = StopOnDrop(context.cancellation().clone());
        let mut running = pin!(async {
            let finished = catch_panic(async { tool.invoke(arguments, context).await }).await;
            finished.unwrap_or_else(|| Err(ToolError::unknown("the tool panicked")))
        });
        let (reason, cause) = tokio::select! {
            biased;
            finished = &mut running => {
                let question = finished.as_ref().err().and_then(ToolError::question);
                let waits = question.map_or(Ok(false), |question| self.ask_question(call, tool, question))?;
                return Ok(if waits { Answer::Waits } else { Answer::Done(result(call, effect, finished)) });
            }
            reason = self.turn.info().cancellation.cancelled() => {
                stop.0.cancel(reason);
                if effect != Effect::Once {
                    return Ok(Answer::Stopped(reason));
                }
                (reason, "the turn was stopped while the call ran".to_owned())
            }
            () = tokio::time::sleep(limit) => (CancelReason::Deadline, format!("it timed out after {limit:?}")),
        };
        stop.0.cancel(reason);
        let late = if effect == Effect::Once { timeout(GRACE, running).await.ok() } else { None };
        Ok(Answer::Done(result(call, effect, late.unwrap_or_else(|| Err(ToolError::unknown(cause))))))
    }
}

pub(crate) fn succeeded(call: &ToolCall, output: ToolOutput) -> ToolResult {
    let mut result = ToolResult::new(call, ToolStatus::Ok, output.parts);
    result.details = output.details.map(Arc::new);
    result.keep = output.keep;
    result
}

fn result(call: &ToolCall, effect: Effect, finished: Result<ToolOutput, ToolError>) -> ToolResult {
    match finished {
        Ok(output) => succeeded(call, output),
        Err(error) if error.is_unknown_for(effect) => ToolResult::unknown(call, error.message()),
        Err(error) => ToolResult::new(call, ToolStatus::Error, format!("Error: {error}")),
    }
}
