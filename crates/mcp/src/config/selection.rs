//! Which of a server's tools the configuration lets the agent have.

use wildmatch::WildMatch;

use super::ServerOptions;

impl ServerOptions {
    /// Whether the tool that the server calls `name` may be offered.
    pub(crate) fn selects(&self, name: &str) -> bool {
        !matches_any(&self.disabled_tools, name)
            && self.enabled_tools.as_ref().is_none_or(|only| matches_any(only, name))
    }
}

/// The allowlist that allows only what both of two do.
pub(super) fn narrowed(a: Option<Vec<String>>, b: Option<Vec<String>>) -> Option<Vec<String>> {
    let (Some(a), Some(b)) = (&a, &b) else { return a.or(b) };
    let of_a = a.iter().filter(|entry| matches_any(b, entry));
    Some(of_a.chain(b.iter().filter(|entry| matches_any(a, entry))).cloned().collect())
}

pub(super) fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}
