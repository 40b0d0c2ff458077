//! The errors that several parts give.

use std::fmt::Display;

use keelwork_core::{Error, Result, SessionKey, json};
use serde_json::Value;

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new("task.invalid", message)
}

pub(crate) fn limit(message: impl Into<String>) -> Error {
    Error::new("task.limit", message)
}

pub(crate) fn wrong_state(message: impl Into<String>) -> Error {
    Error::new("task.wrong_state", message)
}

pub(crate) fn busy(cause: &str) -> Error {
    Error::new("task.busy", format!("{cause}; wait for it, or pause the task"))
}

pub(crate) fn denied() -> Error {
    Error::new("task.denied", "the task's authorization has ended; cancel the task and start another")
}

pub(crate) fn not_found() -> Error {
    Error::new("task.not_found", "there is no such guided task; check the id and the owner")
}

pub(crate) fn fenced() -> Error {
    Error::new("task.fenced", "the task was stopped during the call, so the result was discarded; read the task again")
}

pub(crate) fn corrupt(cause: impl Display) -> Error {
    Error::new("store.corrupt", format!("the journal of guided tasks is damaged: {cause}; restore it from a backup"))
}

pub(crate) fn unreadable(document: &SessionKey) -> Error {
    corrupt(format_args!("`{}` cannot be read", document.id))
}

pub(crate) fn quarantined(cause: impl Display) -> Error {
    let message =
        format!("the task's record is not valid: {cause}; check the task's history, then acknowledge the quarantine");
    Error::new("task.quarantined", message)
}

pub(crate) fn cut_off() -> Error {
    Error::new("task.unexpected", "the call panicked, or its runtime is stopping; read the task again")
}

pub(crate) fn storage_uncertain() -> Error {
    let message = "a stop could not be stored, so this runtime refuses further work; fix the store and restart";
    Error::new("task.storage_uncertain", message)
}

/// Refuses JSON that is too large or too deep to be stored and read back.
pub(crate) fn check_size(what: &str, value: &Value, max_bytes: usize) -> Result<()> {
    if json::is_too_deep(value) {
        return Err(invalid(format!("{what} nests deeper than {} levels; flatten it", json::MAX_DEPTH)));
    }
    match value.to_string().len() {
        bytes if bytes > max_bytes => {
            Err(invalid(format!("{what} has {bytes} bytes and the limit is {max_bytes}; store a reference instead")))
        }
        _ => Ok(()),
    }
}
