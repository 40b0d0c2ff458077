//! A named agent, as a program describes it.

use std::sync::Arc;

use keelwork_core::agent::AgentSpec;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::tool::{OfferedTo, Tool};
use keelwork_core::{Result, Usd, async_trait, json};
use schemars::JsonSchema;
use serde_json::json;

use crate::AgentBuilder;

/// An agent inside another, with its own prompt, tools, model and limits. Add it with [`AgentBuilder::agent`].
///
/// Its parent is offered a tool of the same name, which gives it one task in a child session and returns its reply.
/// With [`handoff`](Self::handoff) it takes over the conversation instead. It has no tools but those that it is given.
///
/// ```
/// use keelwork_sdk::NamedAgent;
///
/// let reviewer = NamedAgent::new("reviewer", "Reviews a change").system("You review code.").tools(["read", "grep"]);
/// let billing = NamedAgent::new("billing", "Handles invoices").system("You handle invoices.").handoff();
/// ```
///
/// # What it has
///
/// The root agent does not have a named agent's own tools. A name that is no tool fails the build with `graph.invalid`.
/// Its prompt replaces the root's; prompt hooks still add to it, and find its name in `turn.agent`. A tool finds the
/// name in `call.agent()`. An `owner_model` hook is asked for every agent, and its answer takes precedence.
///
/// # Delegation
///
/// - The result is the child's reply, which with `output` is validated JSON. If the child fails, reaches a limit or is
///   parked, the result is an error that says so.
/// - A message to the root leaves the child waiting. The same task is refused while that one is pending. While the
///   child runs again, a new message waits for it. The child itself takes no messages (`turn.delegated`).
/// - The child's events are stored in its own session, which `tool.delegated` names. Its spans nest under the call, and
///   its cost is in `spend.delegated`.
/// - Limits on steps and calls, including `Tool::max_calls`, count in each child's own turn. The parent's `only_tools`
///   applies.
/// - If a child ends without a reply, the parent's model is told of its effects, and repeating one needs approval.
/// - `cancel_call` stops one child, also after the chat has gone on.
/// - A delegated turn cannot start a background task, since nobody would answer its result. A task that a model starts
///   belongs to the agent that started it.
///
/// # Handoff
///
/// The handoff is stored with the call's result, as `turn.handed_off`. Other calls of the same reply still belong to
/// the agent that made them. `transfer_back` returns the conversation to the agent's parent. A turn that names the root
/// agent returns it to the root.
#[derive(Clone, Debug)]
#[must_use]
pub struct NamedAgent {
    name: String,
    spec: AgentSpec,
    tools: Vec<Tool>,
    agents: Vec<NamedAgent>,
}

impl NamedAgent {
    /// An agent with no prompt and no tools. The model that may call it reads `description`.
    ///
    /// The name is stored with its turns. It has up to 52 letters, digits, `_` and `-`.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        let mut spec = AgentSpec::default();
        spec.description = description.into();
        Self { name: name.into(), spec, tools: Vec::new(), agents: Vec::new() }
    }

    /// Sets its system prompt, in place of the root agent's. Prompt hooks still add to it.
    pub fn system(mut self, prompt: impl Into<String>) -> Self {
        self.spec.system = prompt.into();
        self
    }

    /// Sets its model: `general`, `code`, `fast` or `provider:id`. Otherwise it has the turn's.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.spec.model = Some(model.into());
        self
    }

    /// Adds a tool that only this agent has, unless another lists it in its [`tools`](Self::tools).
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool.offered_to(OfferedTo::Agent(self.name.as_str().into())));
        self
    }

    /// Lets it use tools of the root agent, of a plugin or of another named agent. A name that is none fails the build.
    pub fn tools<T: Into<String>>(mut self, names: impl IntoIterator<Item = T>) -> Self {
        self.spec.tools.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds an agent that this one can delegate or hand off to.
    pub fn agent(mut self, mut agent: NamedAgent) -> Self {
        agent.spec.parent = Some(self.name.clone());
        self.agents.push(agent);
        self
    }

    /// Has it take over the conversation. Its parent is offered `transfer_to_NAME`, and it is offered `transfer_back`.
    pub fn handoff(mut self) -> Self {
        self.spec.handoff = true;
        self
    }

    /// Requires its answer to a task to be JSON that fits the schema of `T`. That JSON is then the call's result.
    pub fn output<T: JsonSchema>(mut self) -> Self {
        self.spec.output_schema = Some(json::schema_for::<T>());
        self
    }

    /// Sets the most model replies in one of its turns.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.spec.max_steps = Some(steps);
        self
    }

    /// Lowers the cap on what one of its turns may cost.
    pub fn max_cost(mut self, cost: Usd) -> Self {
        self.spec.max_cost_usd = Some(cost);
        self
    }

    /// Lowers the cap on the prompt tokens of one of its turns.
    pub fn max_prompt_tokens(mut self, tokens: u64) -> Self {
        self.spec.max_prompt_tokens = Some(tokens);
        self
    }

    /// Says that an earlier deploy called it `name`, so that the sessions and calls stored under that name go on.
    pub fn formerly(mut self, name: impl Into<String>) -> Self {
        self.spec.formerly.push(name.into());
        self
    }

    /// Its spec becomes options of the plugin `agents`, which a configuration file may still change.
    pub(crate) fn add_to(self, builder: AgentBuilder) -> AgentBuilder {
        let Self { name, spec, tools, agents } = self;
        let builder = builder.configure("agents", json!({ &name: spec })).plugin(OwnTools { agent: name, tools });
        agents.into_iter().fold(builder, |builder, agent| agent.add_to(builder))
    }
}

/// The plugin `agents.NAME`. Two agents of one name are thus reported as two plugins of one id.
struct OwnTools {
    agent: String,
    tools: Vec<Tool>,
}

#[async_trait]
impl Plugin for OwnTools {
    type Options = NoOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!(format!("agents.{}", self.agent)).contributes::<Tool>()
    }

    async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
        self.tools.iter().try_for_each(|tool| wiring.contribute(Arc::new(tool.clone())))
    }
}
