//! Finding and changing the documents of guided tasks.
//!
//! An owner's tasks are numbered from 0, and number `n + 1` may be created only once task `n` is finished, which is
//! final. The store lets one process create each document. So an owner has one unfinished task, and it is the newest.

use std::sync::Arc;

use keelwork_core::log::{Head, List, SessionLog};
use keelwork_core::{Owner, Result, SessionKey, label};
use keelwork_durable::names::{GUIDED_CLEANUP_PENDING, GUIDED_TASK_PREFIX};
use keelwork_durable::{Documents, Stored};

use crate::choosing::ChoiceDocument;
use crate::document::{Edit, TaskDocument, task_key};
use crate::errors::{not_found, unreadable};
use crate::evidence::EvidenceLog;
use crate::{GuidedRef, GuidedTask};

pub(crate) struct Store {
    pub(crate) tasks: Documents<TaskDocument>,
    pub(crate) choices: Documents<ChoiceDocument>,
    pub(crate) evidence: Documents<EvidenceLog>,
}

/// A valid task and its document, as they were read.
pub(crate) struct Loaded {
    pub(crate) head: Head,
    pub(crate) document: TaskDocument,
    pub(crate) task: GuidedTask,
}

impl Loaded {
    pub(crate) fn new(stored: Stored<TaskDocument>, target: &GuidedRef) -> Result<Self> {
        let task = stored.value.task_for(&stored.head.header.key, target)?;
        Ok(Self { head: stored.head, document: stored.value, task })
    }
}

impl Store {
    pub(crate) fn new(log: Arc<dyn SessionLog>) -> Self {
        Self { tasks: Documents::new(log.clone()), choices: Documents::new(log.clone()), evidence: Documents::new(log) }
    }

    /// The document of the owner's newest task.
    pub(crate) async fn newest(&self, owner: &Owner) -> Result<Option<Stored<TaskDocument>>> {
        let mut list = List::new(owner.clone());
        list.prefix = GUIDED_TASK_PREFIX.into();
        self.first(list).await
    }

    /// The document of the owner's newest task that has a pending cleanup.
    pub(crate) async fn newest_with_cleanup(&self, owner: &Owner) -> Result<Option<Stored<TaskDocument>>> {
        self.first(List::new(owner.clone()).label(GUIDED_CLEANUP_PENDING, label::YES)).await
    }

    /// A damaged document is never passed over for the one after it.
    async fn first(&self, mut list: List) -> Result<Option<Stored<TaskDocument>>> {
        list.limit = 1;
        let mut page = self.tasks.page(list).await?;
        let first = page.items.pop();
        let comes_earlier = |key: &&SessionKey| first.as_ref().is_none_or(|first| **key < first.head.header.key);
        match page.damaged.iter().find(comes_earlier) {
            Some(key) => Err(unreadable(key)),
            None => Ok(first),
        }
    }

    /// The document in which the task that `target` names would be.
    pub(crate) async fn find(&self, target: &GuidedRef) -> Result<Stored<TaskDocument>> {
        let found = match target.id {
            Some(id) => self.tasks.get(&task_key(&target.owner, id.number())?).await?,
            None => self.newest(&target.owner).await?,
        };
        found.ok_or_else(not_found)
    }

    /// The key of [that document](Self::find). It reads nothing if `target` has an id.
    pub(crate) async fn key_of(&self, target: &GuidedRef) -> Result<SessionKey> {
        match target.id {
            Some(id) => task_key(&target.owner, id.number()),
            None => Ok(self.find(target).await?.head.header.key),
        }
    }

    /// The task that `target` names, if it is at the revision named.
    pub(crate) async fn load(&self, target: &GuidedRef) -> Result<Loaded> {
        Loaded::new(self.find(target).await?, target)
    }

    /// The task that `target` names, whichever revision it is at.
    pub(crate) async fn latest(&self, target: impl Into<GuidedRef>) -> Result<Loaded> {
        self.load(&target.into().at_any_revision()).await
    }

    /// Commits what `rule` makes of the task. It runs again if another writer comes first.
    pub(crate) async fn edit<R>(&self, target: &GuidedRef, rule: impl Fn(&mut Edit<'_>) -> Result<R>) -> Result<R> {
        self.tasks.change(&self.key_of(target).await?, |draft| Edit::run(draft, target, &rule)).await
    }
}
