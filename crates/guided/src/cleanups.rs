//! Running the stored cleanups, in order, once the work that was aborted has stopped.

use std::time::Duration;

use futures_util::{FutureExt, future::Shared};
use keelwork_core::{BoxFuture, Error, Owner, Result, Unique, catch_panic};
use tokio::time::timeout;

use crate::GuidedTasks;
use crate::book::Pending;
use crate::draft::Conflicts;
use crate::runtime::cut_off;

/// How often it is asked whether another process, whose cleanup is awaited, still lives.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);

/// One pass over an owner's pending cleanups.
pub(crate) type Drain = Shared<BoxFuture<'static, Result<()>>>;

impl GuidedTasks {
    /// Waits until the owner's tasks have no pending cleanup.
    ///
    /// # Errors
    ///
    /// `task.cleanup_unconfirmed` if one fails or takes too long. That cleanup stays stored, and the next call
    /// tries it again with the same reason.
    pub async fn finish_cleanups(&self, owner: &Owner) -> Result<()> {
        self.drain(owner).await
    }

    pub(crate) fn start_cleanups(&self, owner: &Owner) {
        drop(self.drain(owner));
    }

    /// Spawns a pass after the one in progress, whose failure it shares.
    fn drain(&self, owner: &Owner) -> Drain {
        let mut drains = self.0.drains.lock();
        let (pass, before) = (Unique::random(), drains.remove(owner));
        let (sender, outcome) = tokio::sync::oneshot::channel();
        let drain = outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(cut_off()))).boxed().shared();
        drains.insert(owner.clone(), (pass, drain.clone()));
        drop(drains);

        let (tasks, owner) = (self.clone(), owner.clone());
        tokio::spawn(async move {
            let work = async {
                if let Some((_, before)) = before {
                    before.await?;
                }
                tasks.clean_up_all(&owner).await
            };
            let outcome = catch_panic(work).await.unwrap_or_else(|| Err(cut_off()));
            let mut drains = tasks.0.drains.lock();
            if drains.get(&owner).is_some_and(|(latest, _)| *latest == pass) {
                drains.remove(&owner);
            }
            drop(drains);
            // Whoever is told may next wait for this process's store to close.
            drop(tasks);
            let _ = sender.send(outcome);
        });
        drain
    }

    async fn clean_up_all(&self, owner: &Owner) -> Result<()> {
        while let Some(pending) = self.open(owner).await?.and_then(|draft| draft.book.cleanups.into_iter().next()) {
            let done = timeout(self.0.parts.cleanup_timeout, catch_panic(self.clean_up(&pending))).await;
            let cause = match done {
                Ok(Some(Ok(()))) => {
                    self.confirm(&pending).await?;
                    continue;
                }
                Ok(Some(Err(error))) => error,
                Ok(None) => Error::panicked("task.unexpected", "the actuator"),
                Err(_) => Error::new("task.unexpected", "the cleanup, or the work before it, did not end in time"),
            };
            tracing::warn!(task = %pending.cleanup.task, %cause, "a guided task's cleanup is unconfirmed");
            let message = "the stop is stored, but its cleanup is not confirmed; check the device and try again";
            return Err(Error::new("task.cleanup_unconfirmed", message).with_retryable(true).with_source(cause));
        }
        Ok(())
    }

    async fn clean_up(&self, pending: &Pending) -> Result<()> {
        let cleanup = &pending.cleanup;
        if let Some(acting) = pending.acting.filter(|acting| acting.runtime != self.0.id) {
            // That runtime cleans up when its operation has stopped, unless it is gone.
            loop {
                let draft = self.open(&cleanup.owner).await?;
                let Some(draft) = draft.filter(|draft| draft.book.cleanups.contains(pending)) else { return Ok(()) };
                if !self.is_alive(acting, draft.now()).await? {
                    break;
                }
                timeout(LIVENESS_INTERVAL, draft.changed()).await.unwrap_or(Ok(()))?;
            }
        }
        if let Some(ended) = self.abort(cleanup.task, cleanup.epoch) {
            ended.cancelled().await;
        }
        self.0.parts.actuator.clean_up(cleanup.clone()).await
    }

    async fn confirm(&self, done: &Pending) -> Result<()> {
        let mut conflicts = Conflicts::default();
        loop {
            let draft = self.open(&done.cleanup.owner).await?;
            let Some(mut draft) = draft.filter(|draft| draft.book.cleanups.contains(done)) else { return Ok(()) };
            draft.book.cleanups.retain(|pending| pending != done);
            if draft.save(&mut conflicts).await? {
                return Ok(());
            }
        }
    }
}
