//! A model that follows a script.

use std::{collections::HashSet, fmt, sync::Arc};

use keelwork_core::message::{AssistantMessage, Finish, Message, MessageBody, Part, ToolCall};
use keelwork_core::model::{
    DeltaKind, Model, ModelChoice, ModelErrorKind, ModelObserver, ModelProfile, ModelRequest, Rates,
};
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Cancellation, Error, Result, Usage, Usd, async_trait};
use serde_json::Value;
use tokio::sync::watch;

use crate::{Checked, Failure};

/// What a [`ScriptedModel`] does with one request.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Step {
    parts: Vec<Part>,
    error: Option<Error>,
    finish: Option<Finish>,
    usage: Option<Usage>,
    cost: Option<Usd>,
    after: Option<Cancellation>,
    streams_arguments: bool,
    pause: Option<(usize, Cancellation)>,
}

impl Step {
    /// Answers with `text`, streamed a word at a time.
    pub fn text(text: impl Into<String>) -> Self {
        Self::parts([Part::text(text)])
    }

    /// Calls a tool.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Answers with exactly these parts. A call with an empty id is given one.
    pub fn parts(parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().collect(), ..Self::default() }
    }

    /// Fails the request.
    pub fn fail(error: Error) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self::default().after(Cancellation::new())
    }

    /// Calls one more tool in the same reply.
    pub fn and_call(mut self, tool: &str, arguments: Value) -> Self {
        self.parts.push(Part::ToolCall(ToolCall::new("", tool, arguments)));
        self
    }

    /// Streams the arguments of its calls, in pieces that end after each colon.
    pub fn streaming_arguments(self) -> Self {
        Self { streams_arguments: true, ..self }
    }

    /// Answers only once `signal` has fired.
    pub fn after(self, signal: Cancellation) -> Self {
        Self { after: Some(signal), ..self }
    }

    /// Streams this many words of its text, and the rest only once `signal` has fired.
    pub fn pause_after(self, words: usize, signal: Cancellation) -> Self {
        Self { pause: Some((words, signal)), ..self }
    }

    /// Ends the reply for this reason.
    pub fn finish(self, finish: Finish) -> Self {
        Self { finish: Some(finish), ..self }
    }

    /// Reports this usage. Otherwise none is reported.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Reports this cost.
    pub fn cost(self, cost: Usd) -> Self {
        Self { cost: Some(cost), ..self }
    }
}

type Script = dyn Fn(usize, &ModelRequest) -> Option<Step> + Send + Sync;

/// A model for tests, which is also a plugin that replaces a preset's. Clones share the script and the requests.
///
/// Like a provider, it refuses a history that fails [`check_history`].
#[derive(Clone)]
pub struct ScriptedModel {
    script: Arc<Script>,
    requests: Arc<watch::Sender<Vec<ModelRequest>>>,
    profile: ModelProfile,
}

impl ScriptedModel {
    /// Takes the steps in order, one for each request. A request beyond the last fails.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        let steps: Vec<_> = steps.into_iter().collect();
        Self::with_script(Arc::new(move |index, _| steps.get(index).cloned()))
    }

    /// Takes the step whose place is the number of replies in the request's history, so that a request which is sent
    /// again after a crash gets the same answer.
    pub fn by_history(steps: impl IntoIterator<Item = Step>) -> Self {
        let steps: Vec<_> = steps.into_iter().collect();
        Self::with_script(Arc::new(move |_, request| steps.get(replies(&request.messages)).cloned()))
    }

    /// Asks `decide` what to do with each request.
    pub fn from_fn(decide: impl Fn(&ModelRequest) -> Step + Send + Sync + 'static) -> Self {
        Self::with_script(Arc::new(move |_, request| Some(decide(request))))
    }

    /// Gives it a price for a million tokens, which a cap on money needs. A reply costs what its [step](Step::cost)
    /// says, and otherwise counts as its worst case.
    #[must_use]
    pub fn priced(mut self, rates: Rates) -> Self {
        self.profile.rates = Some(rates);
        self
    }

    /// Changes what is known of it, such as the media that it takes.
    #[must_use]
    pub fn with_profile(mut self, change: impl FnOnce(&mut ModelProfile)) -> Self {
        change(&mut self.profile);
        self
    }

    /// The requests so far, in order.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.requests.borrow().clone()
    }

    /// Waits until `count` requests have arrived.
    pub async fn wait_for_requests(&self, count: usize) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.requests.subscribe().wait_for(|requests| requests.len() >= count).await;
    }

    fn with_script(script: Arc<Script>) -> Self {
        Self { script, requests: Arc::default(), profile: ModelProfile::default() }
    }
}

fn replies(messages: &[Message]) -> usize {
    messages.iter().filter(|message| matches!(message.body(), MessageBody::Assistant(_))).count()
}

#[async_trait]
impl Model for ScriptedModel {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let mut index = 0;
        self.requests.send_modify(|requests| {
            index = requests.len();
            requests.push(request.clone());
        });
        check_history(&request.messages).map_err(|cause| ModelErrorKind::InvalidRequest.error(cause.to_string()))?;
        let mut step = (self.script)(index, &request).ok_or_else(|| {
            ModelErrorKind::InvalidRequest.error(format!("the script has no step for request {}; add one", index + 1))
        })?;
        if let Some(signal) = &step.after {
            signal.cancelled().await;
        }
        if let Some(error) = step.error {
            return Err(error);
        }
        let reply = replies(&request.messages) + 1;
        for (place, part) in step.parts.iter_mut().enumerate() {
            match part {
                Part::Text(text) => {
                    for (said, word) in text.text.split_inclusive(' ').enumerate() {
                        if let Some((_, signal)) = step.pause.as_ref().filter(|(words, _)| *words == said) {
                            signal.cancelled().await;
                        }
                        observer.delta(DeltaKind::Text, word);
                    }
                }
                Part::Reasoning(text) => observer.delta(DeltaKind::Reasoning, &text.text),
                Part::ToolCall(call) => {
                    if call.id.as_str().is_empty() {
                        call.id = format!("call_{reply}_{}", place + 1).into();
                    }
                    if step.streams_arguments {
                        let text = call.arguments.to_string();
                        text.split_inclusive(':').for_each(|it| observer.arguments(call.id.as_str(), &call.name, it));
                    }
                }
                Part::Media(_) | Part::Opaque(_) => {}
            }
        }
        let mut message = AssistantMessage::new("scripted:model", step.parts);
        (message.finish, message.usage, message.cost_usd) =
            (step.finish.unwrap_or(message.finish), step.usage, step.cost);
        Ok(message)
    }

    fn profile(&self, _: &ModelChoice) -> ModelProfile {
        self.profile.clone()
    }
}

#[async_trait]
impl Plugin for ScriptedModel {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("scripted-model").provides::<dyn Model>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        wiring.provide::<dyn Model>(Arc::new(self.clone()))
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel").field("requests", &self.requests.borrow().len()).finish_non_exhaustive()
    }
}

/// Whether every provider would take `messages`: they start with a user's, call ids are distinct and not empty, and
/// each reply's calls are followed at once by their results, in order.
///
/// # Errors
///
/// The first of these rules that is broken.
pub fn check_history(messages: &[Message]) -> Checked {
    if messages.first().is_some_and(|first| !matches!(first.body(), MessageBody::User(_))) {
        return Err(Failure::new("the history does not start with a user's message"));
    }
    let (mut seen, mut rest) = (HashSet::new(), messages.iter());
    while let Some(message) = rest.next() {
        if let MessageBody::Tool(result) = message.body() {
            return Err(Failure::new(format!("the result for `{}` follows no call", result.call)));
        }
        for call in message.parts().calls() {
            if call.id.as_str().is_empty() || !seen.insert(&call.id) {
                return Err(Failure::new(format!("the call id `{}` is empty or used twice", call.id)));
            }
            if !matches!(rest.next().map(Message::body), Some(MessageBody::Tool(result)) if result.call == call.id) {
                return Err(Failure::new(format!("the call `{}` is not followed by its result", call.id)));
            }
        }
    }
    Ok(())
}
