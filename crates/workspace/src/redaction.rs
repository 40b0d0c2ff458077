//! Cutting text so that no part of a secret survives the cut.
//!
//! A secret is recognised only when whole. So text is cut at a line's end where possible, and otherwise it is redacted
//! first and the margin next to the raw cut, where a broken secret may lie, is thrown away.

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
