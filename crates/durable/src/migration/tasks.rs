//! Background tasks, their sessions, and schedules. Format 1 had no named agents, so all go to the default one.

use keelwork_core::log::{Commit, Head, Labels, Remove, SessionLog};
use keelwork_core::{Key, Queue, Result, SessionId, Timestamp, label};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{conversation, stored};
use crate::{debt, names, plugin_queue, retry};

/// The label by which a task's session named the task's record.
const ATTENDED_BY: &str = "keelwork.attended_by";

#[derive(Deserialize)]
struct Task {
    parent: SessionId,
    child: SessionId,
    started_at: Timestamp,
    deadline: Timestamp,
    end: Option<Value>,
}

/// What both formats say of a task.
#[derive(Deserialize)]
struct Progress {
    child: SessionId,
    closed: bool,
}

/// A task that has begun keeps its deadline. One that has not gets its whole timeout when it does.
pub(super) async fn plan_task(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let Some(mut fields) = stored::format_1_fields(head)? else { return Ok(None) };
    let task: Task = stored::parse(head, &head.state)?;
    let has_begun = task.end.is_some() || has_turn(log, head, &task.child).await?;
    let queue = plugin_queue(names::TASK_QUEUE, &Queue::default())?;
    fields.remove("deadline");
    fields.insert("timeout_seconds".into(), json!(task.deadline.since(task.started_at).as_secs()));
    fields.insert("first_run_at".into(), json!(has_begun.then_some(task.started_at)));
    fields.insert("queue".into(), json!(queue));

    let mut commit = stored::as_format_2(head, fields);
    commit.queue = Some(queue);
    if task.end.is_none() {
        commit.labels = Some(Labels::from([(names::TASK_UNFINISHED.to_owned(), task.parent.to_string())]));
        commit.wake_at = Some(if has_begun { task.deadline } else { task.started_at });
    }
    Ok(Some(commit))
}

/// A session that is gone or damaged has none, which leaves the task due, for a worker to find out.
async fn has_turn(log: &dyn SessionLog, record: &Head, child: &SessionId) -> Result<bool> {
    let child = record.header.key.sibling(child.clone());
    let found = async {
        let Some(head) = retry::call(retry::deadline(), || log.head(&child)).await? else { return Ok(false) };
        Ok(conversation::fold(log, &head).await?.keyed_turn(&Key::new("task")?).is_some())
    };
    match found.await {
        Result::<_>::Err(error) if matches!(error.code(), "store.corrupt" | "session.not_found") => Ok(false),
        found => found,
    }
}

/// Adds to a conversation's `commit` what a task's session needs, if it is one.
///
/// The session of an open task starts out in debt, since its turn may have ended or been suspended unnoticed.
pub(super) async fn plan_session(log: &dyn SessionLog, head: &Head, commit: &mut Commit) -> Result<()> {
    let session = &head.header.key;
    let Some(record) = head.header.labels.get(ATTENDED_BY) else { return Ok(()) };
    let labels = commit.labels.get_or_insert_with(|| head.header.labels.clone());
    labels.remove(ATTENDED_BY);
    // A fork has the labels of its original.
    let Some(key) = SessionId::new(record).ok().filter(|_| head.header.parent.is_some()) else { return Ok(()) };
    let key = session.sibling(key);
    let found = match retry::call(retry::deadline(), || log.head(&key)).await {
        Err(error) if error.code() == "store.corrupt" => None,
        found => found?,
    };
    // With no record, the task's start was cut off, and a repeat of it will use this session.
    let progress = found.and_then(|found| stored::parse::<Progress>(&found, &found.state).ok());
    if progress.as_ref().is_some_and(|task| task.closed || task.child != session.id) {
        return Ok(());
    }
    let queue = plugin_queue(names::TASK_QUEUE, &Queue::default())?;
    labels.insert(label::QUEUE.to_owned(), queue.to_string());
    labels.insert(debt::CREDITOR.to_owned(), record.clone());
    commit.queue = Some(queue);
    if progress.is_some() {
        debt::owe_outcome(commit, &head.header.labels, head.now);
    }
    Ok(())
}

pub(super) fn plan_schedule(head: &Head) -> Result<Option<Commit>> {
    let Some(mut fields) = stored::format_1_fields(head)? else { return Ok(None) };
    let queue = plugin_queue(names::SCHEDULE_QUEUE, &Queue::default())?;
    fields.insert("queue".into(), json!(queue));
    let mut commit = stored::as_format_2(head, fields);
    commit.queue = Some(queue);
    Ok(Some(commit))
}

/// These counted a session's tasks and an owner's schedules, which lists now do.
pub(super) async fn remove_places(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let remove = Remove::new(head.header.key.clone(), head.header.incarnation, head.revision);
    retry::call(retry::deadline(), || log.remove(remove.clone())).await.map(|_| None)
}
