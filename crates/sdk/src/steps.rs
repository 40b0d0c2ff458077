//! The steps that a turn is made of.

use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::agent::NamedAgents;
use keelwork_core::event::{Origin, TurnStatus};
use keelwork_core::guardrail::Guardrail;
use keelwork_core::hook::{self, Admission, AdmissionRequest, Admit, ChosenModel, OwnerModel};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::sessions::{Begin, Begun, Input, NewTurn, Sessions, Start};
use keelwork_core::tool::ToolRegistry;
use keelwork_core::trace::Capture;
use keelwork_core::turn::{Ending, Outcome, StepLoop, Turn};
use keelwork_core::{Error, Grants, Principal, Queue, Result, SecretSource, SessionKey, catch_panic};
use keelwork_runtime::Running;
use keelwork_support::redaction::{redact, redact_parts};
use keelwork_support::schema::Validator;
use tracing::Instrument;

use crate::owner_model;
use crate::span::{self, TurnSpan};

/// How long work may go on after its turn was told to stop, before it is dropped.
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(2);

/// The steps of a turn, for a host that composes its own. [`run`](Self::run) is the usual composition:
///
/// ```
/// # use keelwork_core::{Result, sessions::{Begin, Begun}};
/// # async fn compose(steps: &keelwork_sdk::Steps, mut begin: Begin) -> Result<()> {
/// steps.prepare(&mut begin).await?;
/// if let Begun::Held(turn) = steps.sessions().begin(begin).await? {
///     let ending = steps.work(&turn).await;
///     turn.end(ending).await?;
/// }
/// # Ok(())
/// # }
/// ```
///
/// They run on the caller's task, so an agent's activity and shutdown know nothing of them.
#[derive(Clone)]
pub struct Steps {
    sessions: Arc<dyn Sessions>,
    tools: Arc<dyn ToolRegistry>,
    pub(crate) step_loop: Option<Arc<dyn StepLoop>>,
    pub(crate) admissions: Vec<Arc<dyn Admission>>,
    /// They join the ports of each turn, where its loop and its gate find them.
    pub(crate) guardrails: Ports,
    pub(crate) secrets: Vec<Arc<dyn SecretSource>>,
    pub(crate) owner_model: Option<Arc<dyn OwnerModel>>,
    pub(crate) grants: Grants,
    pub(crate) graph: Option<Arc<Running>>,
    pub(crate) name: Option<Queue>,
    pub(crate) former_names: Vec<Queue>,
    pub(crate) agents: Option<Arc<NamedAgents>>,
    pub(crate) capture: Option<Arc<dyn Capture>>,
}

impl Steps {
    /// Steps with no graph and no loop, which can run the host's own tool calls.
    pub fn new(sessions: Arc<dyn Sessions>, tools: Arc<dyn ToolRegistry>) -> Self {
        Self {
            sessions,
            grants: tools.grants(),
            tools,
            step_loop: None,
            admissions: Vec::new(),
            guardrails: Ports::new(),
            secrets: Vec::new(),
            owner_model: None,
            graph: None,
            name: None,
            former_names: Vec::new(),
            agents: None,
            capture: None,
        }
    }

    /// Sets the loop that answers messages.
    #[must_use]
    pub fn with_loop(mut self, step_loop: Arc<dyn StepLoop>) -> Self {
        self.step_loop = Some(step_loop);
        self
    }

    /// Has the secrets of `source` redacted from each message before it is stored.
    #[must_use]
    pub fn with_secrets(mut self, source: Arc<dyn SecretSource>) -> Self {
        self.secrets.push(source);
        self
    }

    /// Adds a guardrail.
    #[must_use]
    pub fn with_guardrail(mut self, guardrail: Guardrail) -> Self {
        self.guardrails.insert(Arc::new(guardrail));
        self
    }

    /// Has `hook` give each turn its owner's model.
    #[must_use]
    pub fn with_owner_model(mut self, hook: Arc<dyn OwnerModel>) -> Self {
        self.owner_model = Some(hook);
        self
    }

    /// `text` without the secrets that the agent knows, for a host that keeps or shows text of its own.
    pub fn redact(&self, text: String) -> String {
        redact(&self.secrets, text)
    }

    /// The agent's name.
    pub fn agent(&self) -> Queue {
        self.name.clone().unwrap_or_default()
    }

    /// The sessions.
    pub fn sessions(&self) -> &Arc<dyn Sessions> {
        &self.sessions
    }

    /// The gate.
    pub fn tools(&self) -> &Arc<dyn ToolRegistry> {
        &self.tools
    }

    /// All the steps, in an `invoke_agent` span. `ports` belong to this turn alone. `None` if nothing was due.
    pub async fn run(&self, begin: Begin, ports: &Ports) -> Result<Option<Outcome>> {
        let is_awaited: IsAwaited = Arc::new(|| true);
        self.run_under(begin, ports, None, &is_awaited).await
    }

    pub(crate) async fn run_under(
        &self,
        mut begin: Begin,
        ports: &Ports,
        traceparent: Option<&str>,
        is_awaited: &IsAwaited,
    ) -> Result<Option<Outcome>> {
        let named = self.named_agent_for_span(&begin).await;
        let mut span = TurnSpan::new(&begin, named.as_deref().or(self.name.as_ref().map(Queue::as_str)), traceparent);
        begin.calls_only |= !self.has_loop(ports);
        let for_agents = self.agent_ports(ports, matches!(begin.start, Start::New(_)).then_some(is_awaited));
        let mut ports = ports.clone();
        for_agents.iter().for_each(|added| ports.extend(added));
        let prepared = self.prepare_with(&mut begin, &mut ports).instrument(span.span()).await;
        if let Some(capture) = self.capture.as_ref().filter(|_| ports.get::<dyn Capture>().is_none()) {
            ports.insert(capture.clone());
        }
        let result = match prepared {
            Ok(()) => self.take_and_work(begin, &ports, &mut span, is_awaited).await,
            Err(error) => Err(error),
        };
        span.end(&result);
        result
    }

    /// The named agent that `begin` will go to. A span cannot be renamed once it has started.
    async fn named_agent_for_span(&self, begin: &Begin) -> Option<Arc<str>> {
        if self.agents.is_none() || !keelwork_support::trace::is_on() {
            return None;
        }
        match &begin.start {
            // Its span opens once it holds a turn.
            Start::Due => None,
            Start::New(turn) if turn.settings.agent.is_some() => turn.settings.agent.clone(),
            Start::New(_) | Start::Resume | Start::Follow(_) => {
                self.sessions.state(&begin.session).await.ok()?.agent().cloned()
            }
        }
    }

    /// A turn that suspends on a wait whose answer has already come is taken again at once.
    async fn take_and_work(
        &self,
        mut begin: Begin,
        ports: &Ports,
        span: &mut TurnSpan<'_>,
        is_awaited: &IsAwaited,
    ) -> Result<Option<Outcome>> {
        let is_new = matches!(begin.start, Start::New(_));
        loop {
            let start = std::mem::replace(&mut begin.start, Start::Due);
            let mut asked = begin.clone();
            asked.start = start;
            let turn = match self.sessions.begin(asked).instrument(span.span()).await? {
                Begun::Held(turn) => turn.with_ports(ports),
                Begun::Ended(outcome) => return Ok(Some(*outcome)),
                Begun::Idle => return Ok(None),
            };
            span.hold(&turn);
            // A request for a delegated turn is answered with its root's.
            begin.session.clone_from(&turn.info().session);
            let ended = async {
                let ending = wait_for_provider(self.work(&turn).await, &turn, is_new && is_awaited());
                turn.end(ending).await
            };
            let outcome = ended.instrument(span.span()).await.and_then(unless_outage)?;
            if !outcome.ready.contains(&outcome.turn) || begin.cancellation.is_cancelled() {
                return Ok(Some(outcome));
            }
            begin.start = Start::Follow(outcome.turn);
        }
    }

    /// Names the agent in `begin`. For a new turn it also redacts its message, has the guardrails check it, adds the configured grants, and
    /// refuses what could not be run or is not [admitted](Self::admit),
    /// unless it repeats a key. It stores nothing.
    ///
    /// # Errors
    ///
    /// Those of [`admit`](Self::admit), `input.invalid_schema`, `input.unknown_agent`, and `agent.no_model` for a message with no loop.
    pub async fn prepare(&self, begin: &mut Begin) -> Result<()> {
        self.prepare_with(begin, &mut Ports::new()).await
    }

    /// Adds the compiled output schema to `ports`, so that the loop need not compile it again.
    async fn prepare_with(&self, begin: &mut Begin, ports: &mut Ports) -> Result<()> {
        begin.agent = self.agent();
        begin.former_agents.clone_from(&self.former_names);
        let Start::New(turn) = &mut begin.start else { return Ok(()) };
        self.choose_agent(turn)?;
        let model = self.model_for_new_turn(&begin.session, turn, ports, &begin.cancellation).await;
        if let Input::Message(parts) = &mut turn.input {
            redact_parts(&self.secrets.iter().chain(ports.all()).cloned().collect::<Vec<_>>(), parts);
        }
        if !turn.only_own_grants {
            turn.grants.extend(self.grants.iter().cloned());
        }
        let vetted = async {
            if self.has_guardrails(ports) {
                Box::pin(self.guard_turn(&begin.session, turn, ports)).await?;
            }
            let Err(refusal) = self.vet(&begin.session, turn, model, ports).await else { return Ok(()) };
            let Some(key) = &turn.key else { return Err(refusal) };
            self.sessions.state(&begin.session).await?.keyed_turn(key).map(drop).ok_or(refusal)
        };
        // If the signal has fired, the next step says so.
        begin.cancellation.guard(vetted).await.unwrap_or(Ok(()))
    }

    /// Whether a turn with its own `ports` will have a loop.
    fn has_loop(&self, ports: &Ports) -> bool {
        self.step_loop.is_some()
            || ports.get::<dyn StepLoop>().is_some()
            || self.graph.as_ref().is_some_and(|graph| graph.provides_per_turn::<dyn StepLoop>())
    }

    async fn vet(
        &self,
        session: &SessionKey,
        turn: &NewTurn,
        model: Result<ChosenModel>,
        ports: &mut Ports,
    ) -> Result<()> {
        if matches!(turn.input, Input::Message(_)) && !self.has_loop(ports) {
            return Err(no_loop());
        }
        if !turn.settings.client_tools.is_empty() {
            ports
                .get::<dyn ToolRegistry>()
                .unwrap_or(&self.tools)
                .check_client_tools(&turn.settings.client_tools, ports)?;
        }
        if let Some(tool) = turn.settings.hosted_tools.iter().find(|it| !turn.grants.contains(&it.grant().into())) {
            let message = format!(
                "the hosted tool `{tool}` needs the grant `{}`; give it to the agent or the turn",
                tool.grant()
            );
            return Err(Error::new("hosted.not_granted", message));
        }
        if let Some(schema) = &turn.settings.output_schema {
            ports.insert(Arc::new(Validator::with_formats(schema)?));
        }
        let principal = turn.principal.clone().unwrap_or_else(|| Principal::owner(&session.owner));
        let mut request = AdmissionRequest::new(session.clone(), principal, turn.input.clone());
        request.settings = turn.settings.clone();
        request.model = model?;
        if let Some(model) = self.model_of_named_agent(session, turn).await? {
            request.settings.model.model = Some(model);
        }
        self.admit_with(request, ports).await
    }

    /// Asks each admission hook.
    ///
    /// # Errors
    ///
    /// `turn.refused` if one refuses, and `hook.failed` if one fails. Before that, `file.not_accepted` or
    /// `hosted.unsupported` if the model could not be given the input.
    pub async fn admit(&self, request: AdmissionRequest) -> Result<()> {
        self.admit_with(request, &Ports::new()).await
    }

    async fn admit_with(&self, request: AdmissionRequest, ports: &Ports) -> Result<()> {
        let has_media = matches!(&request.input, Input::Message(parts) if parts.media().next().is_some());
        if (has_media || !request.settings.hosted_tools.is_empty())
            && let Some(step_loop) = ports.get::<dyn StepLoop>().or(self.step_loop.as_ref())
        {
            step_loop.check(&request, ports)?;
        }
        let own: Vec<_> = ports.all::<dyn Admission>().collect();
        for admission in self.admissions.iter().chain(own) {
            match hook::attempt("admission", async { admission.admit(request.clone()).await }).await? {
                Admit::Allow => {}
                Admit::Refuse(reason) => return Err(Error::new("turn.refused", reason)),
            }
        }
        Ok(())
    }

    /// Works on a held turn, with its turn-scoped plugins active, until it has an ending. A panic fails the turn.
    pub async fn work(&self, turn: &Turn) -> Ending {
        let guarded = self.guardrails.contains(Guardrail::NAME).then(|| turn.clone().with_ports(&self.guardrails));
        let turn = guarded.as_ref().unwrap_or(turn);
        let overdue = async {
            let reason = turn.info().cancellation.cancelled().await;
            tokio::time::sleep(STOP_GRACE).await;
            reason
        };
        tokio::select! {
            biased;
            ending = catch_panic(self.work_for_owner(turn)) => {
                ending.unwrap_or_else(|| Err(Error::panicked("turn.panicked", "the model or another plugin"))).into()
            }
            reason = overdue => Ending::Cancelled(reason),
        }
    }

    pub(crate) async fn work_in_scope(&self, turn: &Turn) -> Result<Ending> {
        let Some(graph) = self.graph.as_ref().filter(|graph| graph.has_turn_plugins()) else {
            return self.answer(turn).await;
        };
        let scope = Box::pin(graph.enter(turn)).await?;
        let ending = self.answer(&turn.clone().with_ports(scope.ports())).await;
        if let Err(error) = scope.stop().await {
            tracing::warn!(%error, "a turn-scoped plugin did not stop cleanly");
        }
        ending
    }

    /// Whether `turn` goes on with a conversation, and not only with the host's own call or a pending one.
    pub(crate) fn needs_model(turn: &Turn) -> bool {
        let is_overtaken = turn.with_state(|state| state.open_turn().is_some_and(|open| open.is_overtaken));
        turn.info().started.origin != Origin::Host && !is_overtaken
    }

    async fn answer(&self, turn: &Turn) -> Result<Ending> {
        if Self::needs_model(turn) {
            let step_loop = turn.ports().get::<dyn StepLoop>().or(self.step_loop.as_ref()).ok_or_else(no_loop)?;
            owner_model::check_loop(&**step_loop, turn)?;
            let ending = step_loop.run(turn).await;
            span::record_exchange(turn, &ending);
            return ending;
        }
        let tools = turn.ports().get::<dyn ToolRegistry>().unwrap_or(&self.tools);
        tools.reconcile_all(turn).await?;
        Ok(tools.run(turn).await?.ending().unwrap_or(Ending::Completed))
    }
}

/// Whether a turn's caller is still there. It is asked when the answer matters, since a caller can leave at any time.
pub(crate) type IsAwaited = Arc<dyn Fn() -> bool + Send + Sync>;

/// A turn whose provider is away fails only if its first caller is there to hear of it, and may then try again. Once a
/// turn has begun to wait, a caller who looks in on it does not make it fail.
fn wait_for_provider(ending: Ending, turn: &Turn, is_awaited: bool) -> Ending {
    let has_waited = || turn.with_state(|state| state.open_turn().is_some_and(|open| open.failing_since.is_some()));
    match ending {
        Ending::Failed(error) if error.is_provider_away() && (!is_awaited || has_waited()) => {
            Ending::ProviderAway(error)
        }
        ending => ending,
    }
}

/// A turn that an outage interrupted is reported as a store's own outage is: by the retryable error.
fn unless_outage(outcome: Outcome) -> Result<Outcome> {
    match &outcome.error {
        Some(error) if outcome.status == TurnStatus::Interrupted && error.is_outage() => Err(error.clone()),
        _ => Ok(outcome),
    }
}

fn no_loop() -> Error {
    Error::new(
        "agent.no_model",
        "this agent has no loop and model, so it can only call tools; add them to answer messages",
    )
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Steps").field("grants", &self.grants).finish_non_exhaustive()
    }
}
