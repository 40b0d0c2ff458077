//! Saying which task a call is about.

use std::{fmt, sync::Arc};

use keelwork_core::{BoxFuture, Owner, Result};

use crate::{GuidedId, GuidedTask};

/// Names a guided task, and perhaps the revision that the caller has seen.
///
/// An `&Owner` converts to that owner's unfinished task at any revision, and a `&GuidedTask` to that task at its
/// revision. A transition at another revision is `task.conflict`.
#[derive(Clone)]
pub struct GuidedRef {
    pub(crate) owner: Owner,
    pub(crate) id: Option<GuidedId>,
    pub(crate) revision: Option<u64>,
    recheck: Option<Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>>,
}

impl GuidedRef {
    /// The owner's task `id`, at any revision.
    pub fn new(owner: Owner, id: GuidedId) -> Self {
        Self { owner, id: Some(id), revision: None, recheck: None }
    }

    /// The same task, only at `revision`.
    #[must_use]
    pub fn at(self, revision: u64) -> Self {
        Self { revision: Some(revision), ..self }
    }

    /// Runs `check` after each wait for a cleanup, the policy or the actuator in `create`, `observe` and `resume`. Its
    /// error ends the call before the commit. A server authenticates its caller again there.
    #[must_use]
    pub fn rechecking<F>(self, check: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { recheck: Some(Arc::new(move || Box::pin(check()))), ..self }
    }

    pub(crate) async fn recheck(&self) -> Result<()> {
        match &self.recheck {
            Some(check) => check().await,
            None => Ok(()),
        }
    }

    pub(crate) fn at_any_revision(self) -> Self {
        Self { revision: None, ..self }
    }
}

impl From<&Owner> for GuidedRef {
    fn from(owner: &Owner) -> Self {
        Self { owner: owner.clone(), id: None, revision: None, recheck: None }
    }
}

impl From<&GuidedTask> for GuidedRef {
    fn from(task: &GuidedTask) -> Self {
        Self::new(task.owner.clone(), task.id).at(task.revision)
    }
}

impl fmt::Debug for GuidedRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, id, revision, .. } = self;
        f.debug_struct("GuidedRef").field("owner", owner).field("id", id).field("revision", revision).finish()
    }
}
