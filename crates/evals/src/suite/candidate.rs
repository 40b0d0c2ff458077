//! The candidates that a suite's file describes.

use keelwork_core::{Result, Usd, json, model::Effort};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CommandSpec, files::Location};

/// One `[[candidates]]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CandidateSpec {
    /// Its name in reports.
    pub name: String,
    /// What it is.
    pub kind: CandidateKind,
}

/// What a candidate is.
#[derive(Clone, Debug)]
pub enum CandidateKind {
    /// The host's agent, with these choices.
    Agent(AgentSpec),
    /// A program.
    Command(CommandSpec),
}

/// The choices that make an agent one candidate and not another. What is unset is left as the agent has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentSpec {
    /// The model, as `provider:id`.
    pub model: Option<String>,
    /// The system prompt.
    pub system: Option<String>,
    /// Grants, beside the agent's own.
    pub grants: Vec<String>,
    /// The only tools that are active.
    pub tools: Option<Vec<String>>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// How hard the model reasons.
    pub effort: Option<Effort>,
    /// The most model replies in a trial.
    pub max_steps: Option<u32>,
    /// The most tokens in each reply.
    pub max_output_tokens: Option<u32>,
    /// The most that a trial may cost.
    pub max_cost_usd: Option<Usd>,
}

impl CandidateSpec {
    /// A candidate called `name`.
    pub fn new(name: impl Into<String>, kind: CandidateKind) -> Self {
        Self { name: name.into(), kind }
    }

    pub(super) fn read(location: &Location, mut table: Value) -> Result<Self> {
        let name = table.as_object_mut().and_then(|table| table.remove("name"));
        let name = name.as_ref().or(table.get("model")).and_then(Value::as_str);
        let name = name.ok_or_else(|| location.refuse("the candidate has no `name`; give it one, as text"))?;
        let kind = match table.get("command") {
            Some(_) => json::read(&table).map(CandidateKind::Command),
            None => json::read(&table).and_then(AgentSpec::checked).map(CandidateKind::Agent),
        };
        Ok(Self::new(name, kind.map_err(|cause| location.refuse(format_args!("in the candidate `{name}`, {cause}")))?))
    }
}

impl AgentSpec {
    fn checked(self) -> Result<Self, String> {
        if self.temperature.is_some_and(|temperature| temperature < 0.0) {
            Err("`temperature` must be 0 or more".into())
        } else if [self.max_steps, self.max_output_tokens].contains(&Some(0)) {
            Err("`max_steps` and `max_output_tokens` must be 1 or more".into())
        } else {
            Ok(self)
        }
    }
}
