//! What the command says of an agent's MCP servers.

use keelwork::Agent;
use keelwork::mcp::{McpClient, ServerStatus};

use crate::terminal::{Console, Tone};

pub(crate) fn servers(agent: &Agent) -> Vec<ServerStatus> {
    agent.port::<McpClient>().map(|client| client.servers()).unwrap_or_default()
}

/// A dead or slow server, or a broken pin, costs only its tools, which would otherwise be missing in silence.
pub(crate) fn mention_problems(agent: &Agent, console: &mut Console) {
    for server in servers(agent) {
        let withheld =
            server.tools.iter().filter_map(|tool| Some(format!("`{}`: {}", tool.name, tool.withheld.as_ref()?)));
        let is_starting = !server.connected && server.problem.is_none();
        let slow = is_starting.then(|| {
            "it is still starting, so its tools are not available yet; see `mcp.start_timeout_seconds`".to_owned()
        });
        for problem in server.problem.clone().into_iter().chain(slow).chain(withheld) {
            console.note(Tone::Warning, &format!("MCP server `{}`: {problem}", server.name));
        }
    }
}
