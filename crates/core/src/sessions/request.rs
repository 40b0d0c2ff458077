//! What is asked of [`Sessions`](super::Sessions).

use crate::event::{ApprovalDecided, Custom, InboxDelivered, Signal, ToolReconciled, TurnSettings};
use crate::log::Labels;
use crate::message::{Parts, ToolCall};
use crate::turn::{Outcome, Turn};
use serde_json::Value;

use crate::{CallId, Cancellation, Grants, Key, Principal, Queue, Role, SessionId, SessionKey, TurnNumber, WaitId};

/// What a turn is asked to do.
#[derive(Clone, Debug)]
pub enum Input {
    /// Answer a user's message of text and media.
    Message(Parts),
    /// Run one tool, with no model. The call's id is replaced.
    Call(ToolCall),
}

/// The turns that a new one takes the place of.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Redo {
    /// The first of them. All later ones are withdrawn with it.
    pub turn: TurnNumber,
    /// Withdraws them even if one of their calls is pending, which is then given up, or unknown.
    pub force: bool,
}

impl Redo {
    /// A redo of `turn`, without force.
    pub fn new(turn: TurnNumber) -> Self {
        Self { turn, force: false }
    }
}

/// A turn that has not begun.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewTurn {
    /// What it is asked to do.
    pub input: Input,
    /// Makes a repeat [follow](Start::Follow) the first. The same key with other input is `turn.key_conflict`.
    pub key: Option<Key>,
    /// On whose behalf it runs. `None` means the session's owner.
    pub principal: Option<Principal>,
    /// What its tools may do.
    pub grants: Grants,
    /// It gets no grants but those, whatever the agent that runs it gives to other turns.
    pub only_own_grants: bool,
    /// Its message was written under the influence of untrusted content, and marks the session as holding some.
    pub untrusted: bool,
    /// How many delegations lie above it. Only its parent's call sets this.
    pub depth: u32,
    /// It goes to the root agent, even if the conversation has been handed to a named one.
    pub returns_to_root: bool,
    /// The turns that it withdraws, in the commit that begins it. Their effects are
    /// [remembered](crate::event::ToolRemembered). The errors are `turn.not_found`, `turn.withdrawn`,
    /// `turn.not_redoable`, `turn.forbidden` for a greater role's turn, and `session.unknown_calls`.
    pub redo: Option<Redo>,
    /// What else the caller chose.
    pub settings: TurnSettings,
}

impl NewTurn {
    /// The owner's turn, with no key and no grants.
    pub fn new(input: Input) -> Self {
        Self {
            input,
            key: None,
            principal: None,
            grants: Grants::new(),
            only_own_grants: false,
            untrusted: false,
            depth: 0,
            returns_to_root: false,
            redo: None,
            settings: TurnSettings::default(),
        }
    }

    /// A turn that answers `parts`, which may be plain text.
    pub fn message(parts: impl Into<Parts>) -> Self {
        Self::new(Input::Message(parts.into()))
    }
}

/// Which turn to take.
#[derive(Clone, Debug)]
pub enum Start {
    /// A new one. It is `turn.busy` if another runs, unless that one is stopping. A message closes the last turn's
    /// open calls and cancels their waits, but for one that [outlasts](crate::state::SessionState::outlasts_a_message)
    /// it and becomes pending. A call is `turn.unfinished` instead. It is `turn.forbidden` while a
    /// greater role's turn [waits on an approval](super::Sessions#roles).
    New(Box<NewTurn>),
    /// The last one, if it was interrupted, cancelled or failed; otherwise as `Follow`. With no turn of the session's
    /// own it is `turn.nothing_to_resume`, and for a lesser [role](Begin::role) than the turn's it is `turn.forbidden`.
    Resume,
    /// This one: wait while it runs, resume it if it was interrupted or its call's wait has ended, and otherwise give
    /// its outcome.
    Follow(TurnNumber),
    /// Whatever work is waiting, without waiting for it: an abandoned turn, a call whose wait has ended or expired,
    /// or the inbox.
    Due,
}

impl From<NewTurn> for Start {
    fn from(turn: NewTurn) -> Self {
        Self::New(Box::new(turn))
    }
}

/// Asks for a session's turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Begin {
    /// The session, which must exist.
    pub session: SessionKey,
    /// Which turn.
    pub start: Start,
    /// Stops the turn. If it fires before the turn is taken, the error is `turn.cancelled` and nothing is stored.
    pub cancellation: Cancellation,
    /// The caller has no model, so it takes only the host's own calls. Any other turn is left as it is: it is not due,
    /// and asking for it is `agent.no_model`.
    pub calls_only: bool,
    /// The name of the caller's agent, which a new turn is stored with. Another agent's turn is left as it is: it is not
    /// due, and asking to continue it is `turn.other_agent`.
    pub agent: Queue,
    /// The names that the caller's agent had in earlier deploys. Their turns are its own.
    pub former_agents: Vec<Queue>,
    /// The caller is the call that delegated to this session. Any other request to continue a delegated turn continues
    /// the root session above it, and is answered with that session's turn.
    pub by_parent: bool,
    /// The role of whoever asks to [resume](Start::Resume). A new turn has that of its own principal.
    pub role: Role,
}

impl Begin {
    /// The owner's request, with a signal of its own.
    pub fn new(session: SessionKey, start: impl Into<Start>) -> Self {
        Self {
            session,
            start: start.into(),
            cancellation: Cancellation::new(),
            calls_only: false,
            agent: Queue::default(),
            former_agents: Vec::new(),
            by_parent: false,
            role: Role::Owner,
        }
    }
}

/// The answer to a [`Begin`]. A caller must handle each case, so this can be matched exhaustively.
#[derive(Debug)]
#[must_use]
pub enum Begun {
    /// The caller holds the turn, whose start is stored. Dropping it without an [end](Turn::end) cancels it.
    Held(Turn),
    /// The turn needs no more work now.
    Ended(Box<Outcome>),
    /// Nothing was due. Only [`Start::Due`] gives this.
    Idle,
}

/// Asks to stop a session's unfinished turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cancel {
    /// The session.
    pub session: SessionKey,
    /// The only turn that may be stopped. `None` means whichever is unfinished.
    pub turn: Option<TurnNumber>,
    /// The role of whoever asks.
    pub role: Role,
}

impl Cancel {
    /// The owner's request to stop whichever turn is unfinished.
    pub fn new(session: SessionKey) -> Self {
        Self { session, turn: None, role: Role::Owner }
    }
}

/// Asks to store a decision on an approval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decide {
    /// The session.
    pub session: SessionKey,
    /// What to store.
    pub decision: ApprovalDecided,
    /// The role of whoever decides.
    pub role: Role,
}

impl Decide {
    /// The owner's request to store `decision`.
    pub fn new(session: SessionKey, decision: ApprovalDecided) -> Self {
        Self { session, decision, role: Role::Owner }
    }
}

/// Asks to store the answer to a question, or the result of a client's tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The session.
    pub session: SessionKey,
    /// The wait.
    pub wait: WaitId,
    /// The answer.
    pub value: Value,
    /// Who gives it.
    pub principal: Principal,
}

impl Answer {
    /// The owner's answer.
    pub fn new(session: SessionKey, wait: WaitId, value: Value) -> Self {
        Self { principal: Principal::owner(&session.owner), session, wait, value }
    }
}

/// Asks to store a signal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SendSignal {
    /// The session.
    pub session: SessionKey,
    /// The signal.
    pub signal: Signal,
    /// The role of whoever sends it. Only the host's, which is [`Role::Owner`], may.
    pub role: Role,
}

impl SendSignal {
    /// The host's request to store `signal`.
    pub fn new(session: SessionKey, signal: Signal) -> Self {
        Self { session, signal, role: Role::Owner }
    }
}

/// Asks to end a call's wait early.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CancelCall {
    /// The session.
    pub session: SessionKey,
    /// The call.
    pub call: CallId,
    /// Who asks.
    pub principal: Principal,
}

impl CancelCall {
    /// The owner's request.
    pub fn new(session: SessionKey, call: CallId) -> Self {
        Self { principal: Principal::owner(&session.owner), session, call }
    }
}

/// Asks to store a message, for the inbox or for the unfinished turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deliver {
    /// The session.
    pub session: SessionKey,
    /// The message, with its id and its sender.
    pub entry: InboxDelivered,
}

impl Deliver {
    /// A request to store `entry`.
    pub fn new(session: SessionKey, entry: InboxDelivered) -> Self {
        Self { session, entry }
    }
}

/// Asks to take back a message that waits in the inbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Withdraw {
    /// The session.
    pub session: SessionKey,
    /// The message's id.
    pub entry: Key,
    /// The role of whoever asks.
    pub role: Role,
}

impl Withdraw {
    /// The owner's request.
    pub fn new(session: SessionKey, entry: Key) -> Self {
        Self { session, entry, role: Role::Owner }
    }
}

/// Asks to settle an unknown call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settle {
    /// The session.
    pub session: SessionKey,
    /// The call, and what became of it.
    pub reconciled: ToolReconciled,
    /// The role of whoever gives the evidence.
    pub role: Role,
}

impl Settle {
    /// The owner's request to store `reconciled`.
    pub fn new(session: SessionKey, reconciled: ToolReconciled) -> Self {
        Self { session, reconciled, role: Role::Owner }
    }
}

/// Asks to store an event outside any turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordEvent {
    /// The session.
    pub session: SessionKey,
    /// The event of the host or of a plugin.
    pub event: Custom,
    /// Store nothing if the session already has an equal [plugin's event](crate::state::SessionState::plugin_events).
    pub once: bool,
}

impl RecordEvent {
    /// A request to store `event`.
    pub fn new(session: SessionKey, event: Custom) -> Self {
        Self { session, event, once: false }
    }
}

/// Asks to remove a session and its children.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemoveSession {
    /// The session.
    pub session: SessionKey,
    /// The role of whoever asks.
    pub role: Role,
    /// Removes them even if that loses the record of a call whose outcome is unknown.
    pub force: bool,
}

impl RemoveSession {
    /// The owner's request, without force.
    pub fn new(session: SessionKey) -> Self {
        Self { session, role: Role::Owner, force: false }
    }
}

/// Asks for a copy of a session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fork {
    /// The original.
    pub session: SessionKey,
    /// The copy's id, under the same owner.
    pub id: SessionId,
    /// The last turn to copy. `None` means the last one that is closed.
    pub turn: Option<TurnNumber>,
    /// The session that the copy is part of, and is removed with.
    pub parent: Option<SessionId>,
    /// Labels for the copy, over those of the original.
    pub labels: Labels,
}

impl Fork {
    /// A copy of every closed turn, under a random id.
    pub fn new(session: SessionKey) -> Self {
        Self { session, id: SessionId::random(), turn: None, parent: None, labels: Labels::new() }
    }
}

/// Asks to follow a session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subscribe {
    /// The session.
    pub session: SessionKey,
    /// When this fires, the stream gives what was announced until then and ends.
    pub until: Cancellation,
    /// If this process is writing a reply, the stream begins with the last stored event and then that reply so far.
    pub from_start_of_reply: bool,
}

impl Subscribe {
    /// Follows `session` until the stream is dropped.
    pub fn new(session: SessionKey) -> Self {
        Self { session, until: Cancellation::new(), from_start_of_reply: false }
    }
}

/// How much a reader has of a reply that [another process writes](super::Sessions::reply_elsewhere). The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReplyCursor {
    /// Tells the process's hold on the session from any other.
    pub hold: u64,
    /// Tells one attempt at a reply from the others in that hold.
    pub attempt: u64,
    /// The bytes of its reasoning.
    pub reasoning: usize,
    /// The bytes of its text.
    pub text: usize,
}
