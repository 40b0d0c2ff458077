//! The tools that an MCP client is offered.

use keelwork_core::tool::{Effect, Tool};
use keelwork_core::{Error, Result, TurnNumber};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Caller, Server};

pub(super) const AGENT: &str = "agent";

/// The arguments of the tool [`AGENT`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ask {
    pub(super) message: Option<String>,
    pub(super) session: Option<String>,
    pub(super) turn: Option<TurnNumber>,
}

/// Refuses a `name` that cannot be offered.
pub(crate) fn check(server: &Server, name: &str) -> Result<()> {
    let fault = match server.agent.steps().tools().tool(name) {
        _ if name == AGENT => "that name is reserved for the agent itself; rename the tool",
        None => "the agent has no such tool; check its name",
        Some(_) => return Ok(()),
    };
    Err(Error::new("tool.invalid", format!("{name:?} cannot be offered to MCP clients: {fault}")))
}

pub(super) fn list(server: &Server, caller: &Caller) -> Vec<Value> {
    let chosen = server.mcp_tools.iter().filter_map(|name| server.agent.steps().tools().tool(name));
    let allowed = chosen.filter(|tool| tool.rules().least_role <= caller.principal.role);
    [agent()].into_iter().chain(allowed.map(|tool| entry(&tool))).collect()
}

fn agent() -> Value {
    let message = "What to tell the agent. Leave it out to get the result of the session's last turn.";
    let session = "The conversation to continue, as an earlier result named it. Leave it out to begin a new one.";
    json!({
        "name": AGENT,
        "description": "Give the agent a task or a question, and get its reply. It sees only what you send it.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "message": { "type": "string", "description": message },
                "session": { "type": "string", "description": session },
                "turn": { "type": "integer", "description": "With no message, the turn whose result you want." },
            },
        },
    })
}

fn entry(tool: &Tool) -> Value {
    let definition = tool.definition();
    json!({
        "name": definition.name(),
        "description": definition.description(),
        "inputSchema": definition.parameters(),
        "annotations": { "readOnlyHint": tool.rules().effect == Effect::ReadOnly },
    })
}
