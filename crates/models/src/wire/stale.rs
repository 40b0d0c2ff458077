//! Going on when a provider no longer takes the signatures and encrypted reasoning that it gave.

use keelwork_core::Error;
use keelwork_core::message::{Message, MessageBody, Part};
use keelwork_core::model::{ModelErrorKind, ModelRequest};

const COMPLAINTS: [&str; 5] = [
    "encrypted content",
    "signature in thinking",
    "data in redacted thinking",
    "thought signature",
    "thoughtsignature",
];

/// Whether `error` is a provider's refusal of opaque data.
pub(crate) fn refuses_opaque(error: &Error) -> bool {
    let message = error.message().to_lowercase().replace('`', "").replace('_', " ");
    error.code() == ModelErrorKind::InvalidRequest.code() && COMPLAINTS.iter().any(|phrase| message.contains(phrase))
}

/// `request` as if another provider had written its replies.
pub(crate) fn without_opaque(request: &ModelRequest) -> ModelRequest {
    let mut bare = request.clone();
    bare.messages = request.messages.iter().map(bare_message).collect();
    bare
}

fn bare_message(message: &Message) -> Message {
    let MessageBody::Assistant(reply) = message.body() else { return message.clone() };
    let mut parts: Vec<_> = reply.parts.iter().filter(|part| !matches!(part, Part::Opaque(_))).cloned().collect();
    for part in &mut parts {
        match part {
            Part::Text(text) | Part::Reasoning(text) => text.opaque = None,
            Part::ToolCall(call) => call.opaque = None,
            _ => {}
        }
    }
    let mut reply = reply.clone();
    reply.parts = parts.into();
    reply.into()
}
