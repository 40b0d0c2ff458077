//! An answer to a request for approval.

use serde_json::Value;

/// What [`Session::decide`](crate::Session::decide) stores.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Decision {
    pub(crate) approved: bool,
    pub(crate) comment: Option<String>,
    pub(crate) arguments: Option<Value>,
}

impl Decision {
    /// The call may run.
    pub fn approve() -> Self {
        Self { approved: true, comment: None, arguments: None }
    }

    /// The call may run with these `arguments` in place of its own.
    ///
    /// They pass the tool's schema, the hooks, the approval rules and the guard against repeats afresh. If they need an
    /// approver that the decider is not, a new approval is opened. The model is told of the change.
    pub fn approve_with(arguments: Value) -> Self {
        Self { arguments: Some(arguments), ..Self::approve() }
    }

    /// The call may not run.
    pub fn deny() -> Self {
        Self { approved: false, comment: None, arguments: None }
    }

    /// Stores `comment` with it. The model is told the comment of a denial.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: Some(comment.into()), ..self }
    }
}
