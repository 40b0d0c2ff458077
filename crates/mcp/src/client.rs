//! The running servers, as a source of tools and as a host sees them.

use std::{fmt, sync::Arc, time::Duration};

use keelwork_core::hook::{HookError, PromptSection};
use keelwork_core::tool::{Skill, Tool, ToolSource};
use keelwork_core::{
    CancelReason, Cancellation, Digest, Error, Result, Secret, SecretSource, async_trait, turn::TurnInfo,
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::watch, task::JoinHandle};

use crate::config::{Host, Launch};
use crate::link::{Link, Phase, Warrant};
use crate::oauth::Account;
use crate::tools::{Catalog, alias};
use crate::wire::Stderr;
use crate::{Instructions, OAuthGrant, ServerOptions, SignIn, text::bounded};
use keelwork_support::http::Url;

/// A prompt section that is too long would fail the turn.
const MAX_SECTION_BYTES: usize = 64 << 10;

/// The connections to a set of servers. The plugin provides it as the port `mcp`, and [`Mcp::start`](crate::Mcp::start)
/// makes one with no graph. Dropping it ends them.
///
/// It is a [`ToolSource`], and the [`SecretSource`] of all that the servers were given.
///
/// # Names and schemas
///
/// The tool `read_file` of the server `files` is `files__read_file`. Where providers would refuse that name, or it
/// could be another server's, the alias is the names' letters and digits and a hash of both, such as
/// `files_read_all_ffd04e6cb120` for `read.all`. An alias depends on nothing else, so it is the same in every run.
///
/// A schema that providers would refuse is mended: a missing `type` or `properties` is added, and a top-level `anyOf`,
/// `oneOf`, `allOf` or `$ref` is merged into one object. A `pattern` that cannot be checked is left out, and a property
/// that is not valid JSON Schema keeps only its type and description.
///
/// # The status of a call
///
/// | What happened | Status |
/// | --- | --- |
/// | The server is down or unreachable, or the tool has changed since it was offered | `error`; nothing was sent |
/// | The server refused the request: invalid parameters, credentials, an expired session | `error` |
/// | The tool reported a failure (`isError`) | `error`, on the server's word |
/// | A timeout or cancellation (the server is told), a lost connection, an internal error | `unknown`; for a read-only tool, `error` or left to be run on resume |
///
/// # Secrets
///
/// A program gets only `HOME`, `LANG`, `LC_ALL`, `LC_CTYPE`, `LOGNAME`, `PATH`, `SHELL`, `TERM`, `TMPDIR`, `TZ` and
/// `USER` of the host's variables, beside `env` and `pass_env`.
///
/// These are redacted from all tool results and from what a server prints: tokens, header values, `pass_env`, passwords
/// in URLs, and any variable, flag or query parameter whose name suggests a secret (`KEY`, `TOKEN`, `SECRET`, `PASS`,
/// `AUTH` and the like). Prefer a header to a key in the `url`: the `rmcp` crate's own log lines can quote the URL.
///
/// # Failures and limits
///
/// Servers start concurrently. One that fails is logged once as a warning, with the last that it printed, and is tried
/// again after 250 ms, doubling to 30 s. Its tools stay in the prompt meanwhile, and calls to them fail at once. The
/// list is read again when the server says that it changed, after a call that got no result, and every minute for a
/// remote server. A server that cannot list its tools within `timeout_seconds` is reconnected.
///
/// At shutdown a program's input is closed. A second later its process group gets `SIGTERM`, and a second after that
/// `SIGKILL`. If the host dies, the group is killed at once. A process that leaves the group is not followed.
///
/// | Limit | Size | Beyond it |
/// | --- | --- | --- |
/// | A message | 16 MiB | The call is `unknown`. |
/// | A list | 1000 tools, 200 pages, 16 MiB | The server counts as down. |
/// | A tool's name | 256 bytes | The tool is passed over. |
/// | A description or a protocol error | 4 KiB | It is cut. |
/// | A server's instructions | 8 KiB, and 64 KiB for all servers | They are cut. |
/// | A schema | 64 KiB | Only its properties' types and descriptions are kept, or failing that nothing. |
/// | A progress report; what is shown of standard error | 1000 bytes | It is cut. |
/// | A JSON file | 1 MiB | The build fails. |
/// | A call's rounds of `input_required` | 10 | The call fails. |
/// | Calls that a server holds open for an answer | 256, for 15 minutes each | The server is told that the user cancelled. |
pub struct McpClient {
    links: Vec<Arc<Link>>,
    /// Of every server, enabled or not, so that turning one off does not make a mistake of the rules for its tools.
    names: Vec<String>,
    /// The last answer of `tools`, and the catalogs that it was made from.
    offered: Mutex<Offered>,
    news: watch::Sender<()>,
    stop: Cancellation,
    supervisors: tokio::sync::Mutex<Vec<JoinHandle<()>>>,
}

keelwork_core::port!(McpClient, "mcp");

#[derive(Default)]
struct Offered {
    catalogs: Vec<Arc<Catalog>>,
    tools: Arc<[Tool]>,
}

/// How one server stands.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Its name in the options.
    pub name: String,
    /// Whether its tools can be called now.
    pub connected: bool,
    /// Why it is not connected, with the last that it printed. `None` while its first attempt goes on.
    pub problem: Option<String>,
    /// Whether it has refused a request for want of a [sign-in](McpClient::sign_in), or of a further scope.
    pub needs_sign_in: bool,
    /// What it last listed, by name.
    pub tools: Vec<ListedTool>,
    /// What it says of how to use them.
    pub instructions: Option<Instructions>,
}

/// One tool that a server lists.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ListedTool {
    /// The server's name for it, which a pin goes under. It may hold any character.
    pub name: String,
    /// The name that the model, the journal and the gate's options have for it.
    pub alias: String,
    /// What the model is told of it.
    pub description: String,
    /// What to [pin](ServerOptions::pin): the hash of its name, description, input schema and read-only hint.
    pub hash: Digest,
    /// Whether the server says that it can destroy something.
    pub destructive: bool,
    /// Why it is not offered.
    pub withheld: Option<String>,
}

impl McpClient {
    /// Starts every enabled server at once, and waits for their first attempts for at most `patience`.
    pub(crate) async fn start(
        entries: Vec<(String, Result<ServerOptions, String>, Warrant)>,
        host: &Host,
        redirect: Option<&Url>,
        patience: Duration,
    ) -> Self {
        let news = watch::Sender::default();
        let stop = Cancellation::new();
        let mut links = Vec::new();
        let mut supervisors = Vec::new();
        let names = entries.iter().map(|(name, ..)| name.clone()).collect();
        for (name, entry, warrant) in entries {
            if entry.as_ref().is_ok_and(|server| !server.enabled) {
                continue;
            }
            let is_proposed = matches!(warrant, Warrant::Proposed(_));
            let launch =
                entry.as_ref().map_err(String::clone).and_then(|server| Launch::of(&name, server, host, is_proposed));
            let secrets = launch.as_ref().map(|(_, secrets)| secrets.clone()).unwrap_or_default();
            let launched = launch.as_ref().ok().map(|(launch, _)| launch);
            let link = Link::new(name, entry.unwrap_or_default(), secrets, launched, redirect.cloned(), news.clone());
            match launch {
                Ok((launch, _)) => {
                    supervisors.push(tokio::spawn(link.clone().supervise(launch, warrant, stop.clone())))
                }
                Err(cause) => link.fail(cause, &Stderr::default()),
            }
            links.push(link);
        }
        let client = Self { links, names, offered: Mutex::default(), news, stop, supervisors: supervisors.into() };
        let is_starting = |server: &ServerStatus| !server.connected && server.problem.is_none();
        let _ = tokio::time::timeout(patience, client.wait_for(|servers| !servers.iter().any(is_starting))).await;
        for ServerStatus { name, .. } in client.servers().into_iter().filter(is_starting) {
            tracing::warn!(
                "the MCP server {name:?} is not ready after {patience:?}; its tools will be added once it is ready"
            );
        }
        client
    }

    /// How each server stands now. Those that are not [enabled](ServerOptions::enabled) are left out.
    pub fn servers(&self) -> Vec<ServerStatus> {
        let status = |link: &Arc<Link>| {
            let state = link.state.borrow().clone();
            let connected = matches!(state.phase, Phase::Up(..));
            let problem = if let Phase::Down(problem) = state.phase { Some(problem) } else { None };
            let tools = state.catalog.statuses.values().cloned().collect();
            let needs_sign_in = link.account.as_ref().is_some_and(|account| account.needs_sign_in());
            ServerStatus {
                name: link.name.clone(),
                connected,
                problem,
                needs_sign_in,
                tools,
                instructions: state.catalog.instructions.clone(),
            }
        };
        self.links.iter().map(status).collect()
    }

    /// Waits until the servers stand as `condition` wants, and returns how they stand.
    pub async fn wait_for(&self, mut condition: impl FnMut(&[ServerStatus]) -> bool) -> Vec<ServerStatus> {
        let mut news = self.news.subscribe();
        loop {
            let servers = self.servers();
            if condition(&servers) || news.changed().await.is_err() {
                return servers;
            }
        }
    }

    /// Begins a person's sign-in to the server `name`. Every turn then uses that identity, whoever its owner is. For
    /// an identity for each owner, see [`OwnerMcp`](crate::OwnerMcp).
    ///
    /// # Errors
    ///
    /// `mcp.sign_in_failed`.
    pub async fn sign_in(&self, name: &str) -> Result<SignIn> {
        let (link, account) = self.account(name)?;
        SignIn::begin(Some(link.clone()), account.clone()).await
    }

    /// Forgets the tokens for the server `name`. The server is not asked to revoke them.
    ///
    /// # Errors
    ///
    /// `mcp.sign_in_failed`.
    pub async fn sign_out(&self, name: &str) -> Result<()> {
        let (link, account) = self.account(name)?;
        account.forget().await.map_err(|cause| link.sign_in_failed(cause))
    }

    /// Tries again the servers that refused the owner, if there may be newer credentials: from another process, from the
    /// header hook, or for one of the `addresses` that a browser was sent back to.
    pub(crate) async fn catch_up(&self, addresses: &[String], has_header_hook: bool) {
        for link in self.links.iter().filter(|link| link.awaits_owner() && !link.is_up()) {
            let Some(account) = &link.account else { continue };
            for address in addresses {
                // It may be another server's. The call that waited for it finishes it too, and reports a failure.
                let _ = account.finish_sign_in(address).await;
            }
            if has_header_hook || account.has_tokens().await {
                link.reconnect().await;
            }
        }
    }

    /// Whether it still has what a server told an owner who has since been signed out or erased.
    pub(crate) async fn was_signed_out(&self) -> bool {
        for account in self.links.iter().filter_map(|link| link.account.as_ref()) {
            if account.was_signed_out().await {
                return true;
            }
        }
        false
    }

    /// Whether a server holds a call open for a person's answer.
    pub(crate) fn has_parked_calls(&self) -> bool {
        self.links.iter().any(|link| !link.parked.is_empty())
    }

    /// The server `name`, or an error with this `code`.
    pub(crate) fn link(&self, name: &str, code: &'static str) -> Result<&Arc<Link>> {
        let missing = || Error::new(code, format!("there is no MCP server {name:?}; check its name"));
        self.links.iter().find(|link| link.name == name).ok_or_else(missing)
    }

    fn account(&self, name: &str) -> Result<(&Arc<Link>, &Arc<Account>)> {
        let link = self.link(name, "mcp.sign_in_failed")?;
        let account = link.account.as_ref().filter(|_| link.server.oauth.grant == OAuthGrant::AuthorizationCode);
        let cause =
            "sign-in works only for a configured server that has an https `url` and no token or client credentials";
        Ok((link, account.ok_or_else(|| link.sign_in_failed(cause))?))
    }

    /// The skills that servers' tools are behind.
    pub fn skills(&self) -> Vec<Skill> {
        let skill = |link: &Arc<Link>| {
            let mut instructions = format!("You can now call the tools of the MCP server {:?}.", link.name);
            instructions.extend(link.instructions().map(|text| format!(" {text}")));
            Some(Skill::new(alias::of_skill(&link.name), link.server.skill.as_deref()?, instructions))
        };
        self.links.iter().filter_map(skill).collect()
    }

    /// Ends every session and process. A server that ignores it is killed, with its process group, within 4 seconds.
    pub async fn shutdown(&self) {
        self.stop.cancel(CancelReason::Shutdown);
        for supervisor in self.supervisors.lock().await.drain(..) {
            let _ = supervisor.await;
        }
    }
}

impl ToolSource for McpClient {
    fn tools(&self) -> Arc<[Tool]> {
        let mut offered = self.offered.lock();
        let catalogs: Vec<_> = self.links.iter().map(|link| link.state.borrow().catalog.clone()).collect();
        if !catalogs.iter().map(Arc::as_ptr).eq(offered.catalogs.iter().map(Arc::as_ptr)) {
            let tools = catalogs.iter().flat_map(|catalog| &catalog.tools).cloned().collect();
            *offered = Offered { catalogs, tools };
        }
        offered.tools.clone()
    }

    fn may_offer(&self, name: &str) -> bool {
        self.names.iter().any(|server| alias::could_be_of(server, name))
    }
}

/// The instructions of the servers that are behind no skill.
#[async_trait]
impl PromptSection for McpClient {
    async fn section(&self, _: TurnInfo) -> Result<Option<String>, HookError> {
        let in_view = self.links.iter().filter(|link| link.server.skill.is_none());
        let texts: Vec<_> = in_view.filter_map(|link| link.instructions()).collect();
        Ok((!texts.is_empty()).then(|| bounded(&texts.join("\n\n"), MAX_SECTION_BYTES)))
    }
}

impl SecretSource for McpClient {
    fn secrets(&self) -> Vec<Secret> {
        self.links.iter().flat_map(|link| &link.secrets).flat_map(|secret| secret.secrets()).collect()
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        self.stop.cancel(CancelReason::Shutdown);
    }
}

impl fmt::Debug for McpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.links.iter().map(|link| &link.name).collect();
        f.debug_struct("McpClient").field("servers", &names).finish_non_exhaustive()
    }
}
