//! Why a child cannot be started or used.

use std::{fmt, io, process::ExitStatus, time::Duration};

/// A failure of the supervisor. It never holds a token.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The account's name is empty.
    EmptyAccount,
    /// The operating system refused something.
    System {
        /// What was tried.
        action: String,
        /// The system's error.
        cause: io::Error,
    },
    /// The child said why it cannot serve.
    Refused {
        /// Keelwork's error code, such as `config.no_model`.
        code: String,
        /// The cause and the remedy.
        message: String,
    },
    /// The child ended before it was ready, and gave no reason.
    Exited(ExitStatus),
    /// The child was not ready within this time, and was stopped.
    TimedOut(Duration),
    /// The child printed something other than a loopback URL and a token, and was stopped.
    Protocol,
    /// The account is not the active one, or its child has ended.
    Closed,
}

impl Error {
    pub(crate) fn system(action: impl Into<String>, cause: io::Error) -> Self {
        Self::System { action: action.into(), cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmptyAccount => f.write_str("the account's name is empty; give the id of the user who signed in"),
            Self::System { action, cause } => write!(f, "cannot {action}: {cause}"),
            Self::Refused { code, message } => write!(f, "the agent did not start: {message} [{code}]"),
            Self::Exited(status) => write!(f, "the agent ended before it was ready ({status}); read its stderr"),
            Self::TimedOut(limit) => write!(f, "the agent was not ready within {limit:?}; raise `start_timeout`"),
            Self::Protocol => f.write_str(
                "the child process did not print a loopback URL and a token; check that the program is `keelwork`",
            ),
            Self::Closed => f.write_str("this account's agent is not running; call `switch_to` to start it"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::System { cause, .. } = self { Some(cause) } else { None }
    }
}
