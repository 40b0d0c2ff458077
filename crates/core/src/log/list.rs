//! Searches of a store, and their pages.

use std::time::Duration;
use std::{fmt, str::FromStr};

use super::{Head, SessionKind};
use crate::{Error, Owner, Queue, Result, SessionId, SessionKey, Timestamp};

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
    pub damaged: Vec<SessionKey>,
}

impl<T> Page<T> {
    /// The first `limit` of `items`. One item more is read, to tell whether more follow.
    pub fn take(items: impl IntoIterator<Item = T>, limit: usize) -> Self {
        Self::take_readable(items.into_iter().map(Ok), limit)
    }

    /// As [`take`](Self::take), where a row may be the name of a damaged session in place of an item.
    pub fn take_readable(rows: impl IntoIterator<Item = Result<T, SessionKey>>, limit: usize) -> Self {
        let mut page = Self { items: Vec::new(), has_more: false, damaged: Vec::new() };
        let mut before_last_item = 0;
        for row in rows {
            match row {
                Err(session) => page.damaged.push(session),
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

    /// The same page, with each item converted.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), has_more: self.has_more, damaged: self.damaged }
    }
}

/// A session's place in a list. As text it is a cursor that a client can hand back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// Its last activity, or in a queue its wake time. A list in order of id ignores it.
    pub at: Timestamp,
    /// The session.
    pub session: SessionKey,
}

/// The session's place in a [`List`].
impl From<&Head> for Position {
    fn from(head: &Head) -> Self {
        Self { at: head.active_at, session: head.header.key.clone() }
    }
}

/// The session's place in a list in order of id.
impl From<SessionKey> for Position {
    fn from(session: SessionKey) -> Self {
        Self { at: Timestamp::default(), session }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SessionKey { owner, id } = &self.session;
        write!(f, "{}.{}.{owner}{id}", self.at.as_millis(), owner.as_str().len())
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(cursor: &str) -> Result<Self> {
        let read = || {
            let (millis, rest) = cursor.split_once('.')?;
            let (owner_bytes, names) = rest.split_once('.')?;
            let (owner, id) = names.split_at_checked(owner_bytes.parse().ok()?)?;
            Some(Self { at: Timestamp::from_millis(millis.parse().ok()?), session: SessionKey::new(owner, id).ok()? })
        };
        read().ok_or_else(|| {
            Error::new("input.invalid_id", "the cursor is not valid; use the cursor returned with the previous page")
        })
    }
}

/// The order of a list of sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// By owner and then id.
    #[default]
    Id,
    /// By [`Position`], descending: the latest activity first, and among equals the greatest owner and id.
    Recent,
}

/// In a [`List`], in place of one owner.
#[derive(Clone, Copy, Debug)]
pub struct AllOwners;

/// Asks for a page of one owner's sessions or, as `List<AllOwners>`, of everybody's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct List<Whose = Owner> {
    /// Whose sessions.
    pub owner: Whose,
    /// Only those of this kind.
    pub kind: Option<SessionKind>,
    /// Only the children of this session.
    pub parent: Option<SessionId>,
    /// Only ids that start with this.
    pub prefix: String,
    /// Only those with all of these labels, each a name and a value. Put the rarest first.
    pub labels: Vec<(String, String)>,
    /// Only those whose last activity was before this.
    pub active_before: Option<Timestamp>,
    /// How they are ordered.
    pub order: Order,
    /// Only those that come after this place in that order. In one owner's list, the place's own owner is ignored.
    pub after: Option<Position>,
    /// The most to return.
    pub limit: usize,
}

impl List {
    /// The first 100 of the owner's conversations, in order of id.
    pub fn new(owner: Owner) -> Self {
        Self::first_page(owner)
    }
}

impl List<AllOwners> {
    /// The first 100 conversations of any owner, in order of owner and id.
    pub fn all_owners() -> Self {
        Self::first_page(AllOwners)
    }
}

impl<Whose> List<Whose> {
    fn first_page(owner: Whose) -> Self {
        Self {
            owner,
            kind: Some(SessionKind::Conversation),
            parent: None,
            prefix: String::new(),
            labels: Vec::new(),
            active_before: None,
            order: Order::Id,
            after: None,
            limit: 100,
        }
    }

    /// The latest activity first.
    #[must_use]
    pub fn recent(self) -> Self {
        Self { order: Order::Recent, ..self }
    }

    /// Only those with this label too.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((name.into(), value.into()));
        self
    }

    /// The same search among the sessions of `owner`.
    pub fn with_owner<Other>(self, owner: Other) -> List<Other> {
        let Self { owner: _, kind, parent, prefix, labels, active_before, order, after, limit } = self;
        List { owner, kind, parent, prefix, labels, active_before, order, after, limit }
    }

    /// Whether a session passes the filters: all but the owner and the cursor.
    pub fn matches(&self, head: &Head) -> bool {
        let header = &head.header;
        self.kind.is_none_or(|kind| kind == header.kind)
            && (self.parent.is_none() || self.parent == header.parent)
            && header.key.id.as_str().starts_with(&self.prefix)
            && self.labels.iter().all(|(name, value)| header.labels.get(name) == Some(value))
            && self.active_before.is_none_or(|limit| head.active_at < limit)
    }
}

/// One form for both kinds of list, so that a store writes one query. Its cursor names the list's owner.
impl From<List> for List<Option<Owner>> {
    fn from(mut list: List) -> Self {
        let owner = list.owner.clone();
        if let Some(after) = &mut list.after {
            after.session.owner = owner.clone();
        }
        list.with_owner(Some(owner))
    }
}

impl From<List<AllOwners>> for List<Option<Owner>> {
    fn from(list: List<AllOwners>) -> Self {
        list.with_owner(None)
    }
}

/// Asks for a page of the owners who have a session of any kind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Owners {
    /// Only owners after this one.
    pub after: Option<Owner>,
    /// The most to return.
    pub limit: usize,
}

/// The first 100.
impl Default for Owners {
    fn default() -> Self {
        Self { after: None, limit: 100 }
    }
}

/// Asks for the sessions of one queue whose wake time is at or before the store's clock plus `within`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Due {
    /// The queue.
    pub queue: Queue,
    /// How far to look ahead.
    pub within: Duration,
    /// Only sessions after this place.
    pub after: Option<Position>,
    /// The most to return.
    pub limit: usize,
}

impl Due {
    /// The first 100 that are due now in `queue`.
    pub fn new(queue: Queue) -> Self {
        Self { queue, within: Duration::ZERO, after: None, limit: 100 }
    }
}

/// The first 100 that are due now in the default queue.
impl Default for Due {
    fn default() -> Self {
        Self::new(Queue::default())
    }
}

/// A queue in which some session has a wake time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueHead {
    /// The queue.
    pub queue: Queue,
    /// Its earliest wake time.
    pub wake_at: Timestamp,
    /// The store's clock when this was read.
    pub now: Timestamp,
}

impl QueueHead {
    /// A head of these values.
    pub fn new(queue: Queue, wake_at: Timestamp, now: Timestamp) -> Self {
        Self { queue, wake_at, now }
    }
}
