//! One conversation, as an application works with it.

use std::sync::Arc;

use keelwork_core::event::{Custom, Event, InboxDelivered, Settlement, ToolReconciled, TurnSettings};
use keelwork_core::message::{History, Parts, ToolCall};
use keelwork_core::model::ModelChoice;
use keelwork_core::sessions::{
    Begin, Cancel, Deliver, Fork, Input, NewTurn, Pending, RecordEvent, RemoveSession, Sessions, Settle, Start,
    Subscribe, Subscription, Withdraw,
};
use keelwork_core::state::{SessionState, UnknownCall};
use keelwork_core::turn::TurnContext;
use keelwork_core::{CallId, Error, Key, Principal, Result, Role, Seq, SessionId, SessionKey, TurnNumber};
use keelwork_core::{hook::AdmissionRequest, log::Read, plugin::Ports, tool::Reconcile};
use keelwork_support::redaction::{redact, redact_parts};
use serde::Serialize;
use serde_json::Value;

use crate::{Agent, Continuation, TurnRequest, agent::Job, owner_model::Recipient};

/// A handle to one session of one owner. It holds nothing, and clones are cheap.
///
/// It acts as the session's owner unless it is told [otherwise](Self::acting_as).
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) agent: Agent,
    key: SessionKey,
    pub(crate) principal: Principal,
    pub(crate) context: TurnContext,
}

impl Session {
    pub(crate) fn new(agent: Agent, key: SessionKey) -> Self {
        Self { agent, principal: Principal::owner(&key.owner), key, context: TurnContext::default() }
    }

    /// Its owner and id.
    pub fn key(&self) -> &SessionKey {
        &self.key
    }

    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.key.id
    }

    /// A handle whose turns, messages and decisions are `principal`'s.
    #[must_use]
    pub fn acting_as(&self, principal: Principal) -> Self {
        Self { principal, ..self.clone() }
    }

    /// A handle whose turns, calls and messages have this [context](TurnRequest::context).
    ///
    /// # Errors
    ///
    /// Those of [`TurnContext::new`].
    pub fn with_context(&self, context: impl Serialize) -> Result<Self> {
        Ok(Self { context: TurnContext::new(context)?, ..self.clone() })
    }

    /// A turn that answers `message`, which may be plain text. Await it, or choose more first.
    ///
    /// Here and in [`steer`](Self::steer) and [`deliver`](Self::deliver), known secrets are redacted before the message is
    /// stored, and [`Parts::untrusted`] marks what a stranger wrote.
    pub fn turn(&self, message: impl Into<Parts>) -> TurnRequest {
        self.request(Input::Message(message.into()))
    }

    /// A turn that runs one tool with no model, through the same gate and journal. Its outcome holds the
    /// [result](keelwork_core::turn::Outcome::result), and is `completed` only if the call succeeded. If the call failed, was
    /// refused or has an unknown outcome, it is `partial`. The model is never shown the call.
    ///
    /// While a turn is suspended or interrupted, the call is refused with `turn.unfinished`. Its arguments are never
    /// repaired.
    pub fn call(&self, tool: &str, arguments: Value) -> TurnRequest {
        self.request(Input::Call(ToolCall::new("", tool, arguments)))
    }

    /// Continues the last turn if it was interrupted, cancelled or failed, or is suspended and can go on. If it is
    /// running, this waits for it; if it is over, this gives its outcome. The turn of a greater role is
    /// `turn.forbidden`.
    pub fn resume(&self) -> Continuation {
        Continuation::new(self.clone(), Start::Resume, Ok(None))
    }

    /// Gives a turn's outcome, having waited for it or continued it if need be. It leaves a cancelled or failed turn
    /// as it is.
    pub fn follow(&self, turn: TurnNumber) -> Continuation {
        Continuation::new(self.clone(), Start::Follow(turn), Ok(None))
    }

    /// Stops the turn that is running, suspended or interrupted, in whichever process, and returns its number. Its waits
    /// are cancelled, and a durable call of it that has had an effect becomes unknown. A reply that it was writing is kept,
    /// cut short, and the steering that it has not read is withdrawn. The pending calls of earlier turns
    /// go on: see [`cancel_call`](Self::cancel_call).
    ///
    /// The model sees the cut reply in later turns. If the turn is resumed instead, the model writes the reply anew.
    ///
    /// # Errors
    ///
    /// `turn.forbidden` if that turn is a greater role's.
    pub async fn cancel(&self) -> Result<Option<TurnNumber>> {
        self.stop(None).await
    }

    /// As [`cancel`](Self::cancel), but it stops no other turn than `turn`, and says whether it stopped that one.
    pub async fn cancel_turn(&self, turn: TurnNumber) -> Result<bool> {
        Ok(self.stop(Some(turn)).await?.is_some())
    }

    /// Gives the unfinished turn a message, which it reads before its next step. If it ends first, the message gets a
    /// turn of its own, unless it was cancelled.
    ///
    /// # Errors
    ///
    /// `turn.not_running` with no unfinished turn, `turn.forbidden` if it is a greater role's, `turn.refused` from an
    /// admission hook, and `inbox.full`.
    pub async fn steer(&self, message: impl Into<Parts>) -> Result<()> {
        self.steer_once(Key::random(), message).await.map(drop)
    }

    /// As [`steer`](Self::steer), but a repeat of `id` changes nothing and returns `false`.
    pub async fn steer_once(&self, id: impl AsRef<str>, message: impl Into<Parts>) -> Result<bool> {
        let is_new = self.sessions().steer(self.entry(Key::new(id)?, message.into(), true).await?).await?;
        // The turn may wait for days, and the conversation goes on meanwhile.
        self.wake();
        Ok(is_new)
    }

    /// Stores a message, which is answered in a turn of its own as soon as no other is in flight. A repeat of `id`
    /// changes nothing and returns `false`.
    ///
    /// The message also waits behind a turn that is waiting for its requester. If its turn fails for good, the message
    /// is given up with an `inbox.dropped` event. Roles do not limit this method, `follow` or `reconcile`.
    ///
    /// # Errors
    ///
    /// `input.invalid_id`, `turn.refused` from an admission hook, and `inbox.full`.
    pub async fn deliver(&self, id: impl AsRef<str>, message: impl Into<Parts>) -> Result<bool> {
        let is_new = self.sessions().deliver(self.entry(Key::new(id)?, message.into(), false).await?).await?;
        self.wake();
        Ok(is_new)
    }

    /// Takes back the steering or delivered message with this id. It returns `false` if that no longer waits. A turn that
    /// is reading it at that instant may still answer it.
    ///
    /// # Errors
    ///
    /// `turn.forbidden` if a greater role sent it.
    pub async fn withdraw(&self, id: impl AsRef<str>) -> Result<bool> {
        let mut withdraw = Withdraw::new(self.key.clone(), Key::new(id)?);
        withdraw.role = self.role();
        self.sessions().withdraw(withdraw).await
    }

    /// The calls whose outcome is unknown, with those of delegated turns. One that a crash interrupted is listed once the session has been resumed,
    /// cancelled or given a new turn.
    pub async fn unknown_calls(&self) -> Result<Vec<UnknownCall>> {
        let state = self.state().await?;
        let below = self.pending_below(&state).await?.into_iter();
        let below = below.filter_map(|pending| if let Pending::Unknown(call) = pending { Some(call) } else { None });
        Ok(state.unknown_calls().iter().cloned().chain(below).collect())
    }

    /// Asks each unknown call's tool what became of it, stores what is learnt, and returns the calls that are still
    /// unknown. Every turn does this as it begins.
    ///
    /// Any role may ask, a guest too, since the evidence is the tool's and holds no word of the caller's.
    ///
    /// # Errors
    ///
    /// `turn.busy` if something is learnt while a turn runs.
    pub async fn reconcile(&self) -> Result<Vec<UnknownCall>> {
        let state = self.state().await?;
        for call in self.unknown_calls().await? {
            let child = call.session.clone().map(|child| self.key.sibling(child));
            let context = match &child {
                Some(child) => self.sessions().state(child).await?.latest_context(),
                None => state.context_of(&call),
            };
            let mut asked = Reconcile::new(child.unwrap_or_else(|| self.key.clone()), call.clone());
            asked.context = context;
            asked.ports = self.agent.steps().guardrails.clone();
            let secrets = self.recipient_of_answer().await?.secrets;
            secrets.into_iter().for_each(|source| asked.ports.insert(source));
            if let Some(settlement) = self.agent.steps().tools().reconcile(asked).await? {
                self.sessions()
                    .settle(Settle::new(self.key.clone(), ToolReconciled::new(call.call, settlement)))
                    .await?;
            }
        }
        self.unknown_calls().await
    }

    /// Says what became of an unknown call. The model is told, and the call no longer makes its repeats need approval.
    ///
    /// For a durable call that waits on an unknown step, it says what became of that step, and the call goes on in the
    /// background. A step that happened needs its [value](Settlement::with_value).
    ///
    /// # Errors
    ///
    /// `turn.busy` while a turn runs, `call.not_unknown` for any other call, `call.forbidden` for a guest, and
    /// `turn.forbidden` for a greater role's call. The model reads the evidence, so also `turn.forbidden` while a greater role's turn can go on, and `turn.refused`
    /// from an admission hook.
    pub async fn settle(&self, call: impl Into<CallId>, mut settlement: Settlement) -> Result<()> {
        if self.principal.role < Role::User {
            return Err(Error::new(
                "call.forbidden",
                "a guest cannot settle a call; ask someone with the role user or higher",
            ));
        }
        let recipient = self.recipient_of_answer().await?;
        settlement.evidence = self.guard_text(redact(&recipient.secrets, settlement.evidence), &Ports::new()).await?;
        settlement.value = settlement.value.map(|value| recipient.redacted(value)).transpose()?.map(Arc::new);
        settlement.by = Some(self.principal.id.clone());
        self.admit(settlement.evidence.as_str().into(), &recipient).await?;
        let mut settle = Settle::new(self.key.clone(), ToolReconciled::new(call.into(), settlement));
        settle.role = self.role();
        self.sessions().settle(settle).await?;
        self.wake();
        Ok(())
    }

    /// Stores an event of the host's, whose kind must start with `host.`.
    ///
    /// # Errors
    ///
    /// `event.invalid` for another kind, and `event.unstorable` for data that is too large or too deep.
    pub async fn record(&self, event: Custom) -> Result<()> {
        if !event.kind().starts_with("host.") {
            let message = format!("the event `{0}` needs the prefix `host.`; name it `host.{0}`", event.kind());
            return Err(Error::new("event.invalid", message));
        }
        self.sessions().record(RecordEvent::new(self.key.clone(), event)).await
    }

    /// The conversation so far, as any provider accepts it.
    pub async fn history(&self) -> Result<History> {
        Ok(self.state().await?.history().clone())
    }

    /// The fold of all its events.
    pub async fn state(&self) -> Result<Arc<SessionState>> {
        self.sessions().state(&self.key).await
    }

    /// All its stored events.
    pub async fn events(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            let page = self.events_after(Seq(events.len() as u64)).await?;
            if page.is_empty() {
                return Ok(events);
            }
            events.extend(page);
        }
    }

    /// Up to 1,000 stored events after `after`. It is empty only if there are none.
    pub async fn events_after(&self, after: Seq) -> Result<Vec<Event>> {
        self.sessions().events(Read::new(self.key.clone(), after)).await
    }

    /// Follows what this agent does to the session, from now on. See [`Sessions::subscribe`].
    pub fn subscribe(&self) -> Subscription {
        self.sessions().subscribe(Subscribe::new(self.key.clone()))
    }

    /// Copies every closed turn to a new session called `id`.
    ///
    /// # Errors
    ///
    /// `input.invalid_id`, or `session.exists` if the id is taken.
    pub async fn fork(&self, id: impl AsRef<str>) -> Result<Self> {
        self.copy(SessionId::new(id)?, None).await
    }

    /// Copies the turns up to and including `turn`, which must be closed, to a new session called `id`. Turn 0 copies
    /// none.
    ///
    /// The effects of the later turns are not undone. The copy's model is told of them, and repeating one needs approval.
    ///
    /// A fork inherits no lease, key, inbox entry, approval, task or schedule. An unknown call is settled in each
    /// session separately. The fork also remembers, as `SESSION/CALL`, the calls of tasks that were started after its
    /// last turn ended. It does not learn what such a task does later, so cancel the task first.
    ///
    /// # Errors
    ///
    /// Those of [`fork`](Self::fork), and `turn.not_closed`.
    pub async fn fork_at(&self, turn: TurnNumber, id: impl AsRef<str>) -> Result<Self> {
        self.copy(SessionId::new(id)?, Some(turn)).await
    }

    /// Removes it, with its children.
    ///
    /// # Errors
    ///
    /// `turn.busy` while a turn of any of them runs, `session.unknown_calls` while any of them has an unknown call, and
    /// `turn.forbidden` while a turn of a greater role [waits on an approval](Sessions#roles).
    pub async fn remove(&self) -> Result<()> {
        self.remove_with(false).await
    }

    /// As [`remove`](Self::remove), even if that loses the only record of a call whose outcome is unknown. A greater
    /// role's unknown call is `turn.forbidden`.
    pub async fn force_remove(&self) -> Result<()> {
        self.remove_with(true).await
    }

    async fn remove_with(&self, force: bool) -> Result<()> {
        let mut remove = RemoveSession::new(self.key.clone());
        remove.role = self.role();
        remove.force = force;
        self.sessions().remove(remove).await
    }

    pub(crate) fn sessions(&self) -> &dyn Sessions {
        &**self.agent.steps().sessions()
    }

    pub(crate) fn role(&self) -> Role {
        self.principal.role
    }

    /// Starts on whatever waits. If this agent cannot now, the session stays due for a worker.
    pub(crate) fn wake(&self) {
        drop(self.agent.spawn(Job::new(Begin::new(self.key.clone(), Start::Due))));
    }

    fn request(&self, input: Input) -> TurnRequest {
        let mut turn = NewTurn::new(input);
        turn.principal = Some(self.principal.clone());
        turn.settings.context = self.context.clone();
        TurnRequest::new(self.clone(), turn)
    }

    async fn stop(&self, turn: Option<TurnNumber>) -> Result<Option<TurnNumber>> {
        let mut cancel = Cancel::new(self.key.clone());
        cancel.turn = turn;
        cancel.role = self.role();
        self.sessions().cancel(cancel).await.inspect(|cancelled| cancelled.iter().for_each(|_| self.wake()))
    }

    /// The settings of input that begins no turn by itself. It has the handle's context, or else the session's latest.
    pub(crate) async fn input_settings(&self) -> Result<TurnSettings> {
        let mut settings = TurnSettings::default();
        settings.context = self.context.clone();
        self.state().await?.carry_over(&mut settings);
        Ok(settings)
    }

    pub(crate) async fn admit(&self, message: Parts, recipient: &Recipient) -> Result<()> {
        self.agent.steps().admit(self.admission(message, recipient).await?).await
    }

    async fn admission(&self, message: Parts, recipient: &Recipient) -> Result<AdmissionRequest> {
        let mut request = AdmissionRequest::new(self.key.clone(), self.principal.clone(), Input::Message(message));
        request.settings.context = self.context.clone();
        if !self.agent.steps().admissions.is_empty() {
            request.settings.context = self.input_settings().await?.context;
        }
        request.model = recipient.model.clone();
        Ok(request)
    }

    /// The model that will read a message in the inbox, or one that `steers` the last turn, unless that is the usual one.
    async fn reader(&self, steers: bool) -> Result<Option<ModelChoice>> {
        let state = self.state().await?;
        let of_turn = || state.last_turn().filter(|_| steers)?.started.settings.model.model.clone();
        Ok(self.agent.steps().own_model(state.agent()).or_else(of_turn))
    }

    async fn entry(&self, id: Key, mut parts: Parts, steers: bool) -> Result<Deliver> {
        let recipient = self.recipient().await?;
        redact_parts(&recipient.secrets, &mut parts);
        let parts = self.guard_parts(parts).await?;
        let mut request = self.admission(parts.clone(), &recipient).await?;
        if parts.media().next().is_some() {
            request.settings.model.model = self.reader(steers).await?;
        }
        self.agent.steps().admit(request).await?;
        let mut entry = InboxDelivered::new(id, parts, self.principal.clone());
        entry.agent = Some(self.agent.steps().agent());
        entry.grants = self.agent.steps().grants.clone();
        entry.settings.context = self.context.clone();
        entry.settings.needs_owner_model = self.agent.steps().owner_model.is_some();
        Ok(Deliver::new(self.key.clone(), entry))
    }

    async fn copy(&self, id: SessionId, turn: Option<TurnNumber>) -> Result<Self> {
        let mut fork = Fork::new(self.key.clone());
        fork.id = id;
        fork.turn = turn;
        Ok(Self { key: self.sessions().fork(fork).await?.header.key, ..self.clone() })
    }
}
