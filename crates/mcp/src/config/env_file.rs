//! The file of variables that an entry's `envFile` names.
//!
//! `dotenvy` cannot serve: it replaces `$NAME` from the host's variables, which would spoil a password that has a `$`, and
//! the programs that write `envFile` do not.

use std::collections::BTreeMap;

/// Reads lines of `NAME=value`. An error names the line and never quotes it.
pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let text = text.replace("\r\n", "\n");
    let lines = text
        .split(['\n', '\r'])
        .map(str::trim)
        .enumerate()
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let read = |(place, line): (usize, &str)| {
        variable(line).ok_or_else(|| format!("line {} is not `NAME=value` on one line", place + 1))
    };
    lines.map(read).collect()
}

fn variable(line: &str) -> Option<(String, String)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = Some(name.trim()).filter(|name| !name.is_empty() && !name.contains(char::is_whitespace))?;
    let trimmed = value.trim();
    let value = match trimmed.chars().next() {
        Some('"') => quoted(trimmed, '"')?.replace("\\n", "\n"),
        Some('\'') => quoted(trimmed, '\'')?.to_owned(),
        Some(_) | None => value.split(" #").next()?.split("\t#").next()?.trim().to_owned(),
    };
    Some((name.to_owned(), value))
}

/// What `value` has between its quotes, if only a comment follows them.
fn quoted(value: &str, quote: char) -> Option<&str> {
    let is_last =
        |(place, _): &(usize, &str)| matches!(value[place + 1..].trim_start().chars().next(), None | Some('#'));
    let (end, _) = value.match_indices(quote).skip(1).find(is_last)?;
    Some(&value[1..end])
}
