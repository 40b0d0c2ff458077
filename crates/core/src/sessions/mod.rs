//! The port for conversations: who holds a turn, and what others may do meanwhile.

mod import;
mod lifetime;
mod pending;
mod request;
mod summary;

use std::{pin::Pin, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_core::Stream;
pub use import::{Author, Import, ImportedMessage};
pub use lifetime::{EraseOwner, Export, ExportStream, Exported, KeptBecause, Prune, Pruned};
pub use pending::{ListPending, Pending, PendingPage};
pub use request::{
    Answer, Begin, Begun, Cancel, CancelCall, Decide, Deliver, Fork, Input, NewTurn, RecordEvent, Redo, RemoveSession,
    ReplyCursor, SendSignal, Settle, Start, Subscribe, Withdraw,
};
pub use summary::{Relabel, SessionStatus, SessionSummary};

use crate::event::{Event, ToolRemembered};
use crate::log::{AllOwners, Due, Head, Header, List, Owners, Page, Position, Read};
use crate::state::{Approval, SessionState};
use crate::{BlobId, Owner, Result, SessionKey, TurnNumber};

/// A session's events in order. It ends after an error, which means that the journal could not be read.
pub type EventStream = Pin<Box<dyn Stream<Item = Result<Event>> + Send>>;

/// A session's events as they happen.
pub type Subscription = EventStream;

/// The events of every session as they happen. See [`Sessions::subscribe_all`].
pub type Observations = Pin<Box<dyn Stream<Item = Observed> + Send>>;

/// What a subscriber to every session is told.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "nearly every one is an event, which a box would cost an allocation")]
pub enum Observed {
    /// An event of one of this owner's sessions.
    Event(Owner, Event),
    /// The subscriber fell behind, and lost this many events. The stored ones are still in their journals.
    Lagged(u64),
}

/// Sessions with leases, keys, an inbox and recovery. `keelwork-sessions` implements it over any store.
///
/// # What an implementer promises
///
/// - What a method has acknowledged is stored, and an event with a `seq` is announced only after its commit.
/// - A session has at most one open turn, across processes, and a holder that lost its lease commits nothing.
/// - A wait ends once, by a commit that saw it open. The same answer again changes nothing, and another is a conflict.
/// - Whoever takes over from a holder that vanished first repairs the history.
/// - The engine's [labels](crate::label::derive) change in the commit that changes what they say, and keep every other
///   label. That commit counts as activity if a turn begins, resumes or ends in it, or a message is delivered.
/// - A missing session, and another owner's, is `session.not_found`.
/// - A session with a critical event that is not understood can be read and removed; any other change to its
///   journal is `session.read_only`.
///
/// # Delegated turns
///
/// A delegated turn is stored in a child session, and runs only while its parent's call waits for it. A decision, an
/// answer, a signal, a settlement or a cancellation that is sent to a session above it reaches it, and ends the `agent`
/// waits in between. An outcome includes what is [pending below](Self::pending_below) its turn.
///
/// # Roles
///
/// A turn works with the authority that it began with. A request of a lesser role is `turn.forbidden` if it would:
///
/// - steer, resume, cancel or redo that turn;
/// - approve, deny or settle one of that turn's calls, or remove a session in which one is unknown;
/// - settle any call while that turn is the last, and is neither completed nor partial;
/// - begin a new turn, or remove the session or its parent, while that turn waits on an approval: it is suspended or
///   interrupted, and has an approval that is undecided, or approved and unused, and that has not expired.
///
/// An approval by a second person, and the settlement of its call, need that person's role instead of the turn's, and
/// are refused to the requester.
///
/// The role is checked against the very state that the change is committed on.
#[async_trait]
pub trait Sessions: Send + Sync + 'static {
    /// Returns the session that `header` names, creating it if it is missing.
    async fn open(&self, header: Header) -> Result<Head>;

    /// Where a session stands.
    async fn head(&self, session: &SessionKey) -> Result<Head>;

    /// A page of an owner's sessions.
    async fn list(&self, list: List) -> Result<Page<Head>>;

    /// As [`list`](Self::list), across owners.
    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>>;

    /// A page of the owners who have anything stored, in order of name, without the [reserved](Owner::RESERVED) one.
    async fn owners(&self, owners: Owners) -> Result<Page<Owner>>;

    /// A page of what needs attention. It reads the journals of those sessions alone that have something pending.
    async fn pending(&self, list: ListPending) -> Result<PendingPage>;

    /// What is pending in the delegated turns below a session. Each call's id is `SESSION/CALL`.
    async fn pending_below(&self, session: &SessionKey) -> Result<Vec<Pending>>;

    /// The calls that took effect, or may have, in a delegated session and those below it. Each id is `SESSION/CALL`.
    async fn effects(&self, session: &SessionKey) -> Result<Vec<ToolRemembered>>;

    /// Changes a session's title and labels, also while a turn runs, and returns its head. It is no activity.
    ///
    /// The errors are those of [`Relabel::apply`].
    async fn relabel(&self, session: &SessionKey, change: Relabel) -> Result<Head>;

    /// Stored events, in order. It may return fewer than the limit, but returns none only if there are none.
    async fn events(&self, read: Read) -> Result<Vec<Event>>;

    /// The fold of all committed events.
    async fn state(&self, session: &SessionKey) -> Result<Arc<SessionState>>;

    /// The bytes of one of the owner's blobs.
    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>>;

    /// Takes the session's turn, or gives the outcome of a turn that needs no more work. See [`Start`].
    async fn begin(&self, begin: Begin) -> Result<Begun>;

    /// Stops the turn that is running, suspended or interrupted, wherever it runs, and returns its number.
    ///
    /// It returns once the request is stored. Only a call that was dispatched before then can still have an effect.
    /// The steering messages that the turn has not read are withdrawn.
    /// `None` means that there is no such turn, or that it is not [the one named](Cancel::turn).
    async fn cancel(&self, cancel: Cancel) -> Result<Option<TurnNumber>>;

    /// Stores a decision and marks the session due. The same decision again changes nothing.
    ///
    /// The errors are `approval.not_found`, `approval.conflict`, `approval.expired`, `approval.cancelled` and
    /// `turn.forbidden`.
    async fn decide(&self, decide: Decide) -> Result<Approval>;

    /// Stores an answer, marks the session due, and gives the turn of the call that waited.
    ///
    /// The errors are `wait.not_found`, `wait.invalid_answer`, `wait.forbidden`, `wait.conflict`, `wait.expired` and
    /// `wait.cancelled`. None of them ends the wait.
    async fn answer(&self, answer: Answer) -> Result<TurnNumber>;

    /// Stores a signal, which ends the wait that has its name or is kept for it. It returns `false` for a repeat.
    ///
    /// The errors are those of [`answer`](Self::answer), `wait.key_conflict` and `wait.too_many_signals`.
    async fn signal(&self, signal: SendSignal) -> Result<bool>;

    /// Ends a call's wait early, marks the session due, and gives the call's turn. Any other call is
    /// `call.not_waiting`.
    async fn cancel_call(&self, cancel: CancelCall) -> Result<TurnNumber>;

    /// Stores a message for a turn of its own. It returns `false` if the id was delivered before, and is `inbox.full`
    /// if too many wait.
    async fn deliver(&self, deliver: Deliver) -> Result<bool>;

    /// As [`deliver`](Self::deliver), but the unfinished turn reads the message at its next step. With no such turn
    /// it is `turn.not_running`, and for a principal of a lesser role than the turn's it is `turn.forbidden`.
    async fn steer(&self, deliver: Deliver) -> Result<bool>;

    /// Takes back a message that waits in the inbox, and returns `false` if it does not wait there. A turn that is reading
    /// it at that instant may still answer it. A greater role's message is `turn.forbidden`.
    async fn withdraw(&self, withdraw: Withdraw) -> Result<bool>;

    /// Settles an unknown call, or the unknown step that a call waits on. It is `call.not_unknown` for any other call,
    /// and for a whole call it is `turn.busy` while a turn runs.
    async fn settle(&self, settle: Settle) -> Result<()>;

    /// Stores an event of the host or of a plugin, outside any turn.
    async fn record(&self, record: RecordEvent) -> Result<()>;

    /// Copies a session up to a closed turn, and [remembers](crate::event::ToolRemembered) the effects of the turns that
    /// it leaves out. The errors are `turn.not_closed` and `session.exists`.
    async fn fork(&self, fork: Fork) -> Result<Head>;

    /// Creates a session with an existing history and its dates, whole or not at all. The errors are
    /// `input.invalid_history`, those of a message or a label that is not valid, and `session.exists`.
    async fn import(&self, import: Import) -> Result<Head>;

    /// Removes a session and its children. It is `turn.busy` while a turn of any of them runs, and without
    /// [`force`](RemoveSession::force) it is `session.unknown_calls` while any of them has an unknown call.
    async fn remove(&self, remove: RemoveSession) -> Result<()>;

    /// Removes a page of old sessions, each with its children, and keeps those that are [still in use](KeptBecause).
    async fn prune(&self, prune: Prune) -> Result<Pruned>;

    /// Removes all that is stored for an owner: sessions, blobs, plugins' documents and the markers of removed ids.
    ///
    /// It is `turn.busy` while one of the owner's turns runs, and without [`force`](EraseOwner::force) it is
    /// `session.unknown_calls` while a call is unknown. After an error or a crash, calling it again finishes it.
    async fn erase_owner(&self, erase: EraseOwner) -> Result<()>;

    /// All that is stored for an owner or a session. Each session is as it was at one instant.
    fn export(&self, export: Export) -> ExportStream;

    /// Sessions of any owner that may have work for [`Start::Due`]. For the host's workers only.
    async fn due(&self, due: Due) -> Result<Page<Position>>;

    /// Follows what this process does to a session, from now on.
    ///
    /// Stored events come in order, once each and with no gap. The queue is bounded: a slow subscriber loses live
    /// events and is told so, and never slows the turn.
    fn subscribe(&self, subscribe: Subscribe) -> Subscription;

    /// The live events that take a reader from `cursor` to the reply that another process was writing at `head`. They
    /// follow the event `head.last_seq`. Reset the cursor at each `assistant.message` and `turn.ended`.
    ///
    /// This is the one read that may write: it asks that process to share its replies through the store for a few seconds.
    /// Call it with each new head, and at least every two seconds while a turn runs.
    async fn reply_elsewhere(&self, head: &Head, cursor: &mut ReplyCursor) -> Vec<Event>;

    /// Follows what this process does to every session of every owner, from now on.
    ///
    /// A stored event comes once, after its commit. The queue is bounded: a slow subscriber loses the oldest events
    /// and is [told so](Observed::Lagged), and never slows a turn.
    fn subscribe_all(&self) -> Observations;
}

crate::port!(dyn Sessions, "sessions");
