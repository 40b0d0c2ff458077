//! Which agent has which tools, and handing the conversation from one to another.

use std::sync::Arc;

use keelwork_core::agent::{AgentSpec, NamedAgents};
use keelwork_core::event::{EventBody, HandedOff};
use keelwork_core::hosted::HostedTool;
use keelwork_core::message::{Refusal, ToolResult, ToolStatus};
use keelwork_core::state::OpenCall;
use keelwork_core::tool::{AgentAction, OfferedTo, Tool};
use keelwork_core::{Error, Result};

use crate::{catalog::LiveCatalog, check::Declined, gate::TurnGate, skills::Skills};

/// The named agent that a call is checked for, with its present name. `None` is the root agent.
pub(crate) type Caller<'a> = Option<(&'a str, &'a AgentSpec)>;

/// `graph.invalid` if an agent lists a tool that is not there.
pub(crate) fn check_tools(agents: &NamedAgents, tools: &LiveCatalog, skills: &Skills) -> Result<()> {
    let faults_of = |(name, spec): (&String, &AgentSpec)| {
        let own: Vec<_> = spec.tools.iter().filter(|tool| HostedTool::named(tool).is_none()).cloned().collect();
        tools.faults_in(&format!("agents.{name}.tools"), &own, skills)
    };
    let faults: Vec<_> = agents.0.iter().flat_map(faults_of).collect();
    if faults.is_empty() { Ok(()) } else { Err(Error::new("graph.invalid", faults.join("\n"))) }
}

impl TurnGate<'_> {
    /// The agent that made `call`. A handoff earlier in the same batch does not change that.
    pub(crate) fn caller_of(&self, call: &OpenCall) -> Result<Caller<'_>> {
        call.agent.as_deref().map(|name| self.turn.named_agent_called(name)).transpose()
    }

    /// Refuses a tool that `caller` does not have.
    pub(crate) fn check_offered(&self, tool: &Tool, caller: Caller<'_>) -> Result<(), Declined> {
        let rules = tool.rules();
        let is_listed = caller.is_some_and(|(_, spec)| spec.tools.iter().any(|name| tool.answers_to(name)));
        let is_own = match &rules.offered_to {
            OfferedTo::Root => caller.is_none(),
            OfferedTo::Agent(agent) => caller.is_some_and(|(name, _)| *name == **agent),
            OfferedTo::All => true,
        };
        let depth = self.turn.info().started.depth;
        let name = tool.definition().name();
        let cause = match rules.agent_action {
            Some(AgentAction::HandBack) if !caller.is_some_and(|(_, spec)| spec.handoff) => {
                "nobody has transferred this conversation to you.".to_owned()
            }
            _ if !is_own && !is_listed => format!("`{name}` is another agent's tool."),
            Some(AgentAction::Delegate(_)) if depth >= self.gate.options.max_delegation_depth => {
                format!(
                    "`{name}` cannot be called, because this task has been delegated {depth} times. Do the work yourself."
                )
            }
            Some(AgentAction::Delegate(_) | AgentAction::HandOff(_) | AgentAction::HandBack) | None => return Ok(()),
        };
        Err(Declined::Refused(Refusal::Inactive, cause))
    }

    /// Refuses a second handoff in one batch.
    pub(crate) fn check_handoff(&self, call: &OpenCall, tool: &Tool) -> Result<(), Declined> {
        let hands_off = matches!(tool.rules().agent_action, Some(AgentAction::HandOff(_) | AgentAction::HandBack));
        if hands_off && self.turn.with_state(|state| state.agent() != call.agent.as_ref()) {
            return Err(Declined::denied("an earlier call of this reply has already transferred the conversation."));
        }
        Ok(())
    }

    /// The handoff that `result` makes, if it does. It is stored in the same commit.
    pub(crate) fn handoff_by(&self, call: &OpenCall, result: &ToolResult) -> Result<Option<EventBody>> {
        let tool = self.catalog.get(&call.call.name).filter(|_| result.status == ToolStatus::Ok);
        let started = &self.turn.info().started;
        let agent = match tool.and_then(|registered| registered.tool.rules().agent_action.as_ref()) {
            Some(AgentAction::HandOff(agent)) => Some(agent.clone()),
            // The agents above a delegated one have tools that the task was not given.
            Some(AgentAction::HandBack) if started.depth > 0 => started.settings.agent.clone(),
            Some(AgentAction::HandBack) => {
                self.caller_of(call)?.and_then(|(_, spec)| spec.parent.as_deref().map(Arc::from))
            }
            Some(AgentAction::Delegate(_)) | None => return Ok(None),
        };
        Ok(Some(EventBody::HandedOff(HandedOff::new(agent))))
    }
}
