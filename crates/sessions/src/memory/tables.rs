//! What the memory store holds, and the port's rules as plain functions of that and the time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque, hash_map};
use std::ops::Bound;

use keelwork_core::log::{
    Commit, CommitOutcome, Create, Due, Entry, Head, KEPT_RECEIPTS, List, Owners, Page, Position, QueueHead, Read,
    Receipt, Record, Remove, RemoveOutcome, SessionKind, Watch, blob_missing, session_not_found,
};
use keelwork_core::{Blob, BlobId, Bytes, Error, Owner, Queue, Result, Seq, SessionId, SessionKey, Timestamp, Unique};
use tokio::sync::watch;

use super::lists::Lists;

#[derive(Default)]
pub(super) struct Tables {
    owners: BTreeMap<Owner, Holdings>,
    lists: Lists,
    /// The sessions that have a wake time, by queue.
    queues: BTreeMap<Queue, BTreeSet<Position>>,
}

#[derive(Default)]
struct Holdings {
    sessions: HashMap<SessionId, Box<Session>>,
    blobs: Blobs,
}

struct Session {
    head: Head,
    records: Vec<Record>,
    /// The commits that are remembered, the latest first.
    commits: VecDeque<(Unique, Receipt)>,
    blobs: BTreeSet<BlobId>,
    /// Dropped at the next change, which wakes those who wait for one.
    watchers: Option<watch::Sender<()>>,
}

/// One owner's blobs, each with the number of sessions that refer to it.
#[derive(Default)]
struct Blobs(HashMap<BlobId, (Bytes, usize)>);

impl Tables {
    pub(super) fn create(&mut self, create: Create, now: Timestamp) -> Result<Head> {
        let head = create.head(now);
        let Create { header, records, blobs: supplied, .. } = create;
        let key = header.key;
        if let Some(existing) = self.head(&key, now) {
            return Ok(existing);
        }
        if records.iter().zip(1..).any(|(record, seq)| record.seq != Seq(seq)) {
            return Err(Error::new("store.failed", "a new session's records are misnumbered; number them from 1"));
        }
        let mut blobs = BTreeSet::new();
        let holdings = self.owners.entry(key.owner.clone()).or_default();
        if let Err(missing) = holdings.blobs.refer(&mut blobs, records.iter().map(|record| &record.entry), &supplied) {
            self.forget_if_empty(&key.owner);
            return Err(missing);
        }
        let session = Session { head: head.clone(), records, commits: VecDeque::new(), blobs, watchers: None };
        holdings.sessions.insert(key.id.clone(), Box::new(session));
        self.lists.add(&head);
        enqueue(&mut self.queues, &head);
        Ok(head)
    }

    pub(super) fn head(&self, key: &SessionKey, now: Timestamp) -> Option<Head> {
        self.session(key).map(|session| session.head(now))
    }

    pub(super) fn list(&mut self, list: &List<Option<Owner>>, now: Timestamp) -> Page<Head> {
        let sessions = self.owners.values().flat_map(|holdings| holdings.sessions.values());
        self.lists.prepare(list, sessions.map(|session| &session.head));
        let candidates = self.lists.candidates(list).filter_map(|key| self.session(key));
        let wanted = candidates.filter(|session| list.matches(&session.head));
        Page::take(wanted.map(|session| session.head(now)), list.limit)
    }

    pub(super) fn owners(&self, owners: &Owners) -> Page<Owner> {
        Page::take(self.owners.range(after(&owners.after)).map(|(owner, _)| owner.clone()), owners.limit)
    }

    pub(super) fn read(&self, read: &Read) -> Result<Vec<Record>> {
        let session = self.session(&read.session);
        let session = session.filter(|s| read.incarnation.is_none_or(|named| named == s.head.header.incarnation));
        let records = &session.ok_or_else(|| session_not_found(&read.session))?.records;
        Ok(records.iter().skip(index(read.after.0)).take(read.limit).cloned().collect())
    }

    pub(super) fn commit(&mut self, commit: Commit, now: Timestamp) -> CommitOutcome {
        let Some(Holdings { sessions, blobs }) = self.owners.get_mut(&commit.session.owner) else {
            return CommitOutcome::Conflict;
        };
        let session = sessions.get_mut(&commit.session.id);
        let Some(session) = session.filter(|session| session.head.header.incarnation == commit.incarnation) else {
            return CommitOutcome::Conflict;
        };
        if session.head.revision != commit.expected {
            let age = session.head.revision.0.checked_sub(commit.expected.next().0);
            return match age.and_then(|age| session.commits.get(index(age))) {
                Some((id, receipt)) if *id == commit.id => CommitOutcome::Committed(*receipt),
                _ => CommitOutcome::Conflict,
            };
        }
        if commit.deadline.is_some_and(|deadline| now >= deadline) {
            return CommitOutcome::Expired;
        }
        if let Err(missing) = blobs.refer(&mut session.blobs, commit.entries.iter(), &commit.blobs) {
            return CommitOutcome::Failed(missing);
        }

        let head = &mut session.head;
        for entry in commit.entries {
            head.last_seq = head.last_seq.next();
            session.records.push(Record::new(head.last_seq, now, entry));
        }
        if let Some(state) = commit.state {
            head.state = state;
        }
        head.revision = head.revision.next();
        head.updated_at = now;
        if commit.active || commit.labels.is_some() {
            self.lists.remove(head);
            if commit.active {
                head.active_at = now;
            }
            if let Some(labels) = commit.labels {
                head.header.labels = labels;
            }
            self.lists.add(head);
        }
        if commit.wake_at != head.wake_at || commit.queue.as_ref().is_some_and(|queue| *queue != head.queue) {
            dequeue(&mut self.queues, head);
            head.wake_at = commit.wake_at;
            if let Some(queue) = commit.queue {
                head.queue = queue;
            }
            enqueue(&mut self.queues, head);
        }
        let receipt = Receipt::new(head.revision, head.last_seq, now);
        session.commits.push_front((commit.id, receipt));
        if head.header.kind == SessionKind::Internal {
            session.commits.truncate(index(KEPT_RECEIPTS));
        }
        session.watchers = None;
        CommitOutcome::Committed(receipt)
    }

    pub(super) fn remove(&mut self, remove: &Remove) -> RemoveOutcome {
        let key = &remove.session;
        match self.session(key).filter(|session| session.head.header.incarnation == remove.incarnation) {
            None => return RemoveOutcome::Removed,
            Some(session) if session.head.revision != remove.expected => return RemoveOutcome::Conflict,
            Some(_) => {}
        }
        if let Some(holdings) = self.owners.get_mut(&key.owner)
            && let Some(session) = holdings.sessions.remove(&key.id)
        {
            holdings.blobs.release(session.blobs);
            self.lists.remove(&session.head);
            dequeue(&mut self.queues, &session.head);
        }
        self.forget_if_empty(&key.owner);
        RemoveOutcome::Removed
    }

    pub(super) fn erase_owner(&mut self, owner: &Owner) {
        for session in self.owners.remove(owner).unwrap_or_default().sessions.values() {
            self.lists.remove(&session.head);
            dequeue(&mut self.queues, &session.head);
        }
    }

    pub(super) fn blob(&self, owner: &Owner, id: BlobId) -> Option<Bytes> {
        self.owners.get(owner)?.blobs.0.get(&id).map(|(bytes, _)| bytes.clone())
    }

    pub(super) fn due(&self, due: &Due, now: Timestamp) -> Page<Position> {
        let waking = self.queues.get(&due.queue).into_iter().flat_map(|queue| queue.range(after(&due.after)));
        Page::take(waking.take_while(|place| place.at <= now + due.within).cloned(), due.limit)
    }

    pub(super) fn queues(&self, now: Timestamp) -> Vec<QueueHead> {
        let heads = self.queues.iter().filter_map(|(queue, waking)| Some((queue.clone(), waking.first()?.at)));
        heads.map(|(queue, wake_at)| QueueHead::new(queue, wake_at, now)).collect()
    }

    /// A channel that closes at the session's next change, or `None` if it has already moved on.
    pub(super) fn watch(&mut self, watch: &Watch) -> Option<watch::Receiver<()>> {
        let session = self.owners.get_mut(&watch.session.owner)?.sessions.get_mut(&watch.session.id)?;
        let unchanged = (session.head.header.incarnation, session.head.revision) == (watch.incarnation, watch.revision);
        unchanged.then(|| session.watchers.get_or_insert_default().subscribe())
    }

    fn session(&self, key: &SessionKey) -> Option<&Session> {
        self.owners.get(&key.owner)?.sessions.get(&key.id).map(Box::as_ref)
    }

    fn forget_if_empty(&mut self, owner: &Owner) {
        if self.owners.get(owner).is_some_and(|holdings| holdings.sessions.is_empty()) {
            self.owners.remove(owner);
        }
    }
}

fn enqueue(queues: &mut BTreeMap<Queue, BTreeSet<Position>>, head: &Head) {
    if let Some(at) = head.wake_at {
        queues.entry(head.queue.clone()).or_default().insert(Position { at, session: head.header.key.clone() });
    }
}

fn dequeue(queues: &mut BTreeMap<Queue, BTreeSet<Position>>, head: &Head) {
    if let Some((at, queue)) = head.wake_at.zip(queues.get_mut(&head.queue)) {
        queue.remove(&Position { at, session: head.header.key.clone() });
    }
}

impl Session {
    fn head(&self, now: Timestamp) -> Head {
        let mut head = self.head.clone();
        head.now = now;
        head
    }
}

impl Blobs {
    /// Adds the blobs that `entries` name to those that a session has `held`. If one is missing, nothing changes.
    fn refer<'a>(
        &mut self,
        held: &mut BTreeSet<BlobId>,
        entries: impl Iterator<Item = &'a Entry>,
        supplied: &[Blob],
    ) -> Result<()> {
        let supplied: BTreeMap<_, _> = supplied.iter().map(|blob| (blob.id(), blob.bytes())).collect();
        let mut added = BTreeMap::new();
        for id in entries.flat_map(|entry| &entry.blobs).filter(|id| !held.contains(id)) {
            let bytes = self.0.get(id).map(|(bytes, _)| bytes).or(supplied.get(id).copied());
            added.insert(*id, bytes.ok_or_else(|| blob_missing(*id))?.clone());
        }
        for (id, bytes) in added {
            held.insert(id);
            self.0.entry(id).or_insert((bytes, 0)).1 += 1;
        }
        Ok(())
    }

    fn release(&mut self, held: BTreeSet<BlobId>) {
        for id in held {
            if let hash_map::Entry::Occupied(mut blob) = self.0.entry(id) {
                blob.get_mut().1 -= 1;
                if blob.get().1 == 0 {
                    blob.remove();
                }
            }
        }
    }
}

/// The keys after a page's cursor.
fn after<K>(cursor: &Option<K>) -> (Bound<&K>, Bound<&K>) {
    (cursor.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

fn index(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}
