//! The bugs in labels, activity, lists, queues and erasure.

use std::collections::{BTreeSet, HashMap};
use std::{future::pending, sync::Arc, time::Duration};

use keelwork_conformance::store::Intercept;
use keelwork_core::log::CommitOutcome::{Committed, Conflict};
use keelwork_core::log::*;
use keelwork_core::*;
use parking_lot::Mutex;

use super::bugs::Bug::{self, *};

pub(super) struct BrokenSearches {
    pub(super) bug: Option<Bug>,
    pub(super) notes: Arc<Mutex<Notes>>,
    /// The sessions that were created through this handle.
    pub(super) own: Mutex<BTreeSet<SessionKey>>,
}

/// What the bugs remember for a store.
#[derive(Default)]
pub(super) struct Notes {
    first_labels: HashMap<SessionKey, Labels>,
    receipts: HashMap<Unique, Receipt>,
    blobs: HashMap<BlobId, Bytes>,
    erased: BTreeSet<Owner>,
    waking: BTreeSet<Position>,
}

impl BrokenSearches {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// Whether `head` is found by a label.
    fn has_label(&self, head: &Head, name: &str, value: &str) -> bool {
        let mut labels = head.header.labels.clone().into_iter();
        match self.bug {
            Some(JoinsNameAndValue) => labels.any(|(n, v)| n + &v == format!("{name}{value}")),
            Some(IndexesStartOfLabel) => {
                labels.any(|(n, v)| n == name && v.chars().take(999).eq(value.chars().take(999)))
            }
            Some(IgnoresLabelName) => labels.any(|(_, v)| v == value),
            Some(OldLabelsStayIndexed) => {
                let first = self.notes.lock().first_labels[&head.header.key].clone();
                labels.chain(first).any(|(n, v)| n == name && v == value)
            }
            Some(IndexLivesInTheHandle) if !self.own.lock().contains(&head.header.key) => false,
            _ => labels.any(|(n, v)| n == name && v == value),
        }
    }

    /// Asks the sound store for the whole of a list, and then applies its labels and its limit.
    async fn search(&self, log: &dyn SessionLog, mut list: List<Option<Owner>>) -> Result<Page<Head>> {
        let limit = std::mem::replace(&mut list.limit, usize::MAX);
        let mut labels = std::mem::take(&mut list.labels);
        let prefix = std::mem::take(&mut list.prefix);
        let mut cursor_time = None;
        match self.bug {
            Some(UsesOnlyFirstLabel) => labels.truncate(1),
            Some(ParentReplacesLabels) if list.parent.is_some() => labels.clear(),
            Some(AcrossOwnersIgnoresKind) if list.owner.is_none() => list.kind = None,
            Some(LabelIndexHasNoActivity) if !labels.is_empty() => list.order = Order::Id,
            Some(ActiveBeforeIncludesItsTime) => {
                list.active_before = list.active_before.map(|at| at + Duration::from_millis(1));
            }
            Some(CursorReplacesActiveBefore) if list.after.is_some() => list.active_before = None,
            Some(RecentCursorIsOnlyATime) if list.order == Order::Recent => {
                cursor_time = list.after.take().map(|after| after.at);
            }
            _ => {}
        }
        let cursor_id = list.after.take_if(|_| self.has(AcrossOwnersCursorIsOnlyAnId)).map(|after| after.session.id);
        let mut heads = match list.owner.clone() {
            Some(owner) => log.list(list.with_owner(owner)).await?.items,
            None => log.list_all_owners(list.with_owner(AllOwners)).await?.items,
        };
        let has_prefix = |id: &str| match self.bug {
            Some(PrefixIsAPattern) => id.starts_with(prefix.trim_end_matches('%')),
            Some(PrefixEndsAtFfff) => (&*prefix..&*format!("{prefix}\u{ffff}")).contains(&id) || prefix.is_empty(),
            _ => id.starts_with(&prefix),
        };
        heads.retain(|head| {
            has_prefix(head.header.key.id.as_str())
                && labels.iter().all(|(name, value)| self.has_label(head, name, value))
                && cursor_time.is_none_or(|at| head.active_at < at)
                && cursor_id.as_ref().is_none_or(|id| head.header.key.id > *id)
        });
        Ok(Page::take(heads, limit))
    }
}

#[async_trait]
impl Intercept for BrokenSearches {
    async fn create(&self, log: &dyn SessionLog, mut create: Create) -> Result<Head> {
        match self.bug {
            Some(DropsFirstState) => create.state.clear(),
            Some(DropsDates) => create.dates = None,
            Some(DropsFirstQueue | HasOneQueue) => create.queue = Queue::default(),
            _ => {}
        }
        let key = create.header.key.clone();
        self.notes.lock().first_labels.insert(key.clone(), create.header.labels.clone());
        self.own.lock().insert(key);
        log.create(create).await
    }

    async fn commit(&self, log: &dyn SessionLog, mut commit: Commit) -> CommitOutcome {
        let Ok(Some(head)) = log.head(&commit.session).await else { return log.commit(commit).await };
        let is_forgotten = head.revision.0 >= commit.expected.0.saturating_add(KEPT_RECEIPTS);
        match self.bug {
            Some(MergesLabels) => {
                commit.labels = commit.labels.map(|new| head.header.labels.into_iter().chain(new).collect())
            }
            Some(NoLabelsClearsThem) => commit.labels = Some(commit.labels.unwrap_or_default()),
            Some(EmptyLabelsKeepThem) => commit.labels = commit.labels.filter(|labels| !labels.is_empty()),
            Some(EveryCommitIsActive) => commit.active = true,
            Some(LabelsAreActivity) => commit.active |= commit.labels.is_some(),
            Some(NoCommitIsActive) => commit.active = false,
            Some(NoQueueResetsIt) => commit.queue = Some(commit.queue.unwrap_or_default()),
            Some(MovesOnlyWithAWakeTime) if commit.wake_at.is_none() => commit.queue = None,
            Some(KeepsOneReceiptTooFew) if is_forgotten => return Conflict,
            Some(KeepsEveryReceipt) if let Some(receipt) = self.notes.lock().receipts.get(&commit.id) => {
                return Committed(*receipt);
            }
            _ => {}
        }
        self.notes.lock().blobs.extend(commit.blobs.iter().map(|blob| (blob.id(), blob.bytes().clone())));
        let id = commit.id;
        let outcome = log.commit(commit).await;
        if let Committed(receipt) = &outcome {
            self.notes.lock().receipts.insert(id, *receipt);
        }
        outcome
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        match &list.after {
            Some(after) if self.has(CursorChoosesTheOwner) => {
                let owner = after.session.owner.clone();
                log.list(list.with_owner(owner)).await
            }
            _ => self.search(log, list.into()).await,
        }
    }

    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        self.search(log, list.into()).await
    }

    async fn owners(&self, log: &dyn SessionLog, owners: Owners) -> Result<Page<Owner>> {
        let keys: Vec<_> = match self.bug {
            Some(OwnersNeedAConversation) => {
                log.list_all_owners(List::all_owners()).await?.map(|head| head.header.key).items
            }
            Some(OwnersAreNeverForgotten) => self.own.lock().iter().cloned().collect(),
            _ => return log.owners(owners).await,
        };
        let names: BTreeSet<_> = keys.into_iter().map(|key| key.owner).collect();
        Ok(Page::take(names.into_iter().filter(|name| Some(name) > owners.after.as_ref()), owners.limit))
    }

    async fn erase_owner(&self, log: &dyn SessionLog, owner: &Owner) -> Result<()> {
        self.notes.lock().erased.insert(owner.clone());
        match self.bug {
            Some(ErasesOnlyConversations | ErasesOnePage) => {
                let mut list = List::new(owner.clone());
                list.kind.take_if(|_| self.has(ErasesOnePage));
                list.limit = 256;
                for head in log.list(list).await?.items {
                    let _ = log.remove(Remove::new(head.header.key, head.header.incarnation, head.revision)).await?;
                }
                return Ok(());
            }
            Some(ErasesByPrefix) => {
                for other in log.owners(Owners::default()).await?.items {
                    if other.as_str().starts_with(owner.as_str()) {
                        log.erase_owner(&other).await?;
                    }
                }
            }
            Some(ErasedStaysDue) => {
                let due = log.due(Due::default()).await?.items;
                self.notes.lock().waking.extend(due);
            }
            _ => {}
        }
        log.erase_owner(owner).await
    }

    async fn blob(&self, log: &dyn SessionLog, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        let stored = log.blob(owner, id).await?;
        let notes = self.notes.lock();
        Ok(match self.bug {
            Some(ErasureKeepsBlobs) => notes.blobs.get(&id).cloned(),
            Some(ErasureTakesTwinBlobs) if !notes.erased.is_empty() => None,
            _ => stored,
        })
    }

    async fn due(&self, log: &dyn SessionLog, mut due: Due) -> Result<Page<Position>> {
        match (self.bug, &mut due.after) {
            (Some(HasOneQueue), _) => due.queue = Queue::default(),
            (Some(DueCursorIsOnlyATime), Some(after)) => after.session = SessionKey::new("~", "~")?,
            _ => {}
        }
        let mut page = log.due(due).await?;
        if self.has(DueIsInOrderOfName) {
            page.items.sort_by_key(|place| place.session.clone());
        }
        page.items.extend(self.notes.lock().waking.iter().cloned());
        Ok(page)
    }

    async fn queues(&self, log: &dyn SessionLog) -> Result<Vec<QueueHead>> {
        let mut queues = log.queues().await?;
        queues.retain(|head| !self.has(ListsOnlyQueuesThatAreDue) || head.wake_at <= head.now);
        if self.has(QueueGivesItsLatestWake) {
            for head in &mut queues {
                let due = log.due(Due::new(head.queue.clone())).await?.items;
                head.wake_at = due.last().map_or(head.wake_at, |last| last.at);
            }
        }
        Ok(queues)
    }

    async fn changed(&self, log: &dyn SessionLog, watch: Watch) -> Result<()> {
        let owner = watch.session.owner.clone();
        log.changed(watch).await?;
        if self.has(SleepsThroughErasure) && self.notes.lock().erased.contains(&owner) {
            pending::<()>().await;
        }
        Ok(())
    }
}
