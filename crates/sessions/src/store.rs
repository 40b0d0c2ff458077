//! Talking to the store: retried writes, and checked reads.

use std::sync::Arc;

use keelwork_core::event::Event;
use keelwork_core::log::{Commit, Create, Head, Header, Read, Record, RemoveOutcome, SessionLog, session_not_found};
use keelwork_core::{Error, Incarnation, Result, Seq, SessionId, SessionKey};
use keelwork_durable::retry::Settled;
use keelwork_durable::{removal, retry};
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone)]
pub(crate) struct Store(pub(crate) Arc<dyn SessionLog>);

impl Store {
    pub(crate) async fn commit(&self, commit: &Commit, give_up: Instant) -> Result<Settled> {
        retry::commit(&*self.0, commit, give_up).await
    }

    /// Creates a session unless its id is taken. It gives the head, and whether this call made it.
    ///
    /// Each attempt has an incarnation of its own. One whose answer was lost may have been used and removed since, and a
    /// second session of that incarnation would give its calls the same idempotency keys.
    pub(crate) async fn create(&self, create: &Create, give_up: Instant) -> Result<(Head, bool)> {
        let tried = Mutex::new(Vec::new());
        let attempt = || {
            let mut create = create.clone();
            let mut tried = tried.lock();
            if !tried.is_empty() {
                create.header.incarnation = Incarnation::random();
            }
            tried.push(create.header.incarnation);
            self.0.create(create)
        };
        let head = retry::call(give_up, attempt).await?;
        let is_new = tried.lock().contains(&head.header.incarnation);
        Ok((head, is_new))
    }

    /// Creates a session, and is `session.exists` if its id is taken.
    pub(crate) async fn create_new(&self, create: &Create, give_up: Instant) -> Result<Head> {
        let (created, is_new) = self.create(create, give_up).await?;
        if !is_new {
            let message = format!("there is already a session `{}`; choose another id", create.header.key.id);
            return Err(Error::new("session.exists", message));
        }
        Ok(created)
    }

    pub(crate) async fn remove(&self, head: &Head, give_up: Instant) -> Result<RemoveOutcome> {
        removal::remove(&self.0, head, give_up).await
    }

    pub(crate) async fn remove_damaged(&self, session: &SessionKey, give_up: Instant) -> Result<RemoveOutcome> {
        removal::remove_damaged(&*self.0, session, give_up).await
    }

    pub(crate) async fn head(&self, session: &SessionKey) -> Result<Head> {
        check_id(session).map_err(|_| session_not_found(session))?;
        self.0.head(session).await?.ok_or_else(|| session_not_found(session))
    }

    /// The next records after `after`, up to the last that `head` knows of. There is at least one.
    pub(crate) async fn page(&self, head: &Head, after: Seq) -> Result<Vec<Record>> {
        self.page_of_at_most(head, after, usize::MAX).await
    }

    /// As [`page`](Self::page), with no more than `limit` records.
    pub(crate) async fn page_of_at_most(&self, head: &Head, after: Seq, limit: usize) -> Result<Vec<Record>> {
        let mut read = Read::new(head.header.key.clone(), after);
        read.incarnation = Some(head.header.incarnation);
        read.limit = read.limit.min(limit).min(usize::try_from(head.last_seq.0 - after.0).unwrap_or(usize::MAX));
        let records = self.records(read).await?;
        if records.is_empty() { Err(gap(&head.header.key, after)) } else { Ok(records) }
    }

    pub(crate) async fn events(&self, read: Read) -> Result<Vec<Event>> {
        check_id(&read.session).map_err(|_| session_not_found(&read.session))?;
        let session = read.session.id.clone();
        self.records(read).await?.iter().map(|record| Event::decode(&session, record)).collect()
    }

    async fn records(&self, read: Read) -> Result<Vec<Record>> {
        let session = read.session.clone();
        let mut last = read.after;
        let records = self.0.read(read).await?;
        for record in &records {
            if record.seq != last.next() {
                return Err(gap(&session, last));
            }
            last = record.seq;
        }
        Ok(records)
    }
}

/// Refuses the ids of plugins' own records, so that whoever can name a session cannot touch a ledger.
pub(crate) fn check_id(session: &SessionKey) -> Result<()> {
    if !session.id.as_str().starts_with(SessionId::RESERVED_PREFIX) {
        return Ok(());
    }
    let message = format!("session ids that start with `{}` are reserved; choose another", SessionId::RESERVED_PREFIX);
    Err(Error::new("input.invalid_id", message))
}

/// Refuses a new conversation of the reserved owner. One from an older store may still need children, for its tasks.
pub(crate) fn check_owner(header: &Header) -> Result<()> {
    if crate::erase::is_reserved(&header.key.owner) && header.parent.is_none() {
        let message = format!(
            "the owner `{}` is reserved for data that all owners share; choose another owner",
            header.key.owner
        );
        return Err(Error::new("input.invalid_id", message));
    }
    Ok(())
}

fn gap(session: &SessionKey, after: Seq) -> Error {
    let message = format!("event {} of session `{}` is missing; restore it from a backup", after.next(), session.id);
    Error::new("store.corrupt", message)
}
