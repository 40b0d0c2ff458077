//! One reading of a document, and the write that follows from changing it. Nothing here does I/O.

use std::sync::atomic::{AtomicBool, Ordering};

use keelwork_core::log::{Commit, Create, Entry, Head};
use keelwork_core::{Bytes, Error, Result, Seq, SessionId, SessionKey, Timestamp};

use super::format::{self, Document};

/// A document that is being changed.
///
/// Creating one takes a single write. If the draft has read [the clock](Self::now) or has [records](Self::append), it
/// takes two, because a store tells its time only about a session that exists.
#[derive(Debug)]
pub struct Draft<T> {
    /// The document, or `None` if there is none. Setting it creates the document, and clearing it removes it.
    pub value: Option<T>,
    /// The commit renews a lease, and should not queue behind other sessions' data.
    pub urgent: bool,
    key: SessionKey,
    head: Option<Head>,
    /// The value as it was read, in today's encoding.
    before: Option<Bytes>,
    records: Vec<Entry>,
    has_read_clock: AtomicBool,
}

pub(super) enum Write<'a> {
    Nothing,
    /// With an empty state it only makes the session, and the caller must decide again.
    Create(Create),
    Commit(Commit),
    Remove(&'a Head),
    /// Removes an empty session that was made for another parent. The caller must decide again.
    Clear(&'a Head),
}

impl<T: Document> Draft<T> {
    pub(super) fn new(key: SessionKey, head: Option<Head>) -> Result<Self> {
        let value: Option<T> = head.as_ref().map_or(Ok(None), format::decode)?;
        let before = value.as_ref().map(format::encode).transpose()?;
        Ok(Self {
            value,
            urgent: false,
            key,
            head,
            before,
            records: Vec::new(),
            has_read_clock: AtomicBool::new(false),
        })
    }

    /// The document's key.
    pub fn key(&self) -> &SessionKey {
        &self.key
    }

    /// Where the document stood when it was read. `None` if it had no session.
    pub fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    /// The store's clock at the read. With no session it is this machine's, and then the draft is never stored as it is.
    pub fn now(&self) -> Timestamp {
        self.has_read_clock.store(true, Ordering::Relaxed);
        self.head.as_ref().map_or_else(Timestamp::now, |head| head.now)
    }

    /// Adds a record to the document's own journal, in the same commit, and returns its place.
    pub fn append(&mut self, record: Entry) -> Seq {
        self.records.push(record);
        Seq(self.head.as_ref().map_or(0, |head| head.last_seq.0) + self.records.len() as u64)
    }

    pub(super) fn write(&self) -> Result<Write<'_>> {
        let Some(value) = &self.value else {
            return Ok(self.head.as_ref().filter(|_| self.before.is_some()).map_or(Write::Nothing, Write::Remove));
        };
        let state = format::encode(value)?;
        if self.before.as_ref() == Some(&state) && self.records.is_empty() {
            return Ok(Write::Nothing);
        }
        format::check_readable::<T>(&state)?;
        match &self.head {
            None => self.create(value, state).map(Write::Create),
            Some(head) if self.before.is_none() && head.header.parent != value.parent() => Ok(Write::Clear(head)),
            Some(head) => Ok(Write::Commit(self.commit(head, value, state))),
        }
    }

    fn create(&self, value: &T, state: Bytes) -> Result<Create> {
        let prefix = SessionId::RESERVED_PREFIX;
        if !self.key.id.as_str().starts_with(prefix) {
            let message = format!(
                "the document id `{}` could clash with a conversation's id; start it with `{prefix}`",
                self.key.id
            );
            return Err(Error::new("input.invalid_id", message));
        }
        let mut create = Create::internal(self.key.clone());
        create.header.parent = value.parent();
        if self.has_read_clock.load(Ordering::Relaxed) || !self.records.is_empty() {
            return Ok(create);
        }
        create.header.labels = value.labels();
        create.state = state;
        if let Some(wake) = value.wake() {
            create.wake_at = Some(wake.at);
            create.queue = wake.queue;
        }
        Ok(create)
    }

    fn commit(&self, head: &Head, value: &T, state: Bytes) -> Commit {
        let wake = value.wake();
        let mut commit = Commit::on(head);
        commit.state = Some(state);
        commit.entries = self.records.clone();
        commit.labels = Some(value.labels()).filter(|labels| *labels != head.header.labels);
        commit.wake_at = wake.as_ref().map(|wake| wake.at);
        commit.queue = wake.map(|wake| wake.queue).filter(|queue| *queue != head.queue);
        commit.urgent = self.urgent;
        commit.active = !self.urgent;
        commit
    }
}
