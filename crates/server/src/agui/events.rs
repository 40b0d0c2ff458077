//! The events of AG-UI that the server sends.

use std::sync::Arc;

use keelwork_core::{CallId, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use crate::chat::Prompt;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
pub(super) enum AgUi {
    RunStarted { thread_id: String, run_id: String },
    RunFinished { thread_id: String, run_id: String, outcome: RunOutcome },
    RunError { message: String, code: String },
    MessagesSnapshot { messages: Vec<Value> },
    StateSnapshot { snapshot: Value },
    TextMessageStart { message_id: String, role: &'static str },
    TextMessageContent { message_id: String, delta: String },
    TextMessageEnd { message_id: String },
    ReasoningStart { message_id: String },
    ReasoningMessageStart { message_id: String, role: &'static str },
    ReasoningMessageContent { message_id: String, delta: String },
    ReasoningMessageEnd { message_id: String },
    ReasoningEnd { message_id: String },
    ToolCallStart { tool_call_id: CallId, tool_call_name: Arc<str>, parent_message_id: String },
    ToolCallArgs { tool_call_id: CallId, delta: String },
    ToolCallEnd { tool_call_id: CallId },
    ToolCallResult { message_id: String, tool_call_id: CallId, content: String },
    Custom { name: String, value: Value },
}

impl AgUi {
    pub(super) fn custom(name: &str, value: impl Serialize) -> Self {
        Self::Custom { name: name.to_owned(), value: json!(value) }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(super) enum RunOutcome {
    Success {
        /// The calls that the page is to run.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pending_tool_call_ids: Vec<CallId>,
    },
    Cancelled,
    Interrupt {
        interrupts: Vec<Interrupt>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Interrupt {
    id: String,
    reason: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    response_schema: Value,
    metadata: Value,
}

impl RunOutcome {
    /// The outcome of a run that leaves the page with these `prompts`.
    pub(super) fn asking(prompts: Vec<Prompt>) -> Self {
        let mut interrupts = Vec::new();
        let mut pending_tool_call_ids = Vec::new();
        for prompt in prompts {
            match prompt {
                Prompt::Client(call) => pending_tool_call_ids.push(call.id),
                Prompt::Approval { request, is_call_shown } => interrupts.push(Interrupt {
                    id: request.approval.to_string(),
                    reason: "tool_call",
                    message: request.reason.clone(),
                    tool_call_id: is_call_shown.then(|| request.call.clone()),
                    expires_at: Some(request.expires_at),
                    response_schema: decision_schema(),
                    // A hook may have changed the arguments from those of the call.
                    metadata: json!({ "tool": request.tool, "arguments": request.arguments }),
                }),
                Prompt::Question { wait, question, options } => interrupts.push(Interrupt {
                    id: wait.wait.to_string(),
                    reason: "input_required",
                    message: question,
                    tool_call_id: None,
                    expires_at: wait.expires_at,
                    response_schema: wait.schema.as_deref().cloned().unwrap_or_else(|| json!({})),
                    metadata: json!({ "options": options }),
                }),
            }
        }
        if interrupts.is_empty() { Self::Success { pending_tool_call_ids } } else { Self::Interrupt { interrupts } }
    }
}

fn decision_schema() -> Value {
    let properties = json!({ "approved": { "type": "boolean" }, "comment": { "type": "string" }, "arguments": { "type": "object" } });
    json!({ "type": "object", "properties": properties, "required": ["approved"] })
}
