//! Call ids and tool names in the forms that providers take.
//!
//! Each rewriting is a pure function of its input, so a call and its result agree without knowing of each other.

use std::borrow::Cow;

use keelwork_core::{Digest, tool::ToolDefinition};

const OWN_PREFIX: &str = "call_kw";
const MAX_TOOL_NAME: usize = 64;

/// What a provider demands of call ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum IdRule {
    /// Any text of at most this many bytes.
    AtMost(usize),
    /// Letters, digits, `_` and `-`, 64 at most.
    Plain,
    /// Exactly nine letters or digits.
    Nine,
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn fingerprint(text: &str, length: usize) -> String {
    const DIGITS: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let digest = Digest::of(text.as_bytes()).to_bytes();
    digest.into_iter().take(length).map(|byte| char::from(DIGITS[usize::from(byte) % DIGITS.len()])).collect()
}

/// An id for a call that came without a usable one.
pub(super) fn new_call_id() -> String {
    format!("{OWN_PREFIX}{:016x}", fastrand::u64(..))
}

/// Whether [`new_call_id`] made `id`, so that its provider has never seen it.
pub(super) fn is_own_call_id(id: &str) -> bool {
    id.starts_with(OWN_PREFIX)
}

pub(super) fn call_id(id: &str, rule: IdRule) -> Cow<'_, str> {
    match rule {
        IdRule::AtMost(limit) if (1..=limit).contains(&id.len()) => id.into(),
        IdRule::Plain if (1..=64).contains(&id.len()) && id.chars().all(is_plain) => id.into(),
        IdRule::Nine if id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()) => id.into(),
        IdRule::Nine => fingerprint(id, 9).into(),
        _ => format!("call_{}", fingerprint(id, 24)).into(),
    }
}

/// `name` in a form that every provider takes. A model can invent any name, and it then stays in the history.
pub(super) fn tool(name: &str) -> Cow<'_, str> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && name.len() <= MAX_TOOL_NAME && name.chars().all(is_plain) {
        return name.into();
    }
    let stem: String = name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(MAX_TOOL_NAME - 10).collect();
    format!("{}{stem}_{}", if starts_well { "" } else { "_" }, fingerprint(name, 8)).into()
}

/// The name of the tool that was offered as `sent`.
pub(super) fn original_tool<'a>(sent: &'a str, tools: &'a [ToolDefinition]) -> &'a str {
    let mut names = tools.iter().map(ToolDefinition::name);
    names.clone().find(|name| *name == sent).or_else(|| names.find(|name| tool(name) == sent)).unwrap_or(sent)
}
