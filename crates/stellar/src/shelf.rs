//! Books in a store: an internal session for each network and account, changed by compare-and-swap.

use std::sync::Arc;

use keelwork_core::log::{Commit, Create, Entry, Head, Read, SessionKind, SessionLog};
use keelwork_core::{Digest, Error, Result, Revision, Seq, SessionId, SessionKey, Timestamp};
use serde::Deserialize;
use serde_json::json;

use crate::book::{self, Book, Change, Settled};

/// A book is shared by every owner who may use the account, so it belongs to none of them.
const OWNER: &str = "keelwork";
const PAGE: u64 = 500;

pub(crate) struct Shelf {
    log: Arc<dyn SessionLog>,
    /// Tells one network's books from another's.
    network: String,
}

/// A book as it stood at one revision.
pub(crate) struct Reading {
    session: SessionKey,
    head: Option<Head>,
    pub(crate) book: Book,
    /// The store's clock. It is not known while there is no book, and then nothing depends on it.
    pub(crate) now: Timestamp,
}

impl Shelf {
    pub(crate) fn new(log: Arc<dyn SessionLog>, passphrase: &str) -> Self {
        Self { log, network: Digest::of(passphrase.as_bytes()).to_string()[..16].to_owned() }
    }

    /// The book of the account with this G address. It writes nothing.
    pub(crate) async fn read(&self, account: &str) -> Result<Reading> {
        let id = format!("{}stellar:{}:{account}", SessionId::RESERVED_PREFIX, self.network);
        let session = SessionKey::new(OWNER, id)?;
        let head = self.log.head(&session).await?;
        let book = head.as_ref().map(book_of).transpose()?.unwrap_or_default();
        Ok(Reading { now: head.as_ref().map(|head| head.now).unwrap_or_default(), session, head, book })
    }

    /// Whether the book is still as in `reading`.
    pub(crate) async fn is_current(&self, reading: &Reading) -> Result<bool> {
        let version = |head: &Head| (head.header.incarnation, head.revision);
        Ok(self.log.head(&reading.session).await?.as_ref().map(version) == reading.head.as_ref().map(version))
    }

    /// Stores `change`, unless the book has moved on since `reading`. After an error it may be stored or not.
    pub(crate) async fn write(&self, reading: Reading, change: Change) -> Result<bool> {
        let Reading { session, head, mut book, now } = reading;
        let mut commit = match head {
            Some(head) => Commit::on(&head),
            None => {
                let mut first = Commit::on(&self.log.create(Create::internal(session)).await?);
                // Another writer may have made the book since `reading`, and written in it.
                first.expected = Revision(0);
                first
            }
        };
        book.apply(&change, now);
        commit.entries.push(Entry::new(change.kind(), json!(change).to_string()));
        commit.state = Some(json!(book).to_string().into());
        Ok(commit.send(&*self.log, tokio::time::sleep).await?.is_some())
    }

    /// The latest settlement up to `reading` that is `wanted`.
    pub(crate) async fn find(&self, reading: &Reading, wanted: impl Fn(&Settled) -> bool) -> Result<Option<Settled>> {
        let Some(head) = &reading.head else { return Ok(None) };
        let mut end = head.last_seq.0;
        while end > 0 {
            let start = end.saturating_sub(PAGE);
            let (mut after, mut found) = (start, None);
            while after < end {
                let mut read = Read::new(reading.session.clone(), Seq(after));
                (read.incarnation, read.limit) = (Some(head.header.incarnation), (end - after) as usize);
                let records = self.log.read(read).await?;
                after = records.last().ok_or_else(|| corrupt(head))?.seq.0;
                for record in records.iter().filter(|record| record.entry.kind == Change::SETTLED) {
                    let settled = serde_json::from_slice(&record.entry.payload).map_err(|_| corrupt(head))?;
                    found = Some(settled).filter(&wanted).or(found);
                }
            }
            if found.is_some() {
                return Ok(found);
            }
            end = start;
        }
        Ok(None)
    }
}

/// A book that cannot be read is never taken for an empty one.
fn book_of(head: &Head) -> Result<Book> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    if head.revision == Revision(0) && head.header.kind == SessionKind::Internal {
        return Ok(Book::default());
    }
    match serde_json::from_slice(&head.state) {
        Ok(Versioned { format }) if format > book::FORMAT => Err(Error::new(
            "store.newer_format",
            format!("the wallet's book has format {format}, which is newer than this Keelwork; upgrade it"),
        )),
        _ => serde_json::from_slice(&head.state).map_err(|_| corrupt(head)),
    }
}

fn corrupt(head: &Head) -> Error {
    let message = format!("the wallet's book `{}` cannot be read; restore it from a backup", head.header.key.id);
    Error::new("store.corrupt", message)
}
