//! The port for stores.
//!
//! A store keeps, for each session, a list of records, a small state document, labels, and a wake time in a queue. It
//! understands none of them. Leases, keys, approvals and forks are built above it, on [`SessionLog::commit`].
//!
//! # A plugin's own records
//!
//! Keep them as documents of `keelwork-durable`, each of which is the state of an [internal](Create::internal) session.

mod list;
mod read;
mod write;

use async_trait::async_trait;
use bytes::Bytes;
pub use list::{AllOwners, Due, List, Order, Owners, Page, Position, QueueHead};
pub use read::{Head, Header, Labels, Read, SessionKind, Watch};
pub use write::{Commit, CommitOutcome, Create, Entry, Receipt, Record, Remove, RemoveOutcome};

use crate::{BlobId, Error, Owner, Result, SessionKey, Unique};

/// How many of an [internal](SessionKind::Internal) session's latest commits a store remembers the receipts of.
pub const KEPT_RECEIPTS: u64 = 64;

/// Where journals are kept.
///
/// `keelwork-conformance` checks what can be seen through these methods. It cannot check that a write survives a crash
/// or a power cut, or that no method blocks: those are for the implementer to prove.
///
/// # What an implementer promises
///
/// - A write is atomic, and when it returns it is as durable as [`durability`](Self::durability) says.
/// - A read sees every write that has returned, on any handle of the same store, and never part of one.
/// - Reads write nothing.
/// - Another owner's session or blob is indistinguishable from a missing one. Only
///   [`list_all_owners`](Self::list_all_owners), [`owners`](Self::owners), [`due`](Self::due) and
///   [`queues`](Self::queues) cross owners.
/// - A page costs what its own items cost, however many sessions there are. That holds for a list by kind and one of
///   parent or label, in either order, with a prefix in order of id, and with `active_before` in order of activity.
/// - Names are compared and ordered by their bytes.
/// - A caller may drop any future. A write that had begun then happens whole or not at all.
/// - No method blocks the async runtime.
///
/// # Errors
///
/// Use `store.unavailable` (retryable), `store.full`, `store.corrupt`, `store.newer_format` or, for anything else,
/// `store.failed`, with a message that names the cause and the remedy.
///
/// # Easy to get wrong
///
/// - Keep payloads as bytes. A JSON column type reorders keys and refuses `\u0000`.
/// - Order and compare names by bytes, which is `COLLATE "C"` in PostgreSQL.
/// - Keep every commit's id and receipt for a conversation's life, and the last `KEPT_RECEIPTS` of an internal session.
/// - Check a commit's deadline after taking the lock.
/// - A label can have any length and any character, so index a digest of its name and value.
/// - A cursor is a time and a name. With the time alone, it skips sessions that share a millisecond.
/// - In a commit, `None` keeps the state, the labels and the queue, but clears the wake time.
/// - A commit that names a blob must not race the removal of that blob's last session.
/// - In `changed`, listen first and then look, or a commit in between is missed.
/// - A wrong `true` from `is_gone` takes a turn from a live process.
///
/// A page must cost what its own items cost, however large the store is. That takes these indexes, or their like:
///
/// | Call | Reads a range of |
/// | --- | --- |
/// | `list` and `list_all_owners`, by id | filter, kind, owner, id |
/// | `list`, most recent first | filter, kind, owner, last activity, id |
/// | `list_all_owners`, most recent first | filter, kind, last activity, owner, id |
/// | `due`, and `queues` by leaping to each next queue | queue, wake time, owner, id |
/// | `owners`, by leaping to each next owner | owner, id |
///
/// The filter is a parent, a label or nothing; `List::matches` applies the rest. Both kinds of list convert into
/// `List<Option<Owner>>`, so one function can serve them. Most commits set neither `labels` nor `active`, and should
/// write to none of the first three.
///
/// Return `Failed` from `commit` only when it certainly did not apply. If the connection broke after the commit was
/// sent, return `Indeterminate`: the caller sends the same commit again.
#[async_trait]
pub trait SessionLog: Send + Sync + 'static {
    /// What a write that has returned survives.
    fn durability(&self) -> Durability;

    /// Creates a session at revision 0 with its first records, and returns its head.
    ///
    /// If the name is taken, nothing changes and the existing session's head is returned: the caller compares
    /// incarnations. So a create whose answer was lost can be repeated.
    async fn create(&self, create: Create) -> Result<Head>;

    /// The session's head, or `None` if there is no such session.
    async fn head(&self, session: &SessionKey) -> Result<Option<Head>>;

    /// A page of one owner's sessions. One whose head cannot be read goes in [`Page::damaged`].
    async fn list(&self, list: List) -> Result<Page<Head>>;

    /// As [`list`](Self::list), across owners. It is for operators.
    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>>;

    /// A page of the owners who have a session of any kind, in order of name.
    async fn owners(&self, owners: Owners) -> Result<Page<Owner>>;

    /// Records in order of `seq`, exactly as they were written.
    ///
    /// It may return fewer than the limit, but returns none only if there are none. A missing session, or another
    /// incarnation than the one named, is [`session_not_found`].
    async fn read(&self, read: Read) -> Result<Vec<Record>>;

    /// Appends records and sets the state document, labels and wake time, if the session is at the expected revision.
    ///
    /// The outcome is the first of these that applies:
    ///
    /// 1. The session is missing or is another incarnation: `Conflict`.
    /// 2. The commit that moved the session on from the expected revision had this id: `Committed`, with that commit's
    ///    receipt, and nothing changes. This holds after the deadline, and however many commits have followed.
    ///    For an internal session it holds only for the last [`KEPT_RECEIPTS`] commits, and the store keeps no more.
    /// 3. The session is at another revision: `Conflict`.
    /// 4. The store's clock is at or past the deadline: `Expired`.
    /// 5. An entry names a blob that is neither supplied nor stored for this owner: `Failed`, with [`blob_missing`].
    ///
    /// Where commits share a transaction, one's outcome does not affect another's.
    async fn commit(&self, commit: Commit) -> CommitOutcome;

    /// Removes a session, if it is at the expected revision, and with it each blob that no other session refers to.
    /// Its children are the caller's to remove.
    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome>;

    /// Removes a session whose [head](Self::head) is `store.corrupt`, and whose revision therefore nobody can name.
    ///
    /// A session whose head can be read is kept, with `Conflict`. The default, for a store that cannot do this, is
    /// `store.failed`.
    async fn remove_damaged(&self, session: &SessionKey) -> Result<RemoveOutcome> {
        let message = format!("session `{}` is damaged, and this store cannot remove it; restore a backup", session.id);
        Err(Error::new("store.failed", message))
    }

    /// Removes every session and blob of `owner`, damaged or not, at whatever revision.
    ///
    /// It need not be atomic: after an error, some sessions may be left, each of them whole. Call it again.
    async fn erase_owner(&self, owner: &Owner) -> Result<()>;

    /// The bytes of one of the owner's blobs.
    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>>;

    /// A page of one queue's sessions whose wake time has come, across owners, in order of [`Position`]: oldest first.
    async fn due(&self, due: Due) -> Result<Page<Position>>;

    /// Every queue in which a session has a wake time, in order of name.
    async fn queues(&self) -> Result<Vec<QueueHead>>;

    /// Waits until the session is no longer at the revision named, or is gone, whichever handle changed it.
    ///
    /// It returns at once if that is already so. It may return early, but not in a busy loop, and it must notice a
    /// change within a second or so even if a notification was lost. The caller applies its own timeout.
    async fn changed(&self, watch: Watch) -> Result<()>;

    /// A token for which [`is_gone`](Self::is_gone) turns true when this handle is dropped or its process dies.
    ///
    /// It lets another process take over a turn at once. Without one, the turn's lease must expire first.
    async fn presence(&self) -> Result<Option<Presence>> {
        Ok(None)
    }

    /// Whether the handle that gave out `presence` is proved to be gone. In doubt, `false`.
    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        let _ = presence;
        Ok(false)
    }
}

crate::port!(dyn SessionLog, "session-log");

/// What a write that has returned survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Nothing: the store ends with the process.
    Volatile,
    /// The death of the process, but perhaps not a power cut. Once-only tools need the host's consent.
    Buffered,
    /// A power cut.
    Synced,
}

/// Names one open handle of a store. See [`SessionLog::presence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Presence(pub Unique);

/// `session.not_found`, worded alike for a missing session and for another owner's.
pub fn session_not_found(session: &SessionKey) -> Error {
    Error::new("session.not_found", format!("there is no session `{}`; check the id and the owner", session.id))
}

/// `store.blob_missing`.
pub fn blob_missing(id: BlobId) -> Error {
    Error::new("store.blob_missing", format!("the blob {id} is not stored for this owner; supply its bytes"))
}
