//! A request as plain turns of text, which any chat template can take.
//!
//! Calls are written in the form that SmolLM2 was trained on. A small model's success swings with this wording, so run
//! `evals/files.toml` after any change.

use keelwork_core::message::{MessageBody, Part, Parts, ToolCall, ToolStatus};
use keelwork_core::model::{ModelRequest, ToolChoice};
use keelwork_core::tool::ToolDefinition;
use serde_json::{Value, json};

use crate::LocalOptions;

pub(super) const OPEN_CALLS: &str = "<tool_call>";
pub(super) const CLOSE_CALLS: &str = "</tool_call>";

/// A longer question is not repeated after a result.
const MAX_REPEATED_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    System,
    User,
    Assistant,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

#[derive(Debug)]
pub(super) struct Turn {
    pub(super) role: Role,
    pub(super) text: String,
}

/// The tools that the model is told of. It is not tempted with those that it may not call.
pub(super) fn offered(request: &ModelRequest) -> &[ToolDefinition] {
    if request.settings.tool_choice == Some(ToolChoice::None) { &[] } else { &request.tools }
}

/// Speakers alternate, since many templates insist on it. Results are the user's.
pub(super) fn turns(request: &ModelRequest, takes_system: bool, options: &LocalOptions) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    let mut say = |role, text: String| match turns.last_mut() {
        Some(last) if last.role == role => last.text.extend(["\n\n", &text]),
        _ => turns.push(Turn { role, text }),
    };
    let system = system(&request.system, offered(request), options);
    if !system.is_empty() {
        say(if takes_system { Role::System } else { Role::User }, system);
    }
    let must_call = matches!(request.settings.tool_choice, Some(ToolChoice::Tool(_) | ToolChoice::Required));
    let asks_for_answer = options.ask_for_short_answer && !must_call && request.output_schema.is_none();
    let mut question = String::new();
    let mut any_failed = false;
    for (place, message) in request.messages.iter().enumerate() {
        let text = readable(message.parts());
        match message.body() {
            MessageBody::User(_) => {
                question.clone_from(&text);
                say(Role::User, text);
            }
            MessageBody::Assistant(reply) => say(Role::Assistant, text + &calls(&reply.parts)),
            MessageBody::Tool(result) => {
                let failed = result.status != ToolStatus::Ok;
                any_failed |= failed;
                say(Role::User, format!("{}:\n{text}", if failed { "Error" } else { "Result" }));
                if !request.messages.get(place + 1).is_some_and(|next| matches!(next.body(), MessageBody::Tool(_))) {
                    // Told to answer from an error, it makes an answer up.
                    if asks_for_answer && !any_failed {
                        say(Role::User, reminder(&question));
                    }
                    any_failed = false;
                }
            }
        }
    }
    turns
}

/// After a long result, a small model has forgotten what it was asked.
fn reminder(question: &str) -> String {
    let repeated = if question.len() <= MAX_REPEATED_BYTES { question } else { "" };
    format!("From this result, answer in one sentence. {repeated}").trim_end().to_owned()
}

fn system(own: &str, tools: &[ToolDefinition], options: &LocalOptions) -> String {
    if tools.is_empty() {
        return own.to_owned();
    }
    let own = if own.is_empty() { "You are a helpful assistant." } else { own };
    let describe = |tool: &ToolDefinition| {
        let name = json!(tool.name());
        let description = json!(tool.description());
        let mut parameters = tool.parameters().clone();
        if !options.describe_optional_parameters {
            keep_required(&mut parameters);
        }
        format!(r#"{{"name": {name}, "description": {description}, "parameters": {}}}"#, spaced(&parameters))
    };
    let tools = list(tools.iter().map(describe));
    let example = call(&ToolCall::new("", "function_name", json!({"parameter": "value"})));
    format!(
        "{own}\n\nYou can call these functions:\n<tools>[{tools}]</tools>\n\n\
         Copy argument values exactly as the user wrote them.\n\
         To call a function, reply in exactly this format, with no other text:\n{OPEN_CALLS}[{example}]{CLOSE_CALLS}"
    )
}

/// Drops the optional properties of `schema`, unless it has no others.
fn keep_required(schema: &mut Value) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    if let Some(Value::Object(properties)) = schema.get_mut("properties").filter(|_| !required.is_empty()) {
        properties.retain(|name, _| required.iter().any(|it| it == name));
    }
}

fn readable(parts: &Parts) -> String {
    let each = parts.iter().map(|part| match part {
        Part::Text(text) => text.text.clone(),
        Part::Media(media) => media.quoted_text().unwrap_or_else(|| media.label()),
        Part::Reasoning(_) | Part::ToolCall(_) | Part::Opaque(_) => String::new(),
    });
    each.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

fn calls(parts: &Parts) -> String {
    match list(parts.calls().map(call)) {
        none if none.is_empty() => none,
        calls => format!("{OPEN_CALLS}[{calls}]{CLOSE_CALLS}"),
    }
}

/// All of a call of the tool `name` that comes before its arguments.
pub(super) fn call_start(name: &str) -> String {
    format!(r#"{{"name": {}, "arguments": "#, json!(name))
}

fn call(call: &ToolCall) -> String {
    format!("{}{}}}", call_start(&call.name), spaced(&call.arguments))
}

/// JSON with the spaces that models have mostly seen, and that the grammar makes them write.
fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", list(items.iter().map(spaced))),
        Value::Object(fields) => {
            format!("{{{}}}", list(fields.iter().map(|(key, value)| format!("{}: {}", json!(key), spaced(value)))))
        }
        plain => plain.to_string(),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use keelwork_core::message::{AssistantMessage, Message, ToolResult};

    use super::*;

    const ASKED: &str = "Result:\nx\n\nFrom this result, answer in one sentence. Why?";

    /// A question, and for each of `steps` a reply whose calls ended so.
    fn after(steps: &[&[ToolStatus]]) -> ModelRequest {
        let call = ToolCall::new("id", "read", json!({}));
        let mut messages = vec![Message::user("Why?")];
        for statuses in steps {
            let parts: Parts = statuses.iter().map(|_| Part::ToolCall(call.clone())).collect();
            messages.push(AssistantMessage::new("model", parts).into());
            messages.extend(statuses.iter().map(|status| Message::from(ToolResult::new(&call, *status, "x"))));
        }
        ModelRequest::new(messages)
    }

    fn last_turn(request: &ModelRequest, options: &LocalOptions) -> String {
        turns(request, true, options).pop().unwrap().text
    }

    #[test]
    fn an_answer_is_not_asked_from_an_error() {
        let last = |steps: &[&[ToolStatus]]| last_turn(&after(steps), &LocalOptions::default());
        assert_eq!(last(&[&[ToolStatus::Ok]]), ASKED);
        assert_eq!(last(&[&[ToolStatus::Error, ToolStatus::Ok]]), "Error:\nx\n\nResult:\nx");
        assert_eq!(last(&[&[ToolStatus::Refused], &[ToolStatus::Ok]]), ASKED);
    }

    #[test]
    fn an_answer_is_not_asked_for_under_a_forced_call_or_a_schema_or_against_the_option() {
        let [mut forced, mut typed, plain] = [(); 3].map(|()| after(&[&[ToolStatus::Ok]]));
        forced.settings.tool_choice = Some(ToolChoice::Required);
        typed.output_schema = Some(json!({"type": "object"}).into());
        for (request, ask_for_short_answer) in [(forced, true), (typed, true), (plain, false)] {
            let options = LocalOptions { ask_for_short_answer, ..LocalOptions::default() };
            assert_eq!(last_turn(&request, &options), "Result:\nx");
        }
    }
}
