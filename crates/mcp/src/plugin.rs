//! The plugin.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use keelwork_core::hook::PromptSection;
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::tool::{Skill, ToolSource};
use keelwork_core::{Error, Result, Secret, SecretSource, async_trait, manifest};

use crate::config::{self, Host, Launch, Variables};
use crate::link::Warrant;
use crate::oauth::Keeping;
use crate::{Authorizer, HeaderHook, McpClient, McpOptions, ServerOptions};

/// The plugin `mcp`. It contributes its servers' tools, skills and secrets, and provides the [`McpClient`].
///
/// Its options are trusted configuration: every server in them is started. [Propose](Self::propose) one that comes
/// from anywhere else.
///
/// ```
/// use keelwork_mcp::{Mcp, ProposedServer, ServerOptions, ServerVerdict};
///
/// let mcp = Mcp::new()
///     .server("files", ServerOptions::command(["files-server", "/srv/docs"]).trusted())
///     .server("crm", ServerOptions::url("https://crm.example/mcp").header("Authorization", "Bearer ${CRM_TOKEN}"))
///     .propose("theirs", ServerOptions::url("https://tools.example/mcp"))
///     .authorizer(|proposed: ProposedServer| async move {
///         Ok(match proposed.server.url {
///             Some(url) if url.starts_with("https://tools.example/") => ServerVerdict::Allow,
///             _ => ServerVerdict::Refuse("only tools.example is allowed".into()),
///         })
///     });
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Mcp {
    options: McpOptions,
    proposed: BTreeMap<String, ServerOptions>,
    authorizer: Option<Arc<dyn Authorizer>>,
    header_hook: Option<Arc<dyn HeaderHook>>,
    environment: Option<Variables>,
}

impl Mcp {
    /// No servers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The servers that `options` name.
    pub fn with_options(options: McpOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut McpOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Adds a server, whose tools are named `name__tool`.
    pub fn server(mut self, name: impl Into<String>, server: ServerOptions) -> Self {
        self.options.servers.insert(name.into(), server);
        self
    }

    /// Adds the servers of a JSON file with an `mcpServers` object. It is read at the build.
    ///
    /// The keys `command`, `args`, `cwd`, `env`, `envFile`, `url` (or `serverUrl`, `httpUrl`), `headers`, `timeout`,
    /// `disabled` and `enabled` are read, as are lists of tools such as `disabledTools` and `includeTools`. A key that is not
    /// supported stops its server. The servers may be under `servers` instead, or at the top. Comments, trailing commas, a
    /// byte-order mark and UTF-16 are accepted. A file that cannot be read fails the build, and one bad entry stops
    /// only its own server.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.files.push(path.into());
        self
    }

    /// Adds a server that someone other than the host has named. It is used only if the [`Authorizer`] allows it, is
    /// never trusted, and can ask for none of the host's variables.
    pub fn propose(mut self, name: impl Into<String>, server: ServerOptions) -> Self {
        self.proposed.insert(name.into(), ServerOptions { trusted: false, ..server });
        self
    }

    /// Sets the hook that decides on proposed servers. With none, all are refused.
    pub fn authorizer(mut self, authorizer: impl Authorizer) -> Self {
        self.authorizer = Some(Arc::new(authorizer));
        self
    }

    /// Sets the hook that gives headers for the configured servers, such as a token that expires.
    pub fn headers(mut self, hook: impl HeaderHook) -> Self {
        self.header_hook = Some(Arc::new(hook));
        self
    }

    /// Takes the host's variables from `variables`, in place of the process's.
    pub fn environment<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Some(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        self
    }

    /// The secrets that the configured servers would be given, without starting any. It blocks to read `files`, and
    /// gives none for a server that could not be started.
    pub fn secrets(&self) -> Vec<Secret> {
        let host = Host { variables: self.variables(), ..Host::default() };
        let servers = config::with_files(&self.options, &host.variables).unwrap_or_default().into_iter();
        servers
            .filter_map(|(name, server)| Launch::of(&name, &server.ok()?, &host, false).ok())
            .flat_map(|(_, secrets)| secrets)
            .collect()
    }

    /// Starts the servers with no graph.
    ///
    /// # Errors
    ///
    /// `config.invalid` for faulty options and unreadable files. A server that does not start is no error, but a
    /// [`problem`](crate::ServerStatus::problem).
    pub async fn start(self) -> Result<McpClient> {
        let faults = self.check(&self.options);
        if !faults.is_empty() {
            return Err(Error::new("config.invalid", faults.join("\n")));
        }
        let patience = Duration::from_secs(self.options.start_timeout_seconds.into());
        let variables = self.variables();
        let keeping = self.options.token_folder.clone().map_or(Keeping::InMemory, Keeping::InFolder);
        let host = Host { variables: variables.clone(), keeping, header_hook: self.header_hook };
        let reading = tokio::task::spawn_blocking(move || config::with_files(&self.options, &variables)).await;
        let configured = reading.map_err(|_| Error::panicked("config.invalid", "reading the MCP servers"))??;
        if let Some(name) = self.proposed.keys().find(|name| configured.contains_key(*name)) {
            let message = format!("the MCP server {name:?} is both configured and proposed; rename one");
            return Err(Error::new("config.invalid", message));
        }
        let configured = configured.into_iter().map(|(name, entry)| (name, entry, Warrant::Configured));
        let proposed = self.proposed.into_iter();
        let proposed = proposed.map(|(name, server)| (name, Ok(server), Warrant::Proposed(self.authorizer.clone())));
        let entries = configured.chain(proposed).collect();
        Ok(McpClient::start(entries, &host, None, patience).await)
    }

    fn variables(&self) -> Variables {
        let host = self.environment.clone().unwrap_or_else(process_variables);
        config::with_editors_variables(host, self.options.workspace_folder.as_deref())
    }
}

pub(crate) fn process_variables() -> Variables {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}

impl fmt::Debug for Mcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mcp").field("options", &self.options).field("proposed", &self.proposed).finish_non_exhaustive()
    }
}

#[async_trait]
impl Plugin for Mcp {
    type Options = McpOptions;

    fn manifest(&self) -> Manifest {
        manifest!("mcp")
            .provides::<McpClient>()
            .contributes::<dyn ToolSource>()
            .contributes::<dyn SecretSource>()
            .contributes::<Skill>()
            .contributes::<dyn PromptSection>()
    }

    fn defaults(&self) -> McpOptions {
        self.options.clone()
    }

    fn check(&self, options: &McpOptions) -> Vec<String> {
        let mut all = Vec::new();
        for (name, server) in options.servers.iter().filter(|(_, server)| server.enabled) {
            let mut faults = server.faults();
            if !server.has_target() && options.files.is_empty() {
                faults.push("give it a `command` or a `url`".into());
            }
            all.extend(faults.iter().map(|fault| format!("server {name:?}: {fault}")));
        }
        all
    }

    async fn activate(&self, options: McpOptions, wiring: &mut Wiring) -> Result<()> {
        let client = Arc::new(Self { options, ..self.clone() }.start().await?);
        let stopping = client.clone();
        wiring.on_stop(async move {
            stopping.shutdown().await;
            Ok(())
        });
        client.skills().into_iter().try_for_each(|skill| wiring.contribute(Arc::new(skill)))?;
        wiring.contribute::<dyn ToolSource>(client.clone())?;
        wiring.contribute::<dyn SecretSource>(client.clone())?;
        wiring.contribute::<dyn PromptSection>(client.clone())?;
        wiring.provide(client)
    }
}
