//! What is seen, what is proposed, and what came of it.

use keelwork_core::{Grant, Key, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most JSON in an observation's content or a proposal's arguments.
pub(crate) const MAX_CONTENT_BYTES: usize = 8192;

/// What the actuator saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// Names it. It is greater than that of every earlier observation of the task.
    pub version: u64,
    /// How often the person has given the device input of their own, if the actuator can tell.
    pub input_revision: u64,
    /// At most 8 KiB of JSON. Refer to anything larger.
    pub content: Value,
}

impl Observation {
    /// An observation at input revision 0.
    pub fn new(version: u64, content: Value) -> Self {
        Self { version, input_revision: 0, content }
    }

    /// Sets the input revision.
    #[must_use]
    pub fn with_input_revision(self, input_revision: u64) -> Self {
        Self { input_revision, ..self }
    }
}

/// An action, with all that it was planned on. [`GuidedTask::propose`](crate::GuidedTask::propose) makes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Proposal {
    /// The operation's id, which a task takes only once.
    pub id: Key,
    /// The task's epoch.
    pub epoch: u64,
    /// The observation's version.
    pub observation: u64,
    /// The observation's input revision.
    pub input_revision: u64,
    /// The authorization's id.
    pub authorization: Key,
    /// The capability that it uses.
    pub capability: Grant,
    /// At most 8 KiB of JSON, for the actuator.
    pub arguments: Value,
    /// From when it must not be dispatched, on the store's clock.
    pub expires_at: Timestamp,
}

/// Where an operation stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OperationStatus {
    /// It is stored, and has not run.
    Prepared,
    /// The actuator has it.
    Dispatched,
    /// It may have had its effect.
    Unknown,
    /// It had its effect.
    Succeeded,
    /// It did not have its effect.
    Failed,
    /// It was never dispatched.
    Cancelled,
}

/// A proposal that was accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operation {
    /// What was to be done.
    pub proposal: Proposal,
    /// Where it stands.
    pub status: OperationStatus,
    /// What shows that it succeeded or failed.
    pub evidence: Option<Key>,
}

/// What an actuator says of an operation.
///
/// The text refers to evidence, such as a receipt's number: 1 to 256 bytes with no control character.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Finding {
    /// It had its effect.
    Succeeded(String),
    /// It did not have its effect, and never will.
    Failed(String),
    /// There is no proof either way.
    Unknown,
}

impl Operation {
    /// Takes its status and evidence from `finding`. A claim without a proper reference proves nothing.
    pub(crate) fn record(&mut self, finding: &Finding) {
        let (status, reference) = match finding {
            Finding::Succeeded(reference) => (OperationStatus::Succeeded, reference.as_str()),
            Finding::Failed(reference) => (OperationStatus::Failed, reference.as_str()),
            Finding::Unknown => (OperationStatus::Unknown, ""),
        };
        self.evidence = Key::new(reference).ok().filter(|_| !reference.trim().is_empty());
        self.status = if self.evidence.is_some() { status } else { OperationStatus::Unknown };
    }
}
