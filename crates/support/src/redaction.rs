//! Taking the secrets that an agent knows out of text.

use std::{cmp::Reverse, sync::Arc};

use keelwork_core::message::{Media, Part, Parts};
use keelwork_core::serde_json::Value;
use keelwork_core::{Error, Secret, SecretSource};

/// A secret this long is redacted wherever it occurs.
const DISTINCT_BYTES: usize = 8;
const MIN_BYTES: usize = 4;

/// `text` with each secret of `sources` replaced by [`Secret::REDACTED`].
///
/// Each line of a secret counts as a secret too, since output is often cut at line ends. A secret of 4 to 7 bytes is
/// replaced only where it stands as a word of its own, and not at all if it is only letters: a placeholder key such as
/// `none` would garble ordinary text.
pub fn redact(sources: &[Arc<dyn SecretSource>], mut text: String) -> String {
    let mut found = Vec::new();
    for secret in sources.iter().flat_map(|source| source.secrets()) {
        found.extend(pieces(&secret).filter(|piece| text.contains(piece)).map(str::to_owned));
    }
    // Longest first, so that a secret which contains another leaves nothing behind.
    found.sort_by_key(|piece| Reverse(piece.len()));
    for piece in &found {
        let is_distinct = piece.len() >= DISTINCT_BYTES;
        text = if is_distinct { text.replace(piece, Secret::REDACTED) } else { redact_word(&text, piece) };
    }
    text
}

/// `value` with the secrets of `sources` taken out of each string and key.
pub fn redact_json(sources: &[Arc<dyn SecretSource>], value: Value) -> Value {
    match value {
        Value::String(text) => redact(sources, text).into(),
        Value::Array(items) => items.into_iter().map(|item| redact_json(sources, item)).collect(),
        Value::Object(fields) => Value::Object(
            fields.into_iter().map(|(key, field)| (redact(sources, key), redact_json(sources, field))).collect(),
        ),
        other => other,
    }
}

/// [Redacts](redact) each text and each text file of `parts`.
pub fn redact_parts(sources: &[Arc<dyn SecretSource>], parts: &mut Parts) {
    for part in parts.make_mut() {
        match part {
            Part::Text(part) => part.text = redact(sources, std::mem::take(&mut part.text)),
            Part::Media(media) => *part = redact_media(sources, media),
            Part::Reasoning(_) | Part::ToolCall(_) | Part::Opaque(_) => {}
        }
    }
}

/// `media` as a part, [redacted](redact) if it is a text file. Other kinds cannot be searched for secrets.
pub fn redact_media(sources: &[Arc<dyn SecretSource>], media: &Media) -> Part {
    let Some(text) = media.text() else { return media.clone().into() };
    with_text(media, redact(sources, text.into_owned()))
}

/// The text file `media` as a part, with `text` as its content.
pub(crate) fn with_text(media: &Media, text: String) -> Part {
    if media.text().is_some_and(|before| before == text) {
        return media.clone().into();
    }
    // A mark that replaces something shorter can take the file past its limit.
    let Ok(file) = crate::estimate::text_file(text) else { return Part::text(media.label()) };
    let file = file.named(media.name().unwrap_or_default());
    Part::Media(if media.is_untrusted() { file.untrusted() } else { file })
}

/// `error` with its message [redacted](redact). If that or one of its sources held a secret, it loses its sources.
pub fn redact_error(sources: &[Arc<dyn SecretSource>], error: Error) -> Error {
    let holds_secret = |cause: &dyn std::error::Error| {
        let text = cause.to_string();
        redact(sources, text.clone()) != text
    };
    if !std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()).any(holds_secret) {
        return error;
    }
    let message = redact(sources, error.message().into());
    error.reworded(message)
}

/// `text` cut to `max_bytes`, with a line that says so. Redact first, so that the cut cannot leave half a secret.
pub fn cut(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        let whole = text.len();
        text.truncate(text.floor_char_boundary(max_bytes));
        text += &format!("\n[cut: {} of {whole} bytes are shown]", text.len());
    }
    // The session's history keeps this buffer.
    text.shrink_to_fit();
    text
}

/// What to look for of `secret`.
fn pieces(secret: &Secret) -> impl Iterator<Item = &str> {
    let whole = secret.expose().trim();
    whole.lines().map(str::trim).filter(move |line| match line.len() {
        // The first and last lines of a PEM file are the same for every key.
        DISTINCT_BYTES.. => !(line.starts_with("-----") && line.ends_with("-----") && *line != whole),
        MIN_BYTES.. => *line == whole && !line.chars().all(char::is_alphabetic),
        _ => false,
    })
}

fn redact_word(text: &str, word: &str) -> String {
    let mut redacted = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
            redacted.extend([&text[copied..start], Secret::REDACTED]);
            copied = end;
        }
    }
    redacted + &text[copied..]
}
