//! `keelwork serve`.

mod folder;
mod managed;
mod reload;
pub(super) mod stdio;
mod token;

use std::net::{SocketAddr, TcpListener};
use std::{path::Path, time::Duration};

use clap::Args;
use keelwork::{Agent, AgentBuilder, Cancellation};
use keelwork_server::{Action, Authenticate, Caller, LimitOptions, Limits, Server};
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::flags::Switch;
use crate::host::{Host, Setup};
use crate::signals::{Hangups, Signals};
use crate::terminal::{Console, Tone};
use crate::{input, store, table};

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// Where to listen. Any address but a loopback one lets other machines in, over plain HTTP
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8787")]
    listen: SocketAddr,
    /// Run as the child of a desktop host: listen on a free loopback port, print the URL and a new token as JSON, and
    /// stop when stdin closes
    #[arg(long, conflicts_with = "listen")]
    managed: bool,
    /// A host name to answer to, beside localhost and IP addresses; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The origin of other web pages that may call, such as https://app.example.com; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// How long running turns have to end after SIGTERM or Ctrl-C [default: server.drain_seconds, else 20]
    #[arg(long, value_name = "N")]
    drain_seconds: Option<u32>,
    #[command(flatten)]
    agent: ServedAgent,
}

/// The flags of both `serve` and `mcp serve`.
#[derive(Debug, Args)]
pub(crate) struct ServedAgent {
    /// The model, such as ollama:llama3.1:8b
    #[arg(long, value_name = "PROVIDER:ID")]
    model: Option<String>,
    /// What tools may do beyond reading, in every turn: fs.write, shell.exec, net.fetch
    #[arg(long, value_name = "GRANTS", value_delimiter = ',')]
    allow: Vec<String>,
    /// With `off`, shell commands run with all your rights [default: on]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    sandbox: Option<Switch>,
    /// A tool that MCP clients may call themselves, beside the agent; may be repeated
    #[arg(long, value_name = "NAME")]
    mcp_tool: Vec<String>,
}

impl ServedAgent {
    async fn builder(&self, workspace: &Path, host: &Host, console: &mut Console) -> Result<AgentBuilder, Failure> {
        let grants = input::grants(&self.allow)?;
        let model = match &self.model {
            Some(model) => model.clone(),
            None => host.require_model(console).await?,
        };
        let setup = Setup { workspace, model: &model, replaces_stored: false, sandbox: self.sandbox };
        Ok(grants.into_iter().fold(host.builder(setup, console).await?, AgentBuilder::grant))
    }

    fn server(&self, agent: &Agent, auth: impl Authenticate) -> Result<Server, Failure> {
        let server = Server::new(agent.clone(), auth)?;
        self.mcp_tool.iter().try_fold(server, Server::mcp_tool).map_err(Failure::of_setup)
    }
}

pub(super) async fn serve(args: Serve, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let hangups = Hangups::listen()?;
    let workspace = host.workspace(None)?;
    let (listener, address) = listen(if args.managed { managed::ADDRESS } else { args.listen })?;
    let builder = args.agent.builder(&workspace, host, console).await?;
    let (token, secret, source) = if args.managed { token::fresh()? } else { token::find(&host.home)? };
    let builder = builder.secret(secret.clone());
    let stop = Cancellation::new();
    Signals::listen()?.direct_to(&stop);
    if args.managed {
        managed::stop_when_stdin_closes(stop.clone())?;
    }
    let (agent, folder) = folder::build_in(builder, &workspace).await.map_err(Failure::of_setup)?;
    crate::mcp::mention_problems(&agent, console);

    let mut limits = Limits::from(host.config.options::<LimitOptions>(table::SERVER)?);
    limits.drain = args.drain_seconds.map_or(limits.drain, |seconds| Duration::from_secs(seconds.into()));
    #[cfg(unix)]
    make_room_for(limits.connections);
    let server = args.agent.server(&agent, token)?.limits(limits);
    // These labels decide where a turn may go on, and under which guards.
    let server = server.authorize(|_: &Caller, action: &Action| {
        !matches!(action.label.as_deref(), Some(store::WORKSPACE | store::GUARDS))
    });
    let server = args.allow_host.into_iter().fold(server, Server::allow_host);
    let server = args.allow_origin.into_iter().fold(server, Server::allow_origin);

    if args.managed {
        console.record("ready", &json!({"url": format!("http://{address}"), "token": secret.expose()}));
    } else if console.is_json() {
        console.record("listening", &json!({"url": format!("http://{address}")}));
    } else {
        console.note(Tone::Plain, &format!("serving on http://{address}, with the token in {source}"));
    }
    if !address.ip().is_loopback() {
        console.note(Tone::Warning, "other machines can connect, and nothing is encrypted; put a TLS proxy in front");
    }
    // Only now, so that the address comes before anything that recovery logs.
    folder.start_workers(&agent, host.config.options(table::WORKER)?, stop.clone());
    tokio::select! {
        served = server.serve(listener, async { _ = stop.cancelled().await }) => served?,
        never = reload::on_hangups(hangups, &agent, args.agent.model.as_deref(), host, console) => match never {},
    }
    Ok(Status::Completed)
}

fn listen(wanted: SocketAddr) -> Result<(TcpListener, SocketAddr), Failure> {
    TcpListener::bind(wanted).and_then(|listener| listener.local_addr().map(|bound| (listener, bound))).map_err(
        |cause| {
            Failure::usage(
                "input.invalid_flag",
                format!("cannot listen on {wanted}: {cause}; name another with --listen"),
            )
        },
    )
}

/// The usual soft limit of 1,024 open files would be met long before the server's own. If it cannot be raised, clients
/// past it wait to be accepted.
#[cfg(unix)]
fn make_room_for(connections: usize) {
    use rustix::process::{Resource, getrlimit, setrlimit};

    let mut limit = getrlimit(Resource::Nofile);
    let wanted = (connections as u64).saturating_add(2048).min(limit.maximum.unwrap_or(u64::MAX));
    limit.current = limit.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, limit);
}
