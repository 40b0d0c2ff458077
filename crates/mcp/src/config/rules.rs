//! The settings beside a JSON file's entries that limit servers and tools. They hold for the servers of every file.
//!
//! Such a file often has all of a program's settings, so a key that is not named here is passed over.

use std::path::Path;

use serde_json::Value;

use super::entry::{self, DENYLISTS};
use super::selection::{matches_any, narrowed};
use super::{ServerOptions, Variables, launch::WORKSPACE_FOLDER};

const SERVER_DENYLISTS: [&str; 6] = [
    "deniedMcpServers",
    "disabledMcpServers",
    "disabledMcpjsonServers",
    "disabledServers",
    "excludeMCPServers",
    "mcp.excluded",
];
const SERVER_ALLOWLISTS: [&str; 3] = ["allowMCPServers", "allowedMcpServers", "mcp.allowed"];
/// These are read as well as the lists that an entry can have.
const TOOL_DENYLISTS: [&str; 3] = ["disallowedTools", "permissions.deny", "tools.exclude"];
/// `allowedTools` is not among them: outside an entry, it lists approvals.
const TOOL_ALLOWLISTS: [&str; 4] = ["enabledTools", "enabled_tools", "includeTools", "include_tools"];
const SANDBOXES: [&str; 2] = ["sandbox", "tools.sandbox"];

#[derive(Default)]
pub(super) struct Rules {
    disabled_servers: Vec<String>,
    server_allowlists: Vec<Vec<String>>,
    disabled_tools: Vec<String>,
    tool_allowlists: Vec<Vec<String>>,
    /// Why no program may be run, if the file asks for a sandbox.
    sandbox_fault: Option<String>,
}

/// Whether the top-level `key` is a rule, or can hold one.
pub(super) fn is_rule(key: &str) -> bool {
    let all = [&SERVER_DENYLISTS[..], &SERVER_ALLOWLISTS, &DENYLISTS, &TOOL_DENYLISTS, &TOOL_ALLOWLISTS, &SANDBOXES];
    all.into_iter().flatten().any(|rule| rule.split('.').next() == Some(key))
}

impl Rules {
    /// The rules in `settings`, with those that it has for this workspace under `projects`.
    pub(super) fn read(settings: &Value, file: &Path, host: &Variables) -> Result<Self, String> {
        let mut rules = Self::default();
        rules.add(settings, file)?;
        let workspace = host.get(WORKSPACE_FOLDER).map(Path::new);
        for (folder, project) in settings["projects"].as_object().into_iter().flatten() {
            if workspace == Some(Path::new(folder)) {
                rules.add(project, file)?;
            }
        }
        Ok(rules)
    }

    fn add(&mut self, settings: &Value, file: &Path) -> Result<(), String> {
        check_misplaced(settings)?;
        self.disabled_servers.extend(lists(settings, &SERVER_DENYLISTS)?.concat());
        self.server_allowlists.extend(lists(settings, &SERVER_ALLOWLISTS)?);
        self.disabled_tools.extend(lists(settings, &DENYLISTS)?.concat());
        self.disabled_tools.extend(lists(settings, &TOOL_DENYLISTS)?.concat());
        self.tool_allowlists.extend(lists(settings, &TOOL_ALLOWLISTS)?);
        if let Some(key) = SANDBOXES.into_iter().find(|key| setting(settings, key).is_some_and(is_on)) {
            self.sandbox_fault = Some(format!(
                "`{}` sets `{key}`, and a server's program runs outside any sandbox; \
                 remove that key, or define the server under `mcp.servers`",
                file.display()
            ));
        }
        Ok(())
    }

    pub(super) fn turns_off(&self, server: &str) -> bool {
        matches_any(&self.disabled_servers, server)
            || self.server_allowlists.iter().any(|allowed| !matches_any(allowed, server))
    }

    /// Limits the tools of the server `name`, or says why it must not start.
    pub(super) fn apply(&self, name: &str, server: &mut ServerOptions) -> Result<(), String> {
        if let Some(fault) = &self.sandbox_fault
            && !server.command.is_empty()
        {
            return Err(fault.clone());
        }
        server.disabled_tools.extend(unprefixed(&self.disabled_tools, name));
        for allowed in &self.tool_allowlists {
            server.enabled_tools = narrowed(server.enabled_tools.take(), Some(unprefixed(allowed, name)));
        }
        Ok(())
    }
}

/// Refuses the keys of an entry that would turn something off, but have no agreed meaning outside one.
fn check_misplaced(settings: &Value) -> Result<(), String> {
    let misplaced = [
        ("disabled", is_on(&settings["disabled"])),
        ("enabled", settings["enabled"].as_bool() == Some(false)),
        ("tools", settings["tools"].is_array()),
    ];
    match misplaced.into_iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(format!("`{key}` is not supported beside the entries; move it into each server's entry")),
        None => Ok(()),
    }
}

/// The value at `key`, in which a dot leads into an object.
fn setting<'a>(settings: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(settings, |value, part| value.get(part))
}

fn lists(settings: &Value, keys: &[&str]) -> Result<Vec<Vec<String>>, String> {
    keys.iter().filter_map(|key| entry::names(setting(settings, key), key).transpose()).collect()
}

fn is_on(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_u64() != Some(0),
        Value::String(word) => !word.is_empty() && word != "false",
        Value::Array(items) => !items.is_empty(),
        Value::Object(options) => options.get("enabled").map_or(!options.is_empty(), is_on),
    }
}

/// `tools` as `server` calls them. Each may be `tool`, `server__tool`, `mcp__server__tool`, or `mcp__server` for all.
fn unprefixed(tools: &[String], server: &str) -> Vec<String> {
    let prefix = format!("{server}__");
    let own_name = |tool: &String| {
        let qualified = tool.strip_prefix("mcp__");
        if qualified == Some(server) {
            return "*".to_owned();
        }
        let tool = qualified.unwrap_or(tool);
        tool.strip_prefix(&prefix).unwrap_or(tool).to_owned()
    };
    // A server's own name for a tool may start as a prefix does, so the name as written counts too.
    tools.iter().map(own_name).chain(tools.iter().cloned()).collect()
}
