//! Anthropic Messages: writing requests.

mod hosted;
mod read;

use keelwork_core::hosted::{HostedCall, HostedTools};
use keelwork_core::message::{AssistantMessage, MediaKind, MessageBody, Part, ToolStatus};
use keelwork_core::model::ToolChoice;
use keelwork_core::tool::ToolDefinition;
use serde_json::{Value, json};

use super::claude::{self, Sampling};
use super::dialect::Content;
use super::{Ask, Dialect, Draft, Fault, Fragment, Json, Layout, Pieces, Speaker, Target, Wire, names, schema};
use crate::{Cloud, transport::escape};

/// Vertex takes the protocol's version in the body.
const VERTEX_VERSION: &str = "vertex-2023-10-16";

pub(super) struct Anthropic;

impl Wire for Anthropic {
    fn path(&self, target: &Target) -> String {
        if target.endpoint.cloud != Some(Cloud::Vertex) {
            return "/messages".into();
        }
        let model = escape(&target.id).to_string().replace("%40", "@");
        let method = if target.streams() { "streamRawPredict" } else { "rawPredict" };
        format!("/publishers/anthropic/models/{model}:{method}")
    }

    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value {
        let Sampling { max_tokens, thinking, effort, temperature } = Sampling::new(target, ask);
        let is_vertex = target.endpoint.cloud == Some(Cloud::Vertex);
        let mut output = Value::Null;
        if let Some(effort) = effort {
            output["effort"] = effort.into();
        }
        if let Some(format) = &ask.format {
            output["format"] = format.clone();
        }
        json!({
            "model": (!is_vertex).then_some(&target.id),
            "anthropic_version": is_vertex.then_some(VERTEX_VERSION),
            "stream": target.streams(),
            "max_tokens": max_tokens,
            "temperature": temperature,
            "thinking": thinking,
            "output_config": output,
            "tool_choice": ask.tool_choice.map(|choice| match choice {
                ToolChoice::None => json!({"type": "none"}),
                ToolChoice::Required => json!({"type": "any"}),
                ToolChoice::Tool(name) => json!({"type": "tool", "name": names::tool(name)}),
                ToolChoice::Auto => json!({"type": "auto"}),
            }),
        })
    }

    fn format(&self, schema: &Value) -> Option<Value> {
        claude::strict_schema(schema).map(|schema| json!({"type": "json_schema", "schema": schema}))
    }

    fn tool(&self, tool: &ToolDefinition, strict: bool, out: &mut Json) {
        let (schema, is_strict) = schema::for_tool(tool, strict, claude::strict_schema);
        out.raw(r#"{"name":"#).value(&names::tool(tool.name())).raw(r#","description":"#).value(tool.description());
        out.raw(if is_strict { r#","strict":true"# } else { "" });
        out.raw(r#","input_schema":"#).value(&schema).raw("}");
    }

    fn hosted_tools(&self, tools: &HostedTools, out: &mut Json) {
        hosted::write_tools(tools, out);
    }

    fn hosted_call(&self, block: &Value) -> Option<HostedCall> {
        hosted::call(block)
    }

    fn container<'a>(&self, block: &'a Value) -> Option<&'a str> {
        hosted::live_container(block)
    }

    fn message(&self, dialect: &Dialect, message: &MessageBody, out: &mut Json, _: &mut Json) {
        match message {
            MessageBody::User(user) => write_content(dialect.user_content(&user.parts), out),
            MessageBody::Assistant(reply) => write_reply(dialect, reply.parts.iter(), out),
            MessageBody::Tool(result) => {
                let failed = result.status != ToolStatus::Ok;
                out.raw(r#"{"type":"tool_result","tool_use_id":"#).value(&dialect.call_id(&result.call));
                out.raw(if failed { r#","is_error":true,"content":["# } else { r#","content":["# });
                write_content(dialect.user_content(&result.parts), out);
                out.raw("]}");
            }
        }
    }

    /// A server-side call that still waits for its result can be resumed, but no user's text may follow it.
    fn interrupted(&self, dialect: &Dialect, reply: &AssistantMessage) -> Option<Box<[u8]>> {
        let is_answered =
            |id: &Value| reply.parts.iter().any(|part| own_block(dialect, part).get("tool_use_id") == Some(id));
        let is_waiting = |part: &Part| {
            let block = own_block(dialect, part);
            matches!(block["type"].as_str(), Some("server_tool_use" | "mcp_tool_use")) && !is_answered(&block["id"])
        };
        reply.parts.iter().any(is_waiting).then(|| {
            let mut out = Json::default();
            write_reply(dialect, reply.parts.iter().filter(|part| !is_waiting(part)), &mut out);
            out.finish()
        })
    }

    fn tools(&self, layout: Layout, tools: &[&[u8]], out: &mut Pieces) {
        write_blocks(tools.iter().copied(), layout.marks_cache, out);
    }

    /// Two markers move along the conversation: one at its end, to write the cache, and one where the previous
    /// request ended, to read it however many blocks were added since. With those on the tools and the system prompt,
    /// that makes the four that are allowed.
    fn conversation(&self, _: &Target, layout: Layout, system: &[u8], messages: &[Fragment<'_>], out: &mut Pieces) {
        let marks = layout.marks_cache;
        if !system.is_empty() {
            out.raw(r#""system":[{"type":"text","text":"#);
            out.raw(system);
            out.raw("}");
            if marks {
                out.mark_for_cache();
            }
            out.raw("],");
        }
        out.raw(r#""messages":["#);
        let is_reply = |message: &Fragment<'_>| message.speaker == Speaker::Assistant;
        let turns = || messages.chunk_by(|a, b| is_reply(a) == is_reply(b));
        let mut user_turns_left = turns().filter(|turn| !is_reply(&turn[0])).count();
        for turn in turns() {
            let is_user = !is_reply(&turn[0]);
            user_turns_left -= usize::from(is_user);
            out.item(if is_user { r#"{"role":"user","content":["# } else { r#"{"role":"assistant","content":["# });
            write_blocks(turn.iter().map(|message| message.items), marks && is_user && user_turns_left < 2, out);
            out.raw("]}");
        }
        out.raw("]");
    }

    fn event(&self, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        read::event(json, draft)
    }
}

/// Adds lists of objects as items, with a cache marker in the very last object if `marked`.
fn write_blocks<'a>(lists: impl Iterator<Item = &'a [u8]>, marked: bool, out: &mut Pieces) {
    let mut lists = lists.peekable();
    let has_any = lists.peek().is_some();
    lists.for_each(|list| out.item(list));
    if marked && has_any {
        out.mark_for_cache();
    }
}

fn write_content<'a>(content: impl Iterator<Item = Content<'a>>, out: &mut Json) {
    for piece in content {
        match piece {
            Content::Text(text) => out.item(r#"{"type":"text","text":"#).text(&text).raw("}"),
            Content::Media(media) => {
                if media.kind() == MediaKind::Pdf {
                    out.item(r#"{"type":"document""#).optional("title", &media.name().into());
                } else {
                    out.item(r#"{"type":"image""#);
                }
                out.raw(r#","source":{"type":"base64","media_type":"#).value(&media.media_type());
                out.raw(r#","data":"#).base64(media).raw("}}")
            }
        };
    }
}

/// The block that `part` keeps for this route, else null.
fn own_block<'a>(dialect: &Dialect, part: &'a Part) -> &'a Value {
    if let Part::Opaque(block) = part { dialect.own(Some(block)) } else { &Value::Null }
}

fn write_reply<'a>(dialect: &Dialect, parts: impl Iterator<Item = &'a Part>, out: &mut Json) {
    // A message may not end in thinking, as one that was cut off by the output limit can.
    let mut end = 0;
    for part in parts {
        match part {
            Part::Reasoning(thought) => {
                let own = dialect.own(thought.opaque.as_ref());
                if let Some(signature) = own.get(read::SIGNATURE) {
                    out.item(r#"{"type":"thinking","thinking":"#).text(&thought.text);
                    out.raw(r#","signature":"#).value(signature).raw("}");
                } else if let Some(data) = own.get(read::REDACTED) {
                    out.item(r#"{"type":"redacted_thinking","data":"#).value(data).raw("}");
                }
                continue;
            }
            Part::Text(text) if !text.text.trim().is_empty() => {
                out.item(r#"{"type":"text","text":"#).text(&text.text);
                out.optional("citations", &dialect.own(text.opaque.as_ref())[hosted::CITATIONS]).raw("}")
            }
            Part::ToolCall(call) => {
                out.item(r#"{"type":"tool_use","id":"#).value(&dialect.call_id(&call.id));
                out.raw(r#","name":"#).value(&names::tool(&call.name)).raw(r#","input":"#).arguments(call).raw("}")
            }
            Part::Opaque(block) if dialect.own(Some(block)).get("type").is_some() => out.item("").value(&block.data),
            Part::Text(_) | Part::Media(_) | Part::Opaque(_) => continue,
        };
        end = out.len();
    }
    out.truncate(end);
}
