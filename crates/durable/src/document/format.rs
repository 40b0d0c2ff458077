//! What a document is, and its stored form: its own JSON object with the field `format` added.

use std::fmt::Display;

use keelwork_core::log::{Head, Labels, SessionKind};
use keelwork_core::{Bytes, Error, Queue, Result, Revision, Seq, SessionId, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A value that [`Documents`](super::Documents) can keep.
///
/// It must serialize as a JSON object, with no field named `format`, and must not deny unknown fields. Its labels and
/// wake time are stored in the same commit as the value, so they never disagree with it.
pub trait Document: Serialize + DeserializeOwned + Send + Sync {
    /// The version of its stored form. A reader accepts this and lower versions, and refuses higher ones.
    ///
    /// A reader drops the fields that it does not know when it writes a document back, so raise this when you add a
    /// field that must be kept.
    const FORMAT: u32 = 1;

    /// The labels by which a [page](super::Documents::page) can find it.
    fn labels(&self) -> Labels {
        Labels::new()
    }

    /// When a [worker](crate::Worker) should hand it to a handler. It stays due until a change moves or clears this.
    fn wake(&self) -> Option<Wake> {
        None
    }

    /// The session of the same owner that it is removed with. This is fixed when the document is created.
    fn parent(&self) -> Option<SessionId> {
        None
    }
}

/// When a document is due, and in which queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wake {
    /// The queue, whose handler gets the document.
    pub queue: Queue,
    /// The time, on the store's clock.
    pub at: Timestamp,
}

/// A document as it was read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored<T> {
    /// Its key and revision, and the store's clock at the read.
    pub head: Head,
    /// The document.
    pub value: T,
}

impl<T: Document> Stored<T> {
    /// The document in `head`. `None` if its session was created and never written.
    ///
    /// # Errors
    ///
    /// `store.corrupt` or `store.newer_format`.
    pub fn decode(head: Head) -> Result<Option<Self>> {
        Ok(decode(&head)?.map(|value| Self { head, value }))
    }
}

#[derive(Deserialize)]
struct Version {
    format: u64,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    value: &'a T,
}

pub(super) fn decode<T: Document>(head: &Head) -> Result<Option<T>> {
    if head.header.kind != SessionKind::Internal {
        return Err(damaged(head, "it is a conversation"));
    }
    if head.state.is_empty() && head.revision == Revision(0) && head.last_seq == Seq(0) {
        return Ok(None);
    }
    // The parser's own message could quote the document.
    let unreadable = |cause| damaged(head, "it cannot be read").with_source(cause);
    let Version { format } = serde_json::from_slice(&head.state).map_err(unreadable)?;
    if format > T::FORMAT.into() {
        let id = &head.header.key.id;
        let message = format!("`{id}` has format {format}, which a newer version wrote; upgrade this process");
        return Err(Error::new("store.newer_format", message));
    }
    serde_json::from_slice(&head.state).map(Some).map_err(unreadable)
}

pub(crate) fn encode<T: Document>(value: &T) -> Result<Bytes> {
    let versioned = Versioned { format: T::FORMAT, value };
    serde_json::to_vec(&versioned).map(Bytes::from).map_err(unstorable::<T>)
}

/// A value that is written and cannot be read back would be lost: one with its own `format`, or a float that is NaN.
pub(super) fn check_readable<T: Document>(state: &[u8]) -> Result<()> {
    serde_json::from_slice::<Version>(state).map_err(unstorable::<T>)?;
    serde_json::from_slice::<T>(state).map(drop).map_err(unstorable::<T>)
}

fn unstorable<T>(cause: serde_json::Error) -> Error {
    let name = std::any::type_name::<T>();
    let message = format!(
        "a `{name}` cannot be stored; it must serialize to a JSON object with no field `format`, and deserialize \
         from that object"
    );
    Error::new("event.unstorable", message).with_source(cause)
}

fn damaged(head: &Head, cause: impl Display) -> Error {
    Error::new("store.corrupt", format!("`{}` is damaged: {cause}; restore it from a backup", head.header.key.id))
}
