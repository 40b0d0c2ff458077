//! What is written to a store, and how a write ends.

use std::{borrow::Cow, ops::RangeInclusive};

use bytes::Bytes;

use super::{Head, Header, Labels, SessionKind};
use crate::{Blob, BlobId, Error, Incarnation, Queue, Revision, Seq, SessionKey, Timestamp, TurnNumber, Unique};

/// An event as it is handed to a store, which keeps every field verbatim.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The turn that it belongs to.
    pub turn: Option<TurnNumber>,
    /// Its type, such as `user.message`.
    pub kind: Cow<'static, str>,
    /// The version of that type's payload.
    pub version: u16,
    /// A reader that does not know this kind and version must not write to the session.
    pub critical: bool,
    /// UTF-8 JSON.
    pub payload: Bytes,
    /// The blobs that it refers to. They live as long as some session holds such an entry.
    pub blobs: Vec<BlobId>,
}

impl Entry {
    /// An entry of version 1 that belongs to no turn and is not critical.
    pub fn new(kind: impl Into<Cow<'static, str>>, payload: impl Into<Bytes>) -> Self {
        Self { turn: None, kind: kind.into(), version: 1, critical: false, payload: payload.into(), blobs: Vec::new() }
    }
}

/// An entry with its place and time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its place in the session.
    pub seq: Seq,
    /// The store's clock at its commit.
    pub at: Timestamp,
    /// What was written.
    pub entry: Entry,
}

impl Record {
    /// `entry`, stored as `seq` at `at`.
    pub fn new(seq: Seq, at: Timestamp, entry: Entry) -> Self {
        Self { seq, at, entry }
    }
}

/// A new session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Create {
    /// What it is, with its first labels.
    pub header: Header,
    /// Its first records, which the caller has numbered from 1. They keep their times.
    pub records: Vec<Record>,
    /// Bytes for the blobs that the records name. A blob that is neither here nor stored fails the create with
    /// [`blob_missing`](super::blob_missing).
    pub blobs: Vec<Blob>,
    /// Its first state document.
    pub state: Bytes,
    /// When a worker should first look at it.
    pub wake_at: Option<Timestamp>,
    /// Whose workers should.
    pub queue: Queue,
    /// When it counts as created and as last active, if it is imported. `None` means now.
    pub dates: Option<RangeInclusive<Timestamp>>,
}

impl Create {
    /// An empty session.
    pub fn new(header: Header) -> Self {
        Self {
            header,
            records: Vec::new(),
            blobs: Vec::new(),
            state: Bytes::new(),
            wake_at: None,
            queue: Queue::default(),
            dates: None,
        }
    }

    /// The head that the session has once it is created at `now`.
    pub fn head(&self, now: Timestamp) -> Head {
        let (created_at, active_at) = self.dates.clone().map_or((now, now), RangeInclusive::into_inner);
        Head {
            last_seq: Seq(self.records.len() as u64),
            state: self.state.clone(),
            wake_at: self.wake_at,
            queue: self.queue.clone(),
            created_at,
            active_at,
            ..Head::new(self.header.clone(), now)
        }
    }

    /// An empty session for a plugin's own records. Start its id with
    /// [`RESERVED_PREFIX`](crate::SessionId::RESERVED_PREFIX), so that no application can open it.
    pub fn internal(session: SessionKey) -> Self {
        Self::new(Header { kind: SessionKind::Internal, ..session.into() })
    }
}

/// One atomic change to a session. It raises the revision by one, even if it has no entries.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// Makes a repeat of this commit harmless.
    pub id: Unique,
    /// The session.
    pub session: SessionKey,
    /// The incarnation that the writer knows.
    pub incarnation: Incarnation,
    /// The revision that the writer knows.
    pub expected: Revision,
    /// What to append.
    pub entries: Vec<Entry>,
    /// Bytes for the blobs that the entries name. One that no entry names is not kept.
    pub blobs: Vec<Blob>,
    /// The new state document. `None` keeps the old one.
    pub state: Option<Bytes>,
    /// The new labels, in place of all the old. `None` keeps the old ones.
    pub labels: Option<Labels>,
    /// It counts as activity, and sets the session's [`active_at`](Head::active_at).
    pub active: bool,
    /// The new wake time. `None` clears it.
    pub wake_at: Option<Timestamp>,
    /// The new queue. `None` keeps the old one, also while there is no wake time.
    pub queue: Option<Queue>,
    /// The instant, on the store's clock, from which the commit must not apply.
    pub deadline: Option<Timestamp>,
    /// A lease renewal: it should not queue behind other sessions' data.
    pub urgent: bool,
}

impl Commit {
    /// An empty commit with a new id. It clears the wake time unless it is given [one](Self::wake_at).
    pub fn new(session: SessionKey, incarnation: Incarnation, expected: Revision) -> Self {
        Self {
            id: Unique::random(),
            session,
            incarnation,
            expected,
            entries: Vec::new(),
            blobs: Vec::new(),
            state: None,
            labels: None,
            active: false,
            wake_at: None,
            queue: None,
            deadline: None,
            urgent: false,
        }
    }

    /// An empty commit that applies only while its session is still at `head`, and keeps its wake time.
    pub fn on(head: &Head) -> Self {
        Self { wake_at: head.wake_at, ..Self::new(head.header.key.clone(), head.header.incarnation, head.revision) }
    }
}

/// How a commit ended. A writer must handle each case, so this can be matched exhaustively.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum CommitOutcome {
    /// It is applied.
    Committed(Receipt),
    /// It is not applied: the session has moved on or is gone.
    Conflict,
    /// It is not applied: its deadline has passed.
    Expired,
    /// This attempt certainly did not apply it.
    Failed(Error),
    /// It may be applied. Send the same commit again to learn.
    Indeterminate(Error),
}

/// What a commit made of its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// One more than the expected revision.
    pub revision: Revision,
    /// The session's last record after the commit.
    pub last_seq: Seq,
    /// The store's clock at the commit, which is the time of its records.
    pub at: Timestamp,
}

impl Receipt {
    /// A receipt of these values.
    pub fn new(revision: Revision, last_seq: Seq, at: Timestamp) -> Self {
        Self { revision, last_seq, at }
    }
}

/// The removal of a session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remove {
    /// The session.
    pub session: SessionKey,
    /// The incarnation that the caller knows.
    pub incarnation: Incarnation,
    /// The revision that the caller knows.
    pub expected: Revision,
}

impl Remove {
    /// Removes `session` if it is still as the caller saw it.
    pub fn new(session: SessionKey, incarnation: Incarnation, expected: Revision) -> Self {
        Self { session, incarnation, expected }
    }
}

/// How a removal ended. A caller must handle each case, so this can be matched exhaustively.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum RemoveOutcome {
    /// That incarnation is gone, now or already. Another of the same name is untouched.
    Removed,
    /// It is at another revision, and is kept.
    Conflict,
}
