//! Gemini `generateContent`: writing requests.

mod hosted;
mod read;

use keelwork_core::hosted::{HostedCall, HostedTools};
use keelwork_core::message::{AssistantMessage, Media, MediaKind, MessageBody, Part, ToolResult, ToolStatus};
use keelwork_core::model::{Effort, ToolChoice};
use keelwork_core::{CallId, tool::ToolDefinition};
use serde_json::{Value, json};

use super::dialect::{Content, FOREIGN_SIGNATURE, lines};
use super::{Ask, Dialect, Draft, Fault, Fragment, Json, Layout, Pieces, Speaker, Target, Wire, names, schema};
use crate::{Cloud, transport::escape};

pub(super) struct Gemini;

impl Wire for Gemini {
    fn path(&self, target: &Target) -> String {
        let method = if target.streams() { "streamGenerateContent?alt=sse" } else { "generateContent" };
        let publisher = if target.endpoint.cloud == Some(Cloud::Vertex) { "/publishers/google" } else { "" };
        format!("{publisher}/models/{}:{method}", escape(&target.id))
    }

    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value {
        let mut generation = json!({
            "maxOutputTokens": ask.max_output_tokens,
            "temperature": ask.temperature,
            "thinkingConfig": thinking(target, ask),
            "responseMimeType": ask.format.as_ref().map(|_| "application/json"),
            "responseJsonSchema": ask.format,
        });
        if let Some(fields) = generation.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let choice = ask.tool_choice.or(ask.layout.strict_tools.then_some(&ToolChoice::Auto));
        let calling = choice.map(|choice| match choice {
            ToolChoice::None => json!({"mode": "NONE"}),
            ToolChoice::Required => json!({"mode": "ANY"}),
            ToolChoice::Tool(name) => json!({"mode": "ANY", "allowedFunctionNames": [names::tool(name)]}),
            ToolChoice::Auto if ask.layout.strict_tools => json!({"mode": "VALIDATED"}),
            ToolChoice::Auto => json!({"mode": "AUTO"}),
        });
        let mut tool_config = calling.map_or(Value::Null, |calling| json!({"functionCallingConfig": calling}));
        // Gemini 3 needs this to use its own tools beside ours, and older models refuse it.
        if !ask.hosted_tools.is_empty() && target.dialect.signs_calls {
            tool_config["includeServerSideToolInvocations"] = true.into();
        }
        json!({
            "generationConfig": (generation != json!({})).then_some(generation),
            "toolConfig": tool_config,
        })
    }

    fn format(&self, schema: &Value) -> Option<Value> {
        Some(schema::for_gemini(schema))
    }

    /// Strictness is a mode of the whole request.
    fn tool(&self, tool: &ToolDefinition, _: bool, out: &mut Json) {
        out.raw(r#"{"name":"#).value(&names::tool(tool.name())).raw(r#","description":"#).value(tool.description());
        out.raw(r#","parametersJsonSchema":"#)
            .value(&schema::for_gemini(&schema::parameters(tool.parameters())))
            .raw("}");
    }

    fn hosted_tools(&self, tools: &HostedTools, out: &mut Json) {
        hosted::write_tools(tools, out);
    }

    fn hosted_call(&self, block: &Value) -> Option<HostedCall> {
        hosted::call(block)
    }

    fn message(&self, dialect: &Dialect, message: &MessageBody, out: &mut Json, late: &mut Json) {
        match message {
            MessageBody::User(user) => {
                for content in dialect.user_content(&user.parts) {
                    match content {
                        Content::Text(text) => drop(out.item(r#"{"text":"#).text(&text).raw("}")),
                        Content::Media(media) => write_media(media, out),
                    }
                }
            }
            MessageBody::Assistant(reply) => write_reply(dialect, reply, out),
            MessageBody::Tool(result) => write_result(dialect, result, out, late),
        }
    }

    fn tools(&self, _: Layout, tools: &[&[u8]], out: &mut Pieces) {
        if !tools.is_empty() {
            out.item(r#"{"functionDeclarations":["#);
            tools.iter().for_each(|&tool| out.item(tool));
            out.raw("]}");
        }
    }

    /// The results of a batch have a turn to themselves, because the provider counts its parts against the calls.
    fn conversation(&self, _: &Target, _: Layout, system: &[u8], messages: &[Fragment<'_>], out: &mut Pieces) {
        const USER: &str = r#"{"role":"user","parts":["#;
        if !system.is_empty() {
            out.raw(r#""systemInstruction":{"parts":[{"text":"#);
            out.raw(system);
            out.raw("}]},");
        }
        out.raw(r#""contents":["#);
        for turn in messages.chunk_by(|a, b| a.speaker == b.speaker) {
            out.item(if turn[0].speaker == Speaker::Assistant { r#"{"role":"model","parts":["# } else { USER });
            turn.iter().for_each(|message| out.item(message.items));
            out.raw("]}");
            if turn.iter().any(|message| !message.late.is_empty()) {
                out.item(USER);
                turn.iter().for_each(|message| out.item(message.late));
                out.raw("]}");
            }
        }
        out.raw("]");
    }

    fn event(&self, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        read::event(json, draft)
    }
}

/// Gemini 3 and later take a level, and older models a budget. Not every model can do without thinking.
fn thinking(target: &Target, ask: &Ask<'_>) -> Value {
    let is_pro = target.id.contains("pro");
    let mut config = match ask.effort {
        None => Value::Null,
        Some(Effort::None) if target.dialect.signs_calls => json!({"thinkingLevel": "LOW"}),
        Some(effort) if target.dialect.signs_calls => {
            json!({"thinkingLevel": effort.min(Effort::XHigh).name().to_uppercase()})
        }
        Some(Effort::None) => json!({"thinkingBudget": if is_pro { 128 } else { 0 }}),
        Some(Effort::Minimal) => json!({"thinkingBudget": 512}),
        Some(Effort::Low) => json!({"thinkingBudget": 1024}),
        Some(Effort::Medium) => json!({"thinkingBudget": 8192}),
        Some(Effort::XHigh | Effort::Max) if is_pro => json!({"thinkingBudget": 32_768}),
        Some(Effort::High | Effort::XHigh | Effort::Max) => json!({"thinkingBudget": 24_576}),
    };
    if ask.effort.is_some() || ask.wants_reasoning_text {
        config["includeThoughts"] = ask.wants_reasoning_text.into();
    }
    config
}

fn write_media(media: &Media, out: &mut Json) {
    out.item(r#"{"inlineData":{"mimeType":"#).value(&media.media_type()).raw(r#","data":"#).base64(media).raw("}}");
}

/// A call that came without an id goes back without one, and so does its result.
fn write_identity(dialect: &Dialect, id: &CallId, name: &str, out: &mut Json) {
    out.raw(r#"{"name":"#).value(&names::tool(name));
    if !names::is_own_call_id(id.as_str()) {
        out.raw(r#","id":"#).value(&dialect.call_id(id));
    }
}

fn write_reply(dialect: &Dialect, reply: &AssistantMessage, out: &mut Json) {
    let mut is_first_call = true;
    for part in reply.parts.iter() {
        match part {
            Part::Text(text) | Part::Reasoning(text) => {
                let signature = dialect.own(text.opaque.as_ref());
                let is_thought = matches!(part, Part::Reasoning(_));
                if !signature.is_null() || !(is_thought || text.text.is_empty()) {
                    out.item(if is_thought { r#"{"thought":true,"text":"# } else { r#"{"text":"# }).text(&text.text);
                    out.optional("thoughtSignature", signature).raw("}");
                }
            }
            Part::ToolCall(call) => {
                write_identity(dialect, &call.id, &call.name, out.item(r#"{"functionCall":"#));
                out.raw(r#","args":"#).arguments(call).raw("}");
                match dialect.own(call.opaque.as_ref()) {
                    Value::Null if is_first_call && dialect.signs_calls => {
                        out.optional("thoughtSignature", &FOREIGN_SIGNATURE.into())
                    }
                    signature => out.optional("thoughtSignature", signature),
                };
                out.raw("}");
                is_first_call = false;
            }
            Part::Opaque(other) if dialect.own(Some(other)).is_object() => drop(out.item("").value(&other.data)),
            Part::Media(_) | Part::Opaque(_) => {}
        }
    }
}

fn write_result(dialect: &Dialect, result: &ToolResult, out: &mut Json, late: &mut Json) {
    write_identity(dialect, &result.call, &result.tool, out.raw(r#"{"functionResponse":"#));
    out.raw(if result.status == ToolStatus::Ok { r#","response":{"output":"# } else { r#","response":{"error":"# });
    out.text(&lines(dialect.content(&result.parts))).raw("}");
    // A result of Gemini 3 can hold images and PDFs, but no audio.
    let fits_inside = |media: &&Media| dialect.signs_calls && media.kind() != MediaKind::Audio;
    let (inside, after): (Vec<_>, Vec<_>) = dialect.media(&result.parts).partition(fits_inside);
    if !inside.is_empty() {
        out.raw(r#","parts":["#);
        inside.into_iter().for_each(|media| write_media(media, out));
        out.raw("]");
    }
    if !after.is_empty() {
        late.item(r#"{"text":"#).value(&format!("Files in the result of {}:", result.tool)).raw("}");
        after.into_iter().for_each(|media| write_media(media, late));
    }
    out.raw("}}");
}
