//! What a tool is told about its call.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;

use super::{Answered, FlowJournal};
use crate::budget::{Allowance, Budget};
use crate::event::{Custom, EventBody, ToolProgress};
use crate::state::SessionState;
use crate::turn::{Turn, TurnContext};
use crate::{CallId, Cancellation, Incarnation, Principal, Result, SessionKey, TurnNumber};

/// One call of a tool. It lets the tool report progress and keep records, and change no rule.
#[derive(Clone)]
pub struct ToolContext {
    turn: Turn,
    call: CallId,
    key: Arc<str>,
    cancellation: Cancellation,
    flow: Option<Arc<dyn FlowJournal>>,
    progress: Option<Sender<String>>,
    redact: Arc<dyn Fn(String) -> String + Send + Sync>,
}

impl ToolContext {
    /// The context for a call of `turn`. A [`ToolRegistry`](super::ToolRegistry) makes one for each call, and fires
    /// its signal when it gives the call up. `redact` takes the secrets that the agent knows out of a text.
    pub fn new(
        turn: Turn,
        call: CallId,
        key: Arc<str>,
        redact: impl Fn(String) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            turn,
            call,
            key,
            cancellation: Cancellation::new(),
            flow: None,
            progress: None,
            redact: Arc::new(redact),
        }
    }

    /// The context for one run of a durable tool's function, whose steps `journal` keeps.
    #[must_use]
    pub fn with_flow_journal(self, journal: Arc<dyn FlowJournal>) -> Self {
        Self { flow: Some(journal), ..self }
    }

    /// The context of a call whose progress is sent to `queue` and not shown. What does not fit there is dropped.
    #[must_use]
    pub fn with_progress_queue(self, queue: Sender<String>) -> Self {
        Self { progress: Some(queue), ..self }
    }

    /// What keeps the steps of a durable tool. A wrapper can [replace](Self::with_flow_journal) it to watch them.
    pub fn flow_journal(&self) -> Option<Arc<dyn FlowJournal>> {
        self.flow.clone()
    }

    /// A key that is the same for every attempt at this call and for no other call. Give it to the service that acts.
    pub fn idempotency_key(&self) -> &str {
        &self.key
    }

    /// The call's id.
    pub fn call(&self) -> &CallId {
        &self.call
    }

    /// The session, with its owner.
    pub fn session(&self) -> &SessionKey {
        &self.turn.info().session
    }

    /// Tells the session from every other, even one of the same name. It names what a tool keeps outside the store.
    pub fn incarnation(&self) -> Incarnation {
        self.turn.info().incarnation
    }

    /// The turn's number.
    pub fn turn(&self) -> TurnNumber {
        self.turn.info().number
    }

    /// The named agent that made the call. `None` is the root agent, or the host.
    pub fn agent(&self) -> Option<Arc<str>> {
        self.with_state(|state| state.unfinished_call(&self.call)?.agent.clone())
    }

    /// How the question ended that this call last [asked](super::ToolError::ask). `None` if it has asked none.
    pub fn answered(&self) -> Option<Answered> {
        self.with_state(|state| {
            let call = state.unfinished_call(&self.call)?;
            let value = state.last_question(call)?.answer().cloned();
            Some(Answered { state: call.asked.as_ref()?.state.clone(), value })
        })
    }

    /// On whose behalf the tool runs.
    pub fn principal(&self) -> &Principal {
        &self.turn.info().started.principal
    }

    /// The context of the turn that made the call, as [`TurnContext::get`] gives it.
    pub fn turn_context<T: DeserializeOwned>(&self) -> Result<T> {
        self.turn.info().context()
    }

    /// Reads the session so far, as [`Turn::with_state`] does.
    pub fn with_state<T>(&self, read: impl FnOnce(&SessionState) -> T) -> T {
        self.turn.with_state(read)
    }

    /// What the turn may still spend: under its own caps, else those of its own [`Budget`], else those of the agent's
    /// `budget`. To give some of it to other work, [record](Self::record) a [`Share`](crate::budget::Share).
    pub fn allowance(&self, budget: Option<&Arc<dyn Budget>>) -> Allowance {
        self.turn.allowance(budget)
    }

    /// Fires when the call is cancelled or times out. The tool's future is dropped soon after, so this matters to work
    /// on other threads, and to a `once` tool that can still say how it ended.
    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// `text` without the secrets that the agent knows. The gate does this to every result; a tool that cuts its output
    /// should do it first, so that no cut falls inside a secret.
    pub fn redact(&self, text: String) -> String {
        (self.redact)(text)
    }

    /// Shows `text` to live subscribers, redacted. It is not stored.
    pub fn progress(&self, text: impl Into<String>) {
        let text = self.redact(text.into());
        match &self.progress {
            Some(queue) => drop(queue.try_send(text)),
            None => self.turn.emit(EventBody::ToolProgress(ToolProgress::new(self.call.clone(), text))),
        }
    }

    /// Gives an image or a file of the session's history its bytes.
    pub async fn load(&self, media: &crate::message::Media) -> Result<()> {
        self.turn.load(media).await
    }

    /// Stores an event in the turn and waits for its commit. It is not redacted.
    pub async fn record(&self, event: Custom) -> Result<()> {
        self.turn.append(event.into())?;
        self.turn.flush().await
    }
}

impl std::fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ToolContext").field("turn", &self.turn).field("call", &self.call).finish_non_exhaustive()
    }
}

/// The unknown call that a tool's `reconcile` is asked about.
#[derive(Clone, Debug)]
pub struct ReconcileContext {
    session: SessionKey,
    key: Arc<str>,
    turn_context: TurnContext,
}

impl ReconcileContext {
    /// The context for the call of `session` that was given `key`.
    pub fn new(session: SessionKey, key: Arc<str>) -> Self {
        Self { session, key, turn_context: TurnContext::default() }
    }

    /// Sets the context of the turn that made the call.
    #[must_use]
    pub fn with_turn_context(self, turn_context: TurnContext) -> Self {
        Self { turn_context, ..self }
    }

    /// The context of the turn that made the call, as [`TurnContext::get`] gives it.
    pub fn turn_context<T: DeserializeOwned>(&self) -> Result<T> {
        self.turn_context.get()
    }

    /// The key that the call was given.
    pub fn idempotency_key(&self) -> &str {
        &self.key
    }

    /// The session, with its owner.
    pub fn session(&self) -> &SessionKey {
        &self.session
    }
}
