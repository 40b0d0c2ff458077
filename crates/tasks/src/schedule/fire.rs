//! The worker's handler for schedules.

use keelwork_core::{Result, async_trait};
use keelwork_durable::{Handler, Job, Stored, debt::Debtor};

use crate::TaskManager;
use crate::background::{self, NewTask};

pub(crate) struct ScheduleHandler(pub(crate) TaskManager);

#[async_trait]
impl Handler for ScheduleHandler {
    /// One commit advances the schedule and records that it owes a run. The run's id derives from its instant, so
    /// whoever finds that debt, however often, stores one task.
    async fn handle(&self, job: Job) -> Result<()> {
        let Self(manager) = self;
        let key = job.session;
        let Some(Stored { head, value: seen, .. }) = manager.schedules.get(&key).await? else { return Ok(()) };
        let parent = key.sibling(seen.parent.clone());
        if !manager.exists(&parent, seen.parent_incarnation).await? {
            return manager.schedules.remove(&head).await.map(drop);
        }
        let last_run = match &seen.last_run {
            Some(id) => manager.tasks.get(&background::key_of(&parent, id)?).await?,
            None => None,
        };
        let is_busy = last_run.is_some_and(|run| run.value.end.is_none());
        let advanced = manager.schedules.change(&key, |draft| {
            let now = draft.now();
            let Some(record) = draft.value.as_mut().filter(|record| **record == seen) else { return Ok(None) };
            record.advance(now, is_busy, manager.grace())?;
            Ok(record.debt())
        });
        let Some(due) = advanced.await? else { return Ok(()) };

        let run = NewTask::new(&parent, seen.run_id(due), seen.work.clone());
        let start = async {
            match manager.store_task(&run, &seen.labels, Some(&seen.id)).await {
                Err(error) if error.is_retryable() || error.code().starts_with("store.") => Err(error),
                stored => Ok(stored.err()),
            }
        };
        manager.schedules.pay(&key, due, start).await
    }
}
