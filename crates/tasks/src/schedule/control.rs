//! Storing, listing and removing schedules.

use std::{future::ready, time::Duration};

use keelwork_core::log::{List, Page};
use keelwork_core::{Error, Owner, Result, SessionKey, Timestamp, json};
use keelwork_durable::Stored;
use serde_json::json;

use super::record::{PREFIX, ScheduleRecord, key_of};
use super::{ListSchedules, NewSchedule, Schedule, When, policy, when::invalid};
use crate::manager::{TaskManager, page_of};
use crate::quota::Quota;

fn not_found(id: &str) -> Error {
    Error::new("schedule.not_found", format!("there is no schedule `{id}`; check the id"))
}

impl TaskManager {
    pub(crate) async fn store_schedule(&self, new: NewSchedule) -> Result<Schedule> {
        let owner = &new.session.owner;
        let id = &new.id;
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
        if let Some(stored) = self.schedules.get(&key).await? {
            return same(stored.value);
        }
        let next = Some(self.first_instant(&new.when, parent.now)?);
        self.check_depth(&parent).await?;
        policy::decide(&self.policies, &new).await?;

        let mut work = new.work.clone();
        let state = self.sessions.state(&new.session).await?;
        self.inherit(&mut work, &state);
        let record = ScheduleRecord {
            id: id.clone(),
            parent: new.session.id.clone(),
            parent_incarnation: parent.header.incarnation.0,
            queue: self.schedule_queue()?,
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
        same(self.schedule_quota(owner)?.insert(&self.schedules, &key, ready(Ok(record))).await?)
    }

    fn schedule_quota(&self, owner: &Owner) -> Result<Quota> {
        let limit = self.options.max_schedules;
        let mut members = List::new(owner.clone());
        members.prefix = PREFIX.to_owned();
        members.limit = limit;
        let message = format!("there are {limit} schedules, which is the limit; cancel one, even if it is over");
        Ok(Quota {
            key: SessionKey::new(owner, "keelwork:quota:schedules")?,
            parent: None,
            members,
            refusal: Error::new("schedule.too_many", message),
        })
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

    pub(super) fn grace(&self) -> Duration {
        Duration::from_secs(self.options.grace_seconds.into())
    }

    pub(crate) async fn list_schedules(&self, list: ListSchedules) -> Result<Page<Schedule>> {
        let records = self.schedules.page(page_of(&list.owner, PREFIX, list.after.as_deref(), list.limit)?).await?;
        Ok(records.map(|stored| stored.value.into_schedule(&list.owner)))
    }

    pub(crate) async fn schedule_record(&self, owner: &Owner, id: &str) -> Result<Stored<ScheduleRecord>> {
        self.schedules.get(&key_of(owner, id)?).await?.ok_or_else(|| not_found(id))
    }

    pub(crate) async fn remove_schedule(&self, owner: &Owner, id: &str) -> Result<Schedule> {
        let removed = self.schedules.change(&key_of(owner, id)?, |draft| Ok(draft.value.take())).await?;
        removed.map(|record| record.into_schedule(owner)).ok_or_else(|| not_found(id))
    }
}
