//! Anthropic Messages: writing requests.

mod hosted;
mod read;

use keelwork_core::hosted::{HostedCall, HostedTools};
use keelwork_core::message::{AssistantMessage, MediaKind, MessageBody, Part, ToolStatus};
use keelwork_core::model::{Effort, ToolChoice};
use keelwork_core::tool::ToolDefinition;
use serde_json::{Value, json};

use super::ask::effort_name;
use super::dialect::Content;
use super::{
    Adjustment, Ask, Dialect, Draft, Fault, Fragment, Json, Layout, Pieces, Speaker, Target, Wire, names, schema,
};

/// The protocol demands a limit. This one applies if none is set and the model's own is unknown.
const DEFAULT_MAX_TOKENS: u32 = 16_384;
/// The limit for a server that has refused the usual one.
const CAUTIOUS_MAX_TOKENS: u32 = 8192;
const MIN_THINKING_BUDGET: u32 = 1024;
/// The most properties of an output schema that may have a union type.
const MAX_UNIONS: usize = 16;
/// Models that know a thinking budget and not adaptive thinking.
const BUDGETED: [&str; 5] = ["claude-3", "-4-0", "-4-1", "-4-2025", "-4-5"];
/// Takes the place of a block's closing brace.
const MARKER: &str = r#","cache_control":{"type":"ephemeral"}}"#;

pub(super) struct Anthropic;

impl Wire for Anthropic {
    fn path(&self, _: &Target) -> String {
        "/messages".into()
    }

    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value {
        let most = ask.adjustments.within_output_limit(target.info.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
        let usual = if ask.adjustments.has(&Adjustment::CautiousLimit) { most.min(CAUTIOUS_MAX_TOKENS) } else { most };
        let max_tokens = ask.max_output_tokens.unwrap_or(usual);
        let is_budgeted = BUDGETED.iter().any(|name| target.id.contains(name));
        let is_forced = matches!(ask.tool_choice, Some(ToolChoice::Required | ToolChoice::Tool(_)));
        let thinking = match ask.effort {
            // A model that binds its thinking also thinks when it is not asked to.
            _ if ask.layout.drops_stale_thinking => {
                Some(json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}))
            }
            None | Some(Effort::None) => None,
            Some(_) if !is_budgeted => Some(json!({"type": "adaptive"})),
            // A budget cannot be combined with a forced call, and a tool round must have begun with signed thinking.
            Some(_) if is_forced || ask.unsigned_round => None,
            Some(effort) => {
                budget(effort, max_tokens).map(|budget| json!({"type": "enabled", "budget_tokens": budget}))
            }
        };
        let mut output = Value::Null;
        if let Some(effort) = ask.effort.filter(|_| !is_budgeted) {
            output["effort"] = effort_name(if effort == Effort::None { Effort::Low } else { effort }).into();
        }
        if let Some(format) = &ask.format {
            output["format"] = format.clone();
        }
        json!({
            "model": target.id,
            "stream": target.streams(),
            "max_tokens": max_tokens,
            "temperature": ask.temperature.filter(|_| thinking.is_none()).map(|temperature| temperature.min(1.0)),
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
        let mut schema = schema::strict(schema)?;
        schema::split_mixed_enums(&mut schema);
        // Derived schemas use references only for recursion, which is refused.
        let references = schema::count(&mut schema, |schema| schema.contains_key("$ref"));
        let unions = schema::count(&mut schema, |schema| {
            schema.contains_key("anyOf") || schema.get("type").is_some_and(Value::is_array)
        });
        (references == 0 && unions <= MAX_UNIONS).then(|| json!({"type": "json_schema", "schema": schema}))
    }

    fn tool(&self, tool: &ToolDefinition, out: &mut Json) {
        out.raw(r#"{"name":"#).value(&names::tool(tool.name())).raw(r#","description":"#).value(tool.description());
        out.raw(r#","input_schema":"#).value(&schema::parameters(tool.parameters())).raw("}");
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
            out.raw(if marks { MARKER } else { "}" });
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

/// At most half of the reply, so that an answer has room. `None` if that is less than the provider takes.
fn budget(effort: Effort, max_tokens: u32) -> Option<u32> {
    let wanted = match effort {
        Effort::None => return None,
        Effort::Low => MIN_THINKING_BUDGET,
        Effort::High => 16_384,
        Effort::Medium => 4096,
    };
    Some(wanted.min(max_tokens / 2)).filter(|budget| *budget >= MIN_THINKING_BUDGET)
}

/// Adds lists of objects as items, with a cache marker in the very last object if `marked`.
fn write_blocks<'a>(mut lists: impl DoubleEndedIterator<Item = &'a [u8]>, marked: bool, out: &mut Pieces) {
    let last = if marked { lists.next_back() } else { None };
    lists.for_each(|list| out.item(list));
    if let Some([unclosed @ .., _]) = last {
        out.item(unclosed);
        out.raw(MARKER);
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
