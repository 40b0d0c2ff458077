//! One server's entry in a JSON file. Each key is honoured, has no effect to honour, or stops the server.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{ServerOptions, Variables, file::ServerFile, placeholders, selection::narrowed, transport};

/// What various programs call the list of tools to leave out, and the list of the only tools to offer.
pub(super) const DENYLISTS: [&str; 6] =
    ["disabledTools", "disabled_tools", "excludeTools", "excludedTools", "exclude_tools", "blockedTools"];
const ALLOWLISTS: [&str; 7] =
    ["enabledTools", "enabled_tools", "includeTools", "include_tools", "allowedTools", "allowed_tools", "tools"];
const URLS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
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
const LABELS: [&str; 13] = [
    "$comment",
    "$schema",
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
    // Settings give this type to commands that are not servers, such as a status line.
    value["type"] != "command" && URLS.iter().chain(&["command"]).any(|key| value.get(key).is_some())
}

/// Whether `key` is there for people or editors to read.
pub(super) fn is_remark(key: &str) -> bool {
    LABELS.contains(&key) || key.starts_with(['_', '/'])
}

pub(super) fn is_off(entry: &Map<String, Value>) -> Result<bool, String> {
    let is = |key, truth: bool| -> Result<bool, String> {
        let given = text(entry, key)?.map(|word| word.parse().map_err(|_| format!("`{key}` must be true or false")));
        Ok(given.transpose()? == Some(truth))
    };
    Ok(is("disabled", true)? || is("enabled", false)? || is("isActive", false)?)
}

/// The server that an entry of `file` defines, before any limit on its tools.
pub(super) fn server(entry: &Map<String, Value>, file: &ServerFile, host: &Variables) -> Result<ServerOptions, String> {
    check_keys(entry)?;
    let mut server = as_written(entry)?;
    transport::check(entry, &server)?;
    placeholders::rewrite_all(&mut server)?;
    server.cwd = server.cwd.map(|cwd| file.anchored(&cwd, host));
    if let Some(name) = text(entry, "envFile")? {
        if server.url.is_some() {
            return Err("`envFile` gives variables to a program, and this entry has a `url`; remove it".into());
        }
        let name = placeholders::rewrite(&name, "envFile")?;
        let filed =
            file.read_env_file(&name, host).map_err(|cause| format!("its `envFile` cannot be read: {cause}"))?;
        server.env = filed.into_iter().chain(server.env).collect();
    }
    server.timeout_seconds = timeout_seconds(entry)?.unwrap_or(server.timeout_seconds);
    Ok(server)
}

/// What the entry says to run or to contact. No file is read.
pub(super) fn as_written(entry: &Map<String, Value>) -> Result<ServerOptions, String> {
    let command = command(entry)?;
    let headers = table(entry, "headers")?;
    if let Some(url) = url(entry)? {
        return Ok(ServerOptions { command, headers, ..ServerOptions::url(url) });
    }
    let mut env = table(entry, "environment")?;
    env.extend(table(entry, "env")?);
    Ok(ServerOptions { command, headers, cwd: text(entry, "cwd")?, env, ..ServerOptions::default() })
}

fn command(entry: &Map<String, Value>) -> Result<Vec<String>, String> {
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
    Ok(command)
}

fn url(entry: &Map<String, Value>) -> Result<Option<String>, String> {
    let mut urls = URLS.iter().filter_map(|key| text(entry, key).transpose()).collect::<Result<Vec<_>, _>>()?;
    urls.dedup();
    if urls.len() > 1 {
        return Err("it has different addresses under `url`, `serverUrl` or `httpUrl`; keep one".into());
    }
    Ok(urls.pop())
}

/// Takes from `server` the tools that the entry turns off.
pub(super) fn limit_tools(entry: &Map<String, Value>, server: &mut ServerOptions) -> Result<(), String> {
    for key in DENYLISTS {
        server.disabled_tools.extend(names(entry.get(key), key)?.unwrap_or_default());
    }
    for key in ALLOWLISTS {
        server.enabled_tools = narrowed(server.enabled_tools.take(), names(entry.get(key), key)?);
    }
    Ok(())
}

/// The list of servers or tools under `key`. One name may stand alone.
///
/// Several names in one string are refused, since they would match nothing and so turn nothing off.
pub(super) fn names(list: Option<&Value>, key: &str) -> Result<Option<Vec<String>>, String> {
    let listed = |item: &Value| {
        // A rule for another program's own tool, such as `Bash(cut -d,)`, may have a comma.
        item.as_str().filter(|name| !name.contains(',') || name.ends_with(')')).map(str::to_owned)
    };
    let is_one_name = |name: &str| name.chars().all(|letter| letter.is_alphanumeric() || "_-.*/".contains(letter));
    let names: Option<Vec<String>> = match list {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(items)) => items.iter().map(listed).collect(),
        Some(Value::String(name)) if name.is_empty() => Some(Vec::new()),
        Some(Value::String(name)) if is_one_name(name) => Some(vec![name.clone()]),
        Some(_) => None,
    };
    names.map(Some).ok_or_else(|| format!(r#"`{key}` is not a list of names; write it as ["first", "second"]"#))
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
    let known = [&DENYLISTS[..], &ALLOWLISTS, &URLS, &transport::KEYS, &OTHERS, &APPROVALS].concat();
    let is_unknown =
        |(key, value): &(&String, &Value)| !known.contains(&key.as_str()) && !is_remark(key) && !value.is_null();
    if let Some((key, _)) = entry.iter().find(is_unknown) {
        return Err(format!(
            "its entry has {key:?}, which is not supported; remove that key, or define the server under `mcp.servers`"
        ));
    }
    Ok(())
}

fn timeout_seconds(entry: &Map<String, Value>) -> Result<Option<u32>, String> {
    let given = text(entry, "timeout")?.map(|text| text.parse::<u32>()).transpose();
    let given = given.map_err(|_| "`timeout` is not a whole number")?;
    Ok(given.map(|time| if time > MAX_TIMEOUT_SECONDS { time.div_ceil(1000) } else { time }))
}
