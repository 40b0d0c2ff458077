//! The agent's own place in the graph, so that what it lacks is reported with everything else.

use std::sync::Arc;

use keelwork_core::agent::NamedAgents;
use keelwork_core::guardrail::Guardrail;
use keelwork_core::hook::{Admission, OwnerModel};
use keelwork_core::plugin::{Manifest, Plugin, Port, Wiring};
use keelwork_core::{Queue, SecretSource, SessionId, trace::Capture};
use keelwork_core::{Result, async_trait, sessions::Sessions, tool::ToolRegistry, turn::StepLoop};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Steps;

/// It leaves room for a plugin's name in the name of a queue.
const MAX_NAME_BYTES: usize = 200;

/// The options of the agent itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentOptions {
    /// The agent's name; `default` if unset. Each turn is stored with this name, and only an agent with the same name
    /// can continue it. Telemetry also uses the name.
    name: Option<String>,
    /// The agent's names in earlier deploys, such as `default`. The agent continues the turns, tasks and schedules
    /// stored under these names.
    formerly: Vec<String>,
    /// The maximum number of turns running at once. Further turns are refused before anything is stored.
    #[schemars(range(min = 1))]
    pub(crate) max_turns: usize,
    /// The maximum number of one owner's turns running at once. By default, an owner can start a turn only while its
    /// running turns are fewer than nine times the free slots. That leaves a tenth of `max_turns` for others.
    #[schemars(range(min = 1))]
    pub(crate) max_turns_per_owner: Option<usize>,
}

impl Default for AgentOptions {
    fn default() -> Self {
        Self { name: None, formerly: Vec::new(), max_turns: 10_000, max_turns_per_owner: None }
    }
}

/// What the agent takes from the graph.
pub(crate) struct Wired {
    pub(crate) steps: Steps,
    pub(crate) options: AgentOptions,
}

keelwork_core::port!(Wired, "agent");

pub(crate) struct AgentPlugin;

#[async_trait]
impl Plugin for AgentPlugin {
    type Options = AgentOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("agent")
            .requires::<dyn Sessions>()
            .requires::<dyn ToolRegistry>()
            .uses::<dyn StepLoop>()
            .uses::<dyn Capture>()
            .uses::<NamedAgents>()
            .uses::<dyn OwnerModel>()
            .collects::<dyn Admission>()
            .collects::<Guardrail>()
            .collects::<dyn SecretSource>()
            .provides::<Wired>()
    }

    fn check(&self, options: &AgentOptions) -> Vec<String> {
        let reserved = SessionId::RESERVED_PREFIX;
        let is_valid =
            |name: &str| Queue::new(name).is_ok() && name.len() <= MAX_NAME_BYTES && !name.starts_with(reserved);
        if options.name.iter().chain(&options.formerly).all(|name| is_valid(name)) {
            return Vec::new();
        }
        vec![format!(
            "`name`, and each of `formerly`, must be 1 to {MAX_NAME_BYTES} bytes of plain text, and must not start with `{reserved}`."
        )]
    }

    async fn activate(&self, options: AgentOptions, wiring: &mut Wiring) -> Result<()> {
        let mut steps = Steps::new(wiring.require()?, wiring.require()?);
        steps.step_loop = wiring.optional()?;
        steps.admissions = wiring.collect()?;
        steps.guardrails.extend_port(wiring.inputs(), Guardrail::NAME);
        steps.name = options.name.as_ref().map(Queue::new).transpose()?;
        steps.former_names = options.formerly.iter().map(Queue::new).collect::<Result<_>>()?;
        steps.agents = wiring.optional()?;
        steps.check_names()?;
        steps.capture = wiring.optional()?;
        steps.owner_model = wiring.optional()?;
        steps.secrets = wiring.collect()?;
        wiring.provide(Arc::new(Wired { steps, options }))
    }
}
