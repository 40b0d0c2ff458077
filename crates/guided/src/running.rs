//! Calls of the actuator that are in flight: one at a time for a task, and aborted when the task is stopped.

use std::{collections::hash_map::Entry, pin::pin, time::Duration};

use keelwork_core::{CancelReason, Cancellation, Error, Owner, Result, Timestamp, catch_panic};
use tokio::time::{sleep, timeout};

use crate::errors::{busy, denied, fenced};
use crate::{GuidedId, GuidedRef, GuidedTask, GuidedTasks};

/// How long an aborted call may go on before it is dropped.
const GRACE: Duration = Duration::from_secs(5);
const WATCH_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Running {
    owner: Owner,
    /// The epoch that the work began in.
    epoch: u64,
    pub(crate) abort: Cancellation,
    ended: Cancellation,
}

/// The right to call the actuator for one task.
pub(crate) struct Permit {
    tasks: GuidedTasks,
    id: GuidedId,
    pub(crate) abort: Cancellation,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(running) = self.tasks.0.running.lock().remove(&self.id) {
            running.ended.cancel(CancelReason::Requested);
        }
    }
}

impl GuidedTasks {
    pub(crate) fn permit(&self, task: &GuidedTask, epoch: u64) -> Result<Permit> {
        let abort = Cancellation::new();
        let running = Running { owner: task.owner.clone(), epoch, abort: abort.clone(), ended: Cancellation::new() };
        match self.0.running.lock().entry(task.id) {
            Entry::Occupied(_) => return Err(busy("other work on the task is running")),
            Entry::Vacant(entry) => entry.insert(running),
        };
        Ok(Permit { tasks: self.clone(), id: task.id, abort })
    }

    pub(crate) fn abort_work_of(&self, owner: &Owner) {
        for running in self.0.running.lock().values().filter(|running| running.owner == *owner) {
            running.abort.cancel(CancelReason::Requested);
        }
    }

    /// Aborts the work on the task that began before `epoch`, and gives the signal of its end.
    pub(crate) fn abort(&self, id: GuidedId, epoch: u64) -> Option<Cancellation> {
        let running = self.0.running.lock();
        let running = running.get(&id).filter(|running| running.epoch < epoch)?;
        running.abort.cancel(CancelReason::Requested);
        Some(running.ended.clone())
    }

    /// Refuses unless the stored task is still at the revision of `task`, and authorized. Gives the store's time.
    pub(crate) async fn require_unmoved(&self, task: &GuidedTask) -> Result<Timestamp> {
        // The policy is asked first, so that the store is what was heard last.
        self.require_authorized(task, task.updated_at).await?;
        let stored = self.0.store.load(&GuidedRef::from(task)).await?;
        self.require_healthy()?;
        if stored.task.is_authorized(stored.head.now) { Ok(stored.head.now) } else { Err(denied()) }
    }

    async fn until_fenced(&self, task: &GuidedTask) {
        loop {
            let waited = match self.0.store.latest(task).await {
                Ok(stored) if stored.task.epoch != task.epoch => return,
                Ok(stored) => self.0.store.tasks.changed(&stored.head).await,
                Err(error) if error.code().starts_with("task.") => return,
                Err(error) => Err(error),
            };
            if waited.is_err() {
                sleep(WATCH_RETRY).await;
            }
        }
    }
}

impl Permit {
    /// Awaits a call of the actuator. It is aborted when any process stops the task, or when it takes too long.
    pub(crate) async fn supervise<T>(&self, task: &GuidedTask, call: impl Future<Output = T>) -> Result<T> {
        let mut call = pin!(catch_panic(call));
        let panicked = || Error::panicked("task.unexpected", "the actuator");
        tokio::select! {
            biased;
            answer = &mut call => return answer.ok_or_else(panicked),
            _ = self.abort.cancelled() => {}
            () = sleep(self.tasks.0.settings.call_timeout) => self.abort.cancel(CancelReason::Deadline),
            () = self.tasks.until_fenced(task) => self.abort.cancel(CancelReason::Requested),
        }
        let late = |_| Error::new("task.unexpected", "the actuator did not answer in time; check the device");
        timeout(GRACE, call).await.map_err(late)?.ok_or_else(panicked)
    }

    /// As [`supervise`](Self::supervise), for a call that changes nothing and whose answer a stop makes worthless.
    pub(crate) async fn read<T>(&self, task: &GuidedTask, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = self.supervise(task, call).await;
        self.tasks.yield_to_stops(&task.owner).await?;
        if self.abort.reason() == Some(CancelReason::Requested) { Err(fenced()) } else { answer? }
    }
}
