//! Putting a tool call before the user.

use keelwork::event::ApprovalRequested;

use super::arguments::exact;
use crate::terminal::{Console, Tone, keyboard};

pub(super) enum Answer {
    Yes,
    /// With what to tell the model.
    No(Option<String>),
    /// The turn stays suspended.
    Later,
}

/// The lines that say what would run, and why it waits.
pub(super) fn describe(request: &ApprovalRequested) -> Vec<(Tone, String)> {
    let place = request.workspace.as_ref().map(|folder| format!(" in {folder}")).unwrap_or_default();
    let heading = format!("Approval needed: {}{place}", request.tool);
    let lines = [(Tone::Warning, heading), (Tone::Quiet, format!("  because {}", request.reason.replace('\n', " ")))];
    lines.into_iter().chain([(Tone::Plain, exact(&request.arguments))]).collect()
}

pub(super) async fn ask(request: &ApprovalRequested, console: &mut Console) -> Answer {
    keyboard::discard_pending();
    describe(request).iter().for_each(|(tone, line)| console.note(*tone, line));
    loop {
        console.prompt("Approve? [y]es, [n]o, [l]ater: ");
        let Some(line) = keyboard::line().await else {
            console.note(Tone::Plain, "");
            return Answer::Later;
        };
        let (word, rest) = line.split_once([' ', ',', ':']).unwrap_or((&line, ""));
        match (word.to_lowercase().as_str(), rest.trim()) {
            // "Yes, but ..." is not consent to the call as it stands.
            ("y" | "yes", "") => return Answer::Yes,
            ("n" | "no", comment) => return Answer::No(Some(comment.to_owned()).filter(|text| !text.is_empty())),
            ("l" | "later", "") => return Answer::Later,
            _ => console
                .note(Tone::Quiet, "Answer y (yes), n (no) or l (later). Any text after n is passed to the model."),
        }
    }
}
