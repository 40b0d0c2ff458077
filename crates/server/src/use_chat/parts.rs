//! What the stream and the stored messages write alike.

use std::sync::Arc;

use keelwork_core::event::{ApprovalRequested, Wait};
use keelwork_core::message::{Part, ToolResult, ToolStatus};
use keelwork_core::{TurnNumber, hosted::Citation};
use serde_json::{Value, json};

use crate::chat::{Call, Conclusion, Ending, FileLinks, Said};

/// The tool that a question appears as.
const QUESTION: &str = "question";

/// All the replies of a turn are one message.
pub(super) fn message_id(turn: TurnNumber) -> String {
    format!("reply-{turn}")
}

pub(super) fn of_user(said: &Said, links: &FileLinks) -> Vec<Value> {
    let part_of = |part: &Part| match part {
        Part::Text(text) => Some(json!({ "type": "text", "text": text.text })),
        Part::Media(file) => {
            let mut part = json!({ "type": "file", "mediaType": file.media_type(), "url": links.of(said, file) });
            if let Some(name) = file.name() {
                part["filename"] = name.into();
            }
            Some(part)
        }
        Part::Reasoning(_) | Part::ToolCall(_) | Part::Opaque(_) => None,
    };
    said.parts.iter().filter_map(part_of).collect()
}

pub(super) fn steering(said: &Said, links: &FileLinks) -> Value {
    json!({ "type": "data-steering", "id": said.steering_id(), "data": { "parts": of_user(said, links) } })
}

pub(super) fn source(citation: &Citation) -> Value {
    json!({ "type": "source-url", "sourceId": citation.url, "url": citation.url, "title": citation.title })
}

/// A tool's output, or the text of its failure. A result that is a JSON object or list is given as that.
pub(super) fn output(result: &ToolResult) -> Result<Value, String> {
    let text = result.parts.text().into_owned();
    match result.status {
        ToolStatus::Ok | ToolStatus::Pending => {
            let structured =
                serde_json::from_str(&text).ok().filter(|value: &Value| value.is_object() || value.is_array());
            Ok(structured.unwrap_or(text.into()))
        }
        ToolStatus::Error | ToolStatus::Refused | ToolStatus::Cancelled | ToolStatus::Unknown => Err(text),
    }
}

/// The call as it would run, since a hook may have changed the model's arguments.
pub(super) fn call_to_approve(request: &ApprovalRequested) -> Call {
    Call { id: request.call.clone(), tool: request.tool.clone(), arguments: request.arguments.clone() }
}

/// A question as a tool that the page answers. Its id is the wait's, since one call can ask several.
pub(super) fn question(wait: &Wait, question: &str, options: &[String]) -> Call {
    let arguments = json!({ "question": question, "options": options, "schema": wait.schema });
    Call { id: wait.wait.as_str().into(), tool: QUESTION.into(), arguments: Arc::new(arguments) }
}

/// A message's `metadata`. Every member is always there, since a client merges it into what it had.
pub(super) fn metadata(ending: &Ending) -> Value {
    let (outcome, limit, error) = match &ending.conclusion {
        Conclusion::Completed => ("completed", None, None),
        Conclusion::Suspended => ("suspended", None, None),
        Conclusion::Cancelled => ("cancelled", None, None),
        Conclusion::Limited(limit) => ("partial", Some(limit), None),
        Conclusion::Failed(error) => ("failed", None, Some(error)),
    };
    json!({
        "outcome": outcome,
        "limit": limit,
        "error": error,
        "usage": ending.usage,
        "cost_usd": ending.cost_usd,
        "warnings": ending.warnings,
        "waiting": ending.waiting,
    })
}
