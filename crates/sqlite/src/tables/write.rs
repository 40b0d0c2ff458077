//! The port's writes. Each runs inside a transaction that others may share.

use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Head, Receipt, Remove, RemoveOutcome};
use keelwork_core::{Blob, Result, Revision, Seq, SessionKey, Timestamp};
use rusqlite::{Connection, OptionalExtension};

use super::rows::{MAX_COUNT, Number, Session};
use super::{blobs, heads::Heads, read};
use crate::fault::{Fault, Faulty};
use crate::watchers::Position;

/// The sessions that a transaction has changed, and where it left them. A removed one is at [`Position::Unknown`].
pub(crate) type Moves = Vec<(SessionKey, Position)>;

/// A create, commit or remove.
pub(crate) trait Change: Send + 'static {
    type Outcome: Send;

    /// Roughly how many bytes it writes.
    fn weight(&self) -> usize;

    /// An outcome that refuses the change has written nothing. After a fault, the transaction must be rolled back.
    fn apply(&self, db: &Connection, heads: &mut Heads, moves: &mut Moves) -> Faulty<Self::Outcome>;
}

fn weigh<'a>(entries: impl Iterator<Item = &'a Entry>, blobs: &[Blob]) -> usize {
    entries.map(|entry| entry.payload.len()).chain(blobs.iter().map(|blob| blob.bytes().len())).sum()
}

impl Change for Create {
    type Outcome = Result<Head>;

    fn weight(&self) -> usize {
        weigh(self.records.iter().map(|record| &record.entry), &self.blobs)
    }

    fn apply(&self, db: &Connection, heads: &mut Heads, _: &mut Moves) -> Faulty<Result<Head>> {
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

        let mut head = Head::new(self.header.clone(), Timestamp::now());
        (head.last_seq, head.wake_at) = (Seq(self.records.len() as u64), self.wake_at);
        let session = Session::insert(db, &head)?;
        let receipt = Receipt::new(Revision(0), head.last_seq, head.now);
        session.insert_commit(db, session.incarnation.0, receipt)?;
        self.records.iter().try_for_each(|record| session.insert_record(db, record.seq, record.at, &record.entry))?;
        named.keep(db, &session)?;
        heads.keep(session, receipt);
        Ok(Ok(head))
    }
}

impl Change for Commit {
    type Outcome = CommitOutcome;

    fn weight(&self) -> usize {
        weigh(self.entries.iter(), &self.blobs) + self.state.as_ref().map_or(0, |state| state.len())
    }

    fn apply(&self, db: &Connection, heads: &mut Heads, moves: &mut Moves) -> Faulty<CommitOutcome> {
        let is_ours = |session: &Session<'_>| session.incarnation == self.incarnation;
        let (mut session, found) = match heads.at(&self.session, self.expected).filter(|(session, _)| is_ours(session))
        {
            Some(known) => known,
            None => {
                let Some(session) = Session::find(db, &self.session)?.filter(is_ours) else {
                    return Ok(CommitOutcome::Conflict);
                };
                // One look-up finds either the head, or the commit that moved the session on from the expected revision.
                let (id, found) = session.commit_up_to(db, self.expected.next())?;
                if found.revision != self.expected {
                    let is_repeat = id == self.id && found.revision == self.expected.next();
                    return Ok(if is_repeat { CommitOutcome::Committed(found) } else { CommitOutcome::Conflict });
                }
                (session, found)
            }
        };
        let now = Timestamp::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Ok(CommitOutcome::Expired);
        }
        let named = match blobs::Named::find(db, &self.session.owner, self.entries.iter(), &self.blobs)? {
            Ok(named) => named,
            Err(missing) => return Ok(CommitOutcome::Failed(missing)),
        };
        let receipt = Receipt::new(found.revision.next(), Seq(found.last_seq.0 + self.entries.len() as u64), now);
        if receipt.revision.0.max(receipt.last_seq.0) > MAX_COUNT {
            return Err(Fault::Refused("holds at most 4,294,967,295 commits or records a session; start another"));
        }

        session.insert_commit(db, self.id, receipt)?;
        for (entry, seq) in self.entries.iter().zip(found.last_seq.0 + 1..) {
            session.insert_record(db, Seq(seq), now, entry)?;
        }
        named.keep(db, &session)?;
        session.update(db, self.state.as_ref(), self.wake_at)?;
        heads.keep(session, receipt);
        moves.push((self.session.clone(), Position::At(self.incarnation, receipt.revision)));
        Ok(CommitOutcome::Committed(receipt))
    }
}

impl Change for Remove {
    type Outcome = RemoveOutcome;

    fn weight(&self) -> usize {
        0
    }

    fn apply(&self, db: &Connection, heads: &mut Heads, moves: &mut Moves) -> Faulty<RemoveOutcome> {
        let session = Session::find(db, &self.session)?;
        let Some(session) = session.filter(|session| session.incarnation == self.incarnation) else {
            return Ok(RemoveOutcome::Removed);
        };
        if session.latest(db)?.revision != self.expected {
            return Ok(RemoveOutcome::Conflict);
        }
        delete(db, &self.session, session.number, heads, moves)
    }
}

/// The removal of a session whose head cannot be read.
pub(crate) struct RemoveDamaged(pub(crate) SessionKey);

impl Change for RemoveDamaged {
    type Outcome = RemoveOutcome;

    fn weight(&self) -> usize {
        0
    }

    fn apply(&self, db: &Connection, heads: &mut Heads, moves: &mut Moves) -> Faulty<RemoveOutcome> {
        let Self(key) = self;
        match read::head(db, key) {
            Ok(Some(_)) => return Ok(RemoveOutcome::Conflict),
            Err(fault) if !fault.is_damage() => return Err(fault),
            Ok(None) | Err(_) => {}
        }
        let mut select = db.prepare_cached("SELECT number FROM keelwork_sessions WHERE owner = ? AND id = ?")?;
        match select.query_row([key.owner.as_str(), key.id.as_str()], |row| row.get(0)).optional()? {
            Some(number) => delete(db, key, Number(number), heads, moves),
            None => Ok(RemoveOutcome::Removed),
        }
    }
}

fn delete(
    db: &Connection,
    key: &SessionKey,
    number: Number,
    heads: &mut Heads,
    moves: &mut Moves,
) -> Faulty<RemoveOutcome> {
    heads.forget(key);
    blobs::release(db, number)?;
    db.prepare_cached("DELETE FROM keelwork_records WHERE place BETWEEN ? AND ?")?.execute(number.places())?;
    db.prepare_cached("DELETE FROM keelwork_commits WHERE place BETWEEN ? AND ?")?.execute(number.places())?;
    db.prepare_cached("DELETE FROM keelwork_sessions WHERE number = ?")?.execute([number.0])?;
    moves.push((key.clone(), Position::Unknown));
    Ok(RemoveOutcome::Removed)
}
