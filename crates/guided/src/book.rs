//! The stored form of an owner's guided tasks: one internal session.
//!
//! Its state document, the [`Book`], holds the newest task and so does not grow with the owner's history. An older task
//! is filed as a record, which the index finds.

use std::collections::BTreeMap;

use keelwork_core::log::{Entry, Head, Presence, Record, SessionKind};
use keelwork_core::{Error, Key, Owner, Result, Seq, Timestamp, Unique};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::refusal::corrupt;
use crate::task::quarantined;
use crate::{Choice, ChoiceId, Cleanup, EvidenceRecord, GuidedEvent, GuidedId, GuidedTask, Operation};

pub(crate) const SESSION: &str = "keelwork:guided";
const FORMAT: u64 = 1;
/// A task's event is fewer than this many records after a mark.
pub(crate) const MARK_SPAN: u64 = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Book {
    format: u64,
    /// How many tasks the owner has had.
    pub(crate) tasks: u32,
    /// The newest task's [`Dossier`]. It is loose JSON here, so that one which is not valid can be set aside whole.
    pub(crate) newest: Option<Value>,
    /// Who runs the newest task, unless it is paused or over.
    pub(crate) holder: Option<Holder>,
    /// Oldest first.
    pub(crate) cleanups: Vec<Pending>,
    /// The root of the index of filed tasks, or 0.
    pub(crate) index: Seq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) runtime: Unique,
    /// Tells this hold from the runtime's others.
    pub(crate) claim: Unique,
    pub(crate) presence: Option<Presence>,
    pub(crate) expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub(crate) cleanup: Cleanup,
    /// Whose operation was cut short. Only that runtime knows when it has stopped.
    pub(crate) acting: Option<Holder>,
}

/// A task, and where its records are.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dossier {
    pub(crate) task: GuidedTask,
    /// The places of some of its events, by revision.
    pub(crate) marks: Vec<(u64, Seq)>,
    pub(crate) evidence: Vec<(Key, Seq)>,
    pub(crate) choices: BTreeMap<ChoiceId, Shelved>,
    pub(crate) presented: Option<ChoiceId>,
}

/// Where a choice's latest record is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Shelved {
    pub(crate) seq: Seq,
    pub(crate) epoch: u64,
    /// It is committed and not completed, so it must stay within reach.
    pub(crate) unsettled: bool,
    pub(crate) was_presented: bool,
}

/// A record of the session.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    Transition { event: GuidedEvent, operation: Option<Box<Operation>> },
    Evidence { task: GuidedId, record: EvidenceRecord },
    Choice { task: GuidedId, choice: Box<Choice> },
    Filed { number: u32, dossier: Value },
    Index(Vec<Seq>),
}

fn newer_format() -> Error {
    Error::new("store.newer_format", "a newer Keelwork wrote these guided tasks; upgrade this process")
}

impl Book {
    /// A book that cannot be read is never taken for an empty one.
    pub(crate) fn of(head: &Head) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        if head.header.kind != SessionKind::Internal {
            return Err(corrupt("its session is a conversation"));
        }
        if head.state.is_empty() && head.last_seq == Seq(0) {
            return Ok(Self { format: FORMAT, ..Self::default() });
        }
        if serde_json::from_slice::<Versioned>(&head.state).map_err(corrupt)?.format > FORMAT {
            return Err(newer_format());
        }
        serde_json::from_slice(&head.state).map_err(corrupt)
    }

    pub(crate) fn is_newest(&self, number: u32) -> bool {
        self.newest.is_some() && self.tasks.checked_sub(1) == Some(number)
    }

    /// Queues a cleanup last, and drops an earlier like one that has not begun. So a task has at most six, and a stop is
    /// never refused for lack of room.
    pub(crate) fn queue(&mut self, pending: Pending) {
        let Cleanup { task, reason, .. } = pending.cleanup;
        let mut waiting = self.cleanups.iter().enumerate().filter(|(_, queued)| queued.cleanup.task == task).skip(1);
        if let Some(place) = waiting.find(|(_, queued)| queued.cleanup.reason == reason).map(|(place, _)| place) {
            self.cleanups.remove(place);
        }
        self.cleanups.push(pending);
    }
}

impl Dossier {
    pub(crate) fn new(task: GuidedTask) -> Self {
        Self { task, marks: Vec::new(), evidence: Vec::new(), choices: BTreeMap::new(), presented: None }
    }

    /// The owner's task of that number, or `task.quarantined`.
    pub(crate) fn read(stored: &Value, owner: &Owner, number: u32) -> Result<Self> {
        // The parser's own message could quote the task's content.
        let dossier = Self::deserialize(stored).map_err(|cause| quarantined("it is no task").with_source(cause))?;
        dossier.task.check()?;
        if dossier.task.owner != *owner || dossier.task.id.number() != number {
            return Err(quarantined("it is another task's"));
        }
        Ok(dossier)
    }

    /// Notes that the event of the task's revision is at `seq`.
    pub(crate) fn mark(&mut self, seq: Seq) {
        if self.marks.last().is_none_or(|(_, last)| seq.0.saturating_sub(last.0) >= MARK_SPAN) {
            self.marks.push((self.task.revision, seq));
        }
    }
}

impl Line {
    pub(crate) fn entry(&self) -> Entry {
        let kind = match self {
            Self::Transition { .. } => "guided.transition",
            Self::Evidence { .. } => "guided.evidence",
            Self::Choice { .. } => "guided.choice",
            Self::Filed { .. } => "guided.filed",
            Self::Index(_) => "guided.index",
        };
        Entry::new(kind, json!(self).to_string())
    }

    pub(crate) fn of(record: &Record) -> Result<Self> {
        if u64::from(record.entry.version) > FORMAT {
            return Err(newer_format());
        }
        serde_json::from_slice(&record.entry.payload)
            .map_err(|cause| corrupt(format_args!("record {} cannot be read", record.seq)).with_source(cause))
    }
}
