//! The plugin and its options.

use std::sync::Arc;

use keelwork_core::agent::NamedAgents;
use keelwork_core::budget::Budget;
use keelwork_core::hook::{Policy, PromptSection, Reviewer, Rewrite, Roles, SkillMatcher};
use keelwork_core::log::SessionLog;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::tool::{Skill, Tool, ToolRegistry, ToolSource};
use keelwork_core::{Error, Grants, Result, SecretSource, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Gate, check::unsynced};

/// The options of the plugin `tools`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolsOptions {
    /// The permissions that tools have in every turn, such as `fs.write`.
    pub grants: Grants,
    /// Tools that always need approval. Building the agent fails if a name cannot match any of its tools.
    pub ask: Vec<String>,
    /// Tools that are exempt from the extra approval required once a session contains untrusted content.
    pub allow_after_untrusted: Vec<String>,
    /// The maximum number of tool calls in a turn. Refused and malformed calls do not count.
    pub max_calls: u32,
    /// How long one call may take, unless the tool sets its own timeout.
    #[schemars(range(min = 1))]
    pub timeout_seconds: u32,
    /// How many read-only calls and delegations of a batch run at once.
    #[schemars(range(min = 1))]
    pub concurrency: usize,
    /// How deep delegation may nest. An agent at this depth is not offered tools that delegate.
    pub max_delegation_depth: u32,
    /// How long an approval request stays open, unless the tool sets its own limit. If the person who started the turn
    /// approves the call, it must also run within this time.
    #[schemars(range(min = 1))]
    pub approval_seconds: u32,
    /// How long to wait for an answer, a signal or a client tool's result, unless the wait sets its own limit.
    #[schemars(range(min = 1))]
    pub wait_seconds: u32,
    /// How many times a durable tool's `read` or `idempotent` step is tried. The delay doubles each time, and 16
    /// attempts take about two hours.
    #[schemars(range(min = 1))]
    pub step_attempts: u32,
    /// Offers the tool `ask_user`, with which the model asks a question and waits for the answer.
    pub ask_user: bool,
    /// When MCP servers and other sources offer more tools than this, the model is not shown them all. It gets
    /// `search_tools`, and the tools that it has found with it.
    pub search_above: usize,
    /// The maximum bytes of text kept from one tool result. Longer text is truncated, with a note.
    #[schemars(range(min = 1, max = 2_097_152))]
    pub max_result_bytes: usize,
    /// Lets once-only tools run on a store that is not fully synced, where a power cut can make them run twice.
    pub allow_unsynced: bool,
}

impl Default for ToolsOptions {
    fn default() -> Self {
        Self {
            grants: Grants::new(),
            ask: Vec::new(),
            allow_after_untrusted: Vec::new(),
            max_calls: 200,
            timeout_seconds: 120,
            concurrency: 32,
            max_delegation_depth: 3,
            approval_seconds: 24 * 60 * 60,
            wait_seconds: 7 * 24 * 60 * 60,
            step_attempts: 16,
            ask_user: false,
            search_above: 80,
            max_result_bytes: 1 << 20,
            allow_unsynced: false,
        }
    }
}

/// The plugin `tools`: provides [`ToolRegistry`] with the graph's tools, skills and hooks.
#[derive(Clone, Debug, Default)]
pub struct ToolsPlugin {
    options: ToolsOptions,
}

impl ToolsPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: ToolsOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for ToolsPlugin {
    type Options = ToolsOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("tools")
            .collects::<Tool>()
            .collects::<dyn ToolSource>()
            .collects::<Skill>()
            .collects::<dyn SkillMatcher>()
            .collects::<dyn Rewrite>()
            .collects::<dyn Policy>()
            .collects::<dyn Reviewer>()
            .collects::<dyn SecretSource>()
            .uses::<dyn Roles>()
            .uses::<dyn SessionLog>()
            .uses::<dyn Budget>()
            .uses::<NamedAgents>()
            .provides::<dyn ToolRegistry>()
            .contributes::<dyn PromptSection>()
    }

    fn defaults(&self) -> ToolsOptions {
        self.options.clone()
    }

    async fn activate(&self, options: ToolsOptions, wiring: &mut Wiring) -> Result<()> {
        let tools = wiring.collect::<Tool>()?;
        if let Some(log) = wiring.optional::<dyn SessionLog>()? {
            // A tool that needs a grant may never be given it, so that one is refused when it is called.
            let mut ungated = tools.iter().filter(|tool| tool.rules().grant.is_none());
            if let Some(cause) = ungated.find_map(|tool| unsynced(tool, log.durability(), &options)) {
                return Err(Error::new("tool.unsynced_store", cause));
            }
        }
        let gate = Arc::new(Gate::from_ports(wiring.inputs(), options)?);
        wiring.contribute::<dyn PromptSection>(gate.clone())?;
        wiring.provide::<dyn ToolRegistry>(gate)
    }
}
