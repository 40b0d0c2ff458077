//! A turn that is asked for and not yet running.

use std::{fmt::Display, sync::Arc, time::Duration};

use keelwork_core::hosted::HostedTool;
use keelwork_core::message::{Image, Media, Part};
use keelwork_core::model::{Effort, ModelChoice, ProviderOptions, ToolChoice};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::sessions::{Begin, Input, NewTurn, Start};
use keelwork_core::tool::ClientTool;
use keelwork_core::turn::{Outcome, TurnContext};
use keelwork_core::{BoxFuture, Error, Grant, Key, Result, Usd, json};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Session, TurnHandle, TurnStream, agent::Job, output, span, waits::EndOfWait};

/// A new turn. Await it, or use [`stream`](Self::stream), [`spawn`](Self::spawn) or [`output`](Self::output).
///
/// Awaiting gives the [`Outcome`], or the error if the turn failed or could not begin. Dropping that future cancels
/// the turn cleanly, unless it is [detached](Self::detached).
#[derive(Debug)]
#[must_use = "a turn does nothing until it is awaited, streamed or spawned"]
pub struct TurnRequest {
    session: Session,
    pub(crate) turn: NewTurn,
    /// It is a redo that keeps the withdrawn turn's message.
    pub(crate) resends_message: bool,
    ports: Ports,
    traceparent: Option<Box<str>>,
    is_detached: bool,
    fault: Option<Error>,
}

impl TurnRequest {
    pub(crate) fn new(session: Session, turn: NewTurn) -> Self {
        Self {
            session,
            turn,
            resends_message: false,
            ports: Ports::new(),
            traceparent: None,
            is_detached: false,
            fault: None,
        }
    }

    /// Makes a repeat harmless: it waits for the first, continues it, or gives its stored outcome. If the first is
    /// the last turn and failed with a retryable error, it is tried again. The same key with
    /// other input is `turn.key_conflict`.
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        match Key::new(key) {
            Ok(key) => self.turn.key = Some(key),
            Err(error) => self.fault = Some(error),
        }
        self
    }

    /// Adds text to the message. In a [redo](Session::redo) it takes the place of the text that the message had.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.part(Part::text(text))
    }

    /// Lets a [redo](Session::redo) withdraw turns whose calls are pending or unknown. The pending ones are given up, and
    /// the unknown ones stay unknown.
    pub fn force(mut self) -> Self {
        if let Some(redo) = &mut self.turn.redo {
            redo.force = true;
        }
        self
    }

    /// Adds an image to the message.
    pub fn image(self, image: Image) -> Self {
        self.file(image.into())
    }

    /// Adds an image, a PDF, a text file or a recording to the message. If the model does not take its kind, the turn is
    /// refused with `file.not_accepted` and nothing is stored.
    ///
    /// A message with more tokens or bytes than fit in one request is `turn.refused`. A request holds 14 MiB of media
    /// for `bedrock`, 22 MiB for `anthropic`, and 32 MiB for the other protocols. A file's bytes are stored once for
    /// each owner.
    ///
    /// # When the model does not see a file
    ///
    /// The model is given a line that names the file, and the journal keeps it. The warning is `omitted.images` or
    /// `omitted.files`.
    ///
    /// | Cause | What is replaced | Reported by |
    /// | --- | --- | --- |
    /// | A tool returned a kind that the model does not take, or the session moved to such a model | Those files, for that model only | A warning |
    /// | The provider says that the model takes no such document or recording, or refuses one that was answered before | Those of that kind, in that request only | A warning |
    /// | The provider says that a new file, or an image, is unusable | The files sent since the last reply. If it still refuses, all the others | A warning |
    /// | The provider says that they are too many or too large | The older half of those already answered, until it accepts. New ones go last | A warning |
    /// | The conversation is over the model's limit in tokens, or in bytes of media | The oldest messages, as memory decides. `recall` brings a file back | `memory.compacted` |
    ///
    /// Memory counts a file even for a model that is only given its line. A fallback model is not asked about a message
    /// whose file it does not take.
    pub fn file(self, file: Media) -> Self {
        self.part(Part::Media(file))
    }

    /// Adds text, which may be [untrusted](Part::untrusted), or a file to the message.
    pub fn part(mut self, part: Part) -> Self {
        match &mut self.turn.input {
            Input::Message(parts) => *parts = parts.iter().cloned().chain([part]).collect(),
            Input::Call(_) => {
                self.fault = Some(Error::new(
                    "input.invalid_part",
                    "text and files cannot be added to a direct tool call; send them in a message",
                ))
            }
        }
        self
    }

    /// Stores a small value of yours with the turn, such as its tenant and locale, for tools and hooks to read. It passes
    /// to the tasks and schedules that the turn starts. The model is not shown it.
    ///
    /// The turn is refused with the errors of [`TurnContext::new`].
    ///
    /// Give each field that you add later a default. A context that is missing or does not fit is
    /// `input.invalid_context`, so read an `Option<T>` if a turn may have none.
    ///
    /// | Where | Read it with |
    /// | --- | --- |
    /// | A tool, and its `reconcile` | `call.turn_context::<T>()` |
    /// | A durable tool | `flow.context().turn_context::<T>()` |
    /// | A hook that is given the turn | `turn.context::<T>()` |
    /// | The `admission` hook | `request.settings.context.get::<T>()` |
    ///
    /// | Work | Its context |
    /// | --- | --- |
    /// | A turn, or your own call of a tool | `.context(value)`, or that of a handle from `session.with_context(value)` |
    /// | A message that is delivered, or that steers and gets a turn of its own | The handle's, or else the session's latest |
    /// | A task or a schedule that the model starts | That of the turn that starts it |
    /// | A task or a schedule that you start | `Work::context`, or else the session's latest at that time |
    /// | The reply to a task's result, or to a pending call's | The task's, or the call's |
    pub fn context(mut self, context: impl Serialize) -> Self {
        match TurnContext::new(context) {
            Ok(context) => self.turn.settings.context = context,
            Err(error) => self.fault = Some(error),
        }
        self
    }

    /// Gives this turn `grant`, beside the agent's.
    pub fn grant(mut self, grant: impl Into<Grant>) -> Self {
        self.turn.grants.insert(grant.into());
        self
    }

    /// Offers a tool that runs in the caller's program. A call of it suspends the turn with a `client` wait, whose
    /// [answer](Session::answer) is the result. That is untrusted content. The name of another tool is `tool.invalid`.
    pub fn client_tool(mut self, tool: ClientTool) -> Self {
        self.turn.settings.client_tools.push(tool);
        self
    }

    /// Lets the provider run `tool` in this turn, beside those of `loop.hosted_tools`. What it brings back is untrusted
    /// content. The turn is refused with `hosted.not_granted` unless it has the tool's [grant](HostedTool::grant), and
    /// with `hosted.unsupported` if its model has no such tool.
    ///
    /// # Providers
    ///
    /// | Protocol | Search | Code | Fees that are counted |
    /// | --- | --- | --- | --- |
    /// | `anthropic` | Yes | Yes | $0.01 a search. A container's hours are not counted, since no reply reports them |
    /// | `openai-responses` | Yes. `max_uses` is not sent beside code execution | Yes | $0.01 a search, and $0.03 a container |
    /// | `gemini` | Yes, without `max_uses`. `allowed_domains` is refused | Yes | $0.014 a query on Gemini 3, and $0.035 a reply that searched on older models |
    ///
    /// Any other protocol is unsupported, as is a Gemini before version 3 that also has tools of yours. Vertex and
    /// Azure are asked as their protocol is, and may refuse a tool that they do not offer. A cap on money sets aside
    /// the fees for `max_uses` searches and one container before each request. `usage` counts `web_searches` and
    /// `containers`.
    ///
    /// # Safety
    ///
    /// A guest's turn is never offered a hosted tool. The mark of untrusted content applies from the calls in the same
    /// reply on. It also applies to a model that searches by itself, with `search`, `compound`, `sonar` or `online` in
    /// its id. A request that is retried, or sent again after a crash, searches and runs its code again.
    ///
    /// # Results
    ///
    /// A citation has a `url`, which is always `http` or `https`, and the `span` of the reply that it supports, in
    /// bytes of UTF-8. Its `title` and `quote` are a stranger's text. Gemini's `suggestions` are HTML; show them only
    /// in a sandboxed frame.
    ///
    /// The provider's own blocks are stored, and go back to it unchanged. Another provider gets only the reply's text.
    /// Files that code leaves in a container are not downloaded.
    pub fn hosted_tool(mut self, tool: HostedTool) -> Self {
        self.turn.settings.hosted_tools.push(tool);
        self
    }

    /// Gives the turn, and the later ones, to the [named agent](crate::NamedAgent) of this name. The root agent's own name
    /// takes the conversation back. Any other is `input.unknown_agent`.
    pub fn agent(mut self, name: impl AsRef<str>) -> Self {
        self.turn.settings.agent = Some(name.as_ref().into());
        self
    }

    /// Makes only these tools active.
    pub fn only_tools<T: Into<String>>(mut self, tools: impl IntoIterator<Item = T>) -> Self {
        self.turn.settings.tools = Some(tools.into_iter().map(Into::into).collect());
        self
    }

    /// Chooses the model: `general`, `code`, `fast` or `provider:id`.
    pub fn model(mut self, model: impl Into<ModelChoice>) -> Self {
        self.turn.settings.model.model = Some(model.into());
        self
    }

    /// Sets how hard the model reasons.
    pub fn effort(mut self, effort: Effort) -> Self {
        self.turn.settings.model.effort = Some(effort);
        self
    }

    /// Sets the sampling temperature.
    pub fn temperature(mut self, temperature: f64) -> Self {
        if !(temperature.is_finite() && temperature >= 0.0) {
            self.fault = Some(Error::new(
                "input.invalid_setting",
                format!("the temperature {temperature} is not valid; use 0 or more"),
            ));
        }
        self.turn.settings.model.temperature = Some(temperature);
        self
    }

    /// Sets the most tokens in each reply.
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.turn.settings.model.max_output_tokens = Some(tokens);
        self
    }

    /// Forces or forbids tool calls. Forcing holds for the first step only.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.turn.settings.model.tool_choice = Some(choice);
        self
    }

    /// Asks the provider for more than the usual settings, such as a service tier or a field of its own. Each option
    /// that is set takes precedence over the model's. A header that may hold a secret, or a field that the protocol
    /// writes, is `input.invalid_setting`.
    ///
    /// - A turn's `body` and `headers` do not go to a fallback model of another provider. `body` cannot set the model,
    ///   the conversation, the tools, the output limit or a web search, since grants and caps rely on those.
    /// - Without `identify_owner`, a provider is told nothing of the owner.
    /// - A long cache lasts an hour for Claude, 12 hours for GPT-5.6 and later over `openai-responses`, and 24 hours
    ///   for other GPT routes.
    /// - With `strict_tools`, a schema that has no strict form is sent as usual.
    /// - The table has no prices for tiers. `priority` is counted at twice the list price, except over `anthropic`, and
    ///   `flex` at the list price. A write to Claude's long cache is counted at twice the input price. A configured
    ///   price is taken to cover the model's own options.
    pub fn provider_options(mut self, options: ProviderOptions) -> Self {
        if let Err(fault) = keelwork_support::options::check(&options) {
            self.fault = Some(Error::new("input.invalid_setting", fault));
        }
        self.turn.settings.model.options = Some(Arc::new(options));
        self
    }

    /// Sets the most model replies.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.turn.settings.max_steps = Some(steps);
        self
    }

    /// Caps what the turn's model calls may cost. A call that could pass the cap is not made, and the turn is partial.
    /// A model with no price fails the turn with `budget.unpriced`.
    pub fn max_cost(mut self, cost: Usd) -> Self {
        self.turn.settings.max_cost_usd = Some(cost);
        self
    }

    /// Caps the prompt tokens of all the turn's model calls together.
    pub fn max_prompt_tokens(mut self, tokens: u64) -> Self {
        self.turn.settings.max_prompt_tokens = Some(tokens);
        self
    }

    /// Caps how long the turn works. Time spent in a wait does not count.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.turn.settings.max_time_ms = Some(time.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Requires the reply to be JSON that fits `schema`. Read it with [`Outcome::output`].
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.turn.settings.output_schema = Some(Arc::new(schema));
        self
    }

    /// Gives this turn a service of its own: a model in place of the agent's, or one more tool, tool source
    /// or hook. Skills belong to the agent alone.
    ///
    /// Unlike the other choices it cannot be stored, so it must be [given again](Continuation::with) on resume, and a
    /// worker resumes without it. A rule that must always hold belongs on the agent.
    pub fn with<P: Port + ?Sized>(mut self, service: Arc<P>) -> Self {
        self.ports.insert(service);
        self
    }

    /// Exports the turn's span under this W3C `traceparent` header, in place of the caller's span. A header that is
    /// not valid is ignored.
    pub fn traceparent(mut self, header: impl AsRef<str>) -> Self {
        self.traceparent = span::traceparent(header.as_ref());
        self
    }

    /// Lets the turn, once started, run on if its future, stream or handle is dropped. Use it where the waiting can be
    /// cut short, as an HTTP handler's is when its client disconnects.
    pub fn detached(mut self) -> Self {
        self.is_detached = true;
        self
    }

    /// Runs the turn, tools and all, and returns its reply as a `T`.
    ///
    /// # Errors
    ///
    /// A reply that does not fit the schema of `T`, or that `T` cannot be read from, goes back to the model twice
    /// before the turn fails with `output.invalid`. A turn that is suspended or partial is `output.incomplete`; to handle those, use
    /// [`output_as`](Self::output_as).
    pub async fn output<T: DeserializeOwned + JsonSchema>(self) -> Result<T> {
        self.output_as::<T>().await?.output()
    }

    /// Requires the reply to be a `T`. Read it with [`Outcome::output`].
    ///
    /// Only the schema of `T` is stored, so [name the type again](Continuation::output_as) on resume.
    pub fn output_as<T: DeserializeOwned + JsonSchema>(self) -> Self {
        self.output_schema(json::schema_for::<T>()).with(output::readable_as::<T>())
    }

    /// Requires the reply to be a `T` that passes `check`. Its error goes back to the model, within
    /// `loop.output_retries`. For a check that awaits, give an [`OutputCheck`](keelwork_core::hook::OutputCheck) to
    /// [`with`](Self::with).
    ///
    /// The check is not stored, so [give it again](Continuation::check_output) on resume.
    pub fn check_output<T, E>(mut self, check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + JsonSchema + 'static,
        E: Display,
    {
        self.turn.settings.output_schema.get_or_insert_with(|| Arc::new(json::schema_for::<T>()));
        self.with(output::passing(check))
    }

    /// Starts the turn.
    pub fn spawn(self) -> TurnHandle {
        self.into_continuation().spawn()
    }

    /// Starts the turn, and gives its events.
    pub fn stream(self) -> TurnStream {
        self.into_continuation().stream()
    }

    fn into_continuation(self) -> Continuation {
        let Self { session, turn, resends_message, ports, traceparent, is_detached, fault } = self;
        Continuation {
            session,
            start: turn.into(),
            resends_message,
            first: fault.map_or(Ok(None), Err),
            ports,
            traceparent,
            is_detached,
        }
    }
}

impl IntoFuture for TurnRequest {
    type Output = Result<Outcome>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.into_continuation().into_future()
    }
}

/// More work on a turn that has begun, with the settings and grants that it began with. It is run as a
/// [`TurnRequest`] is.
#[derive(Debug)]
#[must_use = "nothing is decided or resumed until this is awaited, streamed or spawned"]
pub struct Continuation {
    session: Session,
    start: Start,
    resends_message: bool,
    /// What to store first, or why nothing can be done.
    first: Result<Option<Box<EndOfWait>>>,
    ports: Ports,
    traceparent: Option<Box<str>>,
    is_detached: bool,
}

impl Continuation {
    pub(crate) fn new(session: Session, start: Start, first: Result<Option<Box<EndOfWait>>>) -> Self {
        Self {
            session,
            start,
            resends_message: false,
            first,
            ports: Ports::new(),
            traceparent: None,
            is_detached: false,
        }
    }

    /// See [`TurnRequest::with`].
    pub fn with<P: Port + ?Sized>(mut self, service: Arc<P>) -> Self {
        self.ports.insert(service);
        self
    }

    /// See [`TurnRequest::output_as`]. The turn keeps the schema that it began with.
    pub fn output_as<T: DeserializeOwned>(self) -> Self {
        self.with(output::readable_as::<T>())
    }

    /// See [`TurnRequest::check_output`].
    pub fn check_output<T, E>(self, check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + 'static,
        E: Display,
    {
        self.with(output::passing(check))
    }

    /// See [`TurnRequest::traceparent`].
    pub fn traceparent(mut self, header: impl AsRef<str>) -> Self {
        self.traceparent = span::traceparent(header.as_ref());
        self
    }

    /// See [`TurnRequest::detached`].
    pub fn detached(mut self) -> Self {
        self.is_detached = true;
        self
    }

    /// Starts the work.
    pub fn spawn(self) -> TurnHandle {
        let (is_detached, (session, job)) = (self.is_detached, self.into_job());
        TurnHandle::start(&session, job, is_detached)
    }

    /// Starts the work, and gives its events.
    pub fn stream(self) -> TurnStream {
        let (is_detached, (session, job)) = (self.is_detached, self.into_job());
        TurnStream::start(&session, job, is_detached)
    }

    fn into_job(self) -> (Session, Result<Job>) {
        let Self { session, start, resends_message, first, ports, traceparent, .. } = self;
        let mut begin = Begin::new(session.key().clone(), start);
        begin.role = session.role();
        let job = first.map(|first| {
            let first = first.map(|end| Box::new((session.clone(), *end)));
            Job { first, resends_message, ports, traceparent, has_caller: true, ..Job::new(begin) }
        });
        (session, job)
    }
}

impl IntoFuture for Continuation {
    type Output = Result<Outcome>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.spawn().outcome().await?.into_result() })
    }
}
