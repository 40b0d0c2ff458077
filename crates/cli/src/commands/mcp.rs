//! `keelwork mcp`.

use keelwork::Mcp;

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone, table};
use crate::{host::Host, mcp, store::Store};

pub(super) async fn list(host: &Host, console: &mut Console) -> Result<Status, Failure> {
    host.mention_untrusted(console);
    host.prepare_servers();
    let builder = host.config.apply_table(keelwork::without_model().plugin(Mcp::new()), "mcp");
    let agent = builder.build().await.map_err(Failure::of_setup)?;
    let servers = mcp::servers(&agent);
    mcp::mention_problems(&agent, console);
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
