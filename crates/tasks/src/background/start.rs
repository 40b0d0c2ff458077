//! Storing a task: room among its parent's, then its session, then the record that makes it real.

use keelwork_core::log::{Head, Header, Labels, List};
use keelwork_core::state::{SessionState, TurnState};
use keelwork_core::{Digest, Error, Grants, Principal, Result, SessionId, SessionKey, TurnNumber};
use keelwork_core::{json, label, sessions::Fork};
use keelwork_durable::debt;
use serde_json::json;

use super::NewTask;
use super::record::{PREFIX, TaskRecord, UNFINISHED, key_of};
use crate::{TaskManager, quota::Quota};

/// The label that names the task of a child session.
const LABEL: &str = "keelwork.task";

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
        let key = key_of(&new.parent, &new.id)?;
        let digest = json::digest(json!(new.work));
        new.work.check()?;
        let parent = self.sessions.head(&new.parent).await?;
        let same = |record: TaskRecord| {
            if record.digest == digest && record.parent_incarnation == parent.header.incarnation.0 {
                return Ok(record);
            }
            Err(Error::new("task.conflict", format!("the task `{}` was started with other work; use a new id", new.id)))
        };
        if let Some(stored) = self.tasks.get(&key).await? {
            return same(stored.value);
        }
        self.check_depth(&parent).await?;
        let record = async {
            let child = self.open_child(new, &parent, digest, labels).await?;
            let state = self.sessions.state(&new.parent).await?;
            let mut work = new.work.clone();
            self.inherit(&mut work, &state);
            Ok(TaskRecord {
                id: new.id.clone(),
                parent: new.parent.id.clone(),
                parent_incarnation: parent.header.incarnation.0,
                child,
                queue: self.task_queue()?,
                schedule: schedule.map(str::to_owned),
                digest,
                principal: work.principal.clone().unwrap_or_else(|| Principal::owner(&new.parent.owner)),
                timeout_seconds: work.timeout_seconds.unwrap_or(self.options.timeout_seconds).into(),
                work,
                untrusted: state.holds_untrusted(),
                started_at: parent.now,
                first_run_at: None,
                failed_start: None,
                end: None,
                closed: false,
            })
        };
        let stored = self.task_quota(&new.parent)?.insert(&self.tasks, &key, record).await?;
        self.worker.hint(&stored.queue, &key);
        same(stored)
    }

    fn task_quota(&self, parent: &SessionKey) -> Result<Quota> {
        let limit = self.options.max_per_parent;
        let mut members = List::new(parent.owner.clone()).label(UNFINISHED, parent.id.as_str());
        members.limit = limit;
        let name = Digest::of(parent.id.as_str().as_bytes());
        let message = format!("the session has {limit} unfinished tasks, which is the limit; wait for one to end");
        Ok(Quota {
            key: SessionKey::new(&parent.owner, format!("keelwork:quota:tasks:{name}"))?,
            parent: Some(parent.id.clone()),
            members,
            refusal: Error::new("task.too_many", message).with_retryable(true),
        })
    }

    /// Refuses a parent that is as deep in tasks as one may be, or that could never answer a task's result.
    pub(crate) async fn check_depth(&self, parent: &Head) -> Result<()> {
        if self.sessions.state(&parent.header.key).await?.is_delegated() {
            return Err(Error::new("task.too_deep", "a delegated turn cannot start a task; do the work here"));
        }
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
        header.parent = Some(new.parent.id.clone());
        header.labels = label::of_host(&parent.header.labels);
        header.labels.extend(labels.clone());
        header.labels.insert(LABEL.to_owned(), new.id.clone());
        header.labels.insert(label::QUEUE.to_owned(), self.task_queue()?.to_string());
        header.labels.insert(debt::CREDITOR.to_owned(), key_of(&new.parent, &new.id)?.id.to_string());
        let head = if new.work.fork {
            let mut fork = Fork::new(new.parent.clone());
            fork.id = child.id.clone();
            fork.parent = header.parent;
            fork.labels = header.labels;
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
