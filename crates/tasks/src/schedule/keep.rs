//! Storing, listing, removing and firing schedules.

use std::time::Duration;

use keelwork_core::log::{Head, Page};
use keelwork_core::{Error, Owner, Result, SessionKey, Timestamp, json};
use serde_json::json;

use super::record::{PREFIX, ScheduleRecord, key_of};
use super::{ListSchedules, NewSchedule, Schedule, When, policy, when::invalid};
use crate::background::{self, NewTask, TaskRecord, narrow};
use crate::manager::{MAX_PAGE, TaskManager};
use crate::shelf::contended;

impl TaskManager {
    pub(crate) async fn store_schedule(&self, new: NewSchedule) -> Result<Schedule> {
        let (owner, id) = (&new.session.owner, &new.id);
        let key = key_of(owner, id)?;
        new.work.check()?;
        let parent = self.sessions.head(&new.session).await?;
        let digest = json::digest(json!([new.session.id, new.when, new.work, new.overlap, new.missed]));
        let same = |record: ScheduleRecord| {
            if record.digest == digest && record.parent_incarnation == parent.header.incarnation.0 {
                return Ok(record.into_schedule(owner));
            }
            let message = format!("there is another schedule `{id}`; cancel it first, or use a new id");
            Err(Error::new("schedule.conflict", message))
        };
        if let Some((_, record)) = self.shelf.get(&key).await? {
            return same(record);
        }
        let next = Some(self.first_instant(&new.when, parent.now)?);
        self.check_depth(&parent).await?;
        policy::decide(&self.policies, &new).await?;

        let mut work = new.work.clone();
        narrow(&mut work.grants, &*self.sessions.state(&new.session).await?);
        let record = ScheduleRecord {
            id: id.clone(),
            parent: new.session.id.clone(),
            parent_incarnation: parent.header.incarnation.0,
            digest,
            when: new.when.clone(),
            work,
            labels: self.labels.clone(),
            overlap: new.overlap,
            missed: new.missed,
            by_model: new.by_model,
            next,
            intent: None,
            runs: 0,
            last_run: None,
            last_skip: None,
        };
        same(self.within_quota(owner, id, |until| self.put_schedule(&key, &record, until)).await?)
    }

    /// Gives the schedule that has the key afterwards.
    async fn put_schedule(
        &self,
        key: &SessionKey,
        record: &ScheduleRecord,
        until: Timestamp,
    ) -> Result<ScheduleRecord> {
        self.shelf.make_room(key, Some(&record.parent)).await?;
        let stored = self.shelf.change(key, |found: &mut Option<ScheduleRecord>, now| {
            if found.is_none() && now < until {
                *found = Some(record.clone());
            }
            Ok(())
        });
        stored.await?.ok_or_else(|| contended(key))
    }

    fn first_instant(&self, when: &When, now: Timestamp) -> Result<Timestamp> {
        match *when {
            When::Once { at } if now.since(at) <= self.grace() => Ok(at),
            When::Once { at } => Err(invalid(format!("{at} has passed: it is now {now}; name a later time"))),
            When::Cron { .. } => {
                when.next_after(now)?.ok_or_else(|| invalid(format!("{when} never comes; check its day and month")))
            }
        }
    }

    fn grace(&self) -> Duration {
        Duration::from_secs(self.options.grace_seconds.into())
    }

    pub(crate) async fn list_schedules(&self, list: ListSchedules) -> Result<Page<Schedule>> {
        let limit = list.limit.min(MAX_PAGE);
        let records: Page<ScheduleRecord> = self.shelf.page(&list.owner, PREFIX, list.after.as_deref(), limit).await?;
        let mut page = Page::take(records.items.into_iter().map(|record| record.into_schedule(&list.owner)), limit);
        page.has_more = records.has_more;
        Ok(page)
    }

    pub(crate) async fn schedule_record(&self, owner: &Owner, id: &str) -> Result<(Head, ScheduleRecord)> {
        let missing = || Error::new("schedule.not_found", format!("there is no schedule `{id}`; check the id"));
        self.shelf.get(&key_of(owner, id)?).await?.ok_or_else(missing)
    }

    pub(crate) async fn remove_schedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        for _ in 0..20 {
            let (head, record) = self.schedule_record(owner, id).await?;
            if self.shelf.remove(&head).await? {
                return Ok(record.into_schedule(owner));
            }
        }
        Err(contended(&key_of(owner, id)?))
    }

    /// One commit advances the schedule and stores the intent to run. The run's id derives from that intent, so
    /// whoever finds it, however often, stores one task.
    pub(crate) async fn attend_schedule(&self, key: &SessionKey) -> Result<()> {
        let Some((head, seen)) = self.shelf.get::<ScheduleRecord>(key).await? else { return Ok(()) };
        let parent = key.sibling(seen.parent.clone());
        if self.shelf.0.head(&parent).await?.is_none_or(|found| found.header.incarnation.0 != seen.parent_incarnation) {
            return self.shelf.remove(&head).await.map(drop);
        }
        let last_run = match &seen.last_run {
            Some(id) => self.shelf.get::<TaskRecord>(&background::key_of(&parent, id)?).await?,
            None => None,
        };
        let is_busy = last_run.is_some_and(|(_, run)| run.end.is_none());
        let advanced = self.shelf.change(key, |record: &mut Option<ScheduleRecord>, now| {
            let unchanged = record.as_mut().filter(|record| **record == seen);
            unchanged.map_or(Ok(()), |record| record.advance(now, is_busy, self.grace()))
        });
        let record = advanced.await?.filter(|record| record.digest == seen.digest);
        let Some((due, record)) = record.and_then(|record| Some((record.intent?, record))) else { return Ok(()) };

        let run = NewTask::new(&parent, record.run_id(due), record.work.clone());
        let refusal = match self.store_task(&run, &record.labels, Some(&record.id)).await {
            Err(error) if error.is_retryable() || error.code().starts_with("store.") => return Err(error),
            stored => stored.err(),
        };
        let fulfil = |record: &mut Option<ScheduleRecord>, _| {
            record.iter_mut().for_each(|record| record.fulfil(due, refusal.as_ref().map(Error::code)));
            Ok(())
        };
        self.shelf.change(key, fulfil).await.map(drop)
    }
}
