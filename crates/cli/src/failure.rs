//! Exit statuses, and errors that carry one.

use std::{borrow::Cow, fmt::Display};

use keelwork::{CancelReason, Error, TurnStatus};

/// How the process exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Completed = 0,
    Failed = 1,
    Usage = 2,
    Suspended = 3,
    Partial = 4,
    Cancelled = 130,
    Terminated = 143,
}

impl From<TurnStatus> for Status {
    fn from(status: TurnStatus) -> Self {
        match status {
            TurnStatus::Completed => Self::Completed,
            TurnStatus::Partial => Self::Partial,
            TurnStatus::Suspended => Self::Suspended,
            TurnStatus::Cancelled => Self::Cancelled,
            TurnStatus::Failed | TurnStatus::Interrupted => Self::Failed,
        }
    }
}

/// Why a command could not do its work.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    pub(crate) status: Status,
}

impl Failure {
    /// The user must change a flag, a file or the configuration.
    pub(crate) fn usage(code: &'static str, message: impl Into<String>) -> Self {
        Self { error: Error::new(code, message), status: Status::Usage }
    }

    /// The operating system would not let us `act`.
    pub(crate) fn system(act: &str, cause: &dyn Display) -> Self {
        Error::new("cli.system", format!("cannot {act}: {cause}")).into()
    }

    /// An error met while an agent is put together. Unless it is the store's, the configuration caused it.
    pub(crate) fn of_setup(error: Error) -> Self {
        let status = if error.code().starts_with("store.") { Status::Failed } else { Status::Usage };
        Self { error, status }
    }

    /// The same failure, said to be about `subject`.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        let code = Cow::Owned(self.error.code().to_owned());
        Self { error: Error::new(code, format!("{subject}: {}", self.error.message())), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.code().split_once('.').unwrap_or_default() {
            ("config" | "file" | "graph" | "hosted" | "image" | "input", _)
            | ("session", "not_found" | "exists")
            | ("approval", "not_found" | "invalid_arguments")
            | ("wait", "not_found" | "invalid_answer")
            | ("call", "not_unknown")
            | ("task" | "schedule", "not_found" | "conflict")
            | ("turn" | "undo", "other_workspace")
            | ("undo", "no_turn")
            | ("turn", "key_conflict" | "other_guards" | "nothing_to_resume" | "not_closed")
            | ("turn", "not_found" | "not_redoable" | "withdrawn") => Status::Usage,
            ("turn", "cancelled") => Status::Cancelled,
            _ => Status::Failed,
        };
        Self { error, status }
    }
}

/// A signal came before the work began.
impl From<CancelReason> for Failure {
    fn from(reason: CancelReason) -> Self {
        let status = if reason == CancelReason::Shutdown { Status::Terminated } else { Status::Cancelled };
        Self { error: Error::new("turn.cancelled", "stopped by a signal before anything was stored"), status }
    }
}
