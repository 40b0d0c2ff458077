//! The port's creates and commits. Each runs inside a transaction that others may share.

use std::collections::BTreeSet;

use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Head, Receipt, SessionKind};
use keelwork_core::{Blob, Result, Revision, Seq, SessionKey, Timestamp};
use rusqlite::Connection;

use super::rows::Session;
use super::{MAX_COUNT, Number, blobs, heads::Heads, index, keys, pieces, read};
use crate::fault::{Fault, Faulty};
use crate::watchers::Position;

/// The sessions that a change has moved on, and where it left them. A removed one is at [`Position::Unknown`].
pub(crate) type Moves = Vec<(SessionKey, Position)>;

/// What is left to do once a change is committed.
#[derive(Default)]
pub(crate) struct Effects {
    /// To tell the watchers.
    pub(crate) moves: Moves,
    /// To [purge](super::remove).
    pub(crate) unlinked: Vec<Number>,
}

/// A create, commit or removal.
pub(crate) trait Change: Send + 'static {
    type Outcome: Send;

    /// Roughly how many bytes it writes.
    fn weight(&self) -> usize {
        0
    }

    /// An outcome that refuses the change has written nothing. After a fault, the transaction must be rolled back.
    fn apply(&self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<Self::Outcome>;
}

fn weigh<'a>(entries: impl Iterator<Item = &'a Entry>, blobs: &[Blob]) -> usize {
    entries.map(|entry| entry.payload.len()).chain(blobs.iter().map(|blob| blob.bytes().len())).sum()
}

impl Change for Create {
    type Outcome = Result<Head>;

    fn weight(&self) -> usize {
        weigh(self.records.iter().map(|record| &record.entry), &self.blobs) + self.state.len()
    }

    fn apply(&self, db: &Connection, heads: &mut Heads, _: &mut Effects) -> Faulty<Result<Head>> {
        let key = &self.header.key;
        if let Some(existing) = read::head(db, key)? {
            return Ok(Ok(existing));
        }
        if self.records.iter().zip(1..).any(|(record, seq)| record.seq != Seq(seq)) {
            return Err(Fault::Refused("was given a new session with misnumbered records; number them from 1"));
        }
        let entries = self.records.iter().map(|record| &record.entry);
        let named = match blobs::Named::find(db, &key.owner, entries, &self.blobs)? {
            Ok(named) => named,
            Err(missing) => return Ok(Err(missing)),
        };

        let head = self.head(Timestamp::now());
        let session = Session::insert(db, Session::next_number(db)?, &head)?;
        session.insert_commit(db, session.incarnation.0, Receipt::new(Revision(0), head.last_seq, head.now))?;
        for record in &self.records {
            session.record_value(record.seq, record.at, &record.entry)?.insert(db)?;
        }
        session.head_value(&head)?.insert(db)?;
        named.store(db, &session)?;
        heads.insert(session, head.clone());
        Ok(Ok(head))
    }
}

impl Change for Commit {
    type Outcome = CommitOutcome;

    fn weight(&self) -> usize {
        weigh(self.entries.iter(), &self.blobs) + self.state.as_ref().map_or(0, |state| state.len())
    }

    fn apply(&self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<CommitOutcome> {
        let found = heads.take_or_read(db, &self.session)?;
        let Some((session, mut head)) = found.filter(|(session, _)| session.incarnation == self.incarnation) else {
            return Ok(CommitOutcome::Conflict);
        };
        let revision = self.expected.next();
        if head.revision != self.expected {
            return Ok(match session.commit_up_to(db, revision)? {
                Some((id, receipt)) if id == self.id && receipt.revision == revision => {
                    CommitOutcome::Committed(receipt)
                }
                Some(_) | None => CommitOutcome::Conflict,
            });
        }
        let now = Timestamp::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Ok(CommitOutcome::Expired);
        }
        let named = match blobs::Named::find(db, &self.session.owner, self.entries.iter(), &self.blobs)? {
            Ok(named) => named,
            Err(missing) => return Ok(CommitOutcome::Failed(missing)),
        };
        let receipt = Receipt::new(revision, Seq(head.last_seq.0 + self.entries.len() as u64), now);
        if receipt.revision.0.max(receipt.last_seq.0) > MAX_COUNT {
            return Err(Fault::Refused(
                "holds at most 4,294,967,295 commits or records per session; start a new session",
            ));
        }

        session.insert_commit(db, self.id, receipt)?;
        if head.header.kind == SessionKind::Internal {
            session.trim_commits(db, revision)?;
        }
        let numbered = self.entries.iter().zip(head.last_seq.0 + 1..);
        let records = numbered.map(|(entry, seq)| session.record_value(Seq(seq), now, entry));
        pieces::append(db, session.number, &records.collect::<Faulty<Vec<_>>>()?)?;
        named.store(db, &session)?;
        update_head(db, &session, &mut head, self, receipt)?;
        heads.insert(session, head);
        effects.moves.push((self.session.clone(), Position::At(self.incarnation, revision)));
        Ok(CommitOutcome::Committed(receipt))
    }
}

/// Applies `commit` to `head`, and writes only the head and the keys that it changes.
fn update_head(db: &Connection, session: &Session, head: &mut Head, commit: &Commit, receipt: Receipt) -> Faulty<()> {
    head.revision = receipt.revision;
    head.last_seq = receipt.last_seq;
    head.updated_at = receipt.at;
    let state = commit.state.as_ref().filter(|state| **state != head.state);
    let labels = commit.labels.as_ref().filter(|labels| **labels != head.header.labels);
    let queue = commit.queue.as_ref().filter(|queue| **queue != head.queue);
    let changes_lists = commit.active || labels.is_some();
    if !changes_lists && state.is_none() && queue.is_none() && commit.wake_at == head.wake_at {
        return Ok(());
    }

    let keys_of = |head: &Head| -> BTreeSet<_> {
        if changes_lists { index::all_keys(head) } else { index::queue_key(head).into_iter().collect() }
    };
    let old_keys = keys_of(head);
    head.wake_at = commit.wake_at;
    if let Some(state) = state {
        head.state = state.clone();
    }
    if let Some(labels) = labels {
        head.header.labels = labels.clone();
    }
    if let Some(queue) = queue {
        head.queue = queue.clone();
    }
    if commit.active {
        head.active_at = receipt.at;
    }
    let new_keys = keys_of(head);
    old_keys.difference(&new_keys).try_for_each(|key| keys::remove(db, key).map(drop))?;
    new_keys.difference(&old_keys).try_for_each(|key| keys::insert(db, key, session.number))?;
    session.head_value(head)?.replace(db)
}
