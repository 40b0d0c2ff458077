//! Guided tasks. Format 1 kept all of an owner's in one session. Now each task is a document, and so is each choice and
//! each task's evidence log.
//!
//! The documents are created only where they are missing, and the old session is removed last. So a repeat, or a
//! process that is late, overwrites nothing.

use std::collections::BTreeMap;

use hashlink::LinkedHashMap;
use keelwork_core::log::{Commit, Create, Entry, Head, Record, Remove, SessionLog};
use keelwork_core::{Owner, Queue, Result, Seq, SessionKey, Timestamp, Unique, label};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::stored::parse;
use crate::{journal, names, removal::IN_USE, retry};

/// The id of the old session.
pub(super) const SESSION: &str = "keelwork:guided";

/// The old session's state.
#[derive(Deserialize)]
struct OldState {
    /// How many tasks the owner has had.
    tasks: u32,
    /// The last of them, as `{task, choices, presented}`, unless it was filed after a quarantine.
    newest: Option<Value>,
    holder: Option<OldLease>,
    cleanups: Vec<OldCleanup>,
}

#[derive(Deserialize)]
struct OldLease {
    runtime: Unique,
    presence: Option<Unique>,
    expires_at: Timestamp,
}

#[derive(Deserialize)]
struct OldCleanup {
    cleanup: WithTask,
    acting: Option<OldLease>,
}

/// An object that keeps its form, and names its task.
#[derive(Serialize, Deserialize)]
struct WithTask {
    task: Unique,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Serialize, Deserialize)]
struct OldChoice {
    id: Unique,
    epoch: u64,
    #[serde(flatten)]
    rest: Value,
}

/// A record of the old session.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldRecord {
    Transition { event: WithTask, operation: Value },
    Evidence { task: Unique, record: Value },
    Choice { task: Unique, choice: OldChoice },
    Filed { number: u32, dossier: Value },
    Index(serde::de::IgnoredAny),
}

/// All that the old session holds of one task.
#[derive(Default)]
struct Task {
    id: Option<Unique>,
    /// As [`OldState::newest`].
    summary: Value,
    is_filed: bool,
    lease: Option<OldLease>,
    cleanups: Vec<Value>,
    transitions: Vec<Record>,
    evidence: Vec<Record>,
    evidence_ids: Vec<Value>,
    /// Each choice as it last stood, by id, oldest first.
    choices: LinkedHashMap<Unique, OldChoice>,
}

/// By number.
type Tasks = BTreeMap<u32, Task>;

/// If the old session is damaged, all that can be read is converted and the session is kept. A task that is lost is
/// quarantined, so the owner cannot start another until the host has looked.
pub(super) async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let mut tasks = Tasks::new();
    let mut damage = read_records(log, head, &mut tasks).await?;
    if !head.state.is_empty() {
        match parse(head, &head.state) {
            Ok(state) => add_state(&mut tasks, state, head),
            Err(error) => {
                tasks.entry(tasks.keys().next_back().copied().unwrap_or(0)).or_default();
                damage = Err(error);
            }
        }
    }
    let newest = tasks.keys().next_back().copied();
    for (number, task) in tasks {
        let documents = task.into_documents(&head.header.key.owner, head.updated_at, number, Some(number) == newest)?;
        create_missing(log, documents).await?;
    }
    damage?;
    let remove = Remove::new(head.header.key.clone(), head.header.incarnation, head.revision);
    retry::call(retry::deadline(), || log.remove(remove.clone())).await.map(|_| None)
}

/// Stands in for the tasks of an old session whose head cannot be read. Any of them may have had an effect, so the owner
/// gets one quarantined task, and cannot start another until the host has looked.
pub(super) async fn quarantine(log: &dyn SessionLog, owner: &Owner) -> Result<()> {
    create_missing(log, Task::default().into_documents(owner, Timestamp::default(), 0, true)?).await
}

async fn create_missing(log: &dyn SessionLog, documents: Vec<Create>) -> Result<()> {
    for create in documents {
        retry::call(retry::deadline(), || log.create(create.clone())).await?;
    }
    Ok(())
}

/// The inner error is damage, which does not keep the rest from being converted.
async fn read_records(log: &dyn SessionLog, head: &Head, tasks: &mut Tasks) -> Result<Result<()>> {
    let mut damage = Ok(());
    let mut after = Seq(0);
    while after < head.last_seq {
        let records = match journal::records(log, head, after, super::PAGE, retry::PATIENCE).await {
            Err(error) if error.code() == "store.corrupt" => return Ok(Err(error)),
            records => records?,
        };
        for record in records {
            after = record.seq;
            match parse(head, &record.entry.payload) {
                Ok(old) => add_record(tasks, old, record.at),
                Err(error) => damage = Err(error),
            }
        }
    }
    Ok(damage)
}

fn add_record(tasks: &mut Tasks, old: OldRecord, at: Timestamp) {
    let append = |records: &mut Vec<Record>, kind: &'static str, payload: Value| {
        records.push(Record::new(Seq(records.len() as u64 + 1), at, Entry::new(kind, payload.to_string())));
    };
    match old {
        OldRecord::Transition { event, operation } => {
            let task = task_of(tasks, event.task);
            append(&mut task.transitions, "guided.transition", json!({"event": event, "operation": operation}));
        }
        OldRecord::Evidence { task, record } => {
            let task = task_of(tasks, task);
            task.evidence_ids.push(record["evidence"]["id"].clone());
            append(&mut task.evidence, "guided.evidence", record);
        }
        OldRecord::Choice { task, choice } => {
            let task = task_of(tasks, task);
            // Unlike `insert`, this leaves a choice that is already there in its position.
            task.choices.replace(choice.id, choice);
        }
        OldRecord::Filed { number, dossier } => {
            let task = tasks.entry(number).or_default();
            task.summary = dossier;
            task.is_filed = true;
        }
        OldRecord::Index(_) => {}
    }
}

fn add_state(tasks: &mut Tasks, state: OldState, head: &Head) {
    if let Some(summary) = state.newest {
        let task = tasks.entry(state.tasks.saturating_sub(1)).or_default();
        task.summary = summary;
        task.lease = state.holder;
    }
    for OldCleanup { cleanup, acting } in state.cleanups {
        let task = task_of(tasks, cleanup.task);
        let acting = acting.as_ref().map(OldLease::convert);
        task.cleanups.push(json!({"cleanup": cleanup, "queued_at": head.updated_at, "acting": acting}));
    }
}

/// A task's id begins with its number.
fn task_of(tasks: &mut Tasks, id: Unique) -> &mut Task {
    let [a, b, c, d, ..] = id.to_bytes();
    let task = tasks.entry(u32::from_be_bytes([a, b, c, d])).or_default();
    task.id = Some(id);
    task
}

impl OldLease {
    fn convert(&self) -> Value {
        json!({"manager": self.runtime, "claim": 0, "presence": self.presence, "expires_at": self.expires_at})
    }
}

impl Task {
    fn into_documents(self, owner: &Owner, updated_at: Timestamp, number: u32, is_newest: bool) -> Result<Vec<Create>> {
        let task = &self.summary["task"];
        // Only an acknowledged quarantine filed a task that had not ended, or left the owner with no newer one.
        let has_ended = task["status"] == "completed" || task["status"] == "cancelled";
        let is_set_aside = self.is_filed && (is_newest || !has_ended);
        let state = json!({
            "task": task,
            "is_set_aside": is_set_aside,
            "lease": self.lease.as_ref().map(OldLease::convert),
            "cleanups": self.cleanups,
            "offers": self.offers(),
        });
        let mut main = document(owner, names::guided_task_id(number), state)?;
        main.records = self.transitions;
        main.queue = Queue::new(names::GUIDED_QUEUE)?;
        if let Some(lease) = &self.lease {
            main.header.labels.insert(names::GUIDED_LEASED.into(), label::YES.into());
            main.wake_at = Some(lease.expires_at);
        }
        if !self.cleanups.is_empty() {
            main.header.labels.insert(names::GUIDED_CLEANUP_PENDING.into(), label::YES.into());
            main.wake_at = Some(updated_at);
        }
        let is_unknown = task.is_null() || (task["operation"]["status"] == "unknown" && task["acknowledged"] != true);
        if self.lease.is_some() || !self.cleanups.is_empty() || (is_unknown && !is_set_aside) {
            main.header.labels.insert(IN_USE.into(), label::YES.into());
        }
        let mut documents = vec![main];

        let Some(id) = self.id else { return Ok(documents) };
        for (position, (choice_id, choice)) in self.choices.into_iter().enumerate() {
            let state = json!({"task": id, "position": position, "choice": choice});
            documents.push(document(owner, format!("{}{id}:{choice_id}", names::GUIDED_CHOICE_PREFIX), state)?);
        }
        if !self.evidence.is_empty() {
            let state = json!({"task": id, "ids": self.evidence_ids});
            let mut log = document(owner, format!("{}{id}", names::GUIDED_EVIDENCE_PREFIX), state)?;
            log.records = self.evidence;
            documents.push(log);
        }
        Ok(documents)
    }

    /// The choices of the task's present epoch.
    fn offers(&self) -> Value {
        let Self { summary, choices, .. } = self;
        let current = choices.values().filter(|choice| summary["task"]["epoch"] == choice.epoch);
        let offered: Vec<_> = current.map(|choice| choice.id.to_string()).collect();
        let presented = offered.iter().find(|id| summary["presented"] == **id);
        let is_replaced = |id: &&String| summary["choices"][*id]["was_presented"] == true && Some(*id) != presented;
        let replaced: Vec<_> = offered.iter().filter(is_replaced).collect();
        json!({"offered": offered, "presented": presented, "replaced": replaced})
    }
}

fn document(owner: &Owner, id: String, mut state: Value) -> Result<Create> {
    state["format"] = json!(1);
    let mut create = Create::internal(SessionKey::new(owner, id)?);
    create.state = state.to_string().into();
    Ok(create)
}
