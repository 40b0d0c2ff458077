//! Going on when a provider no longer takes the signatures, encrypted content or containers that it gave.

use keelwork_core::message::{Message, MessageBody, Part};

const COMPLAINTS: [&str; 10] = [
    "encrypted index",
    "search result for citation",
    "container is expired",
    "container expired",
    "container not found",
    "encrypted content",
    "signature in thinking",
    "data in redacted thinking",
    "thought signature",
    "thoughtsignature",
];

/// Whether a [complaint](super::adjust::complaint) is a provider's refusal of opaque data.
pub(super) fn refuses_opaque(complaint: &str) -> bool {
    COMPLAINTS.iter().any(|phrase| complaint.contains(phrase)) && !complaint.contains("parameter include")
}

/// `message` as if another provider had written it.
pub(super) fn without_opaque(message: &Message) -> Message {
    let MessageBody::Assistant(reply) = message.body() else { return message.clone() };
    let mut parts: Vec<_> = reply.parts.iter().filter(|part| !matches!(part, Part::Opaque(_))).cloned().collect();
    for part in &mut parts {
        match part {
            Part::Text(text) | Part::Reasoning(text) => text.opaque = None,
            Part::ToolCall(call) => call.opaque = None,
            Part::Media(_) | Part::Opaque(_) => {}
        }
    }
    let mut reply = reply.clone();
    reply.parts = parts.into();
    reply.into()
}
