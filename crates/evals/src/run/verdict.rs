//! What became of a trial.

use std::fmt;

/// What became of a trial, or what one grader made of it. It is shown in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It passed.
    Pass,
    /// It did not pass.
    Fail,
    /// The trial ran, and a required grader has not decided.
    Ungraded,
    /// The trial could not be run, or the grader could not decide.
    Error,
}

impl Verdict {
    /// `pass`, `fail`, `ungraded` or `error`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Ungraded => "ungraded",
            Self::Error => "error",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
