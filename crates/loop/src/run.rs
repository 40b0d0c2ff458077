//! The `StepLoop` port: does what [`decide`] says, until there is an ending.

use std::{fmt, pin::pin, sync::Arc};

use keelwork_core::budget::{Budget, Meter, Unmetered};
use keelwork_core::event::EventBody;
use keelwork_core::hook::{self, Today};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::tool::{Batch, ToolRegistry};
use keelwork_core::turn::{Ending, StepLoop, Turn};
use keelwork_core::{Error, Result, SecretSource, async_trait, memory::Memory, model::Model};
use keelwork_support::redaction::redact;
use tracing::{Instrument, Span};

use crate::decide::{self, Next, say};
use crate::tally::{Tally, note};
use crate::{LoopOptions, date, output, refused};

/// What a turn's hooks have the model told.
struct Prompt {
    system: Arc<str>,
    /// Today's date, if the system prompt has an earlier one.
    date_note: Option<String>,
}

impl Prompt {
    fn add(&mut self, section: String) {
        self.system = if self.system.is_empty() { section } else { format!("{}\n\n{section}", self.system) }.into();
    }
}

/// The standard [`StepLoop`]. A turn's own [`Model`], [`ToolRegistry`], [`Memory`] or [`Budget`] is used in place of
/// the loop's.
///
/// # Replies that are no answer
///
/// A turn is `completed` only if the model answered. `outcome.reply` holds the model's last reply in every case.
///
/// | The reply | What happens | Error in the end |
/// | --- | --- | --- |
/// | Is empty, or only reasoning | The model is asked again, twice in a row at most (`loop.output_retries`) | `output.empty` |
/// | Has a tool call written as text, such as `<tool_call>{..}` | The same. The text is never run, and an example in a code block after a sentence is left alone | `output.call_as_text` |
/// | Is sent back by a `completion` hook | The model goes on, five times in a turn at most (`loop.completion_retries`) | `output.not_accepted` |
/// | Was refused by the model or by a filter | The turn fails at once, and resuming it asks no model | `output.refused` |
/// | Was paused by the provider | It is sent back unchanged, and the model goes on in a further step | |
///
/// Resuming after one of the first three gives the model all its tries again.
///
/// # After a refusal
///
/// A provider that has refused a conversation (`output.refused` or `model.blocked`) refuses it again. So the next turn
/// first replaces the messages that the model had not answered with a short note: the user's message, or the latest
/// tool results. The model still sees which tools were called and how each call ended.
///
/// If that turn is refused too, the next one also replaces the model's last reply. After further refusals the last two
/// answered turns go, then four and so on, until the provider accepts the conversation. `outcome.warnings` says how
/// many messages were left out. `history()` shows the notes, and `events()` keeps the originals. To go on from before a
/// refusal with nothing left out, fork the session there.
///
/// # Typed output
///
/// The model is told the schema in words, and may call tools before it answers. The loop then validates the reply:
///
/// 1. It takes the JSON from the reply or from its one code block, and never from reasoning such as
///    `<think>..</think>`. A code block that is followed by a different answer counts as a draft.
/// 2. It checks the schema, `format` included. A near miss whose meaning is certain, such as `"5"` for a number, is
///    repaired.
/// 3. It reads the value as your type, and runs your checks.
///
/// Once the turn has completed, `outcome.reply` is the JSON alone. While a long reply streams, it gives a new partial
/// value each time that it has grown by a 64th, and a slow reader gets only the latest. A number appears once it has
/// ended. `model.retry` voids partial values and `tool.delta` text.
#[derive(Clone)]
pub struct Loop {
    pub(crate) model: Arc<dyn Model>,
    tools: Arc<dyn ToolRegistry>,
    pub(crate) memory: Option<Arc<dyn Memory>>,
    pub(crate) budget: Option<Arc<dyn Budget>>,
    system: Arc<str>,
    pub(crate) options: LoopOptions,
    hooks: Ports,
}

impl Loop {
    /// A loop with the default options and no hooks.
    pub fn new(model: Arc<dyn Model>, tools: Arc<dyn ToolRegistry>) -> Self {
        Self::with_options(model, tools, LoopOptions::default())
    }

    /// A loop with these options.
    pub fn with_options(model: Arc<dyn Model>, tools: Arc<dyn ToolRegistry>, options: LoopOptions) -> Self {
        let system = options.system.as_str().into();
        Self { model, tools, memory: None, budget: None, system, options, hooks: Ports::new() }
    }

    /// Has `memory` fit each request. Without one, the whole history is sent.
    #[must_use]
    pub fn with_memory(self, memory: Arc<dyn Memory>) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// Holds turns to `budget`. Without one, a turn that asks for a cap fails with `budget.missing`.
    #[must_use]
    pub fn with_budget(self, budget: Arc<dyn Budget>) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Adds the [prompt, date, step, output and completion hooks](keelwork_core::hook) in `hooks`, and the
    /// [`SecretSource`]s to redact from the system prompt.
    #[must_use]
    pub fn with_hooks(mut self, hooks: &Ports) -> Self {
        self.hooks.extend(hooks);
        self
    }

    /// The agent's hooks for `P`, then the turn's.
    pub(crate) fn hooks<P: Port + ?Sized>(&self, turn: &Turn) -> Vec<Arc<P>> {
        self.hooks.all::<P>().chain(turn.ports().all::<P>()).cloned().collect()
    }

    pub(crate) fn tools<'a>(&'a self, turn: &'a Turn) -> &'a dyn ToolRegistry {
        &**turn.ports().get().unwrap_or(&self.tools)
    }

    async fn prompt(&self, turn: &Turn) -> Result<Prompt> {
        let system = turn.named_agent()?.map_or_else(|| self.system.clone(), |(_, spec)| spec.system.as_str().into());
        let mut prompt = Prompt { system, date_note: None };
        for section in self.sections(turn).await? {
            prompt.add(section);
        }
        if let Some(hook) = turn.ports().get::<dyn Today>().or(self.hooks.get()) {
            let today = hook::attempt("today", async { hook.date(turn.info().clone()).await }).await?;
            let line = turn.with_state(|state| {
                let line = date::line(&state.configured().system, today.trim());
                let first_message = state.last_turn().map_or(0, |turn| turn.first_message);
                prompt.date_note = date::note(&line, today.trim(), &state.history()[first_message..]);
                line
            });
            prompt.add(line);
        }
        let redacted = self.redact(turn, prompt.system.to_string());
        if redacted != *prompt.system {
            prompt.system = redacted.into();
        }
        Ok(prompt)
    }

    pub(crate) fn redact(&self, turn: &Turn, text: String) -> String {
        redact(&self.hooks::<dyn SecretSource>(turn), text)
    }

    async fn work(&self, turn: &Turn, meter: &dyn Meter) -> Result<Ending> {
        let cancellation = &turn.info().cancellation;
        let mut tally = Tally::default();
        let validator = output::validator(turn)?;
        let mut agent = turn.named_agent()?;
        let mut prompt = match cancellation.guard(self.prompt(turn)).await {
            Ok(prompt) => prompt?,
            Err(reason) => return Ok(Ending::Cancelled(reason)),
        };
        let refused = turn.with_state(|state| refused::omission(state, turn.info().number));
        if let Some(refused) = refused {
            turn.append(EventBody::MessagesOmitted(refused))?;
        }
        let mut is_new_try = turn.with_state(|state| state.last_turn().is_some_and(|turn| turn.failures > 0));
        self.tools(turn).reconcile_all(turn).await?;
        // A step is a reply and the calls that it makes.
        let mut span = Span::none();
        loop {
            let before = std::mem::replace(&mut agent, turn.named_agent()?);
            if before.map(|(name, _)| name) != agent.map(|(name, _)| name) {
                prompt = match cancellation.guard(Box::pin(self.prompt(turn))).await {
                    Ok(prompt) => prompt?,
                    Err(reason) => return Ok(Ending::Cancelled(reason)),
                };
            }
            let max_steps = agent.and_then(|(_, spec)| spec.max_steps).unwrap_or(self.options.max_steps);
            let next = turn.with_state(|state| {
                Some(decide::next(state, state.last_turn()?, &mut tally, &self.options, max_steps))
            });
            let next = next.ok_or_else(|| Error::new("turn.ended", "the turn has already ended"))?;
            // The gate minds the signal itself, since a call with effects must be recorded however it ends.
            let ending = match next {
                Next::RunTools => Ok(self.tools(turn).run(turn).instrument(span.clone()).await.map(Batch::ending)),
                Next::Stop(limit) => Ok(Ok(Some(Ending::Partial(limit)))),
                Next::Say(message) => {
                    cancellation.guard(async { turn.append(EventBody::UserMessage(message)).map(|()| None) }).await
                }
                Next::AskModel { step } => {
                    if let Some(text) = prompt.date_note.take() {
                        turn.append(say(note::DATE, text))?;
                    }
                    span = tracing::info_span!(keelwork_support::trace::name::STEP, keelwork.step = i64::from(step));
                    let correcting = tally.is_correcting_form;
                    // The future is large. Pinned here, it is not moved into each of its wrappers.
                    let asking = pin!(self.step(turn, meter, step, &prompt.system, correcting));
                    cancellation.guard(asking.instrument(span.clone())).await
                }
                Next::Judge(reply) => {
                    cancellation.guard(self.judge(turn, reply, validator.as_deref(), &tally, is_new_try)).await
                }
            };
            is_new_try = false;
            if let Some(ending) = ending.unwrap_or_else(|reason| Ok(Some(Ending::Cancelled(reason))))? {
                return Ok(ending);
            }
        }
    }
}

#[async_trait]
impl StepLoop for Loop {
    async fn run(&self, turn: &Turn) -> Result<Ending> {
        let meter = match turn.ports().get::<dyn Budget>().or(self.budget.as_ref()) {
            Some(budget) => budget.meter(turn),
            None => Box::new(Unmetered::new(turn)),
        };
        meter.run(Box::pin(self.work(turn, &*meter))).await
    }

    fn check(&self, request: &hook::AdmissionRequest, ports: &Ports) -> Result<()> {
        self.check_input(request, ports)
    }

    fn uses_owner_model(&self) -> bool {
        true
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loop").field("options", &self.options).field("hooks", &self.hooks).finish_non_exhaustive()
    }
}
