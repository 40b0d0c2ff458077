//! The calls that a fork remembers from the turns that it left out, and what the model is told of them.

use std::sync::Arc;

use crate::event::ToolRemembered;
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

    /// One note on the calls that were added since the last note, if there are any.
    pub(super) fn take_note(&mut self) -> Option<Message> {
        let untold = std::mem::take(&mut self.untold);
        if untold.is_empty() {
            return None;
        }
        let mut lines = vec![
            "Later turns of this conversation are not shown here, but their tool calls were not undone. Do not repeat \
             these calls unless the user wants their effects a second time:"
                .to_owned(),
        ];
        lines.extend(untold.iter().take(MAX_LISTED).map(|call| describe(call)));
        if untold.len() > MAX_LISTED {
            lines.push(format!("- and {} more", untold.len() - MAX_LISTED));
        }
        Some(Message::user(Part::note("fork", lines.join("\n"))))
    }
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
