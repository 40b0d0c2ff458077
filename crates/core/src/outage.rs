//! Telling an outage, which is waited out, from an error that lasts.

use std::io::{self, ErrorKind};

use crate::{Error, agent::AGENT_MISSING, hook::OWNER_MODEL_MISSING, tool::TOOL_MISSING};

const FAILED_CONNECTIONS: [ErrorKind; 5] = [
    ErrorKind::BrokenPipe,
    ErrorKind::ConnectionAborted,
    ErrorKind::ConnectionRefused,
    ErrorKind::ConnectionReset,
    ErrorKind::TimedOut,
];

impl Error {
    /// Whether a store, something that a hook needs, the tool of a call that has waited, a turn's named agent, or the hook that gives a turn's
    /// model is unavailable for now. Such an error interrupts a turn, which is then tried again. Any other error fails the turn.
    pub fn is_outage(&self) -> bool {
        self.is_retryable()
            && (matches!(self.code(), "hook.failed" | TOOL_MISSING | AGENT_MISSING | OWNER_MODEL_MISSING)
                || self.code().starts_with("store."))
    }
}

/// Whether `error`, or one of its sources, is a retryable [`Error`] or a failed connection.
pub(crate) fn is_temporary(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source()).any(|error| {
        error.downcast_ref::<Error>().is_some_and(Error::is_retryable)
            || error.downcast_ref::<io::Error>().is_some_and(|error| FAILED_CONNECTIONS.contains(&error.kind()))
    })
}
