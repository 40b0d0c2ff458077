//! What a client sees of a task, and how it puts the pages of events together.

use keelwork_core::{Error, Key, Result, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GuidedId, GuidedStatus, GuidedTask, OperationStatus, TransitionKind};

const SCHEMA_VERSION: u32 = 1;
pub(crate) const PAGE_EVENTS: usize = 128;

/// All that a client is shown of a guided task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GuidedView {
    /// Always 1.
    pub schema_version: u32,
    /// The task's id.
    pub id: GuidedId,
    /// Rises by one with each transition.
    pub revision: u64,
    /// Rises when earlier plans become void.
    pub epoch: u64,
    /// Where the task stands.
    pub status: GuidedStatus,
    /// Whether an operation may or may not have had its effect.
    pub has_unknown_outcome: bool,
}

impl From<&GuidedTask> for GuidedView {
    fn from(task: &GuidedTask) -> Self {
        let GuidedTask { id, revision, epoch, status, .. } = *task;
        let has_unknown_outcome = task.has_unknown_outcome();
        Self { schema_version: SCHEMA_VERSION, id, revision, epoch, status, has_unknown_outcome }
    }
}

/// One revision of a guided task. It carries no content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GuidedEvent {
    /// The task's id.
    pub task: GuidedId,
    /// The revision that it made. The task's creation is 0.
    pub revision: u64,
    /// The epoch after it.
    pub epoch: u64,
    /// What happened.
    pub kind: TransitionKind,
    /// When.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The task's status after it.
    pub status: GuidedStatus,
    /// The operation that it concerns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<OperationView>,
}

/// All that an event tells of an operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OperationView {
    /// Its id.
    #[schemars(with = "String")]
    pub id: Key,
    /// Its status after the event.
    pub status: OperationStatus,
}

impl GuidedEvent {
    pub(crate) fn of(task: &GuidedTask, kind: TransitionKind, tells_of_operation: bool) -> Self {
        let operation = task.operation.as_ref().filter(|_| tells_of_operation);
        let operation = operation.map(|it| OperationView { id: it.proposal.id.clone(), status: it.status });
        let GuidedTask { id, revision, epoch, updated_at, status, .. } = *task;
        Self { task: id, revision, epoch, kind, at: updated_at, status, operation }
    }
}

/// Up to 128 events of a guided task, and the task as it was when they were read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GuidedPage {
    /// In order of revision, with no gap.
    pub events: Vec<GuidedEvent>,
    /// What to ask after next.
    pub cursor: u64,
    /// Whether more events follow. If not, the cursor is the task's revision.
    pub has_more: bool,
    /// The task.
    pub task: GuidedView,
}

fn require(holds: bool, fault: &str) -> Result<()> {
    let refusal = || Error::new("task.invalid_page", format!("the page {fault}; read the events from the start"));
    holds.then_some(()).ok_or_else(refusal)
}

impl GuidedPage {
    /// Checks that the page agrees with itself. If not, it is `task.invalid_page`.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self { events, cursor, has_more, task } = self;
        require(task.schema_version == SCHEMA_VERSION, "has an unknown schema version")?;
        require(events.len() <= PAGE_EVENTS, "has too many events")?;
        require(events.iter().all(|event| event.task == task.id), "has an event of another task")?;
        for pair in events.windows(2) {
            require(pair[0].revision.checked_add(1) == Some(pair[1].revision), "has a gap")?;
            require(pair[0].epoch <= pair[1].epoch, "has an epoch that decreases")?;
        }
        let fits_revision = if *has_more { *cursor < task.revision } else { *cursor == task.revision };
        require(fits_revision, "has a cursor that does not fit the task's revision")?;
        let Some(last) = events.last() else { return require(!has_more, "is empty although more events follow") };
        require(last.revision == *cursor, "has a cursor that is not its last event")?;
        require(last.epoch <= task.epoch, "has an epoch that decreases")?;
        require(
            *has_more || (last.epoch, last.status) == (task.epoch, task.status),
            "ends with an epoch or status that differs from the task's",
        )
    }
}

/// A client's copy of one task's events. Pages may be repeated, may overlap, and may come late.
#[derive(Clone, Debug, PartialEq)]
pub struct GuidedFeed {
    id: GuidedId,
    events: Vec<GuidedEvent>,
    task: Option<GuidedView>,
}

impl GuidedFeed {
    /// A feed that has seen nothing of the task `id`.
    pub fn new(id: GuidedId) -> Self {
        Self { id, events: Vec::new(), task: None }
    }

    /// Takes in a page, and returns the events that are new.
    ///
    /// # Errors
    ///
    /// `task.invalid_page` for a differing repeat, a gap, a falling epoch, another task's page or one that disagrees with
    /// itself. The feed is then unchanged.
    pub fn merge(&mut self, page: &GuidedPage) -> Result<&[GuidedEvent]> {
        page.validate()?;
        require(page.task.id == self.id, "belongs to another task")?;
        let known = self.events.len();
        let start = page.events.first().map_or(page.cursor.saturating_add(1), |first| first.revision);
        require(start <= known as u64, "leaves a gap")?;
        let overlap = &self.events[start as usize..];
        let (repeated, new) = page.events.split_at(overlap.len().min(page.events.len()));
        require(overlap.starts_with(repeated), "repeats an event with different content")?;
        if let (Some(last), Some(next)) = (self.events.last(), new.first()) {
            require(last.epoch <= next.epoch, "has an epoch that decreases")?;
        }
        match &self.task {
            Some(task) if task.revision == page.task.revision => {
                require(*task == page.task, "changes the task without changing its revision")?
            }
            Some(task) if task.revision > page.task.revision => {}
            older => {
                require(
                    older.as_ref().is_none_or(|task| task.epoch <= page.task.epoch),
                    "has an epoch that decreases",
                )?;
                self.task = Some(page.task.clone());
            }
        }
        self.events.extend_from_slice(new);
        Ok(&self.events[known..])
    }

    /// What to ask after next. `None` asks from the start.
    pub fn cursor(&self) -> Option<u64> {
        self.events.last().map(|event| event.revision)
    }

    /// Every event so far.
    pub fn events(&self) -> &[GuidedEvent] {
        &self.events
    }

    /// The task at the newest revision that a page has told of.
    pub fn task(&self) -> Option<&GuidedView> {
        self.task.as_ref()
    }
}
