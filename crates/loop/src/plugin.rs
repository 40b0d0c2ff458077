//! The plugin and its options.

use std::{future::ready, sync::Arc};

use keelwork_core::hook::{
    Admission, AdmissionRequest, Admit, Completion, OutputCheck, PrepareStep, PromptSection, Roles, Today,
};
use keelwork_core::hosted::{HostedTool, WebSearchOptions};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, SecretSource, async_trait, model::Model, tool::ToolRegistry, turn::StepLoop};
use keelwork_core::{budget::Budget, memory::Memory, sessions::Input};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Loop, owner_model};

/// The options of the plugin `loop`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LoopOptions {
    /// The system prompt.
    pub system: String,
    /// The maximum number of model replies in a turn.
    #[schemars(range(min = 1))]
    pub max_steps: u32,
    /// The turn ends after this many replies in a row whose calls were all malformed.
    #[schemars(range(min = 1))]
    pub max_invalid_steps: u32,
    /// Tell the model to try something else once a tool call has returned the same result this many times, with nothing
    /// new in between.
    #[schemars(range(min = 2))]
    pub nudge_at_repeats: u32,
    /// End the turn once a tool call has returned the same result this many times, with nothing new in between.
    #[schemars(range(min = 2))]
    pub stop_at_repeats: u32,
    /// How many times the model is asked to correct rejected typed output before the turn fails. The same limit applies
    /// to consecutive replies that are empty or have a tool call written as text.
    pub output_retries: u32,
    /// How many times `completion` hooks may send a reply back to the model before the turn fails.
    pub completion_retries: u32,
    /// Tools that the provider runs. A turn is offered one only if it has that tool's grant.
    pub hosted_tools: Vec<HostedTool>,
    /// Limits on the hosted tool `web_search`.
    pub web_search: WebSearchOptions,
    /// The maximum number of bytes that one prompt hook may add to the system prompt. Exceeding it fails the turn.
    pub max_section_bytes: usize,
    /// The maximum number of bytes that one prompt hook may add after a message. Longer data is truncated, with a note.
    pub max_data_bytes: usize,
}

impl Default for LoopOptions {
    fn default() -> Self {
        Self {
            system: String::new(),
            max_steps: 50,
            max_invalid_steps: 3,
            nudge_at_repeats: 3,
            stop_at_repeats: 5,
            output_retries: 2,
            completion_retries: 5,
            hosted_tools: Vec::new(),
            web_search: WebSearchOptions::default(),
            max_section_bytes: 256 << 10,
            max_data_bytes: 16 << 10,
        }
    }
}

/// The plugin `loop`: provides [`StepLoop`] with the graph's model, tools, memory, budget and hooks. It refuses a
/// message that the memory could not fit into a request, before that is stored.
#[derive(Clone, Debug, Default)]
pub struct LoopPlugin {
    options: LoopOptions,
}

impl LoopPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: LoopOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for LoopPlugin {
    type Options = LoopOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("loop")
            .requires::<dyn Model>()
            .requires::<dyn ToolRegistry>()
            .uses::<dyn Memory>()
            .uses::<dyn Budget>()
            .uses::<dyn Today>()
            .uses::<dyn Roles>()
            .collects::<dyn PromptSection>()
            .collects::<dyn OutputCheck>()
            .collects::<dyn PrepareStep>()
            .collects::<dyn Completion>()
            .collects::<dyn SecretSource>()
            .provides::<dyn StepLoop>()
            .contributes::<dyn Admission>()
    }

    fn defaults(&self) -> LoopOptions {
        self.options.clone()
    }

    async fn activate(&self, options: LoopOptions, wiring: &mut Wiring) -> Result<()> {
        let mut steps = Loop::with_options(wiring.require()?, wiring.require()?, options).with_hooks(wiring.inputs());
        steps.memory = wiring.optional()?;
        steps.budget = wiring.optional()?;
        if let Some(memory) = &steps.memory {
            wiring.contribute(admission(memory.clone(), steps.model.clone()))?;
        }
        wiring.provide::<dyn StepLoop>(Arc::new(steps))
    }
}

/// Only the loop knows which model must read a message. The memory may be bound to a smaller one.
fn admission(memory: Arc<dyn Memory>, model: Arc<dyn Model>) -> Arc<dyn Admission> {
    Arc::new(move |mut asked: AdmissionRequest| {
        let Input::Message(message) = &asked.input else { return ready(Ok(Admit::Allow)) };
        let owners = match owner_model::model_of(&asked.model, &*model, &mut asked.settings.model) {
            Ok(owners) => owners,
            Err(error) => return ready(Err(error.into())),
        };
        let admitted = memory.admit(message, &**owners.as_ref().unwrap_or(&model), &asked.settings.model);
        ready(Ok(admitted.map_or_else(|error| Admit::Refuse(error.message().into()), |()| Admit::Allow)))
    })
}
