//! Reading back: a page of one task's events, and all that an owner's tasks have done. Neither writes.

use std::collections::{BTreeMap, HashMap};

use keelwork_core::{Owner, Result, Seq};
use serde::Serialize;
use serde_json::Value;

use crate::book::{Dossier, Line, MARK_SPAN};
use crate::feed::PAGE_EVENTS;
use crate::refusal::{corrupt, invalid, limit};
use crate::{Choice, ChoiceId, EvidenceRecord, GuidedEvent, GuidedPage, GuidedRef, GuidedTask, GuidedTasks, Operation};

const MAX_RECORDS: u64 = 100_000;
const MAX_BYTES: usize = 64 << 20;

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

/// What the records have told of one task.
#[derive(Default)]
struct Told {
    dossier: Value,
    events: Vec<GuidedEvent>,
    operations: Vec<Operation>,
    choices: Vec<Choice>,
    places: HashMap<ChoiceId, usize>,
    evidence: Vec<EvidenceRecord>,
}

impl GuidedTasks {
    /// Up to 128 of the task's events after the revision `after`, or from its creation.
    ///
    /// # Errors
    ///
    /// `task.invalid` for a cursor beyond the task's revision, and `store.corrupt` for a gap in what is stored.
    pub async fn events(&self, target: impl Into<GuidedRef>, after: Option<u64>) -> Result<GuidedPage> {
        let (draft, Dossier { task, marks, .. }) = self.load(&target.into().at_any_revision()).await?;
        if after.is_some_and(|after| after > task.revision) {
            return Err(invalid(format!("the cursor is beyond revision {}; read from the start", task.revision)));
        }
        let first = after.map_or(0, |after| after + 1);
        let cursor = task.revision.min(first + PAGE_EVENTS as u64 - 1);
        let (mut events, mut next, mut read) = (Vec::new(), first, Seq(0));
        while next <= cursor {
            let gap = || corrupt(format_args!("event {next} of task {} is missing", task.id));
            let (_, mark) = marks.iter().rfind(|(revision, _)| *revision <= next).ok_or_else(gap)?;
            let before = mark.0.saturating_sub(1);
            read = read.max(Seq(before));
            let span = before.saturating_add(MARK_SPAN).saturating_sub(read.0);
            if span == 0 {
                return Err(gap());
            }
            for record in draft.records(read, span).await? {
                read = record.seq;
                if let Line::Transition { event, .. } = Line::of(&record)?
                    && (event.task, event.revision) == (task.id, next)
                    && next <= cursor
                {
                    events.push(event);
                    next += 1;
                }
            }
        }
        let page = GuidedPage { events, cursor, has_more: cursor < task.revision, task: (&task).into() };
        page.validate().map_err(|_| corrupt(format_args!("the events of task {} do not fit it", task.id)))?;
        Ok(page)
    }

    /// The owner's whole history as of one instant, whatever is written meanwhile.
    ///
    /// # Errors
    ///
    /// `task.limit` past 100,000 records or 64 MiB, and never a part. [`events`](Self::events) has no such limit.
    pub async fn history(&self, owner: &Owner) -> Result<OwnerHistory> {
        let Some(mut draft) = self.open(owner).await? else { return Ok(OwnerHistory::default()) };
        let too_long = || limit("the history is over 100,000 records or 64 MiB; read each task's events instead");
        if draft.last_seq().0 > MAX_RECORDS {
            return Err(too_long());
        }
        let (mut told, mut read, mut bytes) = (BTreeMap::new(), Seq(0), 0);
        while read < draft.last_seq() {
            for record in draft.records(read, MARK_SPAN).await? {
                (read, bytes) = (record.seq, bytes + record.entry.payload.len());
                if bytes > MAX_BYTES {
                    return Err(too_long());
                }
                take_in(&mut told, Line::of(&record)?);
            }
        }
        if let Some(newest) = draft.book.newest.take() {
            told.entry(draft.book.tasks.saturating_sub(1)).or_default().dossier = newest;
        }
        if !told.keys().copied().eq(0..draft.book.tasks) {
            return Err(corrupt("a task is missing"));
        }
        let mut history = OwnerHistory::default();
        for (number, Told { dossier, events, operations, choices, evidence, .. }) in told {
            let Ok(Dossier { task, .. }) = Dossier::read(&dossier, owner, number) else {
                history.quarantined.push(dossier);
                continue;
            };
            if !events.iter().map(|event| event.revision).eq(0..=task.revision) {
                return Err(corrupt(format_args!("an event of task {} is missing", task.id)));
            }
            history.tasks.push(GuidedHistory { task, events, operations, choices, evidence });
        }
        Ok(history)
    }
}

fn take_in(tasks: &mut BTreeMap<u32, Told>, line: Line) {
    match line {
        Line::Transition { event, operation } => {
            let told = tasks.entry(event.task.number()).or_default();
            told.events.push(event);
            if let Some(operation) = operation {
                told.operations.pop_if(|last| last.proposal.id == operation.proposal.id);
                told.operations.push(*operation);
            }
        }
        Line::Choice { task, choice } => {
            let Told { choices, places, .. } = tasks.entry(task.number()).or_default();
            let place = *places.entry(choice.id).or_insert(choices.len());
            match choices.get_mut(place) {
                Some(earlier) => *earlier = *choice,
                None => choices.push(*choice),
            }
        }
        Line::Evidence { task, record } => tasks.entry(task.number()).or_default().evidence.push(record),
        Line::Filed { number, dossier } => tasks.entry(number).or_default().dossier = dossier,
        Line::Index(_) => {}
    }
}
