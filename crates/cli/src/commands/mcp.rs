//! `keelwork mcp`.

use clap::Subcommand;
use keelwork::mcp::{Instructions, McpClient};
use keelwork::{Agent, Error, Mcp, message::Parts};
use serde_json::json;

use super::serve::{ServedAgent, stdio};
use super::sign_in;
use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone, table};
use crate::{home, host::Host, mcp, store::Store};

#[derive(Debug, Subcommand)]
pub(crate) enum McpCommand {
    /// Serve the agent to an MCP client, such as an editor, over stdin and stdout
    #[command(after_help = "Example:\n  keelwork mcp serve --allow fs.write --mcp-tool grep")]
    Serve(ServedAgent),
    /// List a server's prompts, or print one
    #[command(after_help = "Example:\n  keelwork mcp prompt crm summarize account=Acme | keelwork run")]
    Prompt {
        /// The server's name in the configuration
        server: String,
        /// The prompt's name
        name: Option<String>,
        /// The prompt's arguments
        #[arg(value_name = "NAME=VALUE", value_parser = argument)]
        arguments: Vec<(String, String)>,
    },
    /// Sign in to a server with OAuth, in a browser
    #[command(after_help = "Example:\n  keelwork mcp login crm")]
    Login {
        /// The server's name in the configuration
        server: String,
    },
    /// Remove a server's stored OAuth tokens
    #[command(after_help = "Example:\n  keelwork mcp logout crm")]
    Logout {
        /// The server's name in the configuration
        server: String,
    },
}

pub(super) async fn run(command: Option<McpCommand>, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    match command {
        Some(McpCommand::Serve(args)) => stdio::serve(args, host, console).await,
        None => with_servers(host, console, async |agent, _, console| Ok(list(agent, console))).await,
        Some(McpCommand::Prompt { server, name: None, .. }) => {
            with_servers(host, console, async |_, client, console| list_prompts(client, &server, console).await).await
        }
        Some(McpCommand::Prompt { server, name: Some(name), arguments }) => {
            let print = async |_: &Agent, client: &McpClient, console: &mut Console| {
                print_prompt(&client.prompt(&server, &name, arguments.into_iter().collect()).await?, console);
                Ok(Status::Completed)
            };
            with_servers(host, console, print).await
        }
        Some(McpCommand::Login { server }) => {
            with_servers(host, console, async |_, client, console| login(client, &server, host, console).await).await
        }
        Some(McpCommand::Logout { server }) => {
            with_servers(host, console, async |_, client, _| {
                Ok(client.sign_out(&server).await.map(|()| Status::Completed)?)
            })
            .await
        }
    }
}

/// Starts the configured servers, and stops them after `work`.
async fn with_servers(
    host: &Host,
    console: &mut Console,
    work: impl AsyncFnOnce(&Agent, &McpClient, &mut Console) -> Result<Status, Failure>,
) -> Result<Status, Failure> {
    host.mention_untrusted(console);
    host.prepare_servers();
    let builder = host.config.apply_table(keelwork::without_model().plugin(Mcp::new()), "mcp");
    let agent = builder.build().await.map_err(Failure::of_setup)?;
    let client =
        agent.port::<McpClient>().ok_or_else(|| Error::new("plugin.missing_port", "the agent has no MCP client"))?;
    let status = work(&agent, &client, console).await;
    Store::new(agent).close().await;
    status
}

fn argument(word: &str) -> Result<(String, String), &'static str> {
    let (name, value) = word.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

async fn list_prompts(client: &McpClient, server: &str, console: &mut Console) -> Result<Status, Failure> {
    let prompts = client.prompts(server).await?;
    if console.is_json() {
        prompts.iter().for_each(|prompt| console.record("prompt", prompt));
    } else {
        let rows = prompts.into_iter().map(|prompt| [prompt.name, prompt.arguments.join(", "), prompt.description]);
        let rows: Vec<_> = [["PROMPT", "ARGUMENTS", "DESCRIPTION"].map(String::from)].into_iter().chain(rows).collect();
        table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
    }
    Ok(Status::Completed)
}

fn print_prompt(prompt: &Parts, console: &mut Console) {
    for file in prompt.media() {
        console.note(Tone::Warning, &format!("only the prompt's text is printed, and not {}", file.label()));
    }
    if console.is_json() {
        console.record("prompt", &json!({"text": prompt.text()}));
    } else {
        console.print(Tone::Plain, &prompt.text());
    }
}

async fn login(client: &McpClient, server: &str, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let sign_in = client.sign_in(server).await?;
    home::create(&host.home)?;
    sign_in::complete(&sign_in, "server", server, console).await?;
    let status = client.servers().into_iter().find(|status| status.name == server);
    if let Some(problem) = status.and_then(|status| status.problem) {
        console.note(Tone::Warning, &format!("Signed in, but MCP server `{server}` is not available: {problem}"));
        return Ok(Status::Failed);
    }
    console.note(Tone::Plain, &format!("Signed in to `{server}`."));
    Ok(Status::Completed)
}

fn list(agent: &Agent, console: &mut Console) -> Status {
    let servers = mcp::servers(agent);
    mcp::mention_problems(agent, console);
    if console.is_json() {
        servers.iter().for_each(|server| console.record("server", server));
    } else if servers.is_empty() {
        console.note(Tone::Plain, "No MCP servers. Add one under [mcp.servers.NAME] in keelwork.toml.");
    } else {
        let tools = servers.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool)));
        let rows = tools
            .map(|(server, tool)| [server.name.clone(), tool.name.clone(), tool.alias.clone(), tool.hash.to_string()]);
        let instructions = servers.iter().filter_map(|server| {
            let hash = server.instructions.as_ref()?.hash.to_string();
            Some([server.name.clone(), Instructions::PIN.to_owned(), String::new(), hash])
        });
        let head = ["SERVER", "TOOL", "OFFERED AS", "HASH"].map(String::from);
        let rows: Vec<_> = [head].into_iter().chain(rows).chain(instructions).collect();
        table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
    }
    if servers.iter().all(|server| server.problem.is_none()) { Status::Completed } else { Status::Failed }
}
