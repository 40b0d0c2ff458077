//! The memory store with one bug put in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::{future::pending, sync::Arc, time::Duration};

use futures_util::FutureExt;
use keelwork_conformance::store::{Intercepted, Store};
use keelwork_core::log::CommitOutcome::{Committed, Conflict, Expired, Failed};
use keelwork_core::log::*;
use keelwork_core::*;
use keelwork_sessions::MemoryLog;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, Notify, OwnedMutexGuard};
use tokio::{task::yield_now, time::sleep};

use super::broken_searches::{self, BrokenSearches};
use super::bugs::Bug::{self, *};

pub(super) struct BrokenStore {
    bug: Option<Bug>,
    log: MemoryLog,
    notes: Arc<Mutex<Notes>>,
    search_notes: Arc<Mutex<broken_searches::Notes>>,
    file_lock: Arc<AsyncMutex<()>>,
}

/// What the bugs remember, for a store or for one handle.
#[derive(Default)]
struct Notes {
    keys: BTreeSet<SessionKey>,
    removed: BTreeSet<SessionKey>,
    commits: HashSet<Unique>,
    blobs: HashMap<BlobId, Bytes>,
    lost_blobs: HashSet<BlobId>,
    heads: HashMap<SessionKey, Option<Head>>,
    refusals: usize,
}

struct Broken {
    bug: Option<Bug>,
    log: MemoryLog,
    notes: Arc<Mutex<Notes>>,
    own_notes: Mutex<Notes>,
    own_lock: AsyncMutex<()>,
    wrote: Notify,
    _file_lock: Option<OwnedMutexGuard<()>>,
}

impl BrokenStore {
    pub(super) fn with(bug: Option<Bug>) -> Self {
        Self {
            bug,
            log: MemoryLog::new(),
            notes: Arc::default(),
            search_notes: Arc::default(),
            file_lock: Arc::default(),
        }
    }
}

#[async_trait]
impl Store for BrokenStore {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        let bug = self.bug;
        let notes = self.notes.clone();
        let log = if bug == Some(EachHandleStartsEmpty) { MemoryLog::new() } else { self.log.handle() };
        let exclusive = bug == Some(OpenWaitsForOtherHandles);
        let _file_lock = if exclusive { Some(self.file_lock.clone().lock_owned().await) } else { None };
        let broken = Broken {
            bug,
            log,
            notes,
            own_notes: Mutex::default(),
            own_lock: AsyncMutex::default(),
            wrote: Notify::new(),
            _file_lock,
        };
        if bug.is_some_and(|bug| bug < DropsFirstState) {
            return Ok(Arc::new(broken));
        }
        let searches = BrokenSearches { bug, notes: self.search_notes.clone(), own: Mutex::default() };
        Ok(Arc::new(Intercepted::new(Arc::new(broken), searches)))
    }
}

/// A pause in mid-write. If the caller is dropped during it, the first half of the write stays.
async fn tear(first_half: impl FnOnce()) {
    struct Unfinished<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for Unfinished<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|leave| leave());
        }
    }
    let mut unfinished = Unfinished(Some(first_half));
    yield_now().await;
    unfinished.0 = None;
}

impl Broken {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// The true head. The memory store answers at once.
    fn peek(&self, key: &SessionKey) -> Option<Head> {
        self.log.head(key).now_or_never().unwrap().unwrap()
    }

    fn twin(&self, key: &SessionKey) -> Option<SessionKey> {
        self.notes.lock().keys.iter().find(|twin| twin.id == key.id && twin.owner != key.owner).cloned()
    }

    fn spoil(&self, entry: &mut Entry) {
        match self.bug {
            Some(ForgetsCritical) => entry.critical = false,
            Some(TruncatesPayloads) => entry.payload.truncate(65_535),
            Some(ReformatsJson) => {
                if let Ok(value) = serde_json::from_slice::<serde_json::Value>(&entry.payload) {
                    entry.payload = value.to_string().into();
                }
            }
            _ => {}
        }
    }

    async fn lose_blobs_of(&self, key: &SessionKey) {
        let records = self.log.read(Read::new(key.clone(), Seq(0))).await.unwrap_or_default();
        self.notes.lock().lost_blobs.extend(records.into_iter().flat_map(|record| record.entry.blobs));
    }

    /// The bugs that change a commit, or answer it, before it reaches the store.
    async fn before_commit(&self, commit: &mut Commit, head: Head) -> Option<CommitOutcome> {
        let millisecond = Duration::from_millis(1);
        let is_repeat = || self.notes.lock().commits.contains(&commit.id);
        match self.bug? {
            CommitIgnoresIncarnation => commit.incarnation = head.header.incarnation,
            ReversesEntries => commit.entries.reverse(),
            NoStateClearsIt => commit.state = Some(commit.state.take().unwrap_or_default()),
            EmptyStateKeepsIt => commit.state = commit.state.take().filter(|state| !state.is_empty()),
            UrgentIgnoresRevision if commit.urgent => commit.expected = head.revision,
            TruncatesRevision => commit.expected.0 &= 0xffff_ffff,
            WakeTimeNeverClears => commit.wake_at = commit.wake_at.or(head.wake_at),
            IgnoresDeadline => commit.deadline = None,
            AppliesAtTheDeadline => commit.deadline = commit.deadline.map(|at| at + millisecond),
            ExpiresEarly if commit.deadline.is_some_and(|at| head.now + millisecond >= at) => return Some(Expired),
            DeadlineComesFirst if commit.deadline.is_some_and(|at| head.now >= at) => return Some(Expired),
            ForgetsOldCommits if head.revision.0 > commit.expected.0 + 100 => return Some(Conflict),
            IdsLiveInTheHandle if self.own_notes.lock().commits.insert(commit.id) && is_repeat() => {
                return Some(Conflict);
            }
            SkipsEmptyCommits if commit.entries.is_empty() => {
                return Some(Committed(Receipt::new(head.revision, head.last_seq, head.now)));
            }
            RepeatGetsLatestReceipt if is_repeat() => {
                return Some(Committed(Receipt::new(head.revision, head.last_seq, head.updated_at)));
            }
            LooksUpIdThenWrites if !is_repeat() => {
                yield_now().await;
                return is_repeat().then_some(Conflict);
            }
            ChecksRevisionThenWrites | LockLivesInTheHandle if head.revision == commit.expected => {
                yield_now().await;
                commit.expected = self.peek(&commit.session)?.revision;
            }
            GroupSharesFate if head.revision == commit.expected => {
                let before = self.notes.lock().refusals;
                yield_now().await;
                return (self.notes.lock().refusals > before)
                    .then(|| Failed(Error::new("store.failed", "rolled back")));
            }
            DropsMissingReferences => {
                let known = &self.notes.lock().blobs;
                commit.entries.iter_mut().for_each(|entry| entry.blobs.retain(|id| known.contains_key(id)));
            }
            ChecksBlobThenWrites if commit.blobs.is_empty() => {
                let id = *commit.entries.first()?.blobs.first()?;
                self.log.blob(&commit.session.owner, id).await.ok()??;
                sleep(millisecond).await;
                commit.entries[0].blobs.clear();
            }
            InterruptedCommitTears => {
                let mut half = commit.clone();
                half.entries.truncate(1);
                tear(|| drop(self.log.commit(half).now_or_never())).await;
            }
            InterruptedCommitKeepsLock => {
                drop(self.own_lock.lock().await);
                tear(|| std::mem::forget(self.own_lock.try_lock())).await;
            }
            _ => {}
        }
        None
    }
}

#[async_trait]
impl SessionLog for Broken {
    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    async fn create(&self, mut create: Create) -> Result<Head> {
        let key = create.header.key.clone();
        match (self.bug, self.peek(&key)) {
            (Some(DropsLabels), _) => create.header.labels.clear(),
            (Some(RedatesFirstRecords), _) => create.records.iter_mut().for_each(|r| r.at = Timestamp::now()),
            (Some(CreateReplaces), Some(old)) => {
                let _ = self.log.remove(Remove::new(key.clone(), old.header.incarnation, old.revision)).await?;
            }
            (Some(CreateLooksThenInserts), None) => {
                yield_now().await;
                let now = self.log.create(create.clone()).await?.now;
                return Ok(Head::new(create.header, now));
            }
            (Some(FoldsCase), _) => {
                let folded = self.peek(&key.sibling(SessionId::new(key.id.as_str().to_ascii_lowercase())?));
                create.header = folded.map_or(create.header, |head| head.header);
            }
            (Some(InterruptedCreateTears), _) => {
                tear(|| drop(self.log.create(Create::new(create.header.clone())).now_or_never())).await;
            }
            _ => {}
        }
        self.notes.lock().keys.insert(key);
        self.log.create(create).await
    }

    async fn head(&self, key: &SessionKey) -> Result<Option<Head>> {
        let mut head = self.peek(key);
        match (self.bug, &mut head) {
            (Some(HeadIgnoresOwner), None) => head = self.twin(key).and_then(|twin| self.peek(&twin)),
            (Some(ClockStands), Some(head)) => head.now = head.created_at,
            (Some(CachesHeads), _) => head = self.own_notes.lock().heads.entry(key.clone()).or_insert(head).clone(),
            (Some(HeadIsTwoReads), Some(head)) => {
                yield_now().await;
                head.state = self.peek(key).map(|later| later.state).unwrap_or_default();
            }
            _ if self.own_notes.lock().removed.contains(key) => head = None,
            _ => {}
        }
        Ok(head)
    }

    async fn list(&self, mut list: List) -> Result<Page<Head>> {
        let limit = list.limit;
        let late_filter = list.kind.take_if(|_| self.has(FiltersAfterLimit));
        list.parent.take_if(|_| self.has(ListIgnoresParent));
        let mut page = self.log.list(list).await?;
        page.items.retain(|head| late_filter.is_none_or(|kind| kind == head.header.kind));
        page.has_more |= self.has(FullPageHasMore) && page.items.len() == limit;
        if self.has(SortsAsUtf16) && !page.has_more {
            page.items.sort_by_key(|head| head.header.key.id.as_str().encode_utf16().collect::<Vec<_>>());
        }
        Ok(page)
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.log.list_all_owners(list).await
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.log.owners(owners).await
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        self.log.erase_owner(owner).await
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        self.log.queues().await
    }

    async fn read(&self, mut read: Read) -> Result<Vec<Record>> {
        let missing = self.peek(&read.session).is_none();
        match self.bug {
            Some(ReadIgnoresIncarnation) => read.incarnation = None,
            Some(ReadIncludesCursor) => read.after.0 = read.after.0.saturating_sub(1),
            Some(ReadIgnoresLimit) => read.limit = usize::MAX,
            Some(MissingReadsAsEmpty) if missing => return Ok(Vec::new()),
            Some(ForbidsOtherOwners) if missing && self.twin(&read.session).is_some() => {
                return Err(Error::new("session.not_found", "that session is another owner's"));
            }
            Some(ReadCreates) => {
                self.log.create(Create::new(read.session.clone().into())).await?;
            }
            _ => {}
        }
        self.log.read(read).await
    }

    async fn commit(&self, mut commit: Commit) -> CommitOutcome {
        let _lock = if self.has(LockLivesInTheHandle) { Some(self.own_lock.lock().await) } else { None };
        self.notes.lock().blobs.extend(commit.blobs.iter().map(|blob| (blob.id(), blob.bytes().clone())));
        commit.entries.iter_mut().for_each(|entry| self.spoil(entry));
        if let Some(head) = self.peek(&commit.session)
            && let Some(outcome) = self.before_commit(&mut commit, head).await
        {
            return outcome;
        }
        if !(self.has(WakesOnlyForRecords) && commit.entries.is_empty()) {
            self.wrote.notify_waiters();
        }
        let id = commit.id;
        let outcome = self.log.commit(commit).await;
        match outcome {
            Committed(_) => _ = self.notes.lock().commits.insert(id),
            _ => self.notes.lock().refusals += 1,
        }
        outcome
    }

    async fn remove(&self, mut remove: Remove) -> Result<RemoveOutcome> {
        match (self.bug, self.peek(&remove.session)) {
            (Some(RemoveIgnoresRevision), Some(head)) => remove.expected = head.revision,
            (Some(RemoveIgnoresIncarnation), Some(head)) => remove.incarnation = head.header.incarnation,
            (Some(RemovedStaysDue), Some(head)) => _ = self.notes.lock().removed.insert(head.header.key),
            (Some(RemoveTakesSharedBlobs), _) => self.lose_blobs_of(&remove.session).await,
            (Some(InterruptedRemoveTears), _) => tear(|| _ = self.lose_blobs_of(&remove.session).now_or_never()).await,
            (Some(RemovalsLiveInTheHandle), _) => {
                self.own_notes.lock().removed.insert(remove.session);
                return Ok(RemoveOutcome::Removed);
            }
            _ => {}
        }
        self.log.remove(remove).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        let stored = self.log.blob(owner, id).await?;
        let notes = self.notes.lock();
        Ok(match self.bug {
            Some(BlobsAreText) => stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned().into()),
            Some(KeepsEveryBlob) => stored.or(notes.blobs.get(&id).cloned()),
            Some(BlobIgnoresOwner) => {
                notes.keys.iter().find_map(|key| self.log.blob(&key.owner, id).now_or_never()?.ok()?)
            }
            _ => stored.filter(|_| !notes.lost_blobs.contains(&id)),
        })
    }

    async fn due(&self, mut due: Due) -> Result<Page<Position>> {
        if self.has(IgnoresLookAhead) {
            due.within = Duration::ZERO;
        }
        let after = due.after.clone().filter(|_| self.has(DueCursorIgnoresOwner));
        let limit = std::mem::replace(&mut due.limit, usize::MAX);
        let mut places = self.log.due(due).await?.items;
        places.retain(|place| after.as_ref().is_none_or(|after| place.session.id > after.session.id));
        places.extend(self.notes.lock().removed.iter().cloned().map(Position::from));
        Ok(Page::take(places, limit))
    }

    async fn changed(&self, mut watch: Watch) -> Result<()> {
        let key = watch.session.clone();
        match (self.bug, self.peek(&key)) {
            (Some(NeverWaits), _) => return Ok(()),
            (Some(WaitsForNextChange), Some(head)) => watch.revision = head.revision,
            (Some(WakesOnlyForRecords | WakesOwnHandleOnly), Some(head)) if head.revision == watch.revision => {
                self.wrote.notified().await;
            }
            _ => {}
        }
        self.log.changed(watch).await?;
        if self.has(SleepsThroughRemoval) && self.peek(&key).is_none() {
            pending::<()>().await;
        }
        Ok(())
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        match self.bug {
            Some(OffersNoPresence) => Ok(None),
            Some(HandlesShareAToken) => Ok(Some(Presence(Unique::from_bytes([7; 16])))),
            _ => self.log.presence().await,
        }
    }

    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        match self.bug {
            Some(NobodyIsEverGone) => Ok(false),
            Some(OthersAreAlwaysGone) => Ok(self.log.presence().await? != Some(presence)),
            _ => self.log.is_gone(presence).await,
        }
    }
}
