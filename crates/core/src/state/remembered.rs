//! The calls that are remembered from the turns that a fork left out, a redo withdrew or a call delegated, and what the
//! model is told of them.

use std::sync::Arc;

use crate::event::{Delegated, ToolRemembered};
use crate::message::{Message, Part};

/// The most calls that a note lists. The gate knows them all.
const MAX_LISTED: usize = 20;
/// The most characters that a note shows of one call's arguments.
const MAX_ARGUMENT_CHARS: usize = 300;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Remembered {
    pub(super) calls: Vec<Arc<ToolRemembered>>,
    /// The model's own calls that no note has mentioned yet.
    untold: Vec<Arc<ToolRemembered>>,
}

impl Remembered {
    pub(super) fn add(&mut self, call: &Arc<ToolRemembered>) {
        self.calls.push(call.clone());
        if call.by_model {
            self.untold.push(call.clone());
        }
    }

    /// One note on the calls that were added since the last note, if there are any. `why` says where their turns went.
    pub(super) fn take_note(&mut self, source: &str, why: &str) -> Option<Message> {
        let untold = std::mem::take(&mut self.untold);
        if untold.is_empty() {
            return None;
        }
        Some(note(source, &format!("{why}, but their tool calls were not undone."), &untold))
    }
}

/// A note on the `calls` of a delegated turn that its result does not account for, if there are any.
pub(super) fn note_of_child(
    Delegated { call, agent, .. }: &Delegated,
    calls: &[Arc<ToolRemembered>],
) -> Option<Message> {
    let opening = format!("The agent `{agent}` made tool calls for the call {call}, and they were not undone.");
    (!calls.is_empty()).then(|| note("delegation", &opening, calls))
}

fn note(source: &str, opening: &str, calls: &[Arc<ToolRemembered>]) -> Message {
    let mut lines =
        vec![format!("{opening} Do not repeat these calls unless the user wants their effects a second time:")];
    lines.extend(calls.iter().take(MAX_LISTED).map(|call| describe(call)));
    if calls.len() > MAX_LISTED {
        lines.push(format!("- and {} more", calls.len() - MAX_LISTED));
    }
    Message::user(Part::note(source, lines.join("\n")))
}

fn describe(remembered: &ToolRemembered) -> String {
    let ToolRemembered { call, tool, .. } = remembered;
    let outcome = match (remembered.waiting, remembered.unknown) {
        (true, _) => "it was still under way, so its outcome is unknown, and you will not be told of it",
        (false, true) => "its outcome is unknown",
        (false, false) => "it took effect",
    };
    if remembered.untrusted {
        return format!("- `{tool}` (call {call}): {outcome}");
    }
    // A rewrite hook may have added what the model should not see.
    let arguments = remembered.requested.as_ref().unwrap_or(&remembered.arguments).to_string();
    let cut = if arguments.chars().nth(MAX_ARGUMENT_CHARS).is_some() { "…" } else { "" };
    format!("- `{tool}` (call {call}) with {arguments:.MAX_ARGUMENT_CHARS$}{cut}: {outcome}")
}
