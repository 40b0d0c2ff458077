//! Reasoning that a server left in a reply's text.

use std::borrow::Cow;

/// The tags that models put around their reasoning.
const TAGS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
];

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
