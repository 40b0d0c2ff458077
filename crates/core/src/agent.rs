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
    /// What the agent is for. The calling model reads this to decide when to use the agent.
    pub description: String,
    /// The agent's system prompt.
    pub system: String,
    /// The names of the tools that the agent may use. These can include hosted tools, and tools that call other agents,
    /// such as `transfer_to_billing`.
    pub tools: Vec<String>,
    /// The agent's model, as a role or as `provider:id`. Defaults to the turn's model.
    pub model: Option<String>,
    /// If true, the agent takes over the conversation through the tool `transfer_to_NAME`. Otherwise it is given one
    /// task at a time through the tool `NAME`.
    pub handoff: bool,
    /// The named agent that can call this one. Defaults to the root agent.
    pub parent: Option<String>,
    /// The JSON Schema that the agent's answer to a task must match.
    pub output_schema: Option<Value>,
    /// The maximum number of model replies in one of the agent's turns. Overrides `loop.max_steps`.
    #[schemars(range(min = 1))]
    pub max_steps: Option<u32>,
    /// The maximum cost of one of the agent's turns, in US dollars. This can only lower the turn's cap.
    pub max_cost_usd: Option<Usd>,
    /// The maximum number of prompt tokens in one of the agent's turns. This can only lower the turn's cap.
    #[schemars(range(min = 1))]
    pub max_prompt_tokens: Option<u64>,
    /// The agent's names in earlier deploys.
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
        "this work belongs to the named agent `{name}`, which is not configured; add that agent again, list its name \
         under `formerly` if it was renamed, or start a turn that names another agent"
    );
    Error::new(AGENT_MISSING, message).with_retryable(true)
}
