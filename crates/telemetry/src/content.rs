//! Content as the value of one attribute, in the JSON of the GenAI conventions.

use std::sync::Arc;

use keelwork_core::message::{Message, MessageBody, Part, Parts};
use keelwork_core::{SecretSource, trace::Content};
use keelwork_support::redaction::redact;
use serde::Serialize;
use serde_json::Value;

use crate::images;

/// What a message or a part costs beyond its text, so that many empty ones are bounded too.
const FRAME_BYTES: usize = 48;
const CUT: &str = "[cut]";

#[derive(Serialize)]
struct ChatMessage {
    role: &'static str,
    parts: Vec<ChatPart>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChatPart {
    Text { content: String },
    Reasoning { content: String },
    ToolCall { id: String, name: String, arguments: Value },
    ToolCallResponse { id: String, response: String },
}

pub(crate) struct Writer {
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
    /// The bytes of text that may still be written.
    pub(crate) room: usize,
}

impl Writer {
    pub(crate) fn write(mut self, content: Content<'_>) -> Option<String> {
        match content {
            Content::Instructions("") | Content::Input([]) => None,
            Content::Instructions(prompt) => json(&[ChatPart::Text { content: self.text(prompt) }]),
            Content::Input(messages) => {
                let mut latest: Vec<_> = messages.iter().rev().map_while(|message| self.message(message)).collect();
                latest.reverse();
                json(&latest)
            }
            Content::Output(reply) => {
                // Reasoning is often the longest part, so it gets only the room that the answer leaves.
                let answer = self.parts(&reply.parts);
                let parts = self.reasoning(&reply.parts).into_iter().chain(answer).collect();
                json(&[ChatMessage { role: "assistant", parts }])
            }
            Content::Arguments(arguments) => json(&self.arguments(arguments)),
            Content::Result(parts) => Some(self.result(parts)),
            Content::Failure(message) => Some(self.text(message)),
        }
    }

    fn message(&mut self, message: &Message) -> Option<ChatMessage> {
        self.frame()?;
        let (role, parts) = match message.body() {
            MessageBody::User(message) => ("user", self.parts(&message.parts)),
            MessageBody::Assistant(reply) => ("assistant", self.parts(&reply.parts)),
            MessageBody::Tool(result) => {
                let id = self.text(result.call.as_str());
                ("tool", vec![ChatPart::ToolCallResponse { id, response: self.result(&result.parts) }])
            }
        };
        Some(ChatMessage { role, parts })
    }

    /// All but reasoning, and what only a provider understands.
    fn parts(&mut self, parts: &Parts) -> Vec<ChatPart> {
        let mut written = Vec::new();
        for part in parts.iter().filter(|part| !matches!(part, Part::Reasoning(_) | Part::Opaque(_))) {
            if self.frame().is_none() {
                written.push(ChatPart::Text { content: CUT.into() });
                break;
            }
            written.push(match part {
                Part::Text(text) => ChatPart::Text { content: self.text(&text.text) },
                Part::Media(media) => ChatPart::Text { content: self.text(&media.label()) },
                Part::ToolCall(call) => ChatPart::ToolCall {
                    id: self.text(call.id.as_str()),
                    name: self.text(&call.name),
                    arguments: self.arguments(&call.arguments),
                },
                Part::Reasoning(_) | Part::Opaque(_) => continue,
            });
        }
        written
    }

    fn reasoning(&mut self, parts: &Parts) -> Option<ChatPart> {
        let texts = parts.iter().filter_map(|part| match part {
            Part::Reasoning(reasoning) if !reasoning.text.is_empty() => Some(reasoning.text.as_str()),
            _ => None,
        });
        let text = texts.collect::<Vec<_>>().join("\n");
        (!text.is_empty()).then(|| ChatPart::Reasoning { content: self.text(&text) })
    }

    fn result(&mut self, parts: &Parts) -> String {
        self.text(&parts.media().fold(parts.text().into_owned(), |text, media| text + "\n" + &media.label()))
    }

    /// Arguments that no longer are JSON once they are cut become one string.
    fn arguments(&mut self, arguments: &Value) -> Value {
        // A secret with a quote or a backslash in it could not be found in the JSON text.
        let mut arguments = arguments.clone();
        let mut unvisited = vec![&mut arguments];
        while let Some(value) = unvisited.pop() {
            match value {
                Value::String(text) => *text = self.clean(text),
                Value::Array(items) => unvisited.extend(items),
                Value::Object(fields) => unvisited.extend(fields.values_mut()),
                _ => {}
            }
        }
        let text = self.text(&arguments.to_string());
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    }

    /// Cleans first, so that the cut cannot leave half a secret.
    fn text(&mut self, text: &str) -> String {
        let mut text = self.clean(text);
        if text.len() > self.room {
            text.truncate(text.floor_char_boundary(self.room));
            text += CUT;
        }
        self.room = self.room.saturating_sub(text.len());
        text
    }

    fn clean(&self, text: &str) -> String {
        images::omit(&redact(&self.secrets, text.to_owned()))
    }

    fn frame(&mut self) -> Option<()> {
        self.room.checked_sub(FRAME_BYTES).map(|room| self.room = room)
    }
}

fn json(value: &impl Serialize) -> Option<String> {
    serde_json::to_string(value).ok()
}
