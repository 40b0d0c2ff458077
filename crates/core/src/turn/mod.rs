//! A turn in progress, and the ports that work on one.

mod context;
mod outcome;

use std::{fmt, ops::Deref, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
pub use context::TurnContext;
pub use outcome::{Ending, Outcome};
use serde::de::DeserializeOwned;

use crate::agent::{self, AgentSpec, NamedAgents};
use crate::budget::{Allowance, Budget};
use crate::event::{EventBody, TurnStarted};
use crate::message::Parts;
use crate::plugin::Ports;
use crate::sessions::Begin;
use crate::state::{SessionState, UnknownCall};
use crate::{BlobId, Cancellation, Incarnation, Result, SessionId, SessionKey, Timestamp, TurnNumber};
use crate::{hook::AdmissionRequest, message::Media};
use crate::{log::Durability, model::DeltaKind};

/// A turn that this process holds: its [journal](TurnJournal), to which it dereferences, and the ports that it
/// overrides or adds to. Clones are cheap.
#[derive(Clone)]
pub struct Turn {
    journal: Arc<dyn TurnJournal>,
    ports: Arc<Ports>,
}

impl Turn {
    /// A turn with no ports of its own.
    pub fn new(journal: Arc<dyn TurnJournal>) -> Self {
        Self { journal, ports: Arc::default() }
    }

    /// This turn with more ports: a model in place of the agent's, or more tools and hooks. Where one service counts,
    /// one that the turn already has comes before these.
    #[must_use]
    pub fn with_ports(self, ports: &Ports) -> Self {
        let mut all = ports.clone();
        all.extend(&self.ports);
        Self { ports: Arc::new(all), ..self }
    }

    /// The ports that belong to this turn alone.
    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Reads the session with every event appended so far, committed or not. It is meaningful until the turn has ended.
    ///
    /// The state is only lent, so none of it is still shared when the next event changes it in place.
    pub fn with_state<T>(&self, read: impl FnOnce(&SessionState) -> T) -> T {
        let mut read = Some(read);
        let mut value = None;
        self.journal.visit_state(&mut |state| value = read.take().map(|read| read(state)));
        value.expect("a journal visits its state once")
    }

    /// Gives `media` its bytes from the store, unless it has them.
    ///
    /// # Errors
    ///
    /// `store.corrupt` if they are missing or damaged.
    pub async fn load(&self, media: &Media) -> Result<()> {
        if media.content().is_some() {
            return Ok(());
        }
        media.load(self.blob(media.blob()).await?.ok_or_else(|| media.corrupt("missing"))?)
    }

    /// The named agent that takes the next step, with its present name. `None` is the root agent.
    ///
    /// # Errors
    ///
    /// Those of [`named_agent_called`](Self::named_agent_called).
    pub fn named_agent(&self) -> Result<Option<(&str, &AgentSpec)>> {
        // Only an agent that has named ones hands off.
        let name = match self.ports.get::<NamedAgents>() {
            Some(_) => self.with_state(|state| state.turn(self.info().number)?.agent.clone()),
            None => self.info().agent.clone(),
        };
        name.map(|name| self.named_agent_called(&name)).transpose()
    }

    /// Its [`info`](TurnJournal::info), with the agent that takes the next step.
    pub fn info_now(&self) -> TurnInfo {
        let mut info = self.info().clone();
        if let Ok(agent) = self.named_agent() {
            info.agent = agent.map(|(name, _)| name.into());
        }
        info
    }

    /// The named agent that has or had `name`, with its present name.
    ///
    /// # Errors
    ///
    /// [`AGENT_MISSING`](agent::AGENT_MISSING) unless it is among the [`NamedAgents`] in the turn's ports.
    pub fn named_agent_called(&self, name: &str) -> Result<(&str, &AgentSpec)> {
        self.ports.get::<NamedAgents>().and_then(|agents| agents.get(name)).ok_or_else(|| agent::missing(name))
    }

    /// The turn's caps: its own, else the `usual` ones, and no more than its named agent's.
    pub fn caps(&self, usual: Allowance) -> Allowance {
        let chosen = &self.info().started.settings;
        let caps =
            Allowance::new(chosen.max_prompt_tokens.or(usual.prompt_tokens), chosen.max_cost_usd.or(usual.cost_usd));
        let spec = self.named_agent().ok().flatten().map(|(_, spec)| spec);
        spec.map_or(caps, |spec| caps.at_most(Allowance::new(spec.max_prompt_tokens, spec.max_cost_usd)))
    }

    /// What the turn may still spend under its [`caps`](Self::caps). The usual ones are those of its own [`Budget`], else
    /// those of the agent's `budget`.
    pub fn allowance(&self, budget: Option<&Arc<dyn Budget>>) -> Allowance {
        let usual = self.ports.get::<dyn Budget>().or(budget).map(|budget| budget.allowance()).unwrap_or_default();
        let taken = self.with_state(|state| state.turn(self.info().number).map(|turn| turn.taken()));
        let (tokens, cost) = taken.unwrap_or_default();
        self.caps(usual).less(tokens, cost)
    }

    /// Closes the turn as [`TurnJournal::end`] does.
    pub async fn end(&self, ending: impl Into<Ending>) -> Result<Outcome> {
        self.journal.end(ending.into()).await
    }
}

impl Deref for Turn {
    type Target = dyn TurnJournal;

    fn deref(&self) -> &Self::Target {
        &*self.journal
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TurnInfo { session, number, .. } = self.info();
        f.debug_struct("Turn").field("session", session).field("number", number).finish_non_exhaustive()
    }
}

/// What does not change while a turn is held.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TurnInfo {
    /// The session.
    pub session: SessionKey,
    /// The session's incarnation.
    pub incarnation: Incarnation,
    /// The turn's number.
    pub number: TurnNumber,
    /// Its principal, grants and settings.
    pub started: Arc<TurnStarted>,
    /// The message that began it, as the model reads it. It is empty if the host called a tool.
    pub message: Parts,
    /// The named agent that it was with when it began or last resumed. In a hook's request, it is the one that takes the
    /// step or made the call. `None` is the root agent.
    pub agent: Option<Arc<str>>,
    /// What its writes survive.
    pub durability: Durability,
    /// Fires when it should stop.
    pub cancellation: Cancellation,
}

impl TurnInfo {
    /// A turn on a volatile store, with a signal of its own.
    pub fn new(session: SessionKey, incarnation: Incarnation, number: TurnNumber, started: Arc<TurnStarted>) -> Self {
        Self {
            session,
            incarnation,
            number,
            agent: started.settings.agent.clone(),
            started,
            message: Parts::default(),
            durability: Durability::Volatile,
            cancellation: Cancellation::new(),
        }
    }

    /// The turn's context, as [`TurnContext::get`] gives it.
    pub fn context<T: DeserializeOwned>(&self) -> Result<T> {
        self.started.settings.context.get()
    }
}

/// The right to write one turn, for as long as its lease lasts.
///
/// Writes start at once and are committed in order. If one fails for good, those behind it are void, the turn's
/// signal fires, and every later call returns that error.
#[async_trait]
pub trait TurnJournal: Send + Sync + 'static {
    /// What does not change.
    fn info(&self) -> &TurnInfo;

    /// Calls `visit` once with the session's state, holding no lock that this journal's other methods need. Callers use
    /// [`Turn::with_state`].
    fn visit_state(&self, visit: &mut dyn FnMut(&SessionState));

    /// The store's clock, as last read and advanced by the time since.
    fn now(&self) -> Timestamp;

    /// Adds an event and starts to store it, without waiting.
    fn append(&self, event: EventBody) -> Result<()> {
        self.append_all(vec![event])
    }

    /// As [`append`](Self::append), for events that must be stored in one commit.
    fn append_all(&self, events: Vec<EventBody>) -> Result<()>;

    /// Waits until everything appended is committed.
    async fn flush(&self) -> Result<()>;

    /// Announces a live event, after the events appended before it.
    fn emit(&self, event: EventBody);

    /// Announces an `assistant.delta`, as [`emit`](Self::emit) would but with no allocation.
    fn emit_delta(&self, kind: DeltaKind, text: &str);

    /// Whether a live event would reach anyone now. One that costs work to make may be left out if not.
    fn is_watched(&self) -> bool {
        true
    }

    /// The bytes of one of the owner's blobs.
    async fn blob(&self, id: BlobId) -> Result<Option<Bytes>>;

    /// The calls that must not be repeated in the other sessions under this one's root, the root included. The default
    /// suits only a journal whose sessions have no parents.
    async fn related_calls(&self) -> Result<RelatedCalls> {
        Ok(RelatedCalls::default())
    }

    /// Takes the signal `name` for a wait that is about to open. `false` if the name serves another session of this
    /// one's delegations. The default suits only a journal whose turns do not delegate.
    async fn claim_signal(&self, _name: Arc<str>) -> Result<bool> {
        Ok(true)
    }

    /// Stores the ending and gives up the lease, in one commit.
    ///
    /// A dispatched `once` call with no result becomes unknown. Other open calls stay open if the turn can be resumed,
    /// and are closed if not.
    async fn end(&self, ending: Ending) -> Result<Outcome>;
}

/// Calls of other sessions, each with its session.
#[derive(Clone, Debug, Default)]
pub struct RelatedCalls {
    /// Those whose outcome is unknown, or that have an unknown step.
    pub unknown: Vec<(SessionId, UnknownCall)>,
    /// Those that wait, and will go on.
    pub waiting: Vec<(SessionId, UnknownCall)>,
    /// Those that took effect, and whose results a guardrail withheld.
    pub withheld: Vec<(SessionId, UnknownCall)>,
}

/// Takes a turn from its input, or from wherever it was interrupted, to its ending.
///
/// # What an implementer promises
///
/// - It decides from the journal alone, so a resumed turn repeats no finished step.
/// - Every call goes to the [`ToolRegistry`](crate::tool::ToolRegistry), and has a result before the next request.
/// - It adds the turn's steering to the history at each step boundary.
/// - It returns soon after the turn's signal fires, and it does not end the turn itself.
#[async_trait]
pub trait StepLoop: Send + Sync + 'static {
    /// Works on `turn` until it has an ending. An error fails the turn.
    async fn run(&self, turn: &Turn) -> Result<Ending>;

    /// Refuses input with media or hosted tools that its model could not be given. It is asked before anything is stored,
    /// and only about such input. `ports` are the turn's own.
    fn check(&self, request: &AdmissionRequest, ports: &Ports) -> Result<()> {
        let _ = (request, ports);
        Ok(())
    }

    /// Whether it sends each model call where the [`OwnerModel`](crate::hook::OwnerModel) hook says. An agent that has
    /// that hook runs no other loop.
    fn uses_owner_model(&self) -> bool {
        false
    }
}

crate::port!(dyn StepLoop, "loop");

/// Lets a plugin run whole turns. It does not keep the agent alive: once that is gone, the error is `agent.stopped`.
#[async_trait]
pub trait TurnRunner: Send + Sync + 'static {
    /// Runs a turn to its ending. `None` if nothing was due.
    async fn run(&self, begin: Begin) -> Result<Option<Outcome>>;
}

// Among a turn's ports, it runs the turns that the turn delegates.
crate::port!(dyn TurnRunner, "turn-runner");
