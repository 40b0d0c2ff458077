//! What the host decides about guided tasks.

use keelwork_core::{Error, Grant, Grants, Key, Owner, Result, Timestamp, async_trait};
use serde::{Deserialize, Serialize};

use crate::{Evidence, GuidedTask};

/// The host's consent to one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Authorization {
    /// The host's name for it. Each proposal must give it.
    pub id: Key,
    /// What the task may do.
    pub capabilities: Grants,
    /// When it ends by itself, on the store's clock.
    pub expires_at: Option<Timestamp>,
}

impl Authorization {
    /// An authorization that lasts until it is revoked.
    pub fn new(id: Key, capabilities: impl IntoIterator<Item = impl Into<Grant>>) -> Self {
        Self { id, capabilities: capabilities.into_iter().map(Into::into).collect(), expires_at: None }
    }

    /// Makes it end at `expires_at`.
    #[must_use]
    pub fn until(self, expires_at: Timestamp) -> Self {
        Self { expires_at: Some(expires_at), ..self }
    }
}

/// Asks a [`GuidedPolicy`] what a new task may do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuthorizationRequest {
    /// Whose task it would be.
    pub owner: Owner,
    /// What is to be done, in the caller's own words.
    pub goal: String,
}

impl AuthorizationRequest {
    /// The request of `owner` for `goal`.
    pub fn new(owner: Owner, goal: impl Into<String>) -> Self {
        Self { owner, goal: goal.into() }
    }
}

/// A [`GuidedPolicy`]'s answer on a task that it has authorized.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuidedVerdict {
    /// The work may go on.
    Allow,
    /// It may not. The caller is given `task.denied` with this reason, also over HTTP.
    Refuse(String),
}

/// The host's say over guided tasks. A plain function of an [`AuthorizationRequest`] is one. A check that errors refuses.
#[async_trait]
pub trait GuidedPolicy: Send + Sync + 'static {
    /// What the new task may do, or `None` for `task.denied`.
    async fn authorize(&self, request: AuthorizationRequest) -> Result<Option<Authorization>>;

    /// Whether the task's authorization still stands. It is asked before work, and again after each wait. No stop
    /// depends on it.
    async fn check_authorization(&self, task: &GuidedTask) -> Result<GuidedVerdict> {
        let _ = task;
        Ok(GuidedVerdict::Allow)
    }

    /// Accepts an entry for the task's evidence log. The default accepts none.
    async fn check_evidence(&self, task: &GuidedTask, evidence: &Evidence) -> Result<()> {
        let _ = (task, evidence);
        Err(Error::new("task.denied", "the policy accepts no evidence; implement `GuidedPolicy::check_evidence`"))
    }
}

#[async_trait]
impl<F: Fn(&AuthorizationRequest) -> Option<Authorization> + Send + Sync + 'static> GuidedPolicy for F {
    async fn authorize(&self, request: AuthorizationRequest) -> Result<Option<Authorization>> {
        Ok(self(&request))
    }
}
