//! Requests that export, erase or age out what is stored.

use std::{pin::Pin, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_core::Stream;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::event::Event;
use crate::log::{Head, Header, Position, Record};
use crate::{Blob, Owner, Result, SessionId, SessionKey};

/// What to export.
#[derive(Clone, Debug)]
pub enum Export {
    /// Everything of this owner's.
    Owner(Owner),
    /// This session, with its children and the plugins' documents that belong to them.
    Session(SessionKey),
}

/// An export, read from the store a page at a time. It ends after an error.
pub type ExportStream = Pin<Box<dyn Stream<Item = Result<Exported>> + Send>>;

/// One item of an export. As JSON it is one object with a `type`.
#[derive(Clone, Debug, PartialEq)]
pub enum Exported {
    /// `session`: a conversation with its labels. Its events follow.
    Session(Box<Head>),
    /// An event, in its usual form.
    Event(Event),
    /// `document`: a plugin's record, whose value is the head's state. Any entries of its own follow.
    Document(Box<Head>),
    /// `record`: an entry that a plugin appended to a document.
    Record(SessionId, Record),
    /// `blob`: an image or other bytes, once, after the first item that refers to it. As JSON it is in `base64`.
    Blob(Blob),
    /// `damaged`: some or all of this session cannot be read, and is missing from the export.
    Damaged(SessionId),
}

impl Serialize for Exported {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = match self {
            Self::Event(event) => return event.serialize(serializer),
            Self::Session(head) => describe("session", head),
            Self::Document(head) => with_content(describe("document", head), &head.state),
            Self::Record(session, Record { seq, at, entry }) => {
                let record = json!({ "type": "record", "session": session, "seq": seq, "at": at, "kind": entry.kind });
                with_content(record, &entry.payload)
            }
            Self::Blob(blob) => {
                json!({ "type": "blob", "id": blob.id(), "base64": BASE64_STANDARD.encode(blob.bytes()) })
            }
            Self::Damaged(session) => json!({ "type": "damaged", "session": session }),
        };
        object.serialize(serializer)
    }
}

fn describe(kind: &str, head: &Head) -> Value {
    let Header { key, parent, labels, .. } = &head.header;
    json!({
        "type": kind,
        "owner": key.owner,
        "session": key.id,
        "parent": parent,
        "labels": labels,
        "created_at": head.created_at,
        "active_at": head.active_at,
    })
}

/// A plugin may store any bytes, so what is not JSON goes in `base64`.
fn with_content(mut object: Value, content: &[u8]) -> Value {
    match serde_json::from_slice(content) {
        Ok(value) => object["value"] = value,
        Err(_) => object["base64"] = BASE64_STANDARD.encode(content).into(),
    }
    object
}

/// Asks to erase everything of an owner's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EraseOwner {
    /// The owner.
    pub owner: Owner,
    /// Erases even if that loses the record of a call whose outcome is unknown.
    pub force: bool,
}

impl EraseOwner {
    /// The request, without force.
    pub fn new(owner: Owner) -> Self {
        Self { owner, force: false }
    }
}

/// Asks to remove a page of the sessions that have been inactive for some time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prune {
    /// Whose sessions. `None` means everybody's.
    pub owner: Option<Owner>,
    /// How long ago their last activity must be, on the store's clock.
    pub older_than: Duration,
    /// The [`next`](Pruned::next) of the page before.
    pub after: Option<Position>,
    /// The most sessions to look at.
    pub limit: usize,
}

impl Prune {
    /// Looks at the first 100 of the owner's sessions that are that old.
    pub fn new(owner: Owner, older_than: Duration) -> Self {
        Self { owner: Some(owner), ..Self::all_owners(older_than) }
    }

    /// The same across owners. It is for operators.
    pub fn all_owners(older_than: Duration) -> Self {
        Self { owner: None, older_than, after: None, limit: 100 }
    }
}

/// What became of a page of old sessions. A child is removed or kept with its parent, and is in neither list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// Those that were removed.
    pub removed: Vec<SessionKey>,
    /// Those that were kept, and why.
    pub kept: Vec<(SessionKey, KeptBecause)>,
    /// Where the next page begins, or `None` if this is the last.
    pub next: Option<Position>,
}

/// Why an old session was kept. Each reason may be that of the session or of one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeptBecause {
    /// A turn has not ended, or the session changed while it was being removed.
    Running,
    /// Something waits for a person, or for a worker.
    Waiting,
    /// A call's outcome is unknown.
    Unknown,
    /// A child has been active more recently.
    ActiveChild,
    /// A plugin has work to come for it, such as a schedule or a task.
    Scheduled,
    /// It is damaged, or a later version wrote it, so nobody can tell.
    Unreadable,
}
