//! Choosing an agent's plugins, tools and hooks.

use std::sync::Arc;

use keelwork_core::guardrail::Guardrail;
use keelwork_core::hook::{
    Admission, AdmissionRequest, Admit, CallRequest, Cap, Checked, ChosenModel, Completion, CompletionRequest, Done,
    Group, HookError, OutputCheck, OutputRequest, OwnerCap, OwnerModel, OwnerModelRequest, Placed, Placement, Policy,
    PrepareStep, PromptSection, Review, ReviewRequest, Reviewer, Rewrite, Rewritten, Roles, SkillMatcher, SkillRequest,
    SpendGroup, StepRequest, Today, Verdict,
};
use keelwork_core::plugin::{Plugin, Port, Relation, Scope};
use keelwork_core::{Error, Grant, Grants, Queue, Result, Role, Secret, SecretSource};
use keelwork_core::{
    model::ModelSettings,
    tool::{Skill, Tool},
    turn::TurnInfo,
};
use keelwork_durable::Worker;
use keelwork_runtime::{Graph, Plan};
use serde_json::{Value, json};

use crate::{Agent, AgentsPlugin, NamedAgent, plugin::AgentPlugin, recent_keys::RecentKeys};

/// A plugin graph on its way to becoming an [`Agent`]. No call fails: [`build`](Self::build) reports every mistake,
/// together.
#[derive(Clone, Debug)]
#[must_use]
pub struct AgentBuilder {
    graph: Graph,
    grants: Grants,
    /// A copy of the option `agent.name`. The plugins that need it start before the plugin `agent` does.
    name: Queue,
    /// A copy of the option `agent.formerly`.
    former_names: Vec<Queue>,
    has_named_agents: bool,
}

macro_rules! hook_method {
    ($(#[$doc:meta])* $method:ident: $hook:ident, $input:ty => $output:ty) => {
        $(#[$doc])*
        pub fn $method<F>(self, hook: impl Fn($input) -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output = Result<$output, HookError>> + Send,
        {
            self.contribute::<dyn $hook>(Arc::new(hook))
        }
    };
}

impl AgentBuilder {
    pub(crate) fn new() -> Self {
        Self {
            graph: Graph::new().preset(AgentPlugin),
            grants: Grants::new(),
            name: Queue::default(),
            former_names: Vec::new(),
            has_named_agents: false,
        }
    }

    /// Names the agent. It is the option `agent.name`, and is `default` unless it is set.
    ///
    /// The name is stored with each turn, and only an agent of that name continues the turn. So give agents that share a
    /// store one name if they have the same tools and plugins, and different names if not. Telemetry uses it too.
    ///
    /// An agent of any name can read a session, cancel its turn, store a decision or begin a new turn. A message in an
    /// inbox is answered only by an agent with the name that delivered it.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.configure("agent", json!({ "name": name.into() }))
    }

    /// Says that an earlier deploy called the agent `name`, so that it continues the turns, tasks and schedules of that
    /// name. An agent that had no name was called `default`. It adds to the option `agent.formerly`.
    pub fn formerly(self, name: impl Into<String>) -> Self {
        let names: Vec<_> = self.former_names.iter().map(Queue::to_string).chain([name.into()]).collect();
        self.configure("agent", json!({ "formerly": names }))
    }

    /// Adds a named agent, which this one can delegate or hand off to. It adds to the options of the plugin `agents`.
    pub fn agent(self, agent: NamedAgent) -> Self {
        agent.add_to(self)
    }

    /// Sets the default model, as `provider:id`. It is the option `models.model`.
    pub fn model(self, model: impl Into<String>) -> Self {
        self.configure("models", json!({ "model": model.into() }))
    }

    /// Sets the system prompt. It is the option `loop.system`.
    pub fn system(self, prompt: impl Into<String>) -> Self {
        self.configure("loop", json!({ "system": prompt.into() }))
    }

    /// Adds a tool.
    pub fn tool(self, tool: Tool) -> Self {
        self.contribute(Arc::new(tool))
    }

    /// Adds a skill.
    pub fn skill(self, skill: Skill) -> Self {
        self.contribute(Arc::new(skill))
    }

    /// Gives every turn `grant`, beside those of the option `tools.grants`.
    pub fn grant(mut self, grant: impl Into<Grant>) -> Self {
        self.grants.insert(grant.into());
        self
    }

    /// Has `secret` redacted from messages, the system prompt and tool output.
    /// The model keys that the agent knows are redacted already.
    ///
    /// # What is redacted
    ///
    /// Known secrets are redacted from users' messages, comments on denials, evidence, tasks' prompts, the system
    /// prompt, and every tool's result, details and progress.
    ///
    /// A secret given here is matched whole and line by line. One of 4 to 7 bytes counts where it stands as a word,
    /// unless it is only letters.
    ///
    /// Other secrets are guessed, and a wrong guess would garble every file that has the value. So these are never
    /// guessed to be secret: a value under 8 bytes, one plain word such as `postgres`, a placeholder such as
    /// `not-needed`, a path, and a descriptive setting such as `AUTH_MODE`. A password that is a plain word is still
    /// redacted in a URL, unless it is also the user's or the database's name.
    pub fn secret(self, secret: impl Into<Secret>) -> Self {
        self.contribute::<dyn SecretSource>(Arc::new(secret.into()))
    }

    /// Adds a [`Guardrail`], which rewrites or refuses messages, results and replies before they are stored or shown.
    pub fn guardrail(self, guardrail: Guardrail) -> Self {
        self.contribute(Arc::new(guardrail))
    }

    /// Adds a [`PromptSection`] hook whose text goes to `placement`. For retrieval, use [`Placement::Data`].
    ///
    /// A hook for data is asked once, before a turn's first reply; steering starts no new search. A hook for the system
    /// prompt is asked each time a turn begins or resumes. A system prompt that changes with each message loses the
    /// provider's cache for the whole conversation.
    pub fn prompt_section_at<F>(
        self,
        placement: Placement,
        hook: impl Fn(TurnInfo) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<String>, HookError>> + Send,
    {
        self.contribute::<dyn PromptSection>(Arc::new(Placed(placement, hook)))
    }

    hook_method! {
        /// Adds an [`Admission`] hook.
        admission: Admission, AdmissionRequest => Admit
    }
    hook_method! {
        /// Adds a [`PromptSection`] hook, whose text goes in the system prompt.
        prompt_section: PromptSection, TurnInfo => Option<String>
    }
    hook_method! {
        /// Adds a [`PrepareStep`] hook.
        prepare_step: PrepareStep, StepRequest => ModelSettings
    }
    hook_method! {
        /// Adds a [`SkillMatcher`] hook.
        skill_matcher: SkillMatcher, SkillRequest => Vec<String>
    }
    hook_method! {
        /// Adds a [`Rewrite`] hook.
        rewrite: Rewrite, CallRequest => Rewritten
    }
    hook_method! {
        /// Adds a [`Policy`] hook.
        policy: Policy, CallRequest => Verdict
    }
    hook_method! {
        /// Adds a [`Reviewer`] hook.
        reviewer: Reviewer, ReviewRequest => Review
    }
    hook_method! {
        /// Adds an [`OutputCheck`] hook, which judges the typed output of every turn that has some.
        output_check: OutputCheck, OutputRequest => Checked
    }
    hook_method! {
        /// Adds a [`Completion`] hook.
        completion: Completion, CompletionRequest => Done
    }

    /// Sets the [`Today`] hook. Without one, the model is not told the date.
    ///
    /// The system prompt keeps the date of the session's first request, and a turn on a later day gets a note. So
    /// midnight costs a session neither its cache nor its reasoning.
    pub fn today<F>(self, hook: impl Fn(TurnInfo) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, HookError>> + Send,
    {
        self.provide::<dyn Today>("today", Arc::new(hook))
    }

    /// Sets the [`Roles`] hook.
    pub fn roles<F>(self, hook: impl Fn(TurnInfo) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Role, HookError>> + Send,
    {
        self.provide::<dyn Roles>("roles", Arc::new(hook))
    }

    /// Sets the [`OwnerCap`] hook, which gives each owner a cap on money. The plugin `budget` enforces it, and the
    /// build fails without that.
    pub fn owner_cap<F>(self, hook: impl Fn(TurnInfo) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Cap, HookError>> + Send,
    {
        self.provide::<dyn OwnerCap>("owner-cap", Arc::new(hook)).configure("budget", json!({}))
    }

    /// Sets the [`OwnerModel`] hook, which gives each turn its owner's model and key. The agent then needs no model of its
    /// own.
    ///
    /// A turn's own keys are redacted from all that it stores and sends. The 256 keys that the hook gave last are
    /// redacted for every other owner too.
    ///
    /// The hook is asked before input is stored and whenever a turn resumes, so cache what is slow to look up. Tasks
    /// and schedules ask it for themselves. Prices, caps and the context window are those of the model that it gives.
    ///
    /// - A model that a turn or a step hook names is passed to the hook as a wish. Only a model given to one turn with
    ///   `with` takes precedence over the hook.
    /// - An account's `url` is trusted configuration. Check it first if a tenant chose it.
    /// - If the hook fails, a turn that has begun fails too, or waits if the error is an outage. Only an outage stops
    ///   the host's own calls and the ending of waits, which need no model.
    /// - A process without the hook leaves such turns, tasks and inboxes alone. To stop using the hook, have it answer
    ///   `Configured` until that work has ended.
    /// - Another owner's key is redacted only if it has at least 16 bytes and no spaces.
    pub fn owner_model<F>(self, hook: impl Fn(OwnerModelRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ChosenModel, HookError>> + Send,
    {
        let keys = Arc::new(RecentKeys::new(Arc::new(hook)));
        self.provide::<dyn OwnerModel>("owner-model", keys.clone()).contribute::<dyn SecretSource>(keys)
    }

    /// Sets the [`SpendGroup`] hook, which counts several owners' spending together and may cap it. The plugin `budget`
    /// enforces it, and the build fails without that.
    ///
    /// A group needs the model's price, with a cap or without. All its turns reserve and settle in one record, with at
    /// least two commits for each turn.
    pub fn spend_group<F>(self, hook: impl Fn(TurnInfo) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Group>, HookError>> + Send,
    {
        self.provide::<dyn SpendGroup>("spend-group", Arc::new(hook)).configure("budget", json!({}))
    }

    /// Adds a plugin. It replaces a preset one that has the same id or provides the same port.
    pub fn plugin(self, plugin: impl Plugin) -> Self {
        self.with_graph(|graph| graph.plugin(plugin))
    }

    /// Adds a plugin under another id than its own, so that there can be several instances of it.
    pub fn plugin_as(self, id: impl Into<String>, plugin: impl Plugin) -> Self {
        self.with_graph(|graph| graph.plugin_as(id, plugin))
    }

    /// Adds a plugin that gives way to any other that replaces it.
    pub fn preset(self, plugin: impl Plugin) -> Self {
        self.with_graph(|graph| graph.preset(plugin))
    }

    /// Leaves out the plugin of this id.
    pub fn without(self, id: impl Into<String>) -> Self {
        self.with_graph(|graph| graph.without(id))
    }

    /// Merges `options` over what the plugin of this id has so far.
    pub fn configure(mut self, id: impl Into<String>, options: Value) -> Self {
        let id = id.into();
        if let Some(name) = options.get("name").filter(|_| id == "agent") {
            // The plugin's own check reports a name that is not valid.
            self.name = name.as_str().and_then(|name| name.parse().ok()).unwrap_or_default();
        }
        if let Some(names) = options.get("formerly").and_then(Value::as_array).filter(|_| id == "agent") {
            self.former_names = names.iter().filter_map(|name| name.as_str()?.parse().ok()).collect();
        }
        if id == "agents" && !std::mem::replace(&mut self.has_named_agents, true) {
            self = self.preset(AgentsPlugin);
        }
        self.with_graph(|graph| graph.configure(id, options))
    }

    /// Chooses among the providers of the port of this name.
    pub fn bind(self, port: impl Into<String>, provider: impl Into<String>) -> Self {
        self.with_graph(|graph| graph.bind(port, provider))
    }

    /// As [`bind`](Self::bind), for one consumer.
    pub fn bind_for(self, consumer: impl Into<String>, port: impl Into<String>, provider: impl Into<String>) -> Self {
        self.with_graph(|graph| graph.bind_for(consumer, port, provider))
    }

    /// Adds a ready-made service as a plugin called `id`.
    pub fn provide<P: Port + ?Sized>(self, id: impl Into<String>, service: Arc<P>) -> Self {
        self.with_graph(|graph| graph.provide(id, service))
    }

    /// Adds to a list port, such as a hook that is a type of its own.
    pub fn contribute<P: Port + ?Sized>(self, service: Arc<P>) -> Self {
        self.with_graph(|graph| graph.contribute(service))
    }

    /// The graph so far, to check or draw it without starting it.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Checks the graph and activates its plugins. The agent's turns run on the current Tokio runtime.
    ///
    /// # Errors
    ///
    /// Wiring mistakes are one `graph.invalid` error, whose source is a [`GraphError`](keelwork_runtime::GraphError).
    /// A plugin that fails to start gives its own.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub async fn build(self) -> Result<Agent> {
        let plan = self
            .graph
            .provide("durable", Arc::new(Worker::with_former_names(self.name, self.former_names)))
            .resolve()?;
        check_scopes(&plan)?;
        let running = plan.start().await?;
        Agent::start(plan, running, self.grants)
    }

    fn with_graph(self, change: impl FnOnce(Graph) -> Graph) -> Self {
        Self { graph: change(self.graph), ..self }
    }
}

/// Input is admitted before its turn exists, and skills outlast a turn, so a turn-scoped plugin's would never be used.
fn check_scopes(plan: &Plan) -> Result<()> {
    for plugin in plan.plugins().filter(|plugin| plugin.scope == Scope::Turn) {
        for (port, loss) in [
            (<dyn Admission>::NAME, "its admission hook would never run"),
            (Guardrail::NAME, "its guardrail would never see a message"),
            (Skill::NAME, "its skills would never load"),
        ] {
            if plugin.declares(Relation::Contributes, port) {
                let message = format!("plugin `{}` is turn-scoped, so {loss}; make it agent-scoped", plugin.id);
                return Err(Error::new("graph.invalid", message));
            }
        }
    }
    Ok(())
}
