//! The plugin `agents`: checks the named agents, and makes the tools that lead to them.

use std::sync::Arc;

use keelwork_core::agent::{AgentSpec, NamedAgents};
use keelwork_core::budget::Budget;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::tool::{AgentAction, OfferedTo, Tool};
use keelwork_core::{Error, Result, async_trait};
use keelwork_support::{schema::Validator, spelling::closest};

const HANDOFF_PREFIX: &str = "transfer_to_";
/// Providers take tool names of up to 64 bytes.
const MAX_NAME_BYTES: usize = 64 - HANDOFF_PREFIX.len();

/// The plugin `agents`, whose options are the [`NamedAgents`]. [`AgentBuilder`](crate::AgentBuilder) adds it with the
/// first named agent.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentsPlugin;

#[async_trait]
impl Plugin for AgentsPlugin {
    type Options = NamedAgents;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("agents").uses::<dyn Budget>().provides::<NamedAgents>().contributes::<Tool>()
    }

    fn check(&self, agents: &NamedAgents) -> Vec<String> {
        let faults_of = |(name, spec): (&String, &AgentSpec)| {
            let label = format!("the agent `{name}`");
            faults(agents, name, spec).into_iter().map(move |fault| format!("{label} {fault}"))
        };
        agents.0.iter().flat_map(faults_of).collect()
    }

    async fn activate(&self, agents: NamedAgents, wiring: &mut Wiring) -> Result<()> {
        let has_budget = wiring.optional::<dyn Budget>()?.is_some();
        for (name, spec) in &agents.0 {
            if !has_budget && (spec.max_cost_usd.is_some() || spec.max_prompt_tokens.is_some()) {
                let message =
                    format!("the agent `{name}` has a budget cap, but no plugin enforces it; add the plugin `budget`");
                return Err(Error::new("graph.invalid", message));
            }
            wiring.contribute(Arc::new(tool_for(name, spec)))?;
        }
        if agents.0.values().any(|spec| spec.handoff) {
            let description = "Give the conversation back to the agent that you work for. Use it when the user needs \
                               something that is not your job.";
            let back = Tool::for_agent("transfer_back", description, AgentAction::HandBack);
            wiring.contribute(Arc::new(back.offered_to(OfferedTo::All)))?;
        }
        wiring.provide(Arc::new(agents))
    }
}

fn tool_for(name: &str, spec: &AgentSpec) -> Tool {
    let (prefix, description, action) = if spec.handoff {
        let description = format!("Transfer the conversation to the agent `{name}`: {}", spec.description);
        (HANDOFF_PREFIX, description, AgentAction::HandOff(name.into()))
    } else {
        ("", spec.description.clone(), AgentAction::Delegate(name.into()))
    };
    let offered_to = spec.parent.as_deref().map_or(OfferedTo::Root, |parent| OfferedTo::Agent(parent.into()));
    let tool = Tool::for_agent(&format!("{prefix}{name}"), &description, action).offered_to(offered_to);
    spec.formerly.iter().fold(tool, |tool, former| tool.formerly(format!("{prefix}{former}")))
}

/// What is wrong with one agent. Each completes "the agent NAME".
fn faults(agents: &NamedAgents, name: &str, spec: &AgentSpec) -> Vec<String> {
    let mut faults = Vec::new();
    if !is_plain(name) {
        faults.push(format!(
            "needs a name of 1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`, starting with a letter"
        ));
    }
    if spec.description.trim().is_empty() {
        faults.push("has no `description`, which a model needs in order to choose it".to_owned());
    }
    if let Some(parent) = spec.parent.as_ref().filter(|parent| !agents.0.contains_key(*parent)) {
        let meant = closest(parent, agents.0.keys().map(String::as_str));
        let hint = meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        faults.push(format!("has the parent `{parent}`, and there is no such agent{hint}"));
    }
    let parents = std::iter::successors(spec.parent.as_ref(), |parent| agents.0.get(*parent)?.parent.as_ref());
    if parents.take(agents.0.len()).any(|parent| parent == name) {
        faults.push("is its own ancestor, so it can never be called; change its `parent`".to_owned());
    }
    for former in spec.formerly.iter().filter(|former| agents.get(former).is_some_and(|(other, _)| other != name)) {
        faults.push(format!("has the former name `{former}`, which belongs to another agent"));
    }
    match &spec.output_schema {
        Some(_) if spec.handoff => {
            faults.push("talks to the user after a handoff, so it cannot have an `output_schema`".to_owned())
        }
        Some(schema) => {
            let fault = Validator::with_formats(schema).err();
            faults.extend(fault.map(|error| format!("has an invalid `output_schema`: {}", error.message())));
        }
        None => {}
    }
    faults
}

fn is_plain(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
