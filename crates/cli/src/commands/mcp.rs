//! `keelwork mcp`, and what other commands say of MCP servers.

use keelwork::mcp::{McpClient, ServerStatus};
use keelwork::{Agent, Mcp};

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone, table};
use crate::{host::Host, store::Store};

fn servers(agent: &Agent) -> Vec<ServerStatus> {
    agent.port::<McpClient>().map(|client| client.servers()).unwrap_or_default()
}

/// A dead server or a broken pin costs only its tools, which would otherwise be missing in silence.
pub(crate) fn mention_mcp_problems(agent: &Agent, console: &mut Console) {
    for server in servers(agent) {
        let withheld =
            server.tools.iter().filter_map(|tool| Some(format!("`{}`: {}", tool.name, tool.withheld.as_ref()?)));
        for problem in server.problem.clone().into_iter().chain(withheld) {
            console.note(Tone::Warning, &format!("MCP server `{}`: {problem}", server.name));
        }
    }
}

pub(super) async fn list(host: &Host, console: &mut Console) -> Result<Status, Failure> {
    host.mention_passed_over(console);
    host.prepare_servers();
    let builder = host.config.apply_table(keelwork::without_model().plugin(Mcp::new()), "mcp");
    let agent = builder.build().await.map_err(Failure::of_setup)?;
    let servers = servers(&agent);
    mention_mcp_problems(&agent, console);
    Store::new(agent).close().await;

    if console.is_json() {
        servers.iter().for_each(|server| console.record("server", server));
    } else if servers.is_empty() {
        console.note(Tone::Plain, "No MCP servers. Add one under [mcp.servers.NAME] in keelwork.toml.");
    } else {
        let tools = servers.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool)));
        let rows = tools
            .map(|(server, tool)| [server.name.clone(), tool.name.clone(), tool.alias.clone(), tool.hash.to_string()]);
        let rows: Vec<_> =
            [["SERVER", "TOOL", "OFFERED AS", "HASH"].map(String::from)].into_iter().chain(rows).collect();
        table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
    }
    Ok(if servers.iter().all(|server| server.problem.is_none()) { Status::Completed } else { Status::Failed })
}
