//! Requests for tests to send, and an observer that keeps what it hears.

use keelwork_core::message::{AssistantMessage, Image, Message, Part, ToolResult, ToolStatus};
use keelwork_core::model::{DeltaKind, ModelObserver, ModelRequest, ModelRetry};
use keelwork_core::tool::ToolDefinition;
use serde_json::json;

pub(crate) fn hello() -> ModelRequest {
    ModelRequest::new([Message::user("Hello")])
}

/// A request that offers the tools `read` and `ls`.
pub(crate) fn with_tools() -> ModelRequest {
    let mut request = hello();
    let path = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    request.system = "Be brief.".into();
    request.tools = [
        ToolDefinition::new("read", "Read a file", path),
        ToolDefinition::new("ls", "List", json!({"type": "object"})),
    ]
    .into();
    request
}

/// Adds `reply` as it comes back from a journal, then a result for each call, or else a user's next message.
pub(crate) fn continue_with(request: &mut ModelRequest, reply: &AssistantMessage) {
    let stored = serde_json::to_string(reply).unwrap();
    request.messages.push(serde_json::from_str::<AssistantMessage>(&stored).unwrap());
    reply.parts.calls().for_each(|call| request.messages.push(ToolResult::new(call, ToolStatus::Ok, "done")));
    if reply.parts.calls().next().is_none() {
        request.messages.push(Message::user("Go on"));
    }
}

#[derive(Default)]
pub(crate) struct Heard {
    pub text: String,
    pub reasoning: String,
    /// The id of a call, its tool, and a piece of its arguments.
    pub arguments: Vec<[String; 3]>,
    pub retries: Vec<ModelRetry>,
}

impl ModelObserver for Heard {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        if kind == DeltaKind::Text { &mut self.text } else { &mut self.reasoning }.push_str(text);
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        self.arguments.push([call, tool, text].map(Into::into));
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.arguments.clear();
        self.text.clear();
        self.reasoning.clear();
        self.retries.push(retry);
    }
}

/// The header of a PNG of 3 by 2 pixels, which is all that is ever decoded.
pub(crate) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x03\0\0\0\x02\x08\x06\0\0\0";
pub(crate) const PNG_BASE64: &str = "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAYAAAA=";

pub(crate) fn picture() -> Part {
    Part::from(Image::new(PNG).unwrap())
}
