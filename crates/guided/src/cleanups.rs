//! Running the stored cleanups, in order, once the work that was aborted has stopped.

use std::time::Duration;

use futures_util::{FutureExt, future::Shared};
use keelwork_core::{BoxFuture, Error, Owner, Result, SessionKey, Unique, catch_panic};
use tokio::time::timeout;

use crate::GuidedTasks;
use crate::document::PendingCleanup;
use crate::errors::{cut_off, unreadable};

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
        let pass = Unique::random();
        let before = drains.remove(owner);
        let (sender, outcome) = tokio::sync::oneshot::channel();
        let drain = outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(cut_off()))).boxed().shared();
        drains.insert(owner.clone(), (pass, drain.clone()));
        drop(drains);

        let tasks = self.clone();
        let owner = owner.clone();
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
        while let Some(stored) = self.0.store.newest_with_cleanup(owner).await? {
            let key = &stored.head.header.key;
            let pending = stored.value.cleanups.first().ok_or_else(|| unreadable(key))?;
            let done = timeout(self.0.settings.cleanup_timeout, catch_panic(self.clean_up(key, pending))).await;
            let cause = match done {
                Ok(Some(Ok(()))) => {
                    self.confirm(key, pending).await?;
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

    async fn clean_up(&self, key: &SessionKey, pending: &PendingCleanup) -> Result<()> {
        let documents = &self.0.store.tasks;
        if let Some(acting) = pending.acting.filter(|acting| !self.0.leases.is_ours(acting)) {
            // That runtime cleans up when its operation has stopped, unless it is gone.
            loop {
                let stored = documents.get(key).await?;
                let Some(stored) = stored.filter(|stored| stored.value.cleanups.contains(pending)) else {
                    return Ok(());
                };
                if !self.is_held(&acting, stored.head.now).await {
                    break;
                }
                timeout(LIVENESS_INTERVAL, documents.changed(&stored.head)).await.unwrap_or(Ok(()))?;
            }
        }
        let cleanup = pending.cleanup.clone();
        if let Some(ended) = self.abort(cleanup.task, cleanup.epoch) {
            ended.cancelled().await;
        }
        self.0.settings.actuator.clean_up(cleanup).await
    }

    async fn confirm(&self, key: &SessionKey, done: &PendingCleanup) -> Result<()> {
        let removal = self.0.store.tasks.change(key, |draft| {
            if let Some(document) = &mut draft.value {
                document.cleanups.retain(|pending| pending != done);
            }
            Ok(())
        });
        removal.await
    }
}
