//! How a tool that is not durable asks something, and is called again with the answer.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

/// What a tool must know before it can go on. Return it with [`ToolError::ask`](super::ToolError::ask).
///
/// It suits a tool that learns only in mid-call what it must ask, such as one that relays a remote service's form. For
/// questions of your own, [`Flow::ask`](super::Flow::ask) is simpler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Question {
    /// What the person who began the turn is asked.
    pub text: String,
    /// The JSON Schema that the answer must fit.
    pub schema: Value,
    /// A page that the person must open before they answer.
    pub url: Option<String>,
    /// What the tool is given back with the answer. It is stored in the journal, and may have 256 KiB.
    pub state: Value,
    /// The call's effect may be under way, so the call is unknown if it is given up.
    pub has_begun: bool,
    /// How long the answer may take, in place of the gate's limit.
    pub within: Option<Duration>,
}

impl Question {
    /// A question that any text answers, from a call that has had no effect.
    pub fn new(text: impl Into<String>) -> Self {
        let schema = json!({ "type": "string" });
        Self { text: text.into(), schema, url: None, state: Value::Null, has_begun: false, within: None }
    }
}

/// How a call's latest [`Question`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answered {
    /// The question's [`state`](Question::state).
    pub state: Arc<Value>,
    /// The answer. `None` if its time passed, or someone cancelled the call.
    pub value: Option<Arc<Value>>,
}
