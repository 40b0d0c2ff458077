//! OpenAI Responses: writing requests. Nothing is stored at the provider, so each request holds the whole conversation.

mod hosted;
mod read;

use keelwork_core::hosted::{HostedCall, HostedTools};
use keelwork_core::message::{AssistantMessage, MediaKind, MessageBody, Part};
use keelwork_core::model::{Effort, ToolChoice};
use keelwork_core::tool::ToolDefinition;
use serde_json::{Value, json};

use super::dialect::{Content, lines, pdf_name};
use super::request::has_cache_breakpoints;
use super::{Adjustment, Ask, Dialect, Draft, Fault, Fragment, Json, Layout, Pieces, Target, Wire, names, schema};

const MIN_OUTPUT_TOKENS: u32 = 16;
/// Models that do not reason, and refuse to be asked about it.
const WITHOUT_REASONING: [&str; 3] = ["gpt-3", "gpt-4", "chatgpt-"];

pub(super) struct Responses;

impl Wire for Responses {
    fn path(&self, _: &Target) -> String {
        "/responses".into()
    }

    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value {
        let can_reason = !WITHOUT_REASONING.iter().any(|name| target.id.starts_with(name));
        let effort = ask.effort.filter(|_| can_reason);
        let keeps_reasoning = can_reason && !ask.adjustments.has(&Adjustment::NoEncryptedReasoning);
        let reasoning = keeps_reasoning.then_some("reasoning.encrypted_content");
        let include: Vec<_> = reasoning.into_iter().chain(hosted::included(&ask.hosted_tools)).collect();
        let mut reasoning = Value::Null;
        if let Some(effort) = effort {
            reasoning["effort"] = effort.name().into();
        }
        if can_reason && ask.wants_reasoning_text {
            reasoning["summary"] = "auto".into();
        }
        json!({
            "model": target.id,
            "stream": target.streams(),
            "store": false,
            "include": (!include.is_empty()).then_some(include),
            "max_tool_calls": hosted::max_calls(&ask.hosted_tools),
            "max_output_tokens": ask.max_output_tokens.map(|tokens| tokens.max(MIN_OUTPUT_TOKENS)),
            "temperature": ask.temperature.filter(|_| effort.is_none_or(|effort| effort == Effort::None)),
            "reasoning": reasoning,
            "text": ask.format.as_ref().map(|format| json!({"format": format})),
            "tool_choice": ask.tool_choice.map(|choice| match choice {
                ToolChoice::None => json!("none"),
                ToolChoice::Required => json!("required"),
                ToolChoice::Tool(name) => json!({"type": "function", "name": names::tool(name)}),
                ToolChoice::Auto => json!("auto"),
            }),
        })
    }

    fn format(&self, schema: &Value) -> Option<Value> {
        let mut format = schema::openai_format(schema)?;
        format["type"] = "json_schema".into();
        Some(format)
    }

    fn tool(&self, tool: &ToolDefinition, strict: bool, out: &mut Json) {
        let (schema, is_strict) = schema::for_tool(tool, strict, schema::strict);
        out.raw(r#"{"type":"function","strict":"#)
            .value(&is_strict)
            .raw(r#","name":"#)
            .value(&names::tool(tool.name()));
        out.raw(r#","description":"#).value(tool.description());
        out.raw(r#","parameters":"#).value(&schema).raw("}");
    }

    fn hosted_tools(&self, tools: &HostedTools, out: &mut Json) {
        hosted::write_tools(tools, out);
    }

    fn hosted_call(&self, block: &Value) -> Option<HostedCall> {
        hosted::call(block)
    }

    fn message(&self, dialect: &Dialect, message: &MessageBody, out: &mut Json, _: &mut Json) {
        match message {
            MessageBody::User(user) => {
                out.raw(r#"{"type":"message","role":"user","content":"#);
                write_content(dialect.user_content(&user.parts), out);
                out.raw("}");
            }
            MessageBody::Assistant(reply) => write_reply(dialect, reply, out),
            MessageBody::Tool(result) => {
                out.raw(r#"{"type":"function_call_output","call_id":"#).value(&dialect.call_id(&result.call));
                out.raw(r#","output":"#);
                if dialect.media(&result.parts).next().is_some() {
                    write_content(dialect.content(&result.parts), out);
                } else {
                    out.text(&lines(dialect.content(&result.parts)));
                }
                out.raw("}");
            }
        }
    }

    /// Newer models get the system prompt as the first message. `instructions` can carry no cache breakpoint, and
    /// GPT-6.2 puts it after the conversation, where it is never cached.
    fn conversation(
        &self,
        target: &Target,
        layout: Layout,
        system: &[u8],
        messages: &[Fragment<'_>],
        out: &mut Pieces,
    ) {
        let is_message = layout.marks_cache || has_cache_breakpoints(&target.id);
        if !system.is_empty() && !is_message {
            out.raw(r#""instructions":"#);
            out.raw(system);
            out.raw(",");
        }
        out.raw(r#""input":["#);
        if !system.is_empty() && is_message {
            out.item(r#"{"type":"message","role":"developer","content":[{"type":"input_text","text":"#);
            out.raw(system);
            out.raw(if layout.marks_cache { r#","prompt_cache_breakpoint":{"mode":"explicit"}}]}"# } else { "}]}" });
        }
        messages.iter().for_each(|message| out.item(message.items));
        out.raw("]");
    }

    fn event(&self, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        read::event(json, draft)
    }
}

fn write_content<'a>(content: impl Iterator<Item = Content<'a>>, out: &mut Json) {
    out.raw("[");
    for piece in content {
        match piece {
            Content::Text(text) => out.item(r#"{"type":"input_text","text":"#).text(&text).raw("}"),
            Content::Media(pdf) if pdf.kind() == MediaKind::Pdf => {
                out.item(r#"{"type":"input_file","filename":"#).text(&pdf_name(pdf));
                out.raw(r#","file_data":"#).data_url(pdf).raw("}")
            }
            Content::Media(image) => {
                out.item(r#"{"type":"input_image","detail":"auto","image_url":"#).data_url(image).raw("}")
            }
        };
    }
    out.raw("]");
}

/// The provider pairs a reasoning item with the item after it by their ids, and refuses either without the other. So
/// ids go back only after reasoning that goes back, and reasoning only if something follows it.
fn write_reply(dialect: &Dialect, reply: &AssistantMessage, out: &mut Json) {
    let mut end = 0;
    let mut after_reasoning = false;
    for part in reply.parts.iter() {
        let own = match part {
            Part::Reasoning(thought) => {
                let item = dialect.own(thought.opaque.as_ref());
                after_reasoning = item.is_object();
                if after_reasoning {
                    out.item("").value(item);
                }
                continue;
            }
            Part::Text(text) if !text.text.is_empty() => {
                let own = dialect.own(text.opaque.as_ref());
                out.item(r#"{"type":"message","role":"assistant","status":"completed","content":["#);
                out.raw(r#"{"type":"output_text","annotations":"#);
                out.value(own.get(hosted::ANNOTATIONS).unwrap_or(&Value::Array(Vec::new())));
                out.raw(r#","text":"#).text(&text.text).raw("}]");
                out.optional("phase", &own["phase"]);
                own
            }
            Part::ToolCall(call) => {
                out.item(r#"{"type":"function_call","call_id":"#).value(&dialect.call_id(&call.id));
                out.raw(r#","name":"#).value(&names::tool(&call.name)).raw(r#","arguments":"#).quoted_arguments(call);
                dialect.own(call.opaque.as_ref())
            }
            Part::Opaque(item) if dialect.own(Some(item)).is_object() => {
                end = out.item("").value(&item.data).len();
                continue;
            }
            Part::Text(_) | Part::Media(_) | Part::Opaque(_) => continue,
        };
        end = out.optional("id", if after_reasoning { &own["id"] } else { &Value::Null }).raw("}").len();
    }
    out.truncate(end);
}
