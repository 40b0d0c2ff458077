//! A turn's events as AG-UI's.

use std::sync::Arc;

use keelwork_core::event::{ApprovalRequested, Event, EventBody, TurnStatus};
use keelwork_core::message::{AssistantMessage, Finish};
use keelwork_core::{ApprovalId, CallId, Error, Result, Timestamp, Unique, turn::Outcome};
use serde::Serialize;
use serde_json::{Value, json};

use crate::run::Progress;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
pub(super) enum AgUi {
    RunStarted { thread_id: String, run_id: String },
    RunFinished { thread_id: String, run_id: String, outcome: RunOutcome },
    RunError { message: String, code: String },
    TextMessageStart { message_id: Unique, role: &'static str },
    TextMessageContent { message_id: Unique, delta: String },
    TextMessageEnd { message_id: Unique },
    ToolCallStart { tool_call_id: CallId, tool_call_name: Arc<str>, parent_message_id: Unique },
    ToolCallArgs { tool_call_id: CallId, delta: String },
    ToolCallEnd { tool_call_id: CallId },
    ToolCallResult { message_id: Unique, tool_call_id: CallId, content: String },
    Custom { name: String, value: Value },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum RunOutcome {
    Success,
    Cancelled,
    Interrupt { interrupts: Vec<Interrupt> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Interrupt {
    id: ApprovalId,
    reason: &'static str,
    message: String,
    tool_call_id: CallId,
    expires_at: Timestamp,
    response_schema: Value,
    /// The arguments that are approved, which a hook may have changed from those of the call.
    metadata: Value,
}

impl From<&Arc<ApprovalRequested>> for Interrupt {
    fn from(request: &Arc<ApprovalRequested>) -> Self {
        let properties = json!({ "approved": { "type": "boolean" }, "comment": { "type": "string" } });
        Self {
            id: request.approval.clone(),
            reason: "tool_call",
            message: request.reason.clone(),
            tool_call_id: request.call.clone(),
            expires_at: request.expires_at,
            response_schema: json!({ "type": "object", "properties": properties, "required": ["approved"] }),
            metadata: json!({ "tool": request.tool, "arguments": request.arguments }),
        }
    }
}

/// The state of one run.
pub(super) struct Translator {
    thread_id: String,
    run_id: String,
    /// The message that is being streamed, and its text so far.
    open: Option<(Unique, String)>,
    /// Whether deltas were lost, so that the rest must come from the stored message. A run may join its turn in
    /// mid-reply, so they count as lost until it sees a turn or a step begin.
    has_lagged: bool,
    has_replied: bool,
    /// The last message, if it is a finished reply with no calls. A note that follows sends it back to the model.
    answer: Option<Unique>,
    told: Vec<AgUi>,
}

impl Translator {
    pub(super) fn new(thread_id: String, run_id: String) -> Self {
        Self { thread_id, run_id, open: None, has_lagged: true, has_replied: false, answer: None, told: Vec::new() }
    }

    pub(super) fn start(&self) -> AgUi {
        AgUi::RunStarted { thread_id: self.thread_id.clone(), run_id: self.run_id.clone() }
    }

    pub(super) fn tell(&mut self, progress: Progress) -> Vec<AgUi> {
        match progress {
            Progress::Event(event) => self.event(&event),
            Progress::Ended(ending) => self.end(*ending),
        }
        std::mem::take(&mut self.told)
    }

    fn event(&mut self, event: &Event) {
        match &event.body {
            EventBody::Delta(_) if !self.has_lagged => self.write(event.text_delta().unwrap_or_default()),
            EventBody::TurnStarted(_) | EventBody::StepStarted(_) => self.has_lagged = false,
            EventBody::Lagged(_) => self.has_lagged = true,
            EventBody::ModelRetry(_) => {
                let broken = self.close();
                self.withdraw(broken);
            }
            EventBody::UserMessage(message) => {
                let sent_back = self.answer.take().filter(|_| message.is_note() && message.entry.is_none());
                self.withdraw(sent_back);
            }
            EventBody::AssistantMessage(message) => self.reply(message),
            EventBody::ToolResult(result) => self.told.push(AgUi::ToolCallResult {
                message_id: Unique::random(),
                tool_call_id: result.call.clone(),
                content: result.parts.text().into_owned(),
            }),
            EventBody::Custom(custom) => {
                self.told.push(AgUi::Custom { name: custom.kind().into(), value: json!(custom) })
            }
            _ => {}
        }
    }

    fn reply(&mut self, message: &AssistantMessage) {
        let text = message.parts.text();
        let rest = text.strip_prefix(self.open.as_ref().map_or("", |(_, written)| written));
        if rest.is_none() {
            self.close();
        }
        self.write(rest.unwrap_or(&text));
        let written = self.close();
        let parent_message_id = written.unwrap_or_else(Unique::random);
        self.answer = written.filter(|_| message.finish == Finish::Stop);
        self.has_lagged = false;
        self.has_replied = true;
        for call in message.parts.calls() {
            let id = || call.id.clone();
            self.told.extend([
                AgUi::ToolCallStart { tool_call_id: id(), tool_call_name: call.name.clone(), parent_message_id },
                AgUi::ToolCallArgs { tool_call_id: id(), delta: call.arguments.to_string() },
                AgUi::ToolCallEnd { tool_call_id: id() },
            ]);
        }
    }

    /// AG-UI cannot take a message back, so the client is told which one to hide.
    fn withdraw(&mut self, message: Option<Unique>) {
        self.told
            .extend(message.map(|id| AgUi::Custom { name: "withdrawn".into(), value: json!({ "messageId": id }) }));
    }

    fn write(&mut self, delta: &str) {
        if delta.is_empty() {
            return;
        }
        let (message_id, written) = self.open.get_or_insert_with(|| {
            let message_id = Unique::random();
            self.told.push(AgUi::TextMessageStart { message_id, role: "assistant" });
            (message_id, String::new())
        });
        written.push_str(delta);
        self.told.push(AgUi::TextMessageContent { message_id: *message_id, delta: delta.into() });
    }

    fn close(&mut self) -> Option<Unique> {
        let (message_id, _) = self.open.take()?;
        self.told.push(AgUi::TextMessageEnd { message_id });
        Some(message_id)
    }

    fn end(&mut self, ending: Result<Outcome>) {
        self.close();
        let warnings = ending.iter().flat_map(|outcome| &outcome.warnings);
        self.told.extend(warnings.map(|warning| AgUi::Custom { name: "warning".into(), value: json!(warning) }));
        let waits = ending.iter().filter(|outcome| outcome.approvals.is_empty()).flat_map(|outcome| &outcome.waits);
        let waits = waits.map(|wait| json!({ "wait": wait.wait, "kind": wait.kind.name() }));
        self.told.extend(waits.map(|value| AgUi::Custom { name: "waiting".into(), value }));
        let outcome = ending.and_then(|outcome| match (outcome.status, outcome.error) {
            (TurnStatus::Cancelled, _) => Ok(RunOutcome::Cancelled),
            (_, Some(error)) => Err(error),
            _ if !outcome.approvals.is_empty() => {
                Ok(RunOutcome::Interrupt { interrupts: outcome.approvals.iter().map(Interrupt::from).collect() })
            }
            _ => {
                // A repeated request runs nothing, and gets the stored reply.
                if !self.has_replied {
                    self.write(&outcome.reply);
                    self.close();
                }
                // AG-UI has no outcome between success and error.
                outcome.limit.map_or(Ok(RunOutcome::Success), |limit| {
                    let message = format!("the turn stopped early at its limit `{limit}`; send a message to go on");
                    Err(Error::new("turn.partial", message))
                })
            }
        });
        self.told.push(match outcome {
            Ok(outcome) => {
                AgUi::RunFinished { thread_id: self.thread_id.clone(), run_id: self.run_id.clone(), outcome }
            }
            Err(error) => AgUi::RunError { message: error.message().into(), code: error.code().into() },
        });
    }
}
