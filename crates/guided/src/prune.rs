//! Removing an owner's old tasks, with their choices and evidence.

use std::time::Duration;

use keelwork_core::log::{Head, List, Position, SessionKind};
use keelwork_core::{Owner, Result};
use keelwork_durable::names::{GUIDED_CHOICE_PREFIX, GUIDED_EVIDENCE_PREFIX, GUIDED_TASK_PREFIX};

use crate::GuidedTasks;
use crate::document::{TaskDocument, task_key, task_number};
use crate::errors::unreadable;
use crate::store::Store;

impl GuidedTasks {
    /// Removes the owner's finished tasks that have not changed for `older_than`, with their choices and evidence, and
    /// says how many it removed.
    ///
    /// It goes from the oldest, and stops at the first that is more recent, is unfinished or awaits a cleanup. After an
    /// error or a crash, call it again.
    pub async fn prune(&self, owner: &Owner, older_than: Duration) -> Result<usize> {
        let store = &self.0.store;
        let old = old_tasks(store, owner, older_than).await?;
        let Some(last) = old.first() else { return Ok(0) };
        // The newest document gives the next task its number, so one must stay. The very last number has no successor.
        let Some(next) = task_number(&last.header.key)?.checked_add(1) else { return Ok(0) };
        let next = task_key(owner, next)?;
        let kept = store.tasks.change(&next, |draft| {
            draft.value.get_or_insert_with(TaskDocument::placeholder);
            Ok(())
        });
        kept.await?;

        let mut removed = 0;
        for head in old.iter().rev() {
            // A task's id begins with its number.
            let number = task_number(&head.header.key)?;
            for prefix in [GUIDED_CHOICE_PREFIX, GUIDED_EVIDENCE_PREFIX] {
                remove_all(store, owner, format!("{prefix}{number:08x}")).await?;
            }
            if !store.tasks.remove(head).await? {
                break;
            }
            removed += 1;
        }
        Ok(removed)
    }
}

/// The tasks that may go and that follow none which must stay, newest first.
async fn old_tasks(store: &Store, owner: &Owner, older_than: Duration) -> Result<Vec<Head>> {
    let mut list = List::new(owner.clone());
    list.prefix = GUIDED_TASK_PREFIX.into();
    let mut old = Vec::new();
    loop {
        let page = store.tasks.page(list.clone()).await?;
        if let Some(key) = page.damaged.first() {
            return Err(unreadable(key));
        }
        list.after = page.items.last().map(|stored| Position::from(&stored.head));
        for stored in page.items {
            let head = stored.head;
            if head.now.since(head.updated_at) > older_than && stored.value.is_prunable(&head.header.key) {
                old.push(head);
            } else {
                old.clear();
            }
        }
        if !page.has_more {
            return Ok(old);
        }
    }
}

/// Removes the owner's documents whose ids begin with `prefix`, whatever they hold.
async fn remove_all(store: &Store, owner: &Owner, prefix: String) -> Result<()> {
    let mut list = List::new(owner.clone());
    list.kind = Some(SessionKind::Internal);
    list.prefix = prefix;
    loop {
        let heads = store.tasks.log().list(list.clone()).await?.items;
        if heads.is_empty() {
            return Ok(());
        }
        for head in &heads {
            // One that has changed is in the next list.
            store.tasks.remove(head).await?;
        }
    }
}
