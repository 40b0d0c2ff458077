//! Showing how a request differs from the recorded one that is most like it.

use std::{fmt::Write, time::Duration};

use similar::TextDiff;

use super::request::{Canonical, Request};

/// How many of the likeliest requests are compared line by line.
const CANDIDATES: usize = 32;
const MAX_BYTES: usize = 8 << 10;
/// Longer lines are wrapped, so that a change is not lost in one.
const WIDTH: usize = 160;

/// `recorded` says of each request whether its answers are used up.
pub(super) fn against_nearest<'a>(asked: &Request, recorded: impl Iterator<Item = (&'a Request, bool)>) -> String {
    let mut recorded: Vec<_> = recorded.collect();
    recorded.sort_by_cached_key(|(request, is_used)| {
        let unshared = asked.messages.len() - asked.shared_with(request);
        (unshared, *is_used, request.messages.len().abs_diff(asked.messages.len()))
    });
    recorded.truncate(CANDIDATES);
    let diffs = recorded.iter().map(|(request, is_used)| (*is_used, between(request, asked)));
    let Some((_, mut diff)) = diffs.min_by_key(|(is_used, diff)| (*is_used, changed_bytes(diff))) else {
        return "It holds no requests.".into();
    };
    if diff.len() > MAX_BYTES {
        diff.truncate(diff.floor_char_boundary(MAX_BYTES));
        diff.push_str("\n[the rest of the diff is cut]");
    }
    format!("--- the nearest recorded request\n+++ this request\n{diff}")
}

fn changed_bytes(diff: &str) -> usize {
    diff.lines().filter(|line| line.starts_with(['-', '+'])).map(str::len).sum()
}

fn between(recorded: &Request, asked: &Request) -> String {
    let context = asked.context.iter().map(|(name, value)| (name.clone(), recorded.context.get(name), Some(value)));
    let messages = (0..recorded.messages.len().max(asked.messages.len()))
        .map(|at| (format!("message {}", at + 1), recorded.messages.get(at), asked.messages.get(at)));
    let mut shown = String::new();
    for (name, old, new) in context.chain(messages).filter(|(_, old, new)| old != new) {
        if shown.len() > MAX_BYTES {
            break;
        }
        let [old, new] = [old, new].map(|part| part.map(lines).unwrap_or_default());
        let diff = TextDiff::configure().timeout(Duration::from_millis(100)).diff_lines(&old, &new);
        for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
            let _ = writeln!(shown, "@@ {name} @@");
            for change in hunk.iter_changes() {
                let _ = write!(shown, "{}{}", change.tag(), change.value());
            }
        }
    }
    shown
}

/// Indented JSON, also broken after each line end within a string.
fn lines(part: &Canonical) -> String {
    let mut text = String::new();
    for mut line in format!("{:#}", part.value()).lines().flat_map(|line| line.split_inclusive("\\n")) {
        while !line.is_empty() {
            // At a space if there is one, so that the lines after a change tend to break as they did.
            let most = line.floor_char_boundary(WIDTH);
            let space = line[..most].rfind(' ').filter(|at| most < line.len() && *at > WIDTH / 2);
            let (head, rest) = line.split_at(space.map_or(most, |at| at + 1));
            text.extend([head, "\n"]);
            line = rest;
        }
    }
    text
}
