//! Background tasks, as their callers see them.

mod advance;
mod control;
mod record;
mod slots;
mod start;

use std::{fmt, sync::Arc};

pub(crate) use advance::TaskHandler;
use keelwork_core::event::{ApprovalRequested, Limit};
use keelwork_core::{ApprovalId, Error, Grants, Principal, SessionId, SessionKey, Timestamp};
pub(crate) use record::{TaskRecord, key_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub(crate) use start::narrow;

use crate::Work;

/// An event in a session's journal: one of its tasks needs a decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskWaiting {
    /// The task's id.
    pub task: String,
    /// The session in which to decide.
    pub child: SessionId,
    /// The approval.
    pub approval: ApprovalId,
    /// The tool that it is for.
    pub tool: Arc<str>,
}

impl TaskWaiting {
    /// The event's `type`.
    pub const KIND: &str = "task.waiting";
}

/// A task that has not been stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewTask {
    /// The session that it belongs to, which must exist.
    pub parent: SessionKey,
    /// Its name among that session's tasks: up to 128 ASCII letters, digits and `._-:@`.
    pub id: String,
    /// What it is to do.
    pub work: Work,
}

impl NewTask {
    /// The task `id` of `parent`.
    pub fn new(parent: &SessionKey, id: impl Into<String>, work: impl Into<Work>) -> Self {
        Self { parent: parent.clone(), id: id.into(), work: work.into() }
    }
}

/// Asks for a page of a session's tasks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListTasks {
    /// Whose.
    pub parent: SessionKey,
    /// Only ids after this one.
    pub after: Option<String>,
    /// The most to return, up to 1,000.
    pub limit: usize,
    /// In place of all in order of id: the unfinished tasks and then the rest of the 20 that changed
    /// last, each the latest first. This costs the same however many there have been. It has one page, and ignores
    /// `after`.
    pub recent: bool,
}

impl ListTasks {
    /// The first 100 tasks of `parent`.
    pub fn new(parent: &SessionKey) -> Self {
        Self { parent: parent.clone(), after: None, limit: 100, recent: false }
    }

    /// The unfinished and the latest tasks of `parent`.
    pub fn recent(parent: &SessionKey) -> Self {
        Self { recent: true, ..Self::new(parent) }
    }
}

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[non_exhaustive]
pub enum TaskStatus {
    /// It is stored, and its turn has not begun.
    Queued,
    /// Its turn runs, will be resumed, or waits for a time, a signal or its provider.
    Running,
    /// Its turn waits for a person: for an approval or an answer, say.
    Suspended,
    /// It finished.
    Completed,
    /// A limit stopped its turn.
    Partial,
    /// An error stopped it.
    Failed,
    /// Its deadline came first.
    TimedOut,
    /// Someone stopped it. Nothing is reported.
    Cancelled,
}

impl TaskStatus {
    /// Whether it will not change again.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Suspended)
    }
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A turn in a child session, and where it stands.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "BackgroundTask")]
#[non_exhaustive]
pub struct Task {
    /// Its name among its parent's tasks.
    pub id: String,
    /// The session that it belongs to.
    #[schemars(with = "String")]
    pub parent: SessionId,
    /// The session that its turn runs in. Its events are read, and its approvals decided, there.
    #[schemars(with = "String")]
    pub session: SessionId,
    /// The schedule that it is a run of.
    pub schedule: Option<String>,
    /// Where it stands.
    pub status: TaskStatus,
    /// What it was asked.
    pub prompt: String,
    /// On whose behalf it runs.
    #[schemars(with = "Map<String, Value>")]
    pub principal: Principal,
    /// What its tools may do.
    pub grants: Grants,
    /// When it was stored.
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// When it times out, unless it has ended. It has no deadline until it first runs.
    #[schemars(with = "Option<String>")]
    pub deadline: Option<Timestamp>,
    /// When it ended.
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    /// The decisions that it waits for.
    #[schemars(with = "Vec<Map<String, Value>>")]
    pub approvals: Vec<Arc<ApprovalRequested>>,
    /// Once it has ended, the first 32 KiB of its last reply.
    pub reply: String,
    /// Why it failed, or why its runner has not begun it.
    #[schemars(with = "Option<Map<String, Value>>")]
    pub error: Option<Error>,
    /// What made it partial.
    #[schemars(with = "Option<String>")]
    pub limit: Option<Limit>,
}

impl Task {
    /// `new` as it is when it has just been stored, for an implementer of [`Tasks`](crate::Tasks) to fill in further.
    pub fn queued(new: NewTask, session: SessionId, started_at: Timestamp) -> Self {
        let NewTask { parent, id, work } = new;
        Self {
            id,
            session,
            schedule: None,
            status: TaskStatus::Queued,
            prompt: work.prompt,
            principal: work.principal.unwrap_or_else(|| Principal::owner(&parent.owner)),
            parent: parent.id,
            grants: work.grants,
            started_at,
            deadline: None,
            ended_at: None,
            approvals: Vec::new(),
            reply: String::new(),
            error: None,
            limit: None,
        }
    }
}
