//! Events of the steps of a durable tool's call.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CallId, tool::Effect};

/// A step with effects is about to run. It runs only once this is committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FlowStepStarted {
    /// The call's id.
    pub call: CallId,
    /// The step's name.
    pub step: Arc<str>,
    /// What running it again would do.
    pub effect: Effect,
}

impl FlowStepStarted {
    /// The start of `step`.
    pub fn new(call: CallId, step: Arc<str>, effect: Effect) -> Self {
        Self { call, step, effect }
    }
}

/// An attempt at a step ended, or the step's `reconcile` found out how it had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FlowStepFinished {
    /// The call's id.
    pub call: CallId,
    /// The step's name.
    pub step: Arc<str>,
    /// How.
    #[serde(flatten)]
    pub outcome: StepOutcome,
    /// What the step's `reconcile` found, if that settled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
}

impl FlowStepFinished {
    /// A record of how an attempt at `step` ended.
    pub fn new(call: CallId, step: Arc<str>, outcome: StepOutcome) -> Self {
        Self { call, step, outcome, evidence: None }
    }
}

/// How an attempt at a step ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum StepOutcome {
    /// It succeeded.
    Done {
        /// What it returns from now on.
        value: Arc<Value>,
    },
    /// It failed, and had no effect.
    Failed {
        /// The error that it returns from now on.
        message: String,
    },
    /// It may have had its effect, and is not tried again.
    Unknown {
        /// Why nobody knows.
        message: String,
    },
    /// It failed, and will be tried again.
    Retry {
        /// The error.
        message: String,
    },
    /// The turn was stopped between the step's record and its start, so it did not run and still may.
    NotRun,
}
