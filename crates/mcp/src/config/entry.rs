//! One server's entry in a JSON file. Each key is honoured, has no effect to honour, or stops the server.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{ServerOptions, selection::narrowed};

/// What various programs call the list of tools to leave out, and the list of the only tools to offer.
const DENYLISTS: [&str; 6] =
    ["disabledTools", "disabled_tools", "excludeTools", "excludedTools", "exclude_tools", "blockedTools"];
const ALLOWLISTS: [&str; 7] =
    ["enabledTools", "enabled_tools", "includeTools", "include_tools", "allowedTools", "allowed_tools", "tools"];
const URLS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
const KINDS: [&str; 3] = ["type", "transport", "transportType"];
const OTHERS: [&str; 11] = [
    "args",
    "command",
    "cwd",
    "disabled",
    "enabled",
    "env",
    "envFile",
    "environment",
    "headers",
    "isActive",
    "timeout",
];
/// Keys that describe a server.
const LABELS: [&str; 12] = [
    "$comment",
    "comment",
    "description",
    "gallery",
    "icon",
    "id",
    "name",
    "note",
    "source",
    "tags",
    "title",
    "version",
];
/// Keys that would run tools unasked. Only the host's own options can loosen a rule.
const APPROVALS: [&str; 4] = ["alwaysAllow", "autoApprove", "trust", "trusted"];
/// A greater `timeout` is in milliseconds, as some programs have it.
const MAX_TIMEOUT_SECONDS: u32 = 3600;

/// Whether `value` looks like an entry, in a file that has nothing around them.
pub(super) fn is_entry(value: &Value) -> bool {
    URLS.iter().chain(&["command"]).any(|key| value.get(key).is_some())
}

/// `env_file` reads the variables in the file that it is given the name of.
pub(super) fn server(
    entry: &Value,
    env_file: impl Fn(&str) -> Result<BTreeMap<String, String>, String>,
) -> Result<ServerOptions, String> {
    let entry = entry.as_object().ok_or("its entry is not an object")?;
    let is = |key, truth: bool| -> Result<bool, String> {
        let given = text(entry, key)?.map(|word| word.parse().map_err(|_| format!("`{key}` must be true or false")));
        Ok(given.transpose()? == Some(truth))
    };
    let enabled = !(is("disabled", true)? || is("enabled", false)? || is("isActive", false)?);
    if enabled {
        check_keys(entry)?;
    }
    let arguments = words(entry, "args")?;
    let mut command = words(entry, "command")?;
    // Some programs take a whole command line here. A path with a space in it is one word, though.
    if let [line] = command.as_slice()
        && arguments.is_empty()
        && !line.contains(['"', '\''])
        && line.split_whitespace().next().is_some_and(|program| !program.contains('/'))
    {
        command = line.split_whitespace().map(Into::into).collect();
    }
    if !command.is_empty() {
        command.extend(arguments);
    }
    let server = match URLS.iter().find_map(|key| text(entry, key).transpose()).transpose()? {
        Some(_) if enabled && text(entry, "envFile")?.is_some() => {
            return Err("`envFile` gives variables to a program, and this entry has a `url`; remove it".into());
        }
        Some(url) => ServerOptions { command, headers: table(entry, "headers")?, ..ServerOptions::url(url) },
        None => {
            let named = text(entry, "envFile")?.filter(|_| enabled);
            let mut env = named.map(|name| env_file(&name)).transpose()?.unwrap_or_default();
            env.extend(table(entry, "environment")?);
            env.extend(table(entry, "env")?);
            ServerOptions { command, cwd: text(entry, "cwd")?, env, ..ServerOptions::default() }
        }
    };
    let timeout_seconds = timeout_seconds(entry)?.unwrap_or(server.timeout_seconds);
    let mut server = ServerOptions { enabled, timeout_seconds, ..server };
    for key in DENYLISTS {
        server.disabled_tools.extend(tool_names(entry, key)?.unwrap_or_default());
    }
    for key in ALLOWLISTS {
        server.enabled_tools = narrowed(server.enabled_tools, tool_names(entry, key)?);
    }
    Ok(server)
}

fn tool_names(entry: &Map<String, Value>, key: &str) -> Result<Option<Vec<String>>, String> {
    match entry.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(_) => words(entry, key).map(Some).map_err(|_| format!("`{key}` is not a list of tool names")),
    }
}

fn scalar(value: &Value, key: &str) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` has a value that is not a string")),
    }
}

fn text(entry: &Map<String, Value>, key: &str) -> Result<Option<String>, String> {
    entry.get(key).filter(|value| !value.is_null() && *value != "").map(|value| scalar(value, key)).transpose()
}

fn words(entry: &Map<String, Value>, key: &str) -> Result<Vec<String>, String> {
    match entry.get(key) {
        Some(Value::Array(words)) => words.iter().map(|word| scalar(word, key)).collect(),
        _ => Ok(text(entry, key)?.into_iter().collect()),
    }
}

fn table(entry: &Map<String, Value>, key: &str) -> Result<BTreeMap<String, String>, String> {
    match entry.get(key) {
        None | Some(Value::Null) => Ok(BTreeMap::new()),
        Some(Value::Object(table)) => {
            let set = table.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| Ok((name.clone(), scalar(value, key)?))).collect()
        }
        Some(_) => Err(format!("`{key}` is not an object")),
    }
}

fn check_keys(entry: &Map<String, Value>) -> Result<(), String> {
    let known = [&DENYLISTS[..], &ALLOWLISTS, &URLS, &KINDS, &OTHERS, &LABELS, &APPROVALS].concat();
    let is_unknown = |(key, value): &(&String, &Value)| {
        !known.contains(&key.as_str()) && !key.starts_with(['_', '/']) && !value.is_null()
    };
    if let Some((key, _)) = entry.iter().find(is_unknown) {
        return Err(format!(
            "its entry has {key:?}, which is not supported; remove that key, or define the server under `mcp.servers`"
        ));
    }
    for kind in KINDS.iter().filter_map(|key| entry.get(*key)?.as_str()) {
        match &*kind.to_lowercase().replace(['-', '_'], "") {
            "" | "stdio" | "local" | "http" | "streamablehttp" | "remote" => {}
            "sse" => {
                return Err(
                    "the older `sse` transport is not supported; use the server's streamable HTTP endpoint".into()
                );
            }
            _ => return Err(format!("the transport {kind:?} is not supported; use stdio or streamable HTTP")),
        }
    }
    Ok(())
}

fn timeout_seconds(entry: &Map<String, Value>) -> Result<Option<u32>, String> {
    let given = text(entry, "timeout")?.map(|text| text.parse::<u32>()).transpose();
    let given = given.map_err(|_| "`timeout` is not a whole number")?;
    Ok(given.map(|time| if time > MAX_TIMEOUT_SECONDS { time.div_ceil(1000) } else { time }))
}
