//! What is asked of a store, and what it answers.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Incarnation, Owner, Revision, Seq, SessionId, SessionKey, Timestamp};

/// What a session is for. A store must keep each case, so this can be matched exhaustively.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    /// A conversation that its owner sees.
    #[default]
    Conversation,
    /// A plugin's own records, such as a ledger.
    Internal,
}

/// What is fixed when a session is created.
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
    /// The host's labels.
    pub metadata: BTreeMap<String, String>,
}

impl Header {
    /// A conversation with no parent and no metadata.
    pub fn new(key: SessionKey, incarnation: Incarnation) -> Self {
        Self { key, incarnation, kind: SessionKind::Conversation, parent: None, metadata: BTreeMap::new() }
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
    /// What was fixed at creation.
    pub header: Header,
    /// How many commits it has had.
    pub revision: Revision,
    /// Its last record, or `Seq(0)`.
    pub last_seq: Seq,
    /// The state document. Empty until a commit sets it.
    pub state: Bytes,
    /// When a worker should look at it.
    pub wake_at: Option<Timestamp>,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it was created or last committed to.
    pub updated_at: Timestamp,
    /// The store's clock when this was read.
    pub now: Timestamp,
}

impl Head {
    /// The head of an empty session created at `now`.
    pub fn new(header: Header, now: Timestamp) -> Self {
        let (revision, last_seq, state) = Default::default();
        Self { header, revision, last_seq, state, wake_at: None, created_at: now, updated_at: now, now }
    }
}

/// Part of a longer list. To go on, ask again after the last item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// At most as many as the limit.
    pub items: Vec<T>,
    /// Whether more follow.
    pub has_more: bool,
    /// In a list of sessions, those that belong on this page and cannot be read. They do not count towards the limit,
    /// and each is on one page only.
    pub damaged: Vec<SessionId>,
}

impl<T> Page<T> {
    /// The first `limit` of `items`. One item more is read, to tell whether more follow.
    pub fn take(items: impl IntoIterator<Item = T>, limit: usize) -> Self {
        let mut rest = items.into_iter();
        let items = rest.by_ref().take(limit).collect();
        Self { items, has_more: rest.next().is_some(), damaged: Vec::new() }
    }

    /// As [`take`](Self::take), where a row may be the id of a damaged session in place of an item.
    pub fn take_readable(rows: impl IntoIterator<Item = Result<T, SessionId>>, limit: usize) -> Self {
        let mut page = Self { items: Vec::new(), has_more: false, damaged: Vec::new() };
        let mut before_last_item = 0;
        for row in rows {
            match row {
                Err(id) => page.damaged.push(id),
                Ok(item) if page.items.len() < limit => {
                    page.items.push(item);
                    before_last_item = page.damaged.len();
                }
                Ok(_) => {
                    // The next page begins after the last item, so it reports the rest.
                    page.damaged.truncate(before_last_item);
                    page.has_more = true;
                    break;
                }
            }
        }
        page
    }
}

/// Asks for a page of an owner's sessions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct List {
    /// Whose.
    pub owner: Owner,
    /// Only those of this kind.
    pub kind: Option<SessionKind>,
    /// Only the children of this session.
    pub parent: Option<SessionId>,
    /// Only ids after this one.
    pub after: Option<SessionId>,
    /// The most to return.
    pub limit: usize,
}

impl List {
    /// The first 100 of the owner's conversations.
    pub fn new(owner: Owner) -> Self {
        Self { owner, kind: Some(SessionKind::Conversation), parent: None, after: None, limit: 100 }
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

/// Asks for sessions whose wake time is at or before the store's clock plus `within`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Due {
    /// How far to look ahead.
    pub within: Duration,
    /// Only sessions after this one.
    pub after: Option<SessionKey>,
    /// The most to return.
    pub limit: usize,
}

/// The first 100 that are due now.
impl Default for Due {
    fn default() -> Self {
        Self { within: Duration::ZERO, after: None, limit: 100 }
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
