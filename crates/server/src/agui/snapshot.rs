//! A conversation as AG-UI's messages.

use keelwork_core::message::{MediaKind, Part, ToolStatus};
use serde_json::{Value, json};

use crate::chat::{CallView, Entry, FileLinks, ReplyView, Said, TurnView};

pub(super) fn messages(turns: &[TurnView], links: &FileLinks) -> Vec<Value> {
    let mut messages = Vec::new();
    for turn in turns {
        messages.extend(turn.message.as_ref().map(|said| user_message(&turn.message_id, said, links)));
        for entry in &turn.entries {
            match entry {
                Entry::Steering(said) => messages.push(user_message(&said.steering_id(), said, links)),
                Entry::Reply(reply) => messages.extend(reply_messages(reply)),
            }
        }
        if let Some(reply) = messages.last_mut().filter(|last| last["role"] == "assistant" && !turn.entries.is_empty())
        {
            reply["metadata"] = json!({ "outcome": turn.outcome });
        }
    }
    messages
}

pub(super) fn reasoning_id(reply: &str) -> String {
    format!("{reply}-reasoning")
}

pub(super) fn result_id(call: &str) -> String {
    format!("result-{call}")
}

fn user_message(id: &str, said: &Said, links: &FileLinks) -> Value {
    let content_of = |part: &Part| match part {
        Part::Text(text) => Some(json!({ "type": "text", "text": text.text })),
        Part::Media(file) => {
            let kind = match file.kind() {
                MediaKind::Image => "image",
                MediaKind::Audio => "audio",
                MediaKind::Pdf | MediaKind::Text => "document",
            };
            let source = json!({ "type": "url", "value": links.of(said, file), "mimeType": file.media_type() });
            Some(json!({ "type": kind, "source": source, "metadata": { "filename": file.name() } }))
        }
        Part::Reasoning(_) | Part::ToolCall(_) | Part::Opaque(_) => None,
    };
    let has_files = said.parts.media().next().is_some();
    let content = if has_files { said.parts.iter().filter_map(content_of).collect() } else { json!(said.parts.text()) };
    json!({ "id": id, "role": "user", "content": content })
}

fn reply_messages(reply: &ReplyView) -> Vec<Value> {
    let mut messages = Vec::new();
    if !reply.reasoning.is_empty() {
        messages.push(json!({ "id": reasoning_id(&reply.id), "role": "reasoning", "content": reply.reasoning }));
    }
    let mut message = json!({ "id": reply.id, "role": "assistant" });
    if !reply.text.is_empty() || reply.calls.is_empty() {
        message["content"] = json!(reply.text);
    }
    if !reply.calls.is_empty() {
        message["toolCalls"] = reply.calls.iter().map(tool_call).collect();
    }
    messages.push(message);
    messages.extend(reply.calls.iter().filter_map(tool_message));
    messages
}

fn tool_call(CallView { call, .. }: &CallView) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.tool, "arguments": call.arguments.to_string() } })
}

fn tool_message(view: &CallView) -> Option<Value> {
    let result = &view.result.as_ref()?.result;
    let text = result.parts.text();
    let mut message =
        json!({ "id": result_id(result.call.as_str()), "role": "tool", "toolCallId": result.call, "content": text });
    if !matches!(result.status, ToolStatus::Ok | ToolStatus::Pending) {
        message["error"] = json!(text);
    }
    Some(message)
}
