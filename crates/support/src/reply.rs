//! Reading a model's reply: its text without the reasoning that a server left in it, and the JSON that it holds.

use std::borrow::Cow;

use keelwork_core::{json::code_block, serde::de::IgnoredAny};
use serde_json::Value;

/// The tags that models put around their reasoning.
const TAGS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
];

/// The JSON that a model's reply consists of: the whole text, or the content of its one code fence. Drafts in
/// [reasoning](without_reasoning) do not count.
///
/// # Errors
///
/// Why it has none, in words that a model can be given.
pub fn find_json(reply: &str) -> Result<Value, String> {
    serde_json::from_str(&find_json_text(reply)?).map_err(|cause| format!("it is not JSON: {cause}"))
}

/// As [`find_json`], but as the model wrote it, with its order of keys and all its digits.
pub fn find_json_text(reply: &str) -> Result<String, String> {
    let checked = |text: &str| serde_json::from_str::<IgnoredAny>(text).map(|_| text.trim().to_owned());
    let answer = without_reasoning(reply);
    checked(reply).or_else(|_| checked(&answer)).or_else(|cause| {
        let inside = code_block(&answer).ok_or_else(|| format!("it is not JSON: {cause}"))?;
        checked(inside).map_err(|cause| format!("its code block is not JSON: {cause}"))
    })
}

/// What a reply's `text` says outside its reasoning, trimmed.
///
/// Reasoning begins with a tag such as `<think>` at the start of a line, and ends with the closing tag or with the
/// text. Some chat templates write the opening tag themselves, so a closing tag with no opening one also ends
/// reasoning, if it is at the edge of a line or right before JSON or a code fence.
pub fn without_reasoning(text: &str) -> Cow<'_, str> {
    if !TAGS.iter().any(|(open, close)| text.contains(open) || text.contains(close)) {
        return text.trim().into();
    }
    let mut answer = String::new();
    let mut rest = text;
    while !rest.is_empty() {
        let unindented = rest.trim_start_matches([' ', '\t']);
        if let Some((_, close)) = TAGS.iter().find(|(open, _)| unindented.starts_with(open)) {
            rest = unindented.split_once(close).map_or("", |(_, after)| after);
            continue;
        }
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        rest = &rest[line.len()..];
        match after_closing_tag(line) {
            Some(after) => after.clone_into(&mut answer),
            None => answer += line,
        }
    }
    answer.trim().to_owned().into()
}

/// What follows the last tag in `line` that ends reasoning. One that a sentence or a JSON string quotes does not.
fn after_closing_tag(line: &str) -> Option<&str> {
    let indent = line.len() - line.trim_start().len();
    let tags = TAGS.iter().flat_map(|(_, close)| line.match_indices(close));
    let endings = tags.filter_map(|(at, tag)| {
        let after = &line[at + tag.len()..];
        let next = after.trim_start();
        (at == indent || next.is_empty() || next.starts_with(['{', '[']) || next.starts_with("```")).then_some(after)
    });
    endings.min_by_key(|after| after.len())
}
