//! OpenAI Chat Completions: writing requests.

mod conversation;
mod read;

use keelwork_core::message::{AssistantMessage, Finish, Media, MediaKind, MediaType, MessageBody, Part};
use keelwork_core::model::{Effort, ToolChoice};
use keelwork_core::tool::ToolDefinition;
use serde_json::{Value, json};

use super::dialect::{Content, FOREIGN_SIGNATURE, lines, pdf_name};
use super::{Adjustment, Ask, Dialect, Draft, Fault, Fragment, Json, Layout, Pieces, Target, Wire, names, schema};
use crate::MaxTokensField;

pub(super) struct Chat;

impl Wire for Chat {
    fn path(&self, _: &Target) -> String {
        "/chat/completions".into()
    }

    fn parameters(&self, target: &Target, ask: &Ask<'_>) -> Value {
        let is_openai = target.endpoint.max_tokens_field == Some(MaxTokensField::MaxCompletionTokens);
        let reasons = ask.effort.is_some_and(|effort| effort != Effort::None);
        let wants_usage = target.streams()
            && target.endpoint.stream_usage != Some(false)
            && !ask.adjustments.has(&Adjustment::NoStreamUsage);
        let has_newer_limit = is_openai != ask.adjustments.has(&Adjustment::OtherLimitField);
        json!({
            "model": target.id,
            "stream": target.streams(),
            "stream_options": wants_usage.then(|| json!({"include_usage": true})),
            (if has_newer_limit { "max_completion_tokens" } else { "max_tokens" }): ask.max_output_tokens,
            "temperature": ask.temperature.filter(|_| !(is_openai && reasons)),
            "reasoning_effort": ask.effort.map(Effort::name),
            "response_format": ask.format,
            "tool_choice": ask.tool_choice.map(|choice| match choice {
                ToolChoice::None => json!("none"),
                ToolChoice::Required => json!("required"),
                ToolChoice::Tool(name) => json!({"type": "function", "function": {"name": names::tool(name)}}),
                ToolChoice::Auto => json!("auto"),
            }),
        })
    }

    fn format(&self, schema: &Value) -> Option<Value> {
        schema::openai_format(schema).map(|format| json!({"type": "json_schema", "json_schema": format}))
    }

    fn tool(&self, tool: &ToolDefinition, strict: bool, out: &mut Json) {
        let (schema, is_strict) = schema::for_tool(tool, strict, schema::strict);
        out.raw(r#"{"type":"function","function":{"name":"#).value(&names::tool(tool.name()));
        out.raw(r#","description":"#).value(tool.description());
        out.raw(if is_strict { r#","strict":true"# } else { "" });
        out.raw(r#","parameters":"#).value(&schema).raw("}}");
    }

    fn message(&self, dialect: &Dialect, message: &MessageBody, out: &mut Json, late: &mut Json) {
        match message {
            // A plain string is the one form of content that every compatible server takes.
            MessageBody::User(user) if dialect.media(&user.parts).next().is_none() => {
                out.raw(r#"{"role":"user","content":"#).text(&lines(dialect.user_content(&user.parts))).raw("}");
            }
            MessageBody::User(user) => {
                out.raw(r#"{"role":"user","content":["#);
                for content in dialect.content(&user.parts) {
                    match content {
                        Content::Text(text) => write_text(&text, out),
                        Content::Media(media) => write_media(media, out),
                    }
                }
                out.raw("]}");
            }
            MessageBody::Assistant(reply) => write_reply(dialect, reply, out),
            MessageBody::Tool(result) => {
                let id = dialect.call_id(&result.call);
                let mut text = lines(dialect.content(&result.parts));
                if dialect.media(&result.parts).next().is_some() {
                    write_text(&format!("Files in the result of call {id}:"), late);
                    dialect.media(&result.parts).for_each(|media| write_media(media, late));
                    if text.is_empty() {
                        text = "The files follow.".into();
                    }
                }
                out.raw(r#"{"role":"tool","tool_call_id":"#).value(&id).raw(r#","content":"#).text(&text).raw("}");
            }
        }
    }

    fn conversation(
        &self,
        target: &Target,
        layout: Layout,
        system: &[u8],
        messages: &[Fragment<'_>],
        out: &mut Pieces,
    ) {
        conversation::write(target, layout, system, messages, out);
    }

    fn event(&self, json: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
        read::event(json, draft)
    }

    fn done(&self, draft: &mut Draft<'_>) {
        draft.finish.get_or_insert(Finish::Stop);
        draft.ended = true;
    }
}

fn write_text(text: &str, out: &mut Json) {
    out.item(r#"{"type":"text","text":"#).text(text).raw("}");
}

fn write_media(media: &Media, out: &mut Json) {
    match media.kind() {
        MediaKind::Image => out.item(r#"{"type":"image_url","image_url":{"url":"#).data_url(media),
        MediaKind::Pdf | MediaKind::Text => {
            out.item(r#"{"type":"file","file":{"filename":"#).text(&pdf_name(media));
            out.raw(r#","file_data":"#).data_url(media)
        }
        MediaKind::Audio => {
            let format = if media.media_type() == MediaType::Wav { "wav" } else { "mp3" };
            out.item(r#"{"type":"input_audio","input_audio":{"format":"#).value(format);
            out.raw(r#","data":"#).base64(media)
        }
    };
    out.raw("}}");
}

fn write_reply(dialect: &Dialect, reply: &AssistantMessage, out: &mut Json) {
    let text = reply.parts.text();
    let has_calls = reply.parts.calls().next().is_some();
    if text.is_empty() && !has_calls {
        return;
    }
    out.raw(r#"{"role":"assistant","content":"#).value(&Some(&text).filter(|text| !text.is_empty()));
    let own_reasoning = reply.parts.iter().find_map(|part| match part {
        Part::Reasoning(text) => {
            Some((&*text.text, dialect.own(text.opaque.as_ref()))).filter(|(_, own)| !own.is_null())
        }
        _ => None,
    });
    let (reasoning, own) = own_reasoning.unwrap_or(("", &Value::Null));
    out.optional("reasoning_details", &own[read::DETAILS]);
    if dialect.needs_reasoning || (has_calls && own[read::AS_CONTENT] == true) {
        out.raw(r#","reasoning_content":"#).value(reasoning);
    }
    if has_calls {
        out.raw(r#","tool_calls":["#);
        for (place, call) in reply.parts.calls().enumerate() {
            out.item(r#"{"id":"#).value(&dialect.call_id(&call.id));
            out.raw(r#","type":"function","function":{"name":"#).value(&names::tool(&call.name));
            out.raw(r#","arguments":"#).quoted_arguments(call).raw("}");
            match dialect.own(call.opaque.as_ref()) {
                Value::Null if place == 0 && dialect.signs_calls => {
                    out.optional("extra_content", &json!({"google": {"thought_signature": FOREIGN_SIGNATURE}}))
                }
                extra => out.optional("extra_content", extra),
            };
            out.raw("}");
        }
        out.raw("]");
    }
    out.raw("}");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule goes by the host's name, which no server on loopback has.
    #[test]
    fn deepseek_alone_gets_reasoning_content_on_a_plain_reply() {
        for (host, expected) in [("api.deepseek.com", json!("")), ("localhost", Value::Null)] {
            let dialect = Dialect::new("lab", "m", host, &Default::default(), Default::default());
            let mut out = Json::default();
            write_reply(&dialect, &AssistantMessage::new("lab:m", "Hi"), &mut out);
            assert_eq!(serde_json::from_slice::<Value>(&out.finish()).unwrap()["reasoning_content"], expected);
        }
    }
}
