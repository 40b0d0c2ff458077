//! Names that every provider accepts.
//!
//! An alias depends only on its own server and tool, so it survives restarts and changes to the rest of a list. A plain
//! one splits at its first `__` in only one way, and a made one has no `__` and ends in a hash of both names.

use keelwork_core::json;
use serde_json::json;

const MAX_BYTES: usize = 64;
const HASH_DIGITS: usize = 12;

pub(crate) fn of_tool(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let splits_once = plain.find("__") == Some(server.len());
    if splits_once && is_safe(&plain) { plain } else { made(&[server, tool]) }
}

/// Whether some tool of `server` could have `alias`. A made one does not show whose it is.
pub(crate) fn could_be_of(server: &str, alias: &str) -> bool {
    let is_hash = |end: &str| end.len() == HASH_DIGITS && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    match alias.split_once("__") {
        Some((prefix, _)) => prefix == server,
        None => alias.rsplit_once('_').is_some_and(|(_, end)| is_hash(end)),
    }
}

pub(crate) fn of_skill(server: &str) -> String {
    if is_safe(server) { server.to_owned() } else { made(&[server]) }
}

fn is_safe(name: &str) -> bool {
    name.len() <= MAX_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn made(names: &[&str]) -> String {
    let words = names.iter().flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
    let mut stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
        stem.insert_str(0, "mcp_");
    }
    stem.truncate(MAX_BYTES - HASH_DIGITS - 1);
    format!("{}_{}", stem.trim_end_matches('_'), &json::digest(json!(names)).to_string()[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn aliases_are_safe_and_distinct_for_names_made_to_collide() {
        let long = ["x".repeat(70), "x".repeat(71)];
        let names = ["a", "b", "a_", "_b", "a__b", "b__a", "a.b", "a b", "a_b", "9", "", "é", "字", &long[0], &long[1]];
        let aliases: BTreeSet<_> = names.iter().flat_map(|server| names.map(|tool| of_tool(server, tool))).collect();
        assert_eq!(aliases.len(), names.len() * names.len());
        assert!(aliases.iter().all(|alias| is_safe(alias)), "{aliases:?}");
        assert!(names.iter().all(|server| names.iter().all(|tool| could_be_of(server, &of_tool(server, tool)))));
    }
}
