//! The stored form of a guided task: one document, whose records are its events.
//!
//! The task, its lease, its pending cleanups and its open offers change in one commit, so a stop is atomic. The
//! event of revision `n` is the document's record `n + 1`, since nothing else is appended.

use keelwork_core::log::{Entry, Labels, Record};
use keelwork_core::{Error, Owner, Queue, Result, SessionKey, Timestamp};
use keelwork_durable::names::{
    GUIDED_CLEANUP_PENDING, GUIDED_LEASED, GUIDED_QUEUE, GUIDED_TASK_PREFIX, guided_task_id,
};
use keelwork_durable::{Document, Draft, Lease, Wake, removal::IN_USE};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::choice::Offers;
use crate::errors::{corrupt, not_found, quarantined};
use crate::{Cleanup, GuidedEvent, GuidedRef, GuidedStatus, GuidedTask, Operation, Transition, TransitionKind};

/// The key of the owner's task of this number.
pub(crate) fn task_key(owner: &Owner, number: u32) -> Result<SessionKey> {
    SessionKey::new(owner, guided_task_id(number))
}

/// The inverse of [`task_key`].
pub(crate) fn task_number(key: &SessionKey) -> Result<u32> {
    let countdown = key.id.as_str().strip_prefix(GUIDED_TASK_PREFIX).and_then(|hex| u32::from_str_radix(hex, 16).ok());
    countdown
        .map(|countdown| u32::MAX - countdown)
        .ok_or_else(|| corrupt(format_args!("`{}` does not hold a task", key.id)))
}

/// Any process on the store may recover a task or run its cleanups, so the queue names no agent.
pub(crate) fn queue() -> Queue {
    Queue::new(GUIDED_QUEUE).expect("the name is valid")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TaskDocument {
    /// A [`GuidedTask`]. It is loose JSON here, so that one which is not valid can be kept as it is.
    task: Value,
    /// The task is not valid, and the host has acknowledged that.
    pub(crate) is_set_aside: bool,
    /// It holds no task yet. It keeps the number of the owner's next one, now that the earlier ones are pruned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_placeholder: bool,
    /// Who runs the task, unless it is paused or has ended.
    pub(crate) lease: Option<Lease>,
    /// Oldest first.
    pub(crate) cleanups: Vec<PendingCleanup>,
    pub(crate) offers: Offers,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingCleanup {
    pub(crate) cleanup: Cleanup,
    pub(crate) queued_at: Timestamp,
    /// Whose operation was cut short. Only that runtime knows when it has stopped.
    pub(crate) acting: Option<Lease>,
}

/// The payload of a `guided.transition`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TransitionRecord {
    pub(crate) event: GuidedEvent,
    /// The operation that the event concerns, with its content.
    pub(crate) operation: Option<Operation>,
}

impl Document for TaskDocument {
    fn labels(&self) -> Labels {
        let names = [
            self.lease.map(|_| GUIDED_LEASED),
            self.cleanups.first().map(|_| GUIDED_CLEANUP_PENDING),
            self.is_in_use().then_some(IN_USE),
        ];
        names.into_iter().flatten().map(|name| (name.into(), keelwork_core::label::YES.into())).collect()
    }

    fn wake(&self) -> Option<Wake> {
        let cleanup_due = self.cleanups.first().map(|pending| pending.queued_at);
        let at = cleanup_due.or(self.lease.map(|lease| lease.expires_at))?;
        Some(Wake { queue: queue(), at })
    }
}

impl TaskDocument {
    /// It is set aside, so nothing takes it for a task.
    pub(crate) fn placeholder() -> Self {
        Self { is_set_aside: true, is_placeholder: true, ..Self::default() }
    }

    /// Whether its task is over, and nothing more is owed for it.
    pub(crate) fn is_prunable(&self, key: &SessionKey) -> bool {
        !self.is_placeholder && !self.is_in_use() && matches!(self.unfinished_task(key), Ok(None))
    }

    /// Whether the task runs, awaits a cleanup, or may have had an effect that the host has not acknowledged.
    fn is_in_use(&self) -> bool {
        if self.lease.is_some() || !self.cleanups.is_empty() {
            return true;
        }
        let is_settled = |task: GuidedTask| !task.has_unknown_outcome() || task.acknowledged;
        !self.is_set_aside && !GuidedTask::deserialize(&self.task).is_ok_and(is_settled)
    }

    /// Fills an empty `draft` with a new task and its first event.
    pub(crate) fn create(draft: &mut Draft<Self>, task: &GuidedTask, lease: Lease) {
        draft.value = Some(Self { task: json!(task), lease: Some(lease), ..Self::default() });
        draft.append(transition_entry(task, GuidedEvent::of(task, TransitionKind::Create, false)));
    }

    /// The task in the document under `key`, or `task.quarantined`.
    pub(crate) fn task(&self, key: &SessionKey) -> Result<GuidedTask> {
        // The parser's own message could quote the task's content.
        let unreadable = |cause| quarantined("it cannot be read as a task").with_source(cause);
        let task = GuidedTask::deserialize(&self.task).map_err(unreadable)?;
        task.check()?;
        if task_key(&task.owner, task.id.number())? != *key {
            return Err(quarantined("it belongs to another task"));
        }
        if self.is_set_aside {
            return Err(quarantined("it has been set aside"));
        }
        Ok(task)
    }

    /// The task, if it keeps its owner from starting another.
    pub(crate) fn unfinished_task(&self, key: &SessionKey) -> Result<Option<GuidedTask>> {
        if self.is_set_aside {
            return Ok(None);
        }
        Ok(Some(self.task(key)?).filter(GuidedTask::is_unfinished))
    }

    /// The task, if it is the one that `target` names and is at the revision named.
    pub(crate) fn task_for(&self, key: &SessionKey, target: &GuidedRef) -> Result<GuidedTask> {
        let found = match target.id {
            Some(_) if self.is_placeholder => None,
            Some(id) => Some(self.task(key)?).filter(|task| task.id == id),
            None => self.unfinished_task(key)?,
        };
        let task = found.ok_or_else(not_found)?;
        if let Some(expected) = target.revision.filter(|expected| *expected != task.revision) {
            let message = format!("the task is at revision {}, not {expected}; read it again", task.revision);
            return Err(Error::new("task.conflict", message));
        }
        Ok(task)
    }

    /// Queues a cleanup last, and drops an earlier one with the same reason that has not begun. So a task has at most
    /// six, and a stop is never refused for lack of room.
    pub(crate) fn queue_cleanup(&mut self, pending: PendingCleanup) {
        let mut waiting = self.cleanups.iter().enumerate().skip(1);
        if let Some((index, _)) = waiting.find(|(_, queued)| queued.cleanup.reason == pending.cleanup.reason) {
            self.cleanups.remove(index);
        }
        self.cleanups.push(pending);
    }
}

/// A change to a valid task and its document, which is stored as one commit.
pub(crate) struct Edit<'a> {
    pub(crate) document: &'a mut TaskDocument,
    pub(crate) now: Timestamp,
    task: GuidedTask,
    events: Vec<Entry>,
}

impl Edit<'_> {
    /// Runs `rule` on the task in `draft`, if that is the one that `target` names.
    pub(crate) fn run<R>(
        draft: &mut Draft<TaskDocument>,
        target: &GuidedRef,
        rule: impl FnOnce(&mut Edit<'_>) -> Result<R>,
    ) -> Result<R> {
        let key = draft.key().clone();
        let now = draft.now();
        let document = draft.value.as_mut().ok_or_else(not_found)?;
        let mut edit = Edit { task: document.task_for(&key, target)?, document, now, events: Vec::new() };
        let answer = rule(&mut edit)?;
        for event in edit.events {
            draft.append(event);
        }
        Ok(answer)
    }

    pub(crate) fn task(&self) -> &GuidedTask {
        &self.task
    }

    /// Applies `transition`, and returns the task after it.
    pub(crate) fn apply(&mut self, transition: Transition) -> Result<GuidedTask> {
        let (next, event) = self.task.apply(transition, self.now)?;
        if next.status == GuidedStatus::Paused || next.status.has_ended() {
            self.document.lease = None;
        }
        if next.epoch != self.task.epoch {
            self.document.offers = Offers::default();
        }
        self.document.task = json!(next);
        self.events.push(transition_entry(&next, event));
        self.task = next.clone();
        Ok(next)
    }
}

fn transition_entry(task: &GuidedTask, event: GuidedEvent) -> Entry {
    let operation = event.operation.as_ref().and_then(|_| task.operation.clone());
    Entry::new("guided.transition", json!(TransitionRecord { event, operation }).to_string())
}

/// The payload of one of a document's records.
pub(crate) fn decode<T: DeserializeOwned>(record: &Record) -> Result<T> {
    if record.entry.version > 1 {
        return Err(Error::new("store.newer_format", "a newer Keelwork wrote this guided task; upgrade this process"));
    }
    let unreadable = |cause| corrupt(format_args!("record {} cannot be read", record.seq)).with_source(cause);
    serde_json::from_slice(&record.entry.payload).map_err(unreadable)
}
