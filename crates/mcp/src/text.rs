//! A server's words, made fit for a prompt, a log or a terminal.

/// `text` without control characters other than line ends and tabs, and cut to about `limit` bytes.
pub(crate) fn bounded(text: &str, limit: usize) -> String {
    let kept = text[..text.floor_char_boundary(limit)].chars().filter(|&c| !c.is_control() || matches!(c, '\n' | '\t'));
    kept.chain((text.len() > limit).then_some('…')).collect()
}
