//! Stopping a task. A stop commits, aborts running work and queues a cleanup. It does not wait for the cleanup.

use std::sync::{Arc, atomic::Ordering};
use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use keelwork_core::{CancelReason, Error, Owner, Result};
use keelwork_durable::retry::Conflicts;

use crate::document::{Edit, PendingCleanup, task_key};
use crate::errors::{not_found, storage_uncertain, wrong_state};
use crate::lease::HoldId;
use crate::{Cleanup, CleanupReason, GuidedRef, GuidedStatus, GuidedTask, GuidedTasks, Transition};

/// While a stop waits for the store, how often it checks that the store can be read at all.
const OUTAGE_CHECK: Duration = Duration::from_millis(100);

impl GuidedTasks {
    /// Pauses the task, in whichever process it runs. A prepared operation is cancelled, and a dispatched one becomes
    /// unknown. With an `&Owner` as its target it cannot lose a race.
    pub async fn pause(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.stop(target.into(), Transition::Pause, CleanupReason::Pause).await
    }

    /// As [`pause`](Self::pause), with a cleanup for [`CleanupReason::Close`].
    pub async fn close(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.stop(target.into(), Transition::Pause, CleanupReason::Close).await
    }

    /// Gives the task up. If an operation is left unknown, the task keeps its owner's one slot.
    pub async fn cancel(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.stop(target.into(), Transition::Cancel, CleanupReason::Cancel).await
    }

    /// Ends the task's authorization for good, and pauses the task unless it has ended.
    pub async fn revoke(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.stop(target.into(), Transition::Revoke, CleanupReason::Revoke).await
    }

    /// Ends a task that has no unresolved operation.
    pub async fn complete(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.stop(target.into(), Transition::Complete, CleanupReason::Complete).await
    }

    /// Accepts that a revoked task's operation stays unknown. The task is cancelled, and its owner can start another.
    pub async fn acknowledge(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.stop(target.into(), Transition::Acknowledge, CleanupReason::Cancel).await
    }

    /// Sets aside the owner's quarantined task, so that they can start another. Its record is kept as it is.
    pub async fn acknowledge_quarantine(&self, owner: &Owner) -> Result<()> {
        let key = self.0.store.key_of(&owner.into()).await?;
        let setting_aside = self.0.store.tasks.change(&key, |draft| {
            let document = draft.value.as_mut().ok_or_else(not_found)?;
            if document.unfinished_task(&key).is_ok() {
                return Err(wrong_state("the owner has no quarantined task; read the current one again"));
            }
            document.is_set_aside = true;
            document.lease = None;
            Ok(())
        });
        setting_aside.await
    }

    /// [Closes](Self::close) every task that this runtime runs, and awaits the cleanups. Call it before the process ends.
    pub async fn close_all(&self) -> Result<()> {
        let held: Vec<_> = self.0.holds.lock().iter().map(|(id, hold)| (*id, hold.owner.clone())).collect();
        join_all(held.iter().map(|(id, owner)| self.close_held(*id, owner))).await.into_iter().collect()
    }

    async fn close_held(&self, id: HoldId, owner: &Owner) -> Result<()> {
        let target = GuidedRef::new(owner.clone(), id.task);
        let stored = self.0.store.tasks.get(&task_key(owner, id.task.number())?).await?;
        if stored.and_then(|stored| stored.value.lease).is_some_and(|lease| self.holds(id, &lease))
            && let Err(error) = self.close(target).await
            // The task may have ended meanwhile.
            && !matches!(error.code(), "task.not_found" | "task.ended")
        {
            return Err(error);
        }
        self.finish_cleanups(owner).await
    }

    async fn stop(&self, target: GuidedRef, transition: Transition, reason: CleanupReason) -> Result<GuidedTask> {
        self.detach(|tasks| async move {
            let stop = async {
                let stored = tokio::select! {
                    biased;
                    stored = tasks.commit_stop(&target, transition, reason) => stored,
                    never = tasks.abort_on_outage(&target.owner) => match never {},
                };
                let task = stored.map_err(|error| tasks.stop_failed(&target.owner, error))?;
                tasks.abort(task.id, task.epoch);
                tasks.release(task.id, task.epoch);
                tasks.start_cleanups(&task.owner);
                Ok(task)
            };
            tasks.after_earlier_stops(&target.owner, stop).await
        })
        .await
    }

    /// A commit that fails is retried for seconds. The actuator must not go on for that long, so the first failure
    /// aborts it.
    async fn commit_stop(
        &self,
        target: &GuidedRef,
        transition: Transition,
        reason: CleanupReason,
    ) -> Result<GuidedTask> {
        let documents = &self.0.store.tasks;
        let key = self.0.store.key_of(target).await?;
        let mut conflicts = Conflicts::default();
        loop {
            let mut draft = documents.draft(&key).await?;
            let task = Edit::run(&mut draft, target, |edit| apply_stop(edit, transition.clone(), reason))?;
            if documents.save_observed(&draft, || drop(self.abort(task.id, task.epoch))).await? {
                return Ok(task);
            }
            conflicts.lost(&key).await?;
        }
    }

    /// The same for the reads before that commit, which are retried too.
    async fn abort_on_outage(&self, owner: &Owner) -> Infallible {
        loop {
            tokio::time::sleep(OUTAGE_CHECK).await;
            if let Ok(key) = task_key(owner, 0)
                && self.0.settings.log.head(&key).await.is_err_and(|error| error.is_retryable())
            {
                self.abort_work_of(owner);
            }
        }
    }

    /// Ends the work that must not go on after a stop failed with `error`, and returns the error for the caller.
    fn stop_failed(&self, owner: &Owner, error: Error) -> Error {
        match error.code() {
            // A refusal, or one owner's damaged or crowded document, leaves no doubt about what is stored.
            code if code.starts_with("task.") => error,
            "store.corrupt" | "store.newer_format" | "session.contended" => {
                self.0.holds.lock().retain(|_, hold| hold.owner != *owner);
                self.abort_work_of(owner);
                error
            }
            _ => {
                self.poison();
                storage_uncertain().with_source(error)
            }
        }
    }

    /// Waits for the owner's stops that are under way here, and refuses if one could not be stored. Work would otherwise
    /// overtake a stop that is pausing between two attempts, and make it fail with `task.conflict`.
    pub(crate) async fn yield_to_stops(&self, owner: &Owner) -> Result<()> {
        self.after_earlier_stops(owner, async { self.require_healthy() }).await
    }

    /// Runs one owner's stops one after another. A crowd of them would otherwise undo each other's commits.
    async fn after_earlier_stops<T>(&self, owner: &Owner, stop: impl Future<Output = T>) -> T {
        let queue = self.0.stops.lock().entry(owner.clone()).or_default().clone();
        let turn = queue.lock_owned().await;
        let outcome = stop.await;
        drop(turn);
        let mut stops = self.0.stops.lock();
        if stops.get(owner).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            stops.remove(owner);
        }
        outcome
    }

    /// Someone asked for a stop that may not be stored, so nothing here may go on. The leases are left to expire.
    fn poison(&self) {
        self.0.poisoned.store(true, Ordering::SeqCst);
        self.0.holds.lock().clear();
        for running in self.0.running.lock().values() {
            running.abort.cancel(CancelReason::JournalLost);
        }
    }
}

fn apply_stop(edit: &mut Edit<'_>, transition: Transition, reason: CleanupReason) -> Result<GuidedTask> {
    let acting = edit.document.lease.filter(|_| edit.task().status == GuidedStatus::Waiting);
    let task = edit.apply(transition)?;
    edit.document.queue_cleanup(PendingCleanup { cleanup: Cleanup::new(&task, reason), queued_at: edit.now, acting });
    Ok(task)
}
