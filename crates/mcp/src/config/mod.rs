//! The options, and what can be wrong with them.

mod entry;
mod env_file;
mod file;
mod launch;
mod merge;
mod oauth;
mod placeholders;
mod rules;
mod selection;
mod transport;

use std::{collections::BTreeMap, fmt, path::PathBuf};

use keelwork_core::Digest;
pub(crate) use launch::{Host, Launch, Program, Remote, Variables, header, with_editors_variables};
pub(crate) use merge::with_files;
pub use oauth::{OAuthGrant, OAuthOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The options of the plugin `mcp`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpOptions {
    /// The servers, by name. The name prefixes the server's tools.
    pub servers: BTreeMap<String, ServerOptions>,
    /// JSON files with an `mcpServers` object. They can run any command, so list only files that you trust.
    pub files: Vec<PathBuf>,
    /// The working directory of servers with no `cwd`. Defaults to the host's.
    pub cwd: Option<String>,
    /// The folder for OAuth tokens, in private files. If unset, they stay in memory. The CLI uses a folder in its home.
    pub token_folder: Option<PathBuf>,
    /// The value of `${workspaceFolder}`. The CLI uses its workspace.
    pub workspace_folder: Option<PathBuf>,
    /// How long agent startup waits for the servers. A slower server's tools are offered once it is ready.
    pub start_timeout_seconds: u32,
}

impl Default for McpOptions {
    fn default() -> Self {
        Self {
            servers: BTreeMap::new(),
            files: Vec::new(),
            cwd: None,
            token_folder: None,
            workspace_folder: None,
            start_timeout_seconds: 10,
        }
    }
}

/// One server: a `command` or a `url`. With neither, it adds its other options to the server of its name in `files`.
///
/// In `command`, `cwd`, `env`, `url` and `headers`, `${NAME}` and `${NAME:-default}` stand for the host's variables.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The program and its arguments. It runs without a shell, and communicates over stdio.
    pub command: Vec<String>,
    /// The program's working directory. Defaults to `mcp.cwd`.
    pub cwd: Option<String>,
    /// Variables for the program. Those whose names suggest a secret are redacted from results.
    pub env: BTreeMap<String, String>,
    /// The exact names of environment variables to pass to the program. Each must be set, and is redacted from results
    /// if its name or value looks secret.
    pub pass_env: Vec<String>,
    /// The server's streamable HTTP endpoint, in place of a `command`.
    pub url: Option<String>,
    /// Headers for each request. Those whose names or values look secret are redacted from results.
    pub headers: BTreeMap<String, String>,
    /// The environment variable that holds a bearer token for `url`.
    pub token_env: Option<String>,
    /// OAuth settings, used if the server asks for sign-in and no token is configured.
    pub oauth: OAuthOptions,
    /// If true, results are not marked as untrusted, read-only hints are honoured, and destructive tools run without
    /// approval.
    pub trusted: bool,
    /// The only tools that are offered, by unprefixed name. `*` matches any characters.
    pub enabled_tools: Option<Vec<String>>,
    /// Tools that are never offered, named in the same way.
    pub disabled_tools: Vec<String>,
    /// Hashes of tool definitions, by unprefixed name. If any is set, only matching tools are offered.
    pub pins: BTreeMap<String, String>,
    /// Hides the tools until the model loads a skill named after the server. This is the skill's description.
    pub skill: Option<String>,
    /// The timeout for a call, for connecting and for listing tools. At least 1.
    pub timeout_seconds: u32,
    /// Set to false to skip the server.
    pub enabled: bool,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            cwd: None,
            env: BTreeMap::new(),
            pass_env: Vec::new(),
            url: None,
            headers: BTreeMap::new(),
            token_env: None,
            oauth: OAuthOptions::default(),
            trusted: false,
            enabled_tools: None,
            disabled_tools: Vec::new(),
            pins: BTreeMap::new(),
            skill: None,
            timeout_seconds: 120,
            enabled: true,
        }
    }
}

impl ServerOptions {
    /// A server that is run as a child process.
    pub fn command<A: Into<String>>(command: impl IntoIterator<Item = A>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A server at a streamable HTTP endpoint.
    pub fn url(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// Gives the program a variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Adds a header to each request.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets how to sign in.
    #[must_use]
    pub fn oauth(self, oauth: OAuthOptions) -> Self {
        Self { oauth, ..self }
    }

    /// Believes the server: its results are not marked as untrusted, and its read-only hints count.
    #[must_use]
    pub fn trusted(mut self) -> Self {
        self.trusted = true;
        self
    }

    /// Never offers the tool that the server calls `tool`. `*` stands for any characters.
    #[must_use]
    pub fn disable_tool(mut self, tool: impl Into<String>) -> Self {
        self.disabled_tools.push(tool.into());
        self
    }

    /// Offers `tool` only while its definition has `hash`, and no tool that has no pin.
    /// [`ListedTool`](crate::ListedTool) gives the hashes.
    #[must_use]
    pub fn pin(mut self, tool: impl Into<String>, hash: impl fmt::Display) -> Self {
        self.pins.insert(tool.into(), hash.to_string());
        self
    }

    /// Puts the tools behind a skill that has the server's name and `description` as its line in the catalogue.
    #[must_use]
    pub fn skill(mut self, description: impl Into<String>) -> Self {
        self.skill = Some(description.into());
        self
    }

    pub(crate) fn has_target(&self) -> bool {
        !self.command.is_empty() || self.url.is_some()
    }

    /// What is wrong with it, a sentence each. No value is quoted, since any may be a secret.
    pub(crate) fn faults(&self) -> Vec<String> {
        let is_local = !self.command.is_empty() || self.cwd.is_some() || !self.env.is_empty();
        let is_remote = self.url.is_some() || !self.headers.is_empty() || self.token_env.is_some();
        let mut faults = Vec::new();
        let mut fault_if = |is_so: bool, fault: &str| faults.extend(is_so.then(|| fault.to_owned()));
        fault_if(
            (is_local || !self.pass_env.is_empty()) && is_remote,
            "`command`, `cwd`, `env` and `pass_env` cannot be combined with `url`, `headers` or `token_env`; \
             remove one group",
        );
        fault_if(self.command.first().is_some_and(String::is_empty), "the first word of `command` is empty");
        fault_if(self.timeout_seconds == 0, "`timeout_seconds` must be at least 1");
        fault_if(
            self.skill.as_ref().is_some_and(|line| line.trim().is_empty()),
            "`skill` is empty; describe when the model should load this server's tools",
        );
        faults.extend(self.oauth.fault().map(str::to_owned));
        faults.extend(self.url.iter().filter(|url| !url.contains("${")).filter_map(|url| launch::url(url).err()));
        faults.extend(self.headers.iter().filter_map(|(name, value)| launch::header(name, value).err()));
        let unfit = self.pins.iter().filter(|(_, hash)| hash.parse::<Digest>().is_err());
        faults.extend(unfit.map(|(tool, _)| format!("the pin of {tool:?} is not a hash of 64 hex digits")));
        faults
    }
}

// Arguments, variables, headers and URLs can all hold secrets.
impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.as_ref().and_then(|url| launch::url(url).ok()).map(|url| url.origin());
        let mut fields = f.debug_struct("ServerOptions");
        fields.field("program", &self.command.first());
        fields.field("origin", &origin.map(|origin| origin.ascii_serialization()));
        fields.field("trusted", &self.trusted).finish_non_exhaustive()
    }
}
