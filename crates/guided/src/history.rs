//! Reading back: a page of one task's events, and all that an owner's tasks have done. Neither writes.

use std::collections::HashMap;

use keelwork_core::log::{Head, List, Position};
use keelwork_core::{Owner, Result, Seq};
use keelwork_durable::names::{GUIDED_CHOICE_PREFIX, GUIDED_EVIDENCE_PREFIX, GUIDED_TASK_PREFIX};
use keelwork_durable::{Document, Documents, Stored, retry::Conflicts};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::choosing::ChoiceDocument;
use crate::document::{TaskDocument, TransitionRecord, decode, task_key, task_number};
use crate::errors::{corrupt, invalid, limit, unreadable};
use crate::evidence::EvidenceLog;
use crate::feed::PAGE_EVENTS;
use crate::store::{Loaded, Store};
use crate::{Choice, EvidenceRecord, GuidedEvent, GuidedPage, GuidedRef, GuidedTask, GuidedTasks, Operation};

const MAX_RECORDS: u64 = 100_000;
const MAX_BYTES: usize = 64 << 20;
/// How many records are read between two checks of those limits.
const RECORDS_PER_READ: usize = 256;

/// All of an owner's guided tasks, as they were at one instant.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OwnerHistory {
    /// Oldest first.
    pub tasks: Vec<GuidedHistory>,
    /// The stored records of the tasks that are not valid, acknowledged or not.
    pub quarantined: Vec<Value>,
}

/// One guided task, and all that it has done.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GuidedHistory {
    /// The task.
    pub task: GuidedTask,
    /// One for each revision.
    pub events: Vec<GuidedEvent>,
    /// Each operation as it last stood, oldest first.
    pub operations: Vec<Operation>,
    /// Each choice as it last stood, oldest first.
    pub choices: Vec<Choice>,
    /// The evidence log.
    pub evidence: Vec<EvidenceRecord>,
}

impl GuidedTasks {
    /// Up to 128 of the task's events after the revision `after`, or from its creation.
    ///
    /// # Errors
    ///
    /// `task.invalid` for a cursor beyond the task's revision, and `store.corrupt` for a gap in what is stored.
    pub async fn events(&self, target: impl Into<GuidedRef>, after: Option<u64>) -> Result<GuidedPage> {
        let Loaded { head, task, .. } = self.0.store.latest(target).await?;
        if after.is_some_and(|after| after > task.revision) {
            return Err(invalid(format!("the cursor is beyond revision {}; read from the start", task.revision)));
        }
        let first = after.map_or(0, |after| after + 1);
        let cursor = task.revision.min(first + PAGE_EVENTS as u64 - 1);
        let records = self.0.store.tasks.records(&head, Seq(first), PAGE_EVENTS).await?;
        let transitions: Vec<TransitionRecord> = records.iter().map(decode).collect::<Result<_>>()?;
        let events = transitions.into_iter().map(|transition| transition.event).collect();
        let page = GuidedPage { events, cursor, has_more: cursor < task.revision, task: (&task).into() };
        if !page.events.iter().map(|event| event.revision).eq(first..=cursor) || page.validate().is_err() {
            return Err(corrupt(format_args!("the events of task {} do not fit it", task.id)));
        }
        Ok(page)
    }

    /// The owner's whole history as of one instant, whatever is written meanwhile.
    ///
    /// # Errors
    ///
    /// `task.limit` past 100,000 records or 64 MiB, and never a part. [`events`](Self::events) has no such limit.
    /// `session.contended` if choices, evidence or older tasks change during each of many attempts.
    pub async fn history(&self, owner: &Owner) -> Result<OwnerHistory> {
        let store = &self.0.store;
        let Snapshot { tasks, mut choices, evidence, mut size } = Snapshot::of_one_instant(store, owner).await?;
        choices.sort_by_key(|stored| (stored.value.choice.epoch, stored.value.position));
        let mut choices_of: HashMap<_, Vec<_>> = HashMap::new();
        for stored in choices {
            choices_of.entry(stored.value.task).or_default().push(stored.value.choice);
        }
        let evidence_of: HashMap<_, _> = evidence.into_iter().map(|log| (log.value.task, log.head)).collect();

        let mut history = OwnerHistory::default();
        let oldest = tasks.last().map_or(Ok(0), |stored| task_number(&stored.head.header.key))?;
        let tasks = tasks.into_iter().rev().filter(|stored| !stored.value.is_placeholder);
        for (stored, number) in tasks.zip(oldest..=u32::MAX) {
            if stored.head.header.key != task_key(owner, number)? {
                return Err(corrupt("a task is missing"));
            }
            let Ok(task) = stored.value.task(&stored.head.header.key) else {
                history.quarantined.push(json!(stored.value));
                continue;
            };
            let (events, operations) = split(size.read_records(&store.tasks, &stored.head).await?);
            if !events.iter().map(|event| event.revision).eq(0..=task.revision) {
                return Err(corrupt(format_args!("an event of task {} is missing", task.id)));
            }
            let choices = choices_of.remove(&task.id).unwrap_or_default();
            let evidence = match evidence_of.get(&task.id) {
                Some(head) => size.read_records(&store.evidence, head).await?,
                None => Vec::new(),
            };
            history.tasks.push(GuidedHistory { task, events, operations, choices, evidence });
        }
        Ok(history)
    }
}

/// The events, and each operation as it last stood.
fn split(transitions: Vec<TransitionRecord>) -> (Vec<GuidedEvent>, Vec<Operation>) {
    let mut events = Vec::new();
    let mut operations: Vec<Operation> = Vec::new();
    for TransitionRecord { event, operation } in transitions {
        events.push(event);
        if let Some(operation) = operation {
            operations.pop_if(|last| last.proposal.id == operation.proposal.id);
            operations.push(operation);
        }
    }
    (events, operations)
}

/// All of an owner's documents. Their heads fix which records belong to it.
struct Snapshot {
    /// Newest first.
    tasks: Vec<Stored<TaskDocument>>,
    choices: Vec<Stored<ChoiceDocument>>,
    evidence: Vec<Stored<EvidenceLog>>,
    size: Size,
}

impl Snapshot {
    /// A store cannot read many documents at one instant, so this reads them until two passes agree. The second pass
    /// reads the newest task first. If the rest is the same before and after that read, it was so at that instant too.
    /// So a task that is being worked on does not hold this up.
    async fn of_one_instant(store: &Store, owner: &Owner) -> Result<Self> {
        let mut conflicts = Conflicts::default();
        let mut earlier = Self::read(store, owner).await?;
        loop {
            let later = Self::read(store, owner).await?;
            if earlier.all_but_newest_task().eq(later.all_but_newest_task()) {
                return Ok(later);
            }
            conflicts.lost(&task_key(owner, 0)?).await?;
            earlier = later;
        }
    }

    async fn read(store: &Store, owner: &Owner) -> Result<Self> {
        let mut size = Size::default();
        let tasks = size.read_documents(&store.tasks, owner, GUIDED_TASK_PREFIX).await?;
        let choices = size.read_documents(&store.choices, owner, GUIDED_CHOICE_PREFIX).await?;
        let evidence = size.read_documents(&store.evidence, owner, GUIDED_EVIDENCE_PREFIX).await?;
        Ok(Self { tasks, choices, evidence, size })
    }

    fn all_but_newest_task(&self) -> impl Iterator<Item = &[u8]> {
        let tasks = self.tasks.iter().skip(1).map(|stored| &*stored.head.state);
        let choices = self.choices.iter().map(|stored| &*stored.head.state);
        tasks.chain(choices).chain(self.evidence.iter().map(|stored| &*stored.head.state))
    }
}

/// How much of a history has been read. Its methods read more, and refuse once that passes a limit.
#[derive(Default)]
struct Size {
    records: u64,
    bytes: usize,
}

impl Size {
    async fn read_documents<T: Document>(
        &mut self,
        documents: &Documents<T>,
        owner: &Owner,
        prefix: &str,
    ) -> Result<Vec<Stored<T>>> {
        let mut list = List::new(owner.clone());
        list.prefix = prefix.into();
        let mut all = Vec::new();
        loop {
            let page = documents.page(list.clone()).await?;
            if let Some(key) = page.damaged.first() {
                return Err(unreadable(key));
            }
            for Stored { head, .. } in &page.items {
                self.add(head.last_seq.0.max(1), head.state.len())?;
            }
            list.after = page.items.last().map(|stored| Position::from(&stored.head));
            all.extend(page.items);
            if !page.has_more {
                return Ok(all);
            }
        }
    }

    async fn read_records<T: Document, R: DeserializeOwned>(
        &mut self,
        documents: &Documents<T>,
        head: &Head,
    ) -> Result<Vec<R>> {
        let mut all = Vec::new();
        for after in (0..head.last_seq.0).step_by(RECORDS_PER_READ) {
            for record in documents.records(head, Seq(after), RECORDS_PER_READ).await? {
                self.add(0, record.entry.payload.len())?;
                all.push(decode(&record)?);
            }
        }
        Ok(all)
    }

    fn add(&mut self, records: u64, bytes: usize) -> Result<()> {
        self.records += records;
        self.bytes += bytes;
        if self.records > MAX_RECORDS || self.bytes > MAX_BYTES {
            return Err(limit("the history is over 100,000 records or 64 MiB; read each task's events instead"));
        }
        Ok(())
    }
}
