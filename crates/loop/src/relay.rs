//! Telling a turn's subscribers of a reply while it is written.

use std::sync::Arc;

use keelwork_core::event::{EventBody, PartialOutput, ToolDelta};
use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::model::{DeltaKind, ModelObserver, ModelRetry};
use keelwork_core::{
    CallId, budget::ModelCall, guardrail::Subject, hosted::HostedCall, state::SessionState, turn::Turn,
};
use keelwork_support::{guardrail::Guardrails, partial::partial_json};
use serde_json::Value;

use crate::unfinished::UnfinishedReply;

/// A typed reply is read again once it has grown by one part in this many, so all the readings together cost no more
/// than that many of the whole.
const GROWTH: usize = 64;

/// An id for a call of the next reply whose own id cannot be used.
pub(crate) fn fresh_call_id(state: &SessionState, number: u32) -> CallId {
    format!("call_{}x{number}", state.history().len()).into()
}

/// Makes live events of what a model says, after any guardrails have released it.
pub(crate) struct Relay<'a> {
    turn: &'a Turn,
    reply: UnfinishedReply<'a>,
    /// The calls that have been announced, each with the id that the model gave it.
    calls: Vec<(Box<str>, ToolDelta)>,
    /// `None` unless partial values are announced.
    output: Option<TypedReply>,
}

#[derive(Default)]
struct TypedReply {
    /// How much of the text was last read.
    read: usize,
    value: Option<Arc<Value>>,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(turn: &'a Turn, call: &ModelCall<'a>) -> Self {
        let is_typed = turn.info().started.settings.output_schema.is_some();
        // Guardrails see a stream's text with its escapes, and a value would show what those hid from them.
        let has_values = is_typed && Guardrails::of(turn, Subject::Reply).is_none();
        Self {
            turn,
            reply: UnfinishedReply::new(turn, call),
            calls: Vec::new(),
            output: has_values.then(TypedReply::default),
        }
    }

    /// Announces the last partial value, and gives the calls of `reply` the ids under which they were announced.
    /// A call that failed has no `reply`.
    pub(crate) fn finish(mut self, reply: Option<&mut AssistantMessage>) {
        if let Some(reply) = reply {
            self.announce_output();
            self.keep_announced_ids(reply);
        }
        self.reply.discard();
    }

    fn keep_announced_ids(&self, reply: &mut AssistantMessage) {
        for (given, announced) in self.calls.iter().filter(|(given, announced)| **given != *announced.call.as_str()) {
            let call = reply.parts.make_mut().iter_mut().find_map(|part| match part {
                Part::ToolCall(call) if *call.id.as_str() == **given => Some(call),
                _ => None,
            });
            if let Some(call) = call {
                call.id = announced.call.clone();
            }
        }
    }

    fn announce_output(&mut self) {
        let Some(output) = self.output.as_mut().filter(|_| self.turn.is_watched()) else { return };
        output.read = self.reply.text().len();
        if let Some(value) = partial_json(self.reply.text()).filter(|value| output.value.as_deref() != Some(value)) {
            let value = output.value.insert(Arc::new(value)).clone();
            self.turn.emit(EventBody::PartialOutput(PartialOutput::new(value)));
        }
    }

    /// `given`, unless an earlier call of the session has that id. Some servers give every call the same one.
    fn free_id(&self, given: &str) -> CallId {
        self.turn.with_state(|state| {
            let is_announced = |id: &CallId| self.calls.iter().any(|(_, announced)| announced.call == *id);
            let fresh = (1..).map(|number| fresh_call_id(state, number));
            let mut candidates = [CallId::from(given)].into_iter().chain(fresh);
            candidates.find(|id| !state.has_call(id) && !is_announced(id)).expect("the fresh ids never run out")
        })
    }
}

impl ModelObserver for Relay<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        if text.is_empty() {
            return;
        }
        self.turn.emit_delta(kind, text);
        if kind == DeltaKind::Text {
            self.reply.push(text);
            let written = self.reply.text().len();
            if self.output.as_ref().is_some_and(|output| written - output.read > output.read / GROWTH) {
                self.announce_output();
            }
        }
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        if text.is_empty() || !self.turn.is_watched() {
            return;
        }
        let place = self.calls.iter().rposition(|(given, _)| **given == *call).unwrap_or_else(|| {
            self.calls.push((call.into(), ToolDelta::new(self.free_id(call), tool.into(), "")));
            self.calls.len() - 1
        });
        let announced = &self.calls[place].1;
        self.turn.emit(EventBody::ToolDelta(ToolDelta::new(announced.call.clone(), announced.tool.clone(), text)));
    }

    fn hosted(&mut self, call: &HostedCall) {
        self.turn.emit(EventBody::ToolHosted(Arc::new(call.clone())));
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.calls.clear();
        self.reply.restart(&retry);
        self.output = self.output.take().map(|_| TypedReply::default());
        self.turn.emit(EventBody::ModelRetry(retry));
    }
}
