//! Finding what a `$ref` names.

use std::collections::HashMap;

use serde_json::Value;

use super::rule::{Id, Node};

/// The subschemas that have a name of their own, by URI. An anchor's URI has its fragment.
#[derive(Default)]
pub(super) struct Names<'a>(pub(super) HashMap<String, &'a Value>);

impl<'a> Names<'a> {
    /// The subschema at `uri`, and the URI of the resource that holds it.
    pub(super) fn find<'u>(&self, uri: &'u str) -> Option<(&'a Value, &'u str)> {
        let (resource, fragment) = uri.split_once('#').unwrap_or((uri, ""));
        let found = match fragment.is_empty() || fragment.starts_with('/') {
            true => self.0.get(resource)?.pointer(&unescape(fragment)?),
            false => self.0.get(uri).copied(),
        };
        Some((found?, resource))
    }
}

/// `reference` as seen from `base`, which has no fragment.
pub(super) fn resolve(base: &str, reference: &str) -> String {
    let (target, fragment) = reference.split_at(reference.find('#').unwrap_or(reference.len()));
    let host_end = base.find("://").map_or(0, |at| base[at + 3..].find('/').map_or(base.len(), |end| at + 3 + end));
    let (origin, path) = base.split_at(host_end);
    if target.is_empty() {
        return format!("{base}{fragment}");
    }
    if target.split('/').next().is_some_and(|first| first.contains(':')) {
        return reference.into();
    }
    let mut segments: Vec<_> = if target.starts_with('/') { Vec::new() } else { path.split('/').collect() };
    // What follows the last slash is replaced. A bare host has the root for its path.
    segments.truncate(segments.len().saturating_sub(1).max(usize::from(!origin.is_empty())));
    for segment in target.split('/').filter(|segment| *segment != ".") {
        if segment == ".." { _ = segments.pop() } else { segments.push(segment) }
    }
    format!("{origin}{}{fragment}", segments.join("/"))
}

fn unescape(fragment: &str) -> Option<String> {
    let mut pieces = fragment.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(piece.get(..2)?, 16).ok()?);
        bytes.extend(&piece.as_bytes()[2..]);
    }
    String::from_utf8(bytes).ok()
}

/// Whether some subschema leads back to itself without going into the value, so that checking it would never end.
pub(super) fn has_cycle(nodes: &[Node]) -> bool {
    let edges: Vec<Vec<Id>> = nodes.iter().map(|node| node.iter().flat_map(|rule| rule.in_place()).collect()).collect();
    let mut users = vec![0_usize; nodes.len()];
    edges.iter().flatten().for_each(|node| users[*node] += 1);
    let mut unused: Vec<_> = (0..nodes.len()).filter(|node| users[*node] == 0).collect();
    while let Some(node) = unused.pop() {
        for &next in &edges[node] {
            users[next] -= 1;
            unused.extend((users[next] == 0).then_some(next));
        }
    }
    users.iter().any(|users| *users > 0)
}
