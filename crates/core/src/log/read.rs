//! What is asked of a store, and what it answers.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Incarnation, Queue, Revision, Seq, SessionId, SessionKey, Timestamp};

/// Names and values by which a session can be [found](super::List::labels). See [`label`](crate::label) for the engine's.
pub type Labels = BTreeMap<String, String>;

/// What a session is for. A store must keep each case, so this can be matched exhaustively.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    /// A conversation that its owner sees.
    #[default]
    Conversation,
    /// A plugin's own records, such as a ledger.
    Internal,
}

/// What a session is. All but its labels is fixed when it is created.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// Owner and id.
    pub key: SessionKey,
    /// Tells this session from a removed one of the same name.
    pub incarnation: Incarnation,
    /// What it is for.
    pub kind: SessionKind,
    /// The session of the same owner that this one is part of. A fork has none.
    pub parent: Option<SessionId>,
    /// The host's labels and the engine's.
    pub labels: Labels,
}

impl Header {
    /// A conversation with no parent and no labels.
    pub fn new(key: SessionKey, incarnation: Incarnation) -> Self {
        Self { key, incarnation, kind: SessionKind::Conversation, parent: None, labels: Labels::new() }
    }
}

/// A new conversation of this name, with an incarnation of its own.
impl From<SessionKey> for Header {
    fn from(key: SessionKey) -> Self {
        Self::new(key, Incarnation::random())
    }
}

/// Where a session stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Head {
    /// What it is, with its labels as they are now.
    pub header: Header,
    /// How many commits it has had.
    pub revision: Revision,
    /// Its last record, or `Seq(0)`.
    pub last_seq: Seq,
    /// The state document. Empty until a commit sets it.
    pub state: Bytes,
    /// When a worker should look at it.
    pub wake_at: Option<Timestamp>,
    /// Whose workers should.
    pub queue: Queue,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it was created or last committed to.
    pub updated_at: Timestamp,
    /// Its last activity: when it was created, or last had an [active](super::Commit::active) commit.
    pub active_at: Timestamp,
    /// The store's clock when this was read.
    pub now: Timestamp,
}

impl Head {
    /// The head of an empty session created at `now`.
    pub fn new(header: Header, now: Timestamp) -> Self {
        Self {
            header,
            revision: Revision(0),
            last_seq: Seq(0),
            state: Bytes::new(),
            wake_at: None,
            queue: Queue::default(),
            created_at: now,
            updated_at: now,
            active_at: now,
            now,
        }
    }
}

/// Asks for a session's records.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Read {
    /// Whose records.
    pub session: SessionKey,
    /// Fail unless the session is this incarnation.
    pub incarnation: Option<Incarnation>,
    /// Only records after this one.
    pub after: Seq,
    /// The most to return.
    pub limit: usize,
}

impl Read {
    /// Up to 1,000 records after `after`.
    pub fn new(session: SessionKey, after: Seq) -> Self {
        Self { session, incarnation: None, after, limit: 1000 }
    }
}

/// Asks to be told when a session moves on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Watch {
    /// The session.
    pub session: SessionKey,
    /// The incarnation last seen.
    pub incarnation: Incarnation,
    /// The revision last seen.
    pub revision: Revision,
}

impl Watch {
    /// Waits for `session` to leave `revision`.
    pub fn new(session: SessionKey, incarnation: Incarnation, revision: Revision) -> Self {
        Self { session, incarnation, revision }
    }
}
