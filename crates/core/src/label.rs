//! The labels that the engine keeps on a conversation, so that it can be found without reading its journal.

use crate::event::TurnStatus;
use crate::log::Labels;
use crate::state::SessionState;

/// Begins the name of each label of the engine and of Keelwork's plugins. A host cannot set those.
pub const RESERVED_PREFIX: &str = "keelwork.";

/// [`RUNNING`], or how the last turn [ended](TurnStatus). A session with no turn has none.
pub const STATUS: &str = "keelwork.status";
/// The [`STATUS`] of a session whose last turn has not ended.
pub const RUNNING: &str = "running";
/// The name of the last turn's agent.
pub const AGENT: &str = "keelwork.agent";
/// [`YES`] while something waits for a person, or a call's outcome is unknown.
pub const PENDING: &str = "keelwork.pending";
/// The value of a label that only says that it is there.
pub const YES: &str = "yes";
/// The title that the host gave the session.
pub const TITLE: &str = "keelwork.title";
/// The queue of a plugin that runs the session's turns, in place of its agent's worker.
pub const QUEUE: &str = "keelwork.queue";

/// `labels` with [`STATUS`], [`AGENT`] and [`PENDING`] as `state` implies them, or `None` if they already are.
pub fn derive(state: &SessionState, labels: &Labels) -> Option<Labels> {
    let turn = state.last_turn();
    let is_pending = state.pending_approvals().next().is_some() || !state.unknown_calls().is_empty();
    let derived = [
        (STATUS, turn.map(|turn| turn.status().map_or(RUNNING, status))),
        (AGENT, turn.map(|turn| turn.started.agent.as_str())),
        (PENDING, is_pending.then_some(YES)),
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
