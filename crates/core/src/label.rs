//! The labels that the engine keeps on a conversation, so that it can be found without reading its journal.

use std::borrow::Cow;

use crate::Queue;
use crate::event::TurnStatus;
use crate::log::Labels;
use crate::message::{MessageBody, Part};
use crate::sessions::Pending;
use crate::state::SessionState;

/// The most labels that a host can give a session.
pub const MAX_LABELS: usize = 32;
/// The longest name of a host's label.
pub const MAX_NAME_BYTES: usize = 64;
/// The longest value of a host's label.
pub const MAX_VALUE_BYTES: usize = 4096;
/// The longest title.
pub const MAX_TITLE_CHARS: usize = 200;
const MAX_PREVIEW_BYTES: usize = 160;
const FIRST_TITLE_CHARS: usize = 60;
/// How many messages are searched for the first words of a person, from the start of the first turn.
const PREVIEW_SEARCH: usize = 4;

/// Begins the name of each label of the engine and of Keelwork's plugins. A host cannot set those.
pub const RESERVED_PREFIX: &str = "keelwork.";

/// [`RUNNING`], or how the last turn [ended](TurnStatus). A session with no turn has none.
pub const STATUS: &str = "keelwork.status";
/// The [`STATUS`] of a session whose last turn has not ended.
pub const RUNNING: &str = "running";
/// The name of the last turn's agent.
pub const AGENT: &str = "keelwork.agent";
/// The number of the last turn.
pub const TURNS: &str = "keelwork.turns";
/// The start of the first message.
pub const PREVIEW: &str = "keelwork.preview";
/// [`YES`] while anything is [`Pending`].
pub const PENDING: &str = "keelwork.pending";
/// The value of a label that only says that it is there.
pub const YES: &str = "yes";
/// The title that the host gave the session.
pub const TITLE: &str = "keelwork.title";
/// The queue of a plugin that runs the session's turns, in place of its agent's worker.
pub const QUEUE: &str = "keelwork.queue";

/// `labels` with [`STATUS`], [`AGENT`], [`TURNS`], [`PREVIEW`] and [`PENDING`] as `state` implies them, or `None` if they
/// already are.
pub fn derive(state: &SessionState, labels: &Labels) -> Option<Labels> {
    let turn = state.last_turn();
    // Every commit of a turn comes here, so the number is written out only when it has changed.
    let turns = turn.map(|turn| match labels.get(TURNS) {
        Some(written) if written.parse() == Ok(turn.number.0) => Cow::Borrowed(written.as_str()),
        Some(_) | None => Cow::Owned(turn.number.to_string()),
    });
    let agent = turn.map(|turn| turn.started.agent.clone().unwrap_or_default());
    let derived = [
        (STATUS, turn.map(|turn| turn.status().map_or(RUNNING, status))),
        (AGENT, agent.as_ref().map(Queue::as_str)),
        (TURNS, turns.as_deref()),
        (PREVIEW, preview(state)),
        (PENDING, Pending::of(state).next().map(|_| YES)),
    ];
    if derived.iter().all(|(name, value)| labels.get(*name).map(String::as_str) == *value) {
        return None;
    }
    let mut labels = labels.clone();
    for (name, value) in derived {
        match value {
            Some(value) => labels.insert(name.to_owned(), value.to_owned()),
            None => labels.remove(name),
        };
    }
    Some(labels)
}

fn preview(state: &SessionState) -> Option<&str> {
    let start = state.turns().next()?.first_message;
    let first = state.history().iter().skip(start).take(PREVIEW_SEARCH);
    let messages = first.filter(|message| matches!(message.body(), MessageBody::User(_)));
    messages.flat_map(|message| message.parts().iter()).find_map(|part| {
        let Part::Text(text) = part else { return None };
        text.source.is_none().then(|| text.text[..text.text.floor_char_boundary(MAX_PREVIEW_BYTES)].trim())
    })
}

/// The title that a session's first `message` gives it: its first words, on one line. `None` if it is blank.
pub fn title_from(message: &str) -> Option<String> {
    let words = message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    let Some((end, _)) = line.char_indices().nth(FIRST_TITLE_CHARS) else {
        return Some(line).filter(|line| !line.is_empty());
    };
    // Some scripts have no spaces, and some words are addresses.
    let end = line[..end].rfind(' ').filter(|space| *space >= end / 2).unwrap_or(end);
    Some(format!("{}…", &line[..end]))
}

/// The host's own among `labels`: those that are not [reserved](RESERVED_PREFIX).
pub fn of_host(labels: &Labels) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|name, _| !name.starts_with(RESERVED_PREFIX));
    labels
}

/// The value of [`STATUS`] after a turn has ended in this way.
pub fn status(ended: TurnStatus) -> &'static str {
    match ended {
        TurnStatus::Completed => "completed",
        TurnStatus::Partial => "partial",
        TurnStatus::Suspended => "suspended",
        TurnStatus::Failed => "failed",
        TurnStatus::Cancelled => "cancelled",
        TurnStatus::Interrupted => "interrupted",
    }
}
