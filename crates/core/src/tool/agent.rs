//! Tools that lead to a named agent, and which agents a tool is offered to.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Tool, ToolError};

/// Which agents have a tool. A named agent also has those that its [spec](crate::agent::AgentSpec::tools) lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OfferedTo {
    /// The root agent.
    #[default]
    Root,
    /// The named agent of this name.
    Agent(Arc<str>),
    /// The root agent and every named one.
    All,
}

/// What the gate does for a call, beyond running the tool's function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AgentAction {
    /// It gives the call's `task` to this named agent, in a child session. The function is not run.
    Delegate(Arc<str>),
    /// It hands the conversation to this named agent.
    HandOff(Arc<str>),
    /// It hands the conversation back to the present agent's parent. In a delegated turn, that is the agent that was given
    /// the task.
    HandBack,
}

/// The arguments of a tool that delegates.
#[derive(Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DelegatedTask {
    /// What it is to do and to report. It sees nothing of this conversation, so give it all that it needs.
    pub task: String,
}

#[derive(Deserialize, JsonSchema)]
struct NoArguments {}

impl Tool {
    /// Says which agents have it. Unless this is called, that is the root agent.
    #[must_use]
    pub fn offered_to(mut self, agents: OfferedTo) -> Self {
        self.rules.offered_to = agents;
        self
    }

    /// The tool for `action`. The plugin `agents` makes one for each named agent.
    ///
    /// It counts as read-only, because each call that the other agent makes passes the gate itself.
    pub fn for_agent(name: &str, description: &str, action: AgentAction) -> Self {
        let mut tool = match action {
            AgentAction::Delegate(_) => Self::durable(name, description, |_: DelegatedTask, _| async {
                Err::<(), _>(ToolError::failed("this tool delegates, and the registry that runs it cannot"))
            }),
            AgentAction::HandOff(_) | AgentAction::HandBack => {
                Self::new(name, description, |_: NoArguments, _| async {
                    Ok("The conversation is transferred. You are now that agent, so go on from here.")
                })
            }
        };
        tool.rules.agent_action = Some(action);
        tool.read_only()
    }
}
