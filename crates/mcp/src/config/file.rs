//! The `mcpServers` JSON file, as the programs that share it write it.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use keelwork_core::{Error, Result};
use serde_json::{Map, Value};

use super::{McpOptions, ServerOptions, selection::narrowed};

const MAX_BYTES: usize = 1 << 20;
/// What various programs call the list of tools to leave out, and the list of the only tools to offer.
const DENYLISTS: [&str; 6] =
    ["disabledTools", "disabled_tools", "excludeTools", "excludedTools", "exclude_tools", "blockedTools"];
const ALLOWLISTS: [&str; 7] =
    ["enabledTools", "enabled_tools", "includeTools", "include_tools", "allowedTools", "allowed_tools", "tools"];

/// Each server, or what is wrong with its entry.
pub(crate) type Entries = BTreeMap<String, Result<ServerOptions, String>>;

/// The servers of the files, the later over the earlier, with those of `options` over all. It blocks.
pub(crate) fn with_files(options: &McpOptions) -> Result<Entries> {
    let mut entries = Entries::new();
    for path in &options.files {
        entries.extend(read(path).and_then(|bytes| parse(&bytes)).map_err(|cause| {
            Error::new("config.invalid", format!("the MCP servers in `{}` cannot be read: {cause}", path.display()))
        })?);
    }
    for (name, own) in &options.servers {
        let entry = match entries.remove(name).filter(|_| !own.has_target() && own.enabled) {
            Some(filed) => filed.map(|filed| laid_over(own.clone(), filed)),
            None => Ok(own.clone()),
        };
        entries.insert(name.clone(), entry);
    }
    for server in entries.values_mut().flatten().filter(|server| !server.command.is_empty() && server.cwd.is_none()) {
        server.cwd.clone_from(&options.cwd);
    }
    Ok(entries)
}

fn laid_over(own: ServerOptions, filed: ServerOptions) -> ServerOptions {
    ServerOptions {
        command: filed.command,
        url: filed.url,
        cwd: own.cwd.or(filed.cwd),
        env: filed.env.into_iter().chain(own.env).collect(),
        headers: filed.headers.into_iter().chain(own.headers).collect(),
        enabled: filed.enabled,
        enabled_tools: narrowed(filed.enabled_tools, own.enabled_tools),
        disabled_tools: [filed.disabled_tools, own.disabled_tools].concat(),
        ..own
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(|cause| cause.to_string())?.is_file() {
        return Err("it is not a file".into());
    }
    let mut bytes = Vec::new();
    let reading = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    reading.map_err(|cause| cause.to_string())?;
    if bytes.len() > MAX_BYTES { Err("it is larger than 1 MiB".into()) } else { Ok(bytes) }
}

fn parse(bytes: &[u8]) -> Result<Entries, String> {
    let root: Value = serde_json::from_slice(&strict(decode(bytes)?)).map_err(|cause| cause.to_string())?;
    let servers = ["/mcpServers", "/servers", "/mcp/servers"].iter().find_map(|at| root.pointer(at)?.as_object());
    let servers = servers.ok_or("it has no `mcpServers` object")?;
    let read = |(name, entry): (&String, &Value)| {
        let server = server(entry).map(|it| ServerOptions { enabled: it.enabled && is_wanted(&root, name), ..it });
        (name.clone(), server)
    };
    Ok(servers.iter().map(read).collect())
}

/// Whether the lists of servers that some programs keep beside the entries leave the server `name` on.
fn is_wanted(root: &Value, name: &str) -> bool {
    let has = |list| Some(root.pointer(list)?.as_array()?.iter().any(|entry| entry == name));
    let is_excluded =
        ["/mcp/excluded", "/disabledMcpServers", "/disabledServers"].iter().any(|list| has(list) == Some(true));
    !is_excluded && has("/mcp/allowed") != Some(false)
}

/// UTF-8, or the UTF-16 that Windows PowerShell writes.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let decoded = keelwork_support::text::decode(bytes, None);
    // A guess at a legacy encoding could name another program, or spoil a key.
    if decoded.damaged || !decoded.is_unicode() {
        return Err("it is neither UTF-8 nor UTF-16; save it as UTF-8".into());
    }
    Ok(decoded.text.into_owned())
}

/// Blanks comments and trailing commas, which editors allow, so that an error's line and column stay true.
fn strict(text: String) -> Vec<u8> {
    let mut bytes = text.into_bytes();
    let mut at = 0;
    let mut comma = None;
    while at < bytes.len() {
        let rest = &bytes[at..];
        let comment = match rest {
            [b'/', b'/', ..] => Some(rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(rest.len())),
            [b'/', b'*', body @ ..] => match body.windows(2).position(|pair| pair == b"*/") {
                Some(length) => Some(length + 4),
                None => break,
            },
            _ => None,
        };
        if let Some(length) = comment {
            bytes[at..at + length].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
            at += length;
            continue;
        }
        match (bytes[at], comma) {
            (b'"', _) => {
                at += 1;
                while bytes.get(at).is_some_and(|&byte| byte != b'"') {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                comma = None;
            }
            (b',', _) => comma = Some(at),
            (b'}' | b']', Some(trailing)) => bytes[trailing] = b' ',
            (byte, _) if byte.is_ascii_whitespace() => {}
            _ => comma = None,
        }
        at += 1;
    }
    bytes
}

/// Keys that would loosen a rule, such as `autoApprove`, are passed over, like all unknown ones.
fn server(entry: &Value) -> Result<ServerOptions, String> {
    let entry = entry.as_object().ok_or("its entry is not an object")?;
    if text(entry, "type")?.or(text(entry, "transport").unwrap_or_default()).is_some_and(|kind| kind == "sse") {
        return Err("the older `sse` transport is not supported; give its streamable HTTP endpoint".into());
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
    let is = |key, truth: bool| text(entry, key).map(|value| value == Some(truth.to_string()));
    let enabled = !(is("disabled", true)? || is("enabled", false)? || is("isActive", false)?);
    let server = match text(entry, "url")?.or(text(entry, "serverUrl")?).or(text(entry, "httpUrl")?) {
        Some(url) => ServerOptions { command, headers: table(entry, "headers")?, ..ServerOptions::url(url) },
        None => {
            ServerOptions { command, cwd: text(entry, "cwd")?, env: table(entry, "env")?, ..ServerOptions::default() }
        }
    };
    let mut server = ServerOptions { enabled, ..server };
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
        Some(_) => words(entry, key).map(Some).map_err(|_| format!("`{key}` is not a list of tools' names")),
    }
}

fn scalar(value: &Value, key: &str) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` has a value that is not text")),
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

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"{
        // Shared with the editor.
        "inputs": [[],],
        "servers": { /* three */
            "local": {"type": "stdio", "command": "tool", "args": ["é //,]\"", 3,], "env": {"N": 1, "U": null}},
            "line": {"command": "npx -y server", "autoApprove": [], "disabled": true},
            "remote": {"serverUrl": "https://a.test/mcp", "headers": {"X-Key": "k"}, "env": {"N": "1"}},
        },
    }"#;

    #[test]
    fn file_reads_the_same_however_it_was_saved() {
        let expected = Entries::from([
            ("local".into(), Ok(ServerOptions::command(["tool", "é //,]\"", "3"]).env("N", "1"))),
            ("line".into(), Ok(ServerOptions { enabled: false, ..ServerOptions::command(["npx", "-y", "server"]) })),
            ("remote".into(), Ok(ServerOptions::url("https://a.test/mcp").header("X-Key", "k"))),
        ]);
        let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let wide = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [FILE.into(), windows.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(parse(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn syntax_error_names_its_line_and_no_prefix_of_a_file_passes() {
        assert!(parse(b"{ /* a\nb */\n\"mcpServers\": {]}").unwrap_err().contains("line 3"));
        assert!((0..FILE.len()).all(|length| parse(&FILE.as_bytes()[..length]).is_err()));
    }
}
