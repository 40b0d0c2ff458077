//! Events that tell of progress and are never stored.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CallId, model::DeltaKind};

/// A model request is about to be sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepStarted {
    /// Its place in the turn, from 1.
    pub step: u32,
}

impl StepStarted {
    /// The start of `step`.
    pub fn new(step: u32) -> Self {
        Self { step }
    }
}

/// More of the reply. Deltas that wait for the same subscriber are joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Delta {
    /// What it adds to.
    pub kind: DeltaKind,
    /// What it adds.
    pub text: String,
}

impl Delta {
    /// A delta of `text`.
    pub fn new(kind: DeltaKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }
}

/// More of the arguments of a call that the model is writing. Deltas that wait for the same subscriber are joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolDelta {
    /// The id that the call will have in the reply. A call that is cut off, or whose reply fails, is in none.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
    /// What it adds to the arguments' JSON text.
    pub text: String,
}

impl ToolDelta {
    /// A delta of `text`.
    pub fn new(call: CallId, tool: Arc<str>, text: impl Into<String>) -> Self {
        Self { call, tool, text: text.into() }
    }
}

/// What the reply of a turn with an output schema holds so far. Each takes the place of the one before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PartialOutput {
    /// The value, which has not been checked against the schema. It lacks the members that have not begun, and its last
    /// string may be unfinished.
    pub value: Arc<Value>,
}

impl PartialOutput {
    /// The output so far.
    pub fn new(value: Arc<Value>) -> Self {
        Self { value }
    }
}

/// A tool is about to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolStarted {
    /// The call's id.
    pub call: CallId,
    /// The tool's name.
    pub tool: Arc<str>,
}

impl ToolStarted {
    /// The start of `call`.
    pub fn new(call: CallId, tool: Arc<str>) -> Self {
        Self { call, tool }
    }
}

/// A running tool has something to show.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolProgress {
    /// The call's id.
    pub call: CallId,
    /// What to show.
    pub text: String,
}

impl ToolProgress {
    /// Progress of `call`.
    pub fn new(call: CallId, text: impl Into<String>) -> Self {
        Self { call, text: text.into() }
    }
}

/// The subscriber was too slow and lost live events. Stored events are never lost: they follow from the journal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Lagged {}
