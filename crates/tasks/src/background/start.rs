//! Storing a task: a place among its parent's, then its session, then the record that makes it real.

use std::time::Duration;

use keelwork_core::log::{Head, Header};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Digest, Error, Grants, Principal, Result, SessionId, TurnNumber, json, sessions::Fork};
use serde_json::json;

use super::NewTask;
use super::record::{PREFIX, TaskRecord, key_of};
use crate::manager::{Labels, TaskManager};
use crate::shelf::{HOLD, contended};

/// The metadata that names the task of a child session.
const LABEL: &str = "keelwork.task";
/// The metadata by which the plugin `worker` leaves a session to us, for as long as the record that it names is due.
/// The record's id must sort before the session's.
const ATTENDED_BY: &str = "keelwork.attended_by";

/// The parent's turns, the latest first, without those that only answered a task's result.
pub(super) fn own_turns(parent: &SessionState) -> impl Iterator<Item = &TurnState> {
    let numbers = (1..=parent.last_turn().map_or(0, |last| last.number.0)).rev();
    let turns = numbers.filter_map(|number| parent.turn(TurnNumber(number)));
    turns.filter(|turn| !turn.entry.as_ref().is_some_and(|id| id.as_str().starts_with(PREFIX)))
}

/// Takes from `grants` what the parent's latest own turn did not have. A session that has had no turn takes nothing away.
pub(crate) fn narrow(grants: &mut Grants, parent: &SessionState) {
    if let Some(turn) = own_turns(parent).next() {
        grants.retain(|grant| turn.started.grants.contains(grant));
    }
}

impl TaskManager {
    pub(crate) async fn store_task(
        &self,
        new: &NewTask,
        labels: &Labels,
        schedule: Option<&str>,
    ) -> Result<TaskRecord> {
        let (key, digest) = (key_of(&new.parent, &new.id)?, json::digest(json!(new.work)));
        new.work.check()?;
        let parent = self.sessions.head(&new.parent).await?;
        let same = |record: TaskRecord| {
            if record.digest == digest && record.parent_incarnation == parent.header.incarnation.0 {
                return Ok(record);
            }
            Err(Error::new("task.conflict", format!("the task `{}` was started with other work; use a new id", new.id)))
        };
        if let Some((_, record)) = self.shelf.get(&key).await? {
            return same(record);
        }
        self.check_depth(&parent).await?;
        let held_until = self.take_place(&new.parent, &new.id).await? + HOLD;
        let child = self.open_child(new, &parent, digest, labels).await?;

        let (state, mut work) = (self.sessions.state(&new.parent).await?, new.work.clone());
        narrow(&mut work.grants, &state);
        let timeout = Duration::from_secs(work.timeout_seconds.unwrap_or(self.options.timeout_seconds).into());
        let record = TaskRecord {
            id: new.id.clone(),
            parent: new.parent.id.clone(),
            parent_incarnation: parent.header.incarnation.0,
            child,
            schedule: schedule.map(str::to_owned),
            digest,
            principal: work.principal.clone().unwrap_or_else(|| Principal::owner(&new.parent.owner)),
            work,
            untrusted: state.holds_untrusted(),
            started_at: parent.now,
            deadline: parent.now + timeout,
            end: None,
            closed: false,
        };
        drop(state);
        self.shelf.make_room(&key, Some(&new.parent.id)).await?;
        let stored = self.shelf.change(&key, |found, now| {
            if found.is_none() && now < held_until {
                *found = Some(record.clone());
            }
            Ok(())
        });
        let stored = stored.await?.ok_or_else(|| contended(&key))?;
        self.hints.give(key);
        same(stored)
    }

    /// Refuses a parent that is as deep in tasks as one may be.
    pub(crate) async fn check_depth(&self, parent: &Head) -> Result<()> {
        let mut header = parent.header.clone();
        for _ in 0..self.options.max_depth {
            let Some(above) = header.parent.filter(|_| header.labels.contains_key(LABEL)) else { return Ok(()) };
            header = self.sessions.head(&header.key.sibling(above)).await?.header;
        }
        let message =
            format!("tasks nest at most {} deep, and this is a task; do the work here", self.options.max_depth);
        Err(Error::new("task.too_deep", message))
    }

    /// The id derives from the work too, so that an attempt with other work leaves nothing that this one would use.
    async fn open_child(&self, new: &NewTask, parent: &Head, work: Digest, labels: &Labels) -> Result<SessionId> {
        let name = json::digest(json!([new.parent.id, new.id, work])).to_string();
        let child = new.parent.sibling(SessionId::new(format!("task-{name:.20}"))?);
        let mut header = Header::from(child.clone());
        (header.parent, header.labels) = (Some(new.parent.id.clone()), parent.header.labels.clone());
        header.labels.extend(labels.clone().into_iter().chain([(LABEL.to_owned(), new.id.clone())]));
        header.labels.insert(ATTENDED_BY.to_owned(), key_of(&new.parent, &new.id)?.id.to_string());
        let head = if new.work.fork {
            let mut fork = Fork::new(new.parent.clone());
            (fork.id, fork.parent, fork.labels) = (child.id.clone(), header.parent, header.labels);
            match self.sessions.fork(fork).await {
                Err(error) if error.code() == "session.exists" => self.sessions.head(&child).await?,
                forked => forked?,
            }
        } else {
            self.sessions.open(header).await?
        };
        if head.header.parent.as_ref() != Some(&new.parent.id) {
            let message = format!("the task's session `{}` is taken by a conversation; use another id", child.id);
            return Err(Error::new("task.conflict", message));
        }
        Ok(child.id)
    }
}
