//! Making a tool's output safe to store and to send: no secrets, bounded, and only parts that providers take.
//!
//! The tool has already run, so what does not fit is replaced by a line that says so, and the status stands.

use std::{mem, sync::Arc};

use keelwork_core::message::{Keep, Media, Part, ToolResult};
use keelwork_core::{SecretSource, json};
use keelwork_support::redaction::{cut, redact, redact_json, redact_media};
use serde_json::Value;

/// The most bytes of JSON kept as a result's details.
const MAX_DETAILS_BYTES: usize = 2 << 20;
/// The most identifiers that a digest can be held to.
const MAX_IDENTIFIERS: usize = 1000;

pub(crate) fn clean(mut result: ToolResult, secrets: &[Arc<dyn SecretSource>], max_bytes: usize) -> ToolResult {
    let mut parts = Vec::with_capacity(result.parts.len());
    let mut room = max_bytes;
    let mut files = 0;
    for part in result.parts.make_mut() {
        match part {
            Part::Text(text) if room > 0 && !text.text.is_empty() => {
                let text = clean_text(mem::take(&mut text.text), secrets, room);
                room = room.saturating_sub(text.len());
                parts.push(Part::text(text));
            }
            Part::Media(media) if media.content().is_some() => {
                files += 1;
                parts.extend((files <= Media::MAX_PER_RESULT).then(|| redact_media(secrets, media)));
            }
            Part::Text(_) | Part::Media(_) | Part::Reasoning(_) | Part::ToolCall(_) | Part::Opaque(_) => {}
        }
    }
    if files > Media::MAX_PER_RESULT {
        let limit = Media::MAX_PER_RESULT;
        parts.push(Part::text(format!("\n[{} files left out: a result holds at most {limit}]", files - limit)));
    }
    if parts.iter().all(|part| matches!(part, Part::Text(text) if text.text.trim().is_empty())) {
        parts.push(Part::text("(no output)"));
    }
    result.parts = parts.into();
    if let Some(Keep::Digest(identifiers)) = &mut result.keep {
        // One that is not in the cleaned text may be a secret, and no digest could hold it anyway.
        let text = result.parts.text();
        *identifiers = identifiers.drain(..).filter(|id| text.contains(id)).take(MAX_IDENTIFIERS).collect();
    }
    result.details = result
        .details
        .filter(|it| is_storable(it, MAX_DETAILS_BYTES))
        .map(|it| Arc::new(redact_json(secrets, Arc::unwrap_or_clone(it))));
    result
}

/// `serde_json` cannot read back an object that begins with one of its own markers.
pub(crate) fn is_storable(value: &Value, max_bytes: usize) -> bool {
    let fits = |json: String| json.len() <= max_bytes && !json.contains(r#"{"$serde_json::private::"#);
    !json::is_too_deep(value) && fits(value.to_string())
}

/// Redacts first, so that the cut cannot leave half a secret.
pub(crate) fn clean_text(text: String, secrets: &[Arc<dyn SecretSource>], max_bytes: usize) -> String {
    cut(redact(secrets, text), max_bytes)
}
