//! Finding the secrets in a file, and cutting text so that no part of one survives the cut.
//!
//! A secret is recognised only when whole. So text is cut at a line's end where possible, and otherwise it is redacted
//! first and the margin next to the raw cut, where a broken secret may lie, is thrown away.

use std::collections::BTreeSet;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use crate::text;

/// Replaces the secrets in a text.
pub(crate) type Redact<'a> = &'a (dyn Fn(String) -> String + Sync);

/// The longest secret that a cut inside a line is sure not to break.
pub(crate) const MARGIN: usize = 8192;

/// The safe part of `start`, which is the beginning of a longer text.
pub(crate) fn before_cut(start: String, redact: Redact<'_>) -> String {
    let mut text = redact(start);
    text.truncate(text.floor_char_boundary(text.len().saturating_sub(MARGIN)));
    text
}

/// The safe part of `end`, which is the end of a longer text.
pub(crate) fn after_cut(end: String, redact: Redact<'_>) -> String {
    let mut text = redact(end);
    text.split_off(text.ceil_char_boundary(MARGIN))
}

/// Whether `content` has a secret that the agent knows.
pub(crate) fn holds_secret(content: &[u8], redact: Redact<'_>) -> bool {
    !secret_stretches(content, redact).is_empty()
}

/// Byte strings of `content` that together cover its secrets: for each line, from the first to the last.
pub(crate) fn secret_stretches(content: &[u8], redact: Redact<'_>) -> BTreeSet<Vec<u8>> {
    // A secret in a legacy encoding is found if it is ASCII, so only UTF-16 needs decoding.
    let found = keelwork_support::text::decode(&content[..content.len().min(4)], None).encoding;
    let encoding = if found == UTF_16LE || found == UTF_16BE { found } else { UTF_8 };
    let text = encoding.decode_without_bom_handling(content).0.into_owned();
    let visible = redact(text.clone());
    if visible == text {
        return BTreeSet::new();
    }
    // What could not be decoded has no bytes to search for, so it ends a line too.
    let ends = ['\n', char::REPLACEMENT_CHARACTER];
    let stretches: BTreeSet<_> = if visible.matches(ends).count() == text.matches(ends).count() {
        let lines = text.split(ends).zip(visible.split(ends));
        lines.filter(|(line, shown)| line != shown).map(|(line, shown)| difference(line, shown)).collect()
    } else {
        [difference(&text, &visible)].into()
    };
    stretches.into_iter().filter_map(|text| Some(text::encode(text, encoding)?.into_owned())).collect()
}

/// `text` less the start and the end that it shares with `other`. If that is nothing, all of it.
fn difference<'a>(text: &'a str, other: &str) -> &'a str {
    let shared = |pairs: &mut dyn Iterator<Item = (char, char)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    };
    let start = shared(&mut text.chars().zip(other.chars()));
    let end = shared(&mut text[start..].chars().rev().zip(other[start..].chars().rev()));
    Some(&text[start..text.len() - end]).filter(|rest| !rest.is_empty()).unwrap_or(text)
}
