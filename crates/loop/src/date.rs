//! Telling the model the date without changing the start of a session's requests.
//!
//! The system prompt keeps the date of the session's first request. A turn on a later day gets a note.

use keelwork_core::message::Message;

const LABEL: &str = "Today's date: ";

/// The line for the system prompt: the one in the `recorded` prompt, or else one for `today`.
pub(crate) fn line(recorded: &str, today: &str) -> String {
    recorded.lines().rfind(|line| line.starts_with(LABEL)).map_or_else(|| format!("{LABEL}{today}"), str::to_owned)
}

/// The note that a turn of these `messages` needs, if neither they nor the prompt's `line` say what day it is.
pub(crate) fn note(line: &str, today: &str, messages: &[Message]) -> Option<String> {
    let note = format!("The date has changed. {LABEL}{today}");
    let is_known = note.ends_with(line) || messages.iter().any(|message| message.parts().text() == note);
    (!is_known).then_some(note)
}
