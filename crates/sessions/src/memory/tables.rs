//! What the memory store holds, and the port's rules as plain functions of that and the time.

use std::collections::{BTreeMap, BTreeSet, HashMap, hash_map};
use std::ops::Bound;

use keelwork_core::log::{
    Commit, CommitOutcome, Create, Due, Entry, Head, List, Page, Read, Receipt, Record, Remove, RemoveOutcome, Watch,
    blob_missing, session_not_found,
};
use keelwork_core::{Blob, BlobId, Bytes, Error, Owner, Result, Seq, SessionId, SessionKey, Timestamp, Unique};
use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Tables {
    owners: HashMap<Owner, Holdings>,
    /// The sessions that have a wake time, so that `due` does not visit the rest.
    waking: BTreeMap<SessionKey, Timestamp>,
}

#[derive(Default)]
struct Holdings {
    sessions: BTreeMap<SessionId, Box<Session>>,
    blobs: Blobs,
}

struct Session {
    head: Head,
    records: Vec<Record>,
    /// At index `n`, the commit that moved the session on from revision `n`.
    commits: Vec<(Unique, Receipt)>,
    blobs: BTreeSet<BlobId>,
    /// Dropped at the next change, which wakes those who wait for one.
    watchers: Option<watch::Sender<()>>,
}

/// One owner's blobs, each with the number of sessions that refer to it.
#[derive(Default)]
struct Blobs(HashMap<BlobId, (Bytes, usize)>);

impl Tables {
    pub(super) fn create(&mut self, create: Create, now: Timestamp) -> Result<Head> {
        let Create { header, records, blobs: supplied, wake_at, .. } = create;
        let key = header.key.clone();
        if let Some(existing) = self.head(&key, now) {
            return Ok(existing);
        }
        if records.iter().zip(1..).any(|(record, seq)| record.seq != Seq(seq)) {
            return Err(Error::new("store.failed", "a new session's records are misnumbered; number them from 1"));
        }
        let (holdings, mut blobs) = (self.owners.entry(key.owner.clone()).or_default(), BTreeSet::new());
        holdings.blobs.refer(&mut blobs, records.iter().map(|record| &record.entry), &supplied)?;
        let mut head = Head::new(header, now);
        (head.last_seq, head.wake_at) = (Seq(records.len() as u64), wake_at);
        let session = Session { head: head.clone(), records, commits: Vec::new(), blobs, watchers: None };
        holdings.sessions.insert(key.id.clone(), Box::new(session));
        self.set_wake(key, wake_at);
        Ok(head)
    }

    pub(super) fn head(&self, key: &SessionKey, now: Timestamp) -> Option<Head> {
        self.session(key).map(|session| session.head(now))
    }

    pub(super) fn list(&self, list: &List, now: Timestamp) -> Page<Head> {
        let sessions = self.owners.get(&list.owner).map(|holdings| &holdings.sessions);
        let wanted = sessions.into_iter().flat_map(|sessions| sessions.range(after(&list.after))).filter(|(_, s)| {
            let header = &s.head.header;
            list.kind.is_none_or(|kind| kind == header.kind) && (list.parent.is_none() || list.parent == header.parent)
        });
        Page::take(wanted.map(|(_, session)| session.head(now)), list.limit)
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
            return match session.commits.get(index(commit.expected.0)) {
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
        (head.revision, head.updated_at) = (head.revision.next(), now);
        let receipt = Receipt::new(head.revision, head.last_seq, now);
        session.commits.push((commit.id, receipt));
        session.watchers = None;
        if std::mem::replace(&mut head.wake_at, commit.wake_at) != commit.wake_at {
            self.set_wake(commit.session, commit.wake_at);
        }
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
            if holdings.sessions.is_empty() {
                self.owners.remove(&key.owner);
            }
        }
        self.waking.remove(key);
        RemoveOutcome::Removed
    }

    pub(super) fn blob(&self, owner: &Owner, id: BlobId) -> Option<Bytes> {
        self.owners.get(owner)?.blobs.0.get(&id).map(|(bytes, _)| bytes.clone())
    }

    pub(super) fn due(&self, due: &Due, now: Timestamp) -> Page<SessionKey> {
        let horizon = now + due.within;
        let come = self.waking.range(after(&due.after)).filter(|(_, at)| **at <= horizon);
        Page::take(come.map(|(key, _)| key.clone()), due.limit)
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

    fn set_wake(&mut self, key: SessionKey, wake_at: Option<Timestamp>) {
        match wake_at {
            Some(at) => self.waking.insert(key, at),
            None => self.waking.remove(&key),
        };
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
