//! Reading a task, and ending it.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use keelwork_core::event::TurnStatus;
use keelwork_core::log::{List, Page};
use keelwork_core::sessions::{Begin, Begun, Cancel, Pending};
use keelwork_core::{CancelReason, Error, Grants, Owner, Result, SessionKey, state::SessionState, turn::Ending};
use keelwork_durable::{Stored, retry::contended};
use tokio::time::timeout;

use super::record::{End, TaskRecord, UNFINISHED, key_of, prefix_of, turn_in};
use super::{ListTasks, Task, TaskStatus};
use crate::manager::{TaskManager, page_of};

/// How many of a session's latest tasks count as recent.
const RECENT: usize = 20;
/// How long an attempt to take a turn waits for someone who has taken it first.
const RACE: Duration = Duration::from_secs(2);

fn not_found(parent: &SessionKey, id: &str) -> Error {
    Error::new("task.not_found", format!("session `{}` has no task `{id}`; check both ids", parent.id))
}

/// `None` in place of `session.not_found`.
pub(super) fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == "session.not_found" => Ok(None),
        result => result.map(Some),
    }
}

impl TaskManager {
    pub(crate) async fn find_task(&self, parent: &SessionKey, id: &str) -> Result<Stored<TaskRecord>> {
        self.tasks.get(&key_of(parent, id)?).await?.ok_or_else(|| not_found(parent, id))
    }

    pub(crate) async fn describe(&self, owner: &Owner, record: TaskRecord) -> Result<Task> {
        let session = SessionKey::from((owner.clone(), record.child.clone()));
        let state = match record.end {
            Some(_) => Arc::default(),
            None => unless_gone(self.sessions.state(&session).await)?.unwrap_or_default(),
        };
        let pending = self.pending_in(&session, &state).await?;
        Ok(record.into_task(owner, &state, &pending))
    }

    /// What a task's `session`, whose fold is `state`, and the turns that it delegated wait for.
    pub(super) async fn pending_in(&self, session: &SessionKey, state: &SessionState) -> Result<Vec<Pending>> {
        let mut pending: Vec<_> = Pending::of(state).collect();
        if state.open_delegations().next().is_some() {
            pending.extend(unless_gone(self.sessions.pending_below(session).await)?.unwrap_or_default());
        }
        Ok(pending)
    }

    pub(crate) async fn list_tasks(&self, list: ListTasks) -> Result<Page<Task>> {
        let parent = &list.parent;
        self.sessions.head(parent).await?;
        let records = if list.recent {
            self.recent_tasks(parent, list.limit).await?
        } else {
            self.tasks.page(page_of(&parent.owner, &prefix_of(parent), list.after.as_deref(), list.limit)?).await?
        };
        let mut page = Page::take([], 0);
        page.has_more = records.has_more;
        page.damaged = records.damaged;
        for record in records.items {
            page.items.push(self.describe(&parent.owner, record.value).await?);
        }
        Ok(page)
    }

    /// The unfinished tasks and then the latest others, each the latest first. No other task's record is read.
    async fn recent_tasks(&self, parent: &SessionKey, limit: usize) -> Result<Page<Stored<TaskRecord>>> {
        let mut latest = page_of(&parent.owner, &prefix_of(parent), None, RECENT)?.recent();
        latest.parent = Some(parent.id.clone());
        let mut unfinished = List::new(parent.owner.clone()).label(UNFINISHED, parent.id.as_str()).recent();
        unfinished.limit = limit.saturating_add(1);
        // In this order, a task that ends between the two reads is in one of them.
        let unfinished = self.tasks.page(unfinished).await?.items;
        let latest = self.tasks.page(latest).await?;

        let mut records = latest.items;
        for stored in unfinished {
            if records.iter().all(|other| other.value.id != stored.value.id) {
                records.push(stored);
            }
        }
        records.sort_by_key(|stored| (stored.value.end.is_some(), Reverse(stored.value.started_at)));
        let mut page = Page::take(records, limit);
        page.damaged = latest.damaged;
        Ok(page)
    }

    pub(crate) async fn wait_for_task(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        loop {
            let Stored { head, value: record, .. } = self.find_task(parent, id).await?;
            let child = self.log.head(&parent.sibling(record.child.clone())).await?;
            let task = self.describe(&parent.owner, record).await?;
            if task.status.has_ended() || task.status == TaskStatus::Suspended {
                return Ok(task);
            }
            tokio::select! {
                biased;
                changed = self.tasks.changed(&head) => changed?,
                changed = self.tasks.changed(child.as_ref().unwrap_or(&head)) => changed?,
            }
        }
    }

    pub(crate) async fn cancel_task(&self, parent: &SessionKey, id: &str) -> Result<Task> {
        let key = key_of(parent, id)?;
        let record = self.end_task(&key, End::new(TaskStatus::Cancelled)).await?;
        let record = record.ok_or_else(|| not_found(parent, id))?;
        if !record.closed {
            self.stop_turn(&parent.sibling(record.child.clone()), &record).await?;
            self.worker.hint(&record.queue, &key);
        }
        self.describe(&parent.owner, record).await
    }

    /// Stores `end`, unless the task has one. This commit decides between a result, a deadline and a cancellation.
    pub(super) async fn end_task(&self, key: &SessionKey, end: End) -> Result<Option<TaskRecord>> {
        let ended = self.tasks.change(key, |draft| {
            let now = draft.now();
            if let Some(record) = draft.value.as_mut().filter(|record| record.end.is_none()) {
                record.end.insert(end.clone()).at = now;
            }
            Ok(draft.value.clone())
        });
        ended.await
    }

    /// Makes sure that an ended task's turn is stopping and can never begin. Returns its session, if that has stopped.
    pub(super) async fn stop_turn(&self, child: &SessionKey, record: &TaskRecord) -> Result<Option<Arc<SessionState>>> {
        for _ in 0..5 {
            let Some(state) = unless_gone(self.sessions.state(child).await)? else { return Ok(Some(Arc::default())) };
            match turn_in(&state).map(|(turn, is_last)| (turn.status(), turn.cancel_requested, is_last)) {
                None => self.use_up_key(child, record).await?,
                Some((status @ (None | Some(TurnStatus::Suspended | TurnStatus::Interrupted)), asked, true)) => {
                    let mut cancel = Cancel::new(child.clone());
                    cancel.turn = state.last_turn().map(|turn| turn.number);
                    self.sessions.cancel(cancel).await?;
                    if status.is_none() && asked {
                        return Ok(None);
                    }
                }
                Some(_) => return Ok(Some(state)),
            }
        }
        Err(contended(child))
    }

    /// A runner may be about to begin the turn. Once a cancelled turn has its key, it only learns of that.
    async fn use_up_key(&self, child: &SessionKey, record: &TaskRecord) -> Result<()> {
        let mut turn = record.new_turn();
        // So that it does nothing if this process dies before ending it, and a worker resumes it.
        turn.grants = Grants::new();
        turn.settings.max_steps = Some(0);
        let mut begin = Begin::new(child.clone(), turn);
        begin.agent = self.worker.agent().clone();
        let Ok(begun) = timeout(RACE, self.sessions.begin(begin)).await else {
            return Ok(());
        };
        match begun? {
            Begun::Held(turn) => turn.end(Ending::Cancelled(CancelReason::Requested)).await.map(drop),
            Begun::Ended(_) | Begun::Idle => Ok(()),
        }
    }
}
