//! What a candidate did in one trial.

use keelwork_core::event::{Event, EventBody, TurnStatus};
use keelwork_core::{Timestamp, Usage, Usd, json, message::ToolStatus, turn::Outcome};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most bytes of a reply that are kept and graded.
pub(crate) const MAX_REPLY_BYTES: usize = 1 << 20;
/// The most bytes that are kept of any other text.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// What a candidate did. A plain string is a completed turn with that reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// The answer.
    pub reply: String,
    /// How the turn ended. Whether it fulfilled the request is for graders to say.
    pub status: TurnStatus,
    /// Why it did not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The transcript.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// The ids of the documents that it found, best first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retrieved: Option<Vec<String>>,
    /// Its tokens, if they are known.
    pub usage: Option<Usage>,
    /// Its cost, if that is known.
    pub cost_usd: Option<Usd>,
    /// How long the work took. If an adapter leaves it unset, it is the time of the whole call.
    pub latency_ms: Option<u64>,
}

/// One entry of a transcript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Step {
    /// A model replied.
    Model(ModelStep),
    /// A tool was called.
    Tool(ToolStep),
}

/// A model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelStep {
    /// The model, as `provider:id`.
    pub model: String,
    /// The visible text, which is empty if it only called tools.
    pub text: String,
    /// Its tokens, if they are known.
    pub usage: Option<Usage>,
    /// Its cost, if that is known.
    pub cost_usd: Option<Usd>,
    /// When it ended.
    pub at: Option<Timestamp>,
}

/// A call of a tool, with its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolStep {
    /// The tool's name.
    pub tool: String,
    /// The arguments, as the model wrote them.
    pub arguments: Value,
    /// How it ended. `None` if it still waited, as for an approval.
    pub status: Option<ToolStatus>,
    /// What the model was told.
    pub result: String,
    /// When it ended.
    pub at: Option<Timestamp>,
}

impl ModelStep {
    /// A reply of `model`.
    pub fn new(model: impl Into<String>, text: impl Into<String>) -> Self {
        Self { model: model.into(), text: text.into(), usage: None, cost_usd: None, at: None }
    }
}

impl ToolStep {
    /// A call that succeeded.
    pub fn new(tool: impl Into<String>, arguments: Value, result: impl Into<String>) -> Self {
        Self { tool: tool.into(), arguments, status: Some(ToolStatus::Ok), result: result.into(), at: None }
    }

    /// Its status as events spell it, or `waiting`.
    pub fn status_name(&self) -> String {
        serde_json::json!(self.status).as_str().unwrap_or("waiting").to_owned()
    }
}

impl Output {
    /// A completed turn.
    pub fn new(reply: impl Into<String>) -> Self {
        Self {
            reply: reply.into(),
            status: TurnStatus::Completed,
            detail: None,
            steps: Vec::new(),
            retrieved: Default::default(),
            usage: None,
            cost_usd: None,
            latency_ms: None,
        }
    }

    /// The output of an agent's turn, given the stored events of its session.
    pub fn of_turn(outcome: &Outcome, events: &[Event]) -> Self {
        let mut steps = Vec::new();
        let mut open = Vec::new();
        for event in events.iter().filter(|event| event.turn == Some(outcome.turn)) {
            match &event.body {
                EventBody::AssistantMessage(message) => {
                    let said = ModelStep::new(&*message.model, message.parts.text());
                    steps.push(Step::Model(ModelStep {
                        usage: message.usage,
                        cost_usd: message.cost_usd,
                        at: event.at,
                        ..said
                    }));
                    open.clear();
                    for call in message.parts.calls() {
                        open.push((&call.id, steps.len()));
                        let called = ToolStep::new(&*call.name, Value::clone(&call.arguments), "");
                        steps.push(Step::Tool(ToolStep { status: None, ..called }));
                    }
                }
                EventBody::ToolResult(result) => {
                    let index = open.iter().find(|(id, _)| **id == result.call).map(|(_, index)| *index);
                    if let Some(Step::Tool(step)) = index.and_then(|index| steps.get_mut(index)) {
                        step.status = Some(result.status);
                        step.result = result.parts.text().into_owned();
                        step.at = event.at;
                    }
                }
                _ => {}
            }
        }
        let waiting = outcome.approvals.first().map(|approval| format!("`{}` waits for approval", approval.tool));
        let limit = outcome.limit.map(|limit| format!("it reached the limit `{limit}`"));
        let detail = outcome.error.as_ref().map(ToString::to_string).or(limit).or(waiting);
        let status = outcome.status;
        let usage = outcome.usage;
        let cost_usd = outcome.cost_usd;
        Self { status, detail, steps, usage, cost_usd, ..Self::new(&outcome.reply) }
    }

    /// The calls of tools, in the order in which they were asked for.
    pub fn calls(&self) -> impl Iterator<Item = &ToolStep> {
        self.steps.iter().filter_map(|step| if let Step::Tool(call) = step { Some(call) } else { None })
    }

    /// Cuts what is too long or too deep to store.
    pub(crate) fn bound(&mut self) {
        cut(&mut self.reply, MAX_REPLY_BYTES);
        self.detail.iter_mut().for_each(|detail| cut(detail, MAX_TEXT_BYTES));
        for step in &mut self.steps {
            match step {
                Step::Model(said) => cut(&mut said.text, MAX_TEXT_BYTES),
                Step::Tool(call) => {
                    cut(&mut call.result, MAX_TEXT_BYTES);
                    if json::is_too_deep(&call.arguments) {
                        call.arguments = call.arguments.to_string().into();
                    }
                }
            }
        }
    }
}

impl From<String> for Output {
    fn from(reply: String) -> Self {
        Self::new(reply)
    }
}

impl From<&str> for Output {
    fn from(reply: &str) -> Self {
        Self::new(reply)
    }
}

/// Shortens `text` to about `limit` bytes, and says so in it.
pub(crate) fn cut(text: &mut String, limit: usize) {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit));
        text.push_str(" [cut]");
    }
}
