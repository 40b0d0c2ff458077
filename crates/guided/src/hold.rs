//! Which runtime runs a task, and recovery when that one is gone.

use std::sync::{Arc, Weak};
use std::{convert::Infallible, time::Duration};

use keelwork_core::log::Due;
use keelwork_core::{CancelReason, Cancellation, Owner, Result, Timestamp, Unique};
use tokio::time::sleep;

use crate::book::{Holder, SESSION};
use crate::draft::{Conflicts, Draft, patiently};
use crate::refusal::busy;
use crate::runtime::Inner;
use crate::{GuidedId, GuidedTask, GuidedTasks, Transition};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// A lease that this runtime means to keep. A stored one of its own that is not listed has been given up.
pub(crate) struct Hold {
    pub(crate) owner: Owner,
    /// The task, and the epoch in which it was taken. `None` until that is committed.
    pub(crate) task: Option<(GuidedId, u64)>,
    released: Cancellation,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.released.cancel(CancelReason::Requested);
    }
}

impl GuidedTasks {
    /// Pauses the owner's task if its process is proved dead or its lease has expired, and says whether it did.
    ///
    /// A dispatched operation becomes unknown, and a process that survives is fenced. Every call that works on a task
    /// does this first.
    pub async fn recover(&self, owner: &Owner) -> Result<bool> {
        Ok(self.open_recovered(owner).await?.is_some_and(|(_, recovered)| recovered))
    }

    /// [Recovers](Self::recover) across owners, starts the cleanups that are pending, and counts the tasks recovered.
    pub async fn sweep(&self) -> Result<usize> {
        let (mut due, mut count) = (Due::default(), 0);
        // A holder may be proved dead well before its lease ends.
        due.within = self.0.parts.lease;
        loop {
            let page = patiently(|| self.0.parts.log.due(due.clone())).await?;
            for session in page.items.iter().map(|due| &due.session).filter(|session| session.id.as_str() == SESSION) {
                match self.open_recovered(&session.owner).await {
                    Ok(Some((draft, recovered))) => {
                        count += usize::from(recovered);
                        if !draft.book.cleanups.is_empty() {
                            self.start_cleanups(&session.owner);
                        }
                    }
                    Ok(None) => {}
                    Err(error) => tracing::warn!(owner = %session.owner, %error, "a guided task was not recovered"),
                }
            }
            due.after = page.items.last().cloned();
            if !page.has_more || due.after.is_none() {
                return Ok(count);
            }
        }
    }

    /// [Sweeps](Self::sweep) now and every five seconds, until it is dropped.
    pub async fn run(self) -> Infallible {
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!(%error, "the search for abandoned guided tasks failed");
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    /// A reading in which no task is abandoned, and whether that took a recovery.
    pub(crate) async fn open_recovered(&self, owner: &Owner) -> Result<Option<(Draft, bool)>> {
        let (mut conflicts, mut recovered) = (Conflicts::default(), false);
        loop {
            let Some(mut draft) = self.open(owner).await? else { return Ok(None) };
            let abandoned = match draft.book.holder {
                Some(holder) if !self.is_alive(holder, draft.now()).await? => draft.newest()?,
                _ => None,
            };
            let Some(mut dossier) = abandoned else { return Ok(Some((draft, recovered))) };
            draft.step(&mut dossier, Transition::Recover)?;
            recovered |= draft.save_with(&dossier, &mut conflicts).await?;
        }
    }

    pub(crate) async fn is_alive(&self, holder: Holder, now: Timestamp) -> Result<bool> {
        if holder.runtime == self.0.id {
            return Ok(self.0.holds.lock().contains_key(&holder.claim));
        }
        match holder.presence {
            _ if holder.expires_at <= now => Ok(false),
            Some(presence) => Ok(!patiently(|| self.0.parts.log.is_gone(presence)).await?),
            None => Ok(true),
        }
    }

    pub(crate) fn require_not_held_elsewhere(&self, draft: &Draft, task: &GuidedTask) -> Result<()> {
        let elsewhere = draft.book.holder.is_some_and(|holder| holder.runtime != self.0.id);
        if elsewhere && !task.status.has_ended() {
            return Err(busy("another process runs the task"));
        }
        Ok(())
    }

    /// Makes a task active by `commit`, which stores the holder that it is given. Then keeps the lease, and starts the
    /// driver.
    pub(crate) async fn activate<F>(&self, owner: &Owner, commit: impl FnOnce(Holder) -> F) -> Result<GuidedTask>
    where
        F: Future<Output = Result<GuidedTask>>,
    {
        let presence = patiently(|| self.0.parts.log.presence()).await?;
        let (claim, released) = (Unique::random(), Cancellation::new());
        self.0.holds.lock().insert(claim, Hold { owner: owner.clone(), task: None, released: released.clone() });
        let holder = Holder { runtime: self.0.id, claim, presence, expires_at: Timestamp::default() };
        let task = commit(holder).await.inspect_err(|_| drop(self.0.holds.lock().remove(&claim)))?;
        if let Some(hold) = self.0.holds.lock().get_mut(&claim) {
            hold.task = Some((task.id, task.epoch));
        }
        tokio::spawn(keep(Arc::downgrade(&self.0), owner.clone(), claim, self.0.parts.lease / 3, released));
        self.start_driver(&task);
        Ok(task)
    }

    pub(crate) fn extend_lease(&self, draft: &mut Draft, holder: Holder) {
        draft.book.holder = Some(Holder { expires_at: draft.now() + self.0.parts.lease, ..holder });
    }

    /// Gives up the holds on the task that were taken before `epoch`.
    pub(crate) fn release(&self, id: GuidedId, epoch: u64) {
        self.0.holds.lock().retain(|_, hold| hold.task.is_none_or(|(task, taken)| task != id || taken >= epoch));
    }

    /// Says whether the lease is still this claim's.
    async fn renew(&self, owner: &Owner, claim: Unique) -> Result<bool> {
        let mut conflicts = Conflicts::default();
        loop {
            let Some(mut draft) = self.open(owner).await? else { return Ok(false) };
            let Some(holder) = draft.book.holder.filter(|holder| holder.claim == claim) else { return Ok(false) };
            self.extend_lease(&mut draft, holder);
            if draft.save(&mut conflicts).await? {
                return Ok(true);
            }
        }
    }
}

async fn keep(runtime: Weak<Inner>, owner: Owner, claim: Unique, interval: Duration, released: Cancellation) {
    while released.guard(sleep(interval)).await.is_ok() {
        let Some(tasks) = runtime.upgrade().map(GuidedTasks) else { return };
        match tasks.renew(&owner, claim).await {
            Ok(true) if !tasks.is_poisoned() => {}
            Ok(_) => drop(tasks.0.holds.lock().remove(&claim)),
            Err(error) => tracing::warn!(%owner, %error, "a guided task's lease was not renewed"),
        }
    }
}
