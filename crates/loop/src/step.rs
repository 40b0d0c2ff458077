//! One model step: build the request, send it, and record the reply.

use std::{collections::HashSet, sync::Arc, time::Duration};

use keelwork_core::budget::{Meter, Metered, ModelCall};
use keelwork_core::event::{EventBody, ImagesOmitted, Purpose, RequestConfigured, StepStarted};
use keelwork_core::hook::{self, PrepareStep, StepRequest};
use keelwork_core::memory::{Fit, Memory};
use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::model::{Model, ModelChoice, ModelErrorKind, ModelRequest, ModelRetry, ToolChoice};
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{BlobId, CallId, Error, Queue, Result, state::SessionState};
use keelwork_support::owner_model::ModelChooser;
use tracing::{Instrument, field::Empty};

use crate::check::named_profile;
use crate::media::Omission;
use crate::relay::{Relay, fresh_call_id};
use crate::{Loop, guarded, media, owner_model, traced::Traced};

impl Loop {
    /// Gives an ending if a cap was met. `correcting` says that the model has already answered, in the wrong form.
    pub(crate) async fn step(
        &self,
        turn: &Turn,
        meter: &dyn Meter,
        step: u32,
        system: &Arc<str>,
        correcting: bool,
    ) -> Result<Option<Ending>> {
        let mut outline = self.outline(turn, step, system, correcting).await?;
        let owners = match turn.ports().get::<ModelChooser>() {
            Some(chooser) => {
                let root = || Ok(turn.info().started.agent.clone().unwrap_or_default());
                let agent = turn.named_agent()?.map_or_else(root, |(name, _)| Queue::new(name))?;
                Box::pin(owner_model::choose(chooser, turn, agent, &*self.model, &mut outline.settings)).await?
            }
            None => None,
        };
        let turns_own = owners.as_ref().or(turn.ports().get::<dyn Model>());
        let model = turns_own.unwrap_or(&self.model);
        if !outline.hosted_tools.is_empty() {
            let (name, profile) = named_profile(&**model, &outline.settings);
            profile.hosted.check(&name, &outline.hosted_tools)?;
        }
        let summary_model = turns_own.or_else(|| self.memory(turn)?.summary_model()).unwrap_or(model);
        let traced = Traced::of(model, turn);
        let traced_summary = Traced::of(summary_model, turn);
        let mut fit = Fit::new(turn, traced.as_deref().unwrap_or(&**model), meter);
        fit.summary_model = traced_summary.as_deref().unwrap_or(&**summary_model);
        let (call, media_sent) = self.call(fit, outline.clone()).await?;
        turn.emit(EventBody::StepStarted(StepStarted::new(step)));
        let answer = match generate(turn, meter, call).await {
            Err(error) if is(&error, ModelErrorKind::ContextOverflow) && self.memory(turn).is_some() => {
                Box::pin(self.ask_with_less(fit, outline.clone(), error)).await
            }
            answer => answer,
        };
        let answer = match answer {
            Err(error) if is(&error, ModelErrorKind::ImageRejected) => {
                match turn.with_state(|state| media::omission(state.history(), &media_sent, &error)).ok_or(error)? {
                    Omission::Stored(omitted) => return turn.append(EventBody::ImagesOmitted(omitted)).map(|()| None),
                    Omission::Once(omitted) => Box::pin(self.ask_without(fit, outline, omitted)).await?,
                }
            }
            answer => answer?,
        };
        let (reply, limit) = match answer {
            Metered::Reply(reply) => (reply, None),
            Metered::Cut(reply, limit) => (reply, Some(limit)),
            Metered::Stopped(limit) => return Ok(Some(Ending::Partial(limit))),
        };
        let reply = turn.with_state(|state| with_distinct_ids(reply, state));
        turn.append(EventBody::AssistantMessage(reply)).map(|()| limit.map(Ending::Partial))
    }

    /// The one further try after the provider's `overflow`, which stands if the request cannot be made smaller.
    async fn ask_with_less(&self, mut fit: Fit<'_>, outline: ModelRequest, overflow: Error) -> Result<Metered> {
        fit.overflowed = true;
        let (call, _) = match self.call(fit, outline).await {
            Err(error) if is(&error, ModelErrorKind::ContextOverflow) => return Err(overflow),
            call => call?,
        };
        fit.turn.emit(EventBody::ModelRetry(ModelRetry::new(1, overflow, Duration::ZERO)));
        generate(fit.turn, fit.meter, call).await
    }

    /// The one further try with labels in place of the `omitted` files. The history keeps them.
    async fn ask_without(&self, fit: Fit<'_>, outline: ModelRequest, mut omitted: ImagesOmitted) -> Result<Metered> {
        let (mut call, _) = self.call(fit, outline).await?;
        // Memory may have moved the messages.
        omitted.before = None;
        call.request.messages = call.request.messages.without_media(&omitted);
        fit.turn.emit(EventBody::ModelRetry(ModelRetry::new(1, omitted.error.clone(), Duration::ZERO)));
        let mut answer = generate(fit.turn, fit.meter, call).await?;
        if let Metered::Reply(reply) | Metered::Cut(reply, _) = &mut answer {
            reply.warnings.push(omitted.warning(omitted.blobs.len()));
        }
        Ok(answer)
    }

    fn memory<'a>(&'a self, turn: &'a Turn) -> Option<&'a Arc<dyn Memory>> {
        turn.ports().get().or(self.memory.as_ref())
    }

    /// The request without its messages.
    async fn outline(&self, turn: &Turn, step: u32, system: &Arc<str>, correcting: bool) -> Result<ModelRequest> {
        let mut request = ModelRequest::default();
        request.system = system.clone();
        request.owner = Some(turn.info().session.owner.clone());
        request.tools = self.tools(turn).offer(turn).await?;
        request.hosted_tools = self.hosted_tools(turn).await?;

        // Forced at every step, the model could never answer.
        request.settings = turn.info().started.settings.model.clone();
        request.settings.tool_choice.take_if(|choice| step > 1 && *choice != ToolChoice::None);
        if let Some(model) = turn.named_agent()?.and_then(|(_, spec)| spec.model.as_deref()) {
            request.settings.model = Some(model.into());
        }
        for hook in self.hooks::<dyn PrepareStep>(turn) {
            let asked = StepRequest::new(turn.info_now(), step, request.settings);
            request.settings = hook::attempt("step", async { hook.prepare(asked).await }).await?;
        }
        if correcting {
            request.settings.tool_choice = Some(ToolChoice::None);
        }
        Ok(request)
    }

    /// Gives `request` its messages, and records its prompt and tools if they have changed. Returns the call, and
    /// the media in it.
    async fn call<'a>(&self, fit: Fit<'a>, mut request: ModelRequest) -> Result<(ModelCall<'a>, Vec<BlobId>)> {
        let turn = fit.turn;
        let size = match self.memory(turn) {
            Some(memory) => {
                let span =
                    tracing::info_span!(keelwork_support::trace::name::MEMORY, keelwork.memory.prompt_tokens = Empty);
                let size = memory.fit(fit, &mut request).instrument(span.clone()).await?;
                if !span.is_disabled() {
                    span.record("keelwork.memory.prompt_tokens", i64::try_from(size.estimate).ok());
                }
                Some(size)
            }
            None => {
                request.messages = turn.with_state(|state| state.history().clone());
                None
            }
        };
        if let Some(schema) = &turn.info().started.settings.output_schema {
            // Many models cannot call a tool under a schema.
            let may_call = !request.tools.is_empty() && request.settings.tool_choice != Some(ToolChoice::None);
            let profile = fit.model.profile(request.settings.model.as_ref().unwrap_or(&ModelChoice::General));
            let is_given = profile.takes_any_schema || (!may_call && schema["type"] == "object");
            request.output_schema = is_given.then(|| schema.clone());
            request.states_output_schema = true;
        }

        let configured = RequestConfigured::new(request.system.clone(), request.tools.clone());
        let (changed, has_media) = turn.with_state(|state| (*state.configured() != configured, state.has_media()));
        if changed {
            turn.append(EventBody::RequestConfigured(configured))?;
        }
        let media_sent = if has_media { media::load(turn, &request.messages).await? } else { Vec::new() };
        let mut call = ModelCall::new(fit.model, request, Purpose::Reply);
        call.size = size;
        Ok((call, media_sent))
    }
}

/// Makes `call`, and shows its reply as it is written.
async fn generate(turn: &Turn, meter: &dyn Meter, call: ModelCall<'_>) -> Result<Metered> {
    let mut relay = Relay::new(turn, &call);
    let mut answer = if guarded::applies(turn) {
        Box::pin(guarded::generate(turn, meter, call, &mut relay)).await
    } else {
        meter.generate(call, &mut relay).await
    };
    relay.finish(match &mut answer {
        Ok(Metered::Reply(reply) | Metered::Cut(reply, _)) => Some(reply),
        _ => None,
    });
    answer
}

fn is(error: &Error, kind: ModelErrorKind) -> bool {
    error.code() == kind.code()
}

/// Some servers give every call one id, or none. In the journal an id names one call of the session.
fn with_distinct_ids(mut reply: AssistantMessage, state: &SessionState) -> AssistantMessage {
    let mut used = HashSet::new();
    let mut is_free = |id: &CallId| !id.as_str().is_empty() && !state.has_call(id) && used.insert(id.clone());
    let taken: Vec<_> =
        reply.parts.iter().map(|part| matches!(part, Part::ToolCall(call) if !is_free(&call.id))).collect();
    if taken.contains(&true) {
        let mut fresh = (1..).map(|n| fresh_call_id(state, n)).filter(is_free);
        for (part, _) in reply.parts.make_mut().iter_mut().zip(taken).filter(|(_, taken)| *taken) {
            if let (Part::ToolCall(call), Some(id)) = (part, fresh.next()) {
                call.id = id;
            }
        }
    }
    reply
}
