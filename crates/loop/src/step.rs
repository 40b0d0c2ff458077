//! One model step: build the request, send it, and record the reply.

use std::{collections::HashSet, sync::Arc};

use keelwork_core::event::{EventBody, ImagesOmitted, RequestConfigured, StepStarted};
use keelwork_core::hook::{self, PrepareStep, StepRequest};
use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::model::{DeltaKind, Model, ModelErrorKind, ModelObserver, ModelRequest, ModelRetry, ToolChoice};
use keelwork_core::{CallId, Result, state::SessionState, turn::Turn};

use crate::{Loop, images};

struct Relay<'a>(&'a Turn);

impl ModelObserver for Relay<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        if !text.is_empty() {
            self.0.emit_delta(kind, text);
        }
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.0.emit(EventBody::ModelRetry(retry));
    }
}

impl Loop {
    /// `correcting` says that the model has already answered, in the wrong form.
    pub(crate) async fn step(&self, turn: &Turn, step: u32, system: &Arc<str>, correcting: bool) -> Result<()> {
        let request = self.request(turn, step, system, correcting).await?;
        turn.emit(EventBody::StepStarted(StepStarted::new(step)));
        let model = turn.ports().get::<dyn Model>().unwrap_or(&self.model);
        let event = match model.generate(request, &mut Relay(turn)).await {
            Ok(reply) => EventBody::AssistantMessage(with_distinct_ids(reply, &turn.state())),
            Err(error) if error.code() == ModelErrorKind::ImageRejected.code() => {
                let suspects = images::suspects(turn.state().history());
                if suspects.is_empty() {
                    return Err(error);
                }
                EventBody::ImagesOmitted(ImagesOmitted::new(suspects, error))
            }
            Err(error) => return Err(error),
        };
        turn.append(event)
    }

    async fn request(&self, turn: &Turn, step: u32, system: &Arc<str>, correcting: bool) -> Result<ModelRequest> {
        let chosen = &turn.info().started.settings;
        let mut request = ModelRequest::default();
        (request.system, request.tools) = (system.clone(), self.tools(turn).offer(turn).await?);
        let configured = RequestConfigured::new(request.system.clone(), request.tools.clone());
        let changed = *turn.state().configured() != configured;
        if changed {
            turn.append(EventBody::RequestConfigured(configured))?;
        }

        // Forced at every step, the model could never answer.
        request.settings = chosen.model.clone();
        request.settings.tool_choice.take_if(|choice| step > 1 && *choice != ToolChoice::None);
        for hook in self.hooks::<dyn PrepareStep>(turn) {
            let asked = StepRequest::new(turn.info().clone(), step, request.settings);
            request.settings = hook::attempt("step", async { hook.prepare(asked).await }).await?;
        }
        // Many servers cannot call a tool under a schema, so it is imposed only once tools are out of the question.
        if correcting {
            request.settings.tool_choice = Some(ToolChoice::None);
        }
        if request.tools.is_empty() || request.settings.tool_choice == Some(ToolChoice::None) {
            request.output_schema = chosen.output_schema.clone().filter(|schema| schema["type"] == "object");
        }

        let has_images;
        (request.messages, has_images) = {
            let state = turn.state();
            (state.history().clone(), state.has_images())
        };
        if has_images {
            images::load(turn, &request.messages).await?;
        }
        Ok(request)
    }
}

/// Some servers give every call one id, or none. In the journal an id names one call of the session.
fn with_distinct_ids(mut reply: AssistantMessage, state: &SessionState) -> AssistantMessage {
    let mut used = HashSet::new();
    let mut is_free = |id: &CallId| !id.as_str().is_empty() && !state.has_call(id) && used.insert(id.clone());
    let taken: Vec<_> =
        reply.parts.iter().map(|part| matches!(part, Part::ToolCall(call) if !is_free(&call.id))).collect();
    if taken.contains(&true) {
        let mut parts = reply.parts.to_vec();
        let mut fresh = (1..).map(|n| CallId::from(format!("call_{}x{n}", state.history().len()))).filter(is_free);
        for (part, _) in parts.iter_mut().zip(taken).filter(|(_, taken)| *taken) {
            if let (Part::ToolCall(call), Some(id)) = (part, fresh.next()) {
                call.id = id;
            }
        }
        reply.parts = parts.into();
    }
    reply
}
