//! The named agents that an agent holds.
//!
//! They share its store, gate, hooks and budget. Each has its own prompt, tools, model and limits.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Usd};

/// The code of the [outage](Error::is_outage) when a turn belongs to a named agent that this process lacks.
pub const AGENT_MISSING: &str = "agent.missing";

/// What one named agent is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentSpec {
    /// What it is for. The model that may call it reads this.
    pub description: String,
    /// Its system prompt.
    pub system: String,
    /// The tools that it may use, by name. They may include hosted tools, and other agents' such as `transfer_to_billing`.
    pub tools: Vec<String>,
    /// Its model, as a role or as `provider:id`. Unset, it has the turn's.
    pub model: Option<String>,
    /// It takes over the conversation, through the tool `transfer_to_NAME`. Otherwise it is given one task at a time,
    /// through the tool `NAME`.
    pub handoff: bool,
    /// The named agent that is offered its tool. Unset, that is the root agent.
    pub parent: Option<String>,
    /// The JSON Schema that its answer to a task must fit.
    pub output_schema: Option<Value>,
    /// The most model replies in one of its turns, in place of `loop.max_steps`.
    #[schemars(range(min = 1))]
    pub max_steps: Option<u32>,
    /// The most US dollars that one of its turns may cost. It can only lower the turn's cap.
    pub max_cost_usd: Option<Usd>,
    /// The most prompt tokens of one of its turns. It can only lower the turn's cap.
    #[schemars(range(min = 1))]
    pub max_prompt_tokens: Option<u64>,
    /// The names that it had in earlier deploys.
    pub formerly: Vec<String>,
}

/// Named agents, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NamedAgents(pub BTreeMap<String, AgentSpec>);

crate::port!(NamedAgents, "named-agents");

impl NamedAgents {
    /// The agent that has or had `name`, with its present name.
    pub fn get(&self, name: &str) -> Option<(&str, &AgentSpec)> {
        let by_former_name = || self.0.iter().find(|(_, spec)| spec.formerly.iter().any(|former| former == name));
        let (name, spec) = self.0.get_key_value(name).or_else(by_former_name)?;
        Some((name, spec))
    }
}

/// The error for a stored turn or call of the agent `name`, which is not here.
pub(crate) fn missing(name: &str) -> Error {
    let message = format!(
        "this work belongs to the named agent `{name}`, which is not configured; bring it back, list it under \
         `formerly` if it was renamed, or start a turn that names another agent"
    );
    Error::new(AGENT_MISSING, message).with_retryable(true)
}
