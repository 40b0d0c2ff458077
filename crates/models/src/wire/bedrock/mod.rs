//! Amazon Bedrock's Converse and ConverseStream: writing requests.

mod frames;
mod read;

use std::borrow::Cow;

pub(super) use frames::Frames;
use keelwork_core::message::{
    AssistantMessage, Media, MediaKind, MediaType, MessageBody, Part, ToolResult, ToolStatus,
};
use keelwork_core::model::{Effort, ToolChoice};
use keelwork_core::tool::ToolDefinition;
use serde_json::{Value, json};

use super::claude::{self, Sampling};
use super::dialect::{Content, Maker, pdf_name};
use super::{Ask, Dialect, Draft, Fault, Fragment, Json, Layout, Pieces, Speaker, Target, Wire, names, schema};
use crate::transport::escape;

const USER: &str = r#"{"role":"user","content":["#;
const ASSISTANT: &str = r#"{"role":"assistant","content":["#;
/// Stand between two turns of one role, which Bedrock would refuse or join.
const USER_FILLER: &str = r#"{"role":"user","content":[{"text":"Go on."}]}"#;
const ASSISTANT_FILLER: &str = r#"{"role":"assistant","content":[{"text":"Noted."}]}"#;
/// How a document's block begins. Inside a string its quotes would be escaped.
const DOCUMENT: &str = r#"{"document":"#;

pub(super) struct Bedrock;

impl Wire for Bedrock {
    fn path(&self, target: &Target) -> String {
        format!("/model/{}/{}", escape(&target.id), if target.streams() { "converse-stream" } else { "converse" })
    }

    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value {
        let mut body = json!({
            "inferenceConfig": {
                "maxTokens": ask.max_output_tokens,
                "temperature": ask.temperature.map(|temperature| temperature.min(1.0)),
            },
            "outputConfig": {"textFormat": ask.format},
            "toolConfig": {"toolChoice": ask.tool_choice.and_then(tool_choice)},
        });
        match (target.dialect.maker, ask.effort) {
            (Maker::Anthropic, _) => add_for_claude(target, ask, &mut body),
            (Maker::OpenAi, Some(effort)) if target.id.contains("gpt-oss") => {
                let effort = effort.clamp(Effort::Low, Effort::High);
                body["additionalModelRequestFields"] = json!({"reasoning_effort": effort.name()});
            }
            (Maker::OpenAi, Some(effort)) => {
                body["additionalModelRequestFields"] = json!({"reasoning": {"effort": effort.name()}});
            }
            (_, None | Some(Effort::None)) => {}
            (Maker::Amazon | Maker::Other, Some(effort)) => {
                body["outputConfig"]["effort"] = effort.max(Effort::Low).name().into();
            }
        }
        for group in body.as_object_mut().into_iter().flat_map(|groups| groups.values_mut()) {
            group.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            if *group == json!({}) {
                *group = Value::Null;
            }
        }
        body
    }

    fn format(&self, schema: &Value) -> Option<Value> {
        let schema = json!({"name": "output", "schema": claude::strict_schema(schema)?.to_string()});
        Some(json!({"type": "json_schema", "structure": {"jsonSchema": schema}}))
    }

    fn tool(&self, tool: &ToolDefinition, strict: bool, out: &mut Json) {
        out.raw(r#"{"toolSpec":{"name":"#).value(&names::tool(tool.name()));
        if !tool.description().is_empty() {
            out.raw(r#","description":"#).value(tool.description());
        }
        let (schema, is_strict) = schema::for_tool(tool, strict, claude::strict_schema);
        out.raw(if is_strict { r#","strict":true"# } else { "" });
        out.raw(r#","inputSchema":{"json":"#).value(&schema).raw("}}}");
    }

    fn around_tools(&self, parameters: &mut Value) -> (Cow<'static, str>, &'static str) {
        let config = parameters["toolConfig"].take();
        let others = config.as_object().into_iter().flatten().filter(|(name, _)| *name != "tools");
        let others: String = others.map(|(name, value)| format!("{}:{value},", json!(name))).collect();
        (format!(r#""toolConfig":{{{others}"tools":["#).into(), "]},")
    }

    fn stand_in_tool(&self, messages: &[Fragment<'_>]) -> Option<&'static str> {
        messages.iter().any(|message| message.speaker == Speaker::Tool).then_some(concat!(
            r#"{"toolSpec":{"name":"no_tool","description":"No tool is available. Never call this one.","#,
            r#""inputSchema":{"json":{"type":"object","properties":{}}}}}"#,
        ))
    }

    fn message(&self, dialect: &Dialect, message: &MessageBody, out: &mut Json, late: &mut Json) {
        match message {
            MessageBody::User(user) => {
                for content in dialect.user_content(&user.parts) {
                    match content {
                        Content::Text(text) => write_text(&text, out),
                        Content::Media(media) => write_media(media, &out.offset().to_string(), out),
                    }
                }
            }
            MessageBody::Assistant(reply) => write_reply(dialect, reply, out),
            MessageBody::Tool(result) => write_result(dialect, result, out, late),
        }
    }

    /// The cache is marked as for Anthropic's own protocol. Amazon's models get the marker on the system prompt alone.
    fn conversation(
        &self,
        target: &Target,
        layout: Layout,
        system: &[u8],
        messages: &[Fragment<'_>],
        out: &mut Pieces,
    ) {
        let maker = target.dialect.maker;
        let marker = match (layout.marks_cache, layout.caches_long) {
            (false, _) => "",
            (true, false) => r#"{"cachePoint":{"type":"default"}}"#,
            (true, true) => r#"{"cachePoint":{"type":"default","ttl":"1h"}}"#,
        };
        if !system.is_empty() {
            out.raw(r#""system":[{"text":"#);
            out.raw(system);
            out.raw("}");
            out.item(marker);
            out.raw("],");
        }
        out.raw(r#""messages":["#);
        let is_reply = |message: &Fragment<'_>| message.speaker == Speaker::Assistant;
        let turns = || messages.chunk_by(|a, b| is_reply(a) == is_reply(b));
        if messages.first().is_some_and(is_reply) {
            out.item(USER_FILLER);
        }
        let mut user_turns_left = turns().filter(|turn| !is_reply(&turn[0])).count();
        for turn in turns() {
            if is_reply(&turn[0]) {
                out.item(ASSISTANT);
                turn.iter().for_each(|message| out.item(message.items));
            } else {
                write_user_turn(maker, turn, out);
                user_turns_left -= 1;
                out.item(if user_turns_left < 2 && maker != Maker::Amazon { marker } else { "" });
            }
            out.raw("]}");
        }
        out.raw("]");
    }

    fn event(&self, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        read::event(json, draft)
    }
}

/// Converse cannot forbid calls. Claude has a field of its own for that, and other models are asked in words.
fn tool_choice(choice: &ToolChoice) -> Option<Value> {
    match choice {
        ToolChoice::Auto | ToolChoice::None => None,
        ToolChoice::Required => Some(json!({"any": {}})),
        ToolChoice::Tool(name) => Some(json!({"tool": {"name": names::tool(name)}})),
    }
}

fn add_for_claude(target: &Target, ask: &Ask<'_>, body: &mut Value) {
    let Sampling { max_tokens, thinking, effort, temperature } = Sampling::new(target, ask);
    body["inferenceConfig"] = json!({"maxTokens": max_tokens, "temperature": temperature});
    body["outputConfig"]["effort"] = effort.into();
    body["additionalModelRequestFields"] = json!({
        "thinking": thinking,
        "anthropic_beta": ask.layout.drops_stale_thinking.then_some([claude::THINKING_BINDING]),
        "tool_choice": (ask.tool_choice == Some(&ToolChoice::None)).then(|| json!({"type": "none"})),
    });
}

/// Writes results and what the user says after them, and leaves the last turn open. No model takes a document in the
/// turn that has the results, and most take nothing else there at all.
fn write_user_turn(maker: Maker, turn: &[Fragment<'_>], out: &mut Pieces) {
    let (results, said) = turn.split_at(turn.iter().take_while(|message| message.speaker == Speaker::Tool).count());
    let rest = || results.iter().map(|result| result.late).chain(said.iter().map(|message| message.items));
    let needs_own_turn = |items: &[u8]| match maker {
        Maker::Anthropic | Maker::Amazon => memchr::memmem::find(items, DOCUMENT.as_bytes()).is_some(),
        Maker::OpenAi | Maker::Other => !items.is_empty(),
    };
    out.item(USER);
    results.iter().for_each(|result| out.item(result.items));
    if !results.is_empty() && rest().any(needs_own_turn) {
        out.raw("]}");
        out.item(ASSISTANT_FILLER);
        out.item(USER);
    }
    rest().for_each(|items| out.item(items));
}

fn write_text(text: &str, out: &mut Json) {
    out.item(r#"{"text":"#).text(text).raw("}");
}

/// A document needs a text beside it, and a name that no other in the conversation has, which `place` makes. Few
/// characters are allowed in that name, so the file's own is in the text.
fn write_media(media: &Media, place: &str, out: &mut Json) {
    let (block, format) = match media.media_type() {
        MediaType::Png => ("image", "png"),
        MediaType::Jpeg => ("image", "jpeg"),
        MediaType::Gif => ("image", "gif"),
        MediaType::Webp => ("image", "webp"),
        MediaType::Pdf => ("document", "pdf"),
        MediaType::Text => ("document", "txt"),
        MediaType::Wav => ("audio", "wav"),
        MediaType::Mp3 => ("audio", "mp3"),
        MediaType::Ogg => ("audio", "ogg"),
        MediaType::Flac => ("audio", "flac"),
        MediaType::M4a => ("audio", "m4a"),
    };
    let name = (block == "document").then(|| format!("Document {place}"));
    if let Some(name) = &name {
        write_text(&format!("{name} is the file {:?}.", pdf_name(media)), out);
    }
    out.item("{").value(block).raw(r#":{"format":"#).value(format).optional("name", &name.into());
    out.raw(r#","source":{"bytes":"#).base64(media).raw("}}}");
}

/// Media that the model does not take inside a result follow the batch.
fn write_result(dialect: &Dialect, result: &ToolResult, out: &mut Json, late: &mut Json) {
    let id = dialect.call_id(&result.call);
    let has_status = matches!(dialect.maker, Maker::Anthropic | Maker::Amazon);
    let failed = has_status && result.status != ToolStatus::Ok;
    out.raw(r#"{"toolResult":{"toolUseId":"#).value(&id);
    out.raw(if failed { r#","status":"error","content":["# } else { r#","content":["# });
    for content in dialect.user_content(&result.parts) {
        match content {
            Content::Text(text) => write_text(&text, out),
            Content::Media(media) => {
                let place = out.offset().to_string();
                if is_taken_in_result(dialect.maker, media.kind()) {
                    write_media(media, &place, out);
                } else {
                    write_text(&format!("The {} follows.", media.kind()), out);
                    write_text(&format!("From the result of call {id}:"), late);
                    write_media(media, &place, late);
                }
            }
        }
    }
    out.raw("]}}");
}

fn is_taken_in_result(maker: Maker, kind: MediaKind) -> bool {
    match maker {
        Maker::Anthropic => kind != MediaKind::Audio,
        Maker::Amazon => kind == MediaKind::Image,
        Maker::OpenAi | Maker::Other => false,
    }
}

fn write_reply(dialect: &Dialect, reply: &AssistantMessage, out: &mut Json) {
    // A message may not end in reasoning, as one that was cut off by the output limit can.
    let mut end = 0;
    for part in reply.parts.iter() {
        match part {
            Part::Reasoning(thought) => {
                let own = dialect.own(thought.opaque.as_ref());
                if let Some(signature) = own.get(read::SIGNATURE) {
                    out.item(r#"{"reasoningContent":{"reasoningText":{"text":"#).text(&thought.text);
                    out.raw(r#","signature":"#).value(signature).raw("}}}");
                } else if let Some(data) = own.get(read::REDACTED) {
                    out.item(r#"{"reasoningContent":{"redactedContent":"#).value(data).raw("}}");
                }
                continue;
            }
            Part::Text(text) if !text.text.trim().is_empty() => write_text(&text.text, out),
            Part::ToolCall(call) => {
                out.item(r#"{"toolUse":{"toolUseId":"#).value(&dialect.call_id(&call.id));
                out.raw(r#","name":"#).value(&names::tool(&call.name)).raw(r#","input":"#).arguments(call).raw("}}");
            }
            Part::Text(_) | Part::Media(_) | Part::Opaque(_) => continue,
        }
        end = out.len();
    }
    out.truncate(end);
}
