//! An answer to a request for approval.

/// What [`Session::decide`](crate::Session::decide) stores.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Decision {
    pub(crate) approved: bool,
    pub(crate) comment: Option<String>,
}

impl Decision {
    /// The call may run.
    pub fn approve() -> Self {
        Self { approved: true, comment: None }
    }

    /// The call may not run.
    pub fn deny() -> Self {
        Self { approved: false, comment: None }
    }

    /// Stores `comment` with it. The model is told the comment of a denial.
    pub fn with_comment(self, comment: impl Into<String>) -> Self {
        Self { comment: Some(comment.into()), ..self }
    }
}
