//! Stopping a task. A control commits, aborts running work and queues a cleanup. It does not wait for the cleanup.

use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use keelwork_core::{CancelReason, Owner, Result};
use tokio::time::timeout;

use crate::book::{Dossier, Pending};
use crate::draft::{Conflicts, Draft};
use crate::refusal::{limit, not_found, storage_uncertain, wrong_state};
use crate::{Cleanup, CleanupReason, GuidedRef, GuidedStatus, GuidedTask, GuidedTasks, Transition};

/// How long a stop waits for the store.
const PATIENCE: Duration = Duration::from_secs(30);
/// Only revoking many older tasks can queue this many.
const MAX_CLEANUPS: usize = 256;

impl GuidedTasks {
    /// Pauses the task, in whichever process it runs. A prepared operation is cancelled, and a dispatched one becomes
    /// unknown. With an `&Owner` as its target it cannot lose a race.
    pub async fn pause(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.control(target.into(), Transition::Pause, CleanupReason::Pause).await
    }

    /// As [`pause`](Self::pause), with a cleanup for [`CleanupReason::Close`].
    pub async fn close(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.control(target.into(), Transition::Pause, CleanupReason::Close).await
    }

    /// Gives the task up. If an operation is left unknown, the task keeps its owner's one slot.
    pub async fn cancel(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.control(target.into(), Transition::Cancel, CleanupReason::Cancel).await
    }

    /// Ends the task's authorization for good, and pauses the task unless it has ended.
    pub async fn revoke(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.control(target.into(), Transition::Revoke, CleanupReason::Revoke).await
    }

    /// Ends a task that has no unresolved operation.
    pub async fn complete(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.control(target.into(), Transition::Complete, CleanupReason::Complete).await
    }

    /// Accepts that a revoked task's operation stays unknown. The task is cancelled, and its owner can start another.
    pub async fn acknowledge(&self, target: impl Into<GuidedRef>) -> Result<GuidedTask> {
        self.control(target.into(), Transition::Acknowledge, CleanupReason::Cancel).await
    }

    /// Sets aside the owner's quarantined task, so that they can start another. Its record is kept as it is.
    pub async fn acknowledge_quarantine(&self, owner: &Owner) -> Result<()> {
        let mut conflicts = Conflicts::default();
        loop {
            let mut draft = self.open(owner).await?.ok_or_else(not_found)?;
            if draft.newest().is_ok() {
                return Err(wrong_state("the owner has no quarantined task; read the current one again"));
            }
            draft.file_newest().await?;
            if draft.save(&mut conflicts).await? {
                return Ok(());
            }
        }
    }

    /// [Closes](Self::close) every task that this runtime runs, and awaits the cleanups. Call it before the process ends.
    pub async fn close_all(&self) -> Result<()> {
        let held: Vec<_> = self.0.holds.lock().iter().map(|(claim, hold)| (*claim, hold.owner.clone())).collect();
        let closing = held.into_iter().map(|(claim, owner)| async move {
            let Some(draft) = self.open(&owner).await? else { return Ok(()) };
            if draft.book.holder.is_some_and(|holder| holder.claim == claim)
                && let Err(error) = self.close(&owner).await
                // The task may have ended meanwhile.
                && !matches!(error.code(), "task.not_found" | "task.ended")
            {
                return Err(error);
            }
            self.finish_cleanups(&owner).await
        });
        join_all(closing).await.into_iter().collect()
    }

    async fn control(&self, target: GuidedRef, transition: Transition, reason: CleanupReason) -> Result<GuidedTask> {
        self.detach(|tasks| async move { tasks.in_turn(&target.owner, tasks.stop(&target, transition, reason)).await })
            .await
    }

    async fn stop(&self, target: &GuidedRef, transition: Transition, reason: CleanupReason) -> Result<GuidedTask> {
        let commit = self.edit(target, |draft, dossier| {
            draft_stop(draft, dossier, transition.clone(), reason)?;
            // A store that fails is tried for seconds, and the actuator must not go on for that long.
            let (tasks, id, epoch) = (self.clone(), dossier.task.id, dossier.task.epoch);
            draft.on_failure = Some(Box::new(move || drop(tasks.abort(id, epoch))));
            Ok(())
        });
        let error = match timeout(PATIENCE, commit).await {
            Ok(Ok(task)) => {
                self.abort(task.id, task.epoch);
                self.release(task.id, task.epoch);
                self.start_cleanups(&task.owner);
                return Ok(task);
            }
            // A refusal, or one owner's damaged or crowded journal, leaves no doubt about what is stored.
            Ok(Err(error)) if error.code().starts_with("task.") => return Err(error),
            Ok(Err(error)) if matches!(error.code(), "store.corrupt" | "store.newer_format" | "session.contended") => {
                let held: Vec<_> = self.0.holds.lock().extract_if(|_, hold| hold.owner == target.owner).collect();
                for (id, _) in held.iter().filter_map(|(_, hold)| hold.task) {
                    self.abort(id, u64::MAX);
                }
                return Err(error);
            }
            Ok(Err(error)) => storage_uncertain().with_source(error),
            Err(_) => storage_uncertain(),
        };
        self.poison();
        Err(error)
    }

    /// Waits for the owner's stops that are under way here, and refuses if one could not be stored. Work would otherwise
    /// overtake a stop that is pausing between two attempts, and make it fail with `task.conflict`.
    pub(crate) async fn yield_to_stops(&self, owner: &Owner) -> Result<()> {
        self.in_turn(owner, async { self.require_healthy() }).await
    }

    /// Runs one owner's stops one after another. A crowd of them would otherwise undo each other's commits.
    async fn in_turn<T>(&self, owner: &Owner, stop: impl Future<Output = T>) -> T {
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

fn draft_stop(draft: &mut Draft, dossier: &mut Dossier, transition: Transition, reason: CleanupReason) -> Result<()> {
    if !draft.book.is_newest(dossier.task.id.number()) && draft.book.cleanups.len() >= MAX_CLEANUPS {
        return Err(limit(format!("{MAX_CLEANUPS} cleanups are pending; finish them first")));
    }
    let acting = draft.book.holder.filter(|_| dossier.task.status == GuidedStatus::Waiting);
    draft.step(dossier, transition)?;
    draft.book.queue(Pending { cleanup: Cleanup::new(&dossier.task, reason), acting });
    Ok(())
}
