//! The agent's own place in the graph, so that what it lacks is reported with everything else.

use std::sync::Arc;

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, hook::Admission, sessions::Sessions, tool::ToolRegistry, turn::StepLoop};
use keelwork_core::{SecretSource, trace::Capture};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Steps;

/// The options of the agent itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentOptions {
    /// What telemetry calls the agent.
    name: Option<String>,
    /// The most turns that run at once. One more is refused before anything is stored.
    #[schemars(range(min = 1))]
    pub(crate) max_turns: usize,
}

impl Default for AgentOptions {
    fn default() -> Self {
        Self { name: None, max_turns: 10_000 }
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
            .collects::<dyn Admission>()
            .collects::<dyn SecretSource>()
            .provides::<Wired>()
    }

    async fn activate(&self, options: AgentOptions, wiring: &mut Wiring) -> Result<()> {
        let mut steps = Steps::new(wiring.require()?, wiring.require()?);
        (steps.step_loop, steps.admissions) = (wiring.optional()?, wiring.collect()?);
        (steps.name, steps.capture) = (options.name.as_deref().map(Arc::from), wiring.optional()?);
        steps.secrets = wiring.collect()?;
        wiring.provide(Arc::new(Wired { steps, options }))
    }
}
