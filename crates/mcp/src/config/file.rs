//! The `mcpServers` JSON file, as the programs that share it write it.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use keelwork_core::{Error, Result};
use serde_json::Value;

use super::{McpOptions, ServerOptions, Variables, entry, env_file, launch, selection::narrowed};

const MAX_BYTES: usize = 1 << 20;

/// Each server, or what is wrong with its entry.
pub(crate) type Entries = BTreeMap<String, Result<ServerOptions, String>>;

/// The servers of the files, the later over the earlier, with those of `options` over all. It blocks.
pub(crate) fn with_files(options: &McpOptions, host: &Variables) -> Result<Entries> {
    let mut entries = Entries::new();
    for path in &options.files {
        let env_file = |name: &str| {
            read_env_file(name, path, host).map_err(|cause| format!("its `envFile` cannot be read: {cause}"))
        };
        entries.extend(read(path).and_then(|bytes| parse(&bytes, env_file)).map_err(|cause| {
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
    let has_own_timeout = own.timeout_seconds != ServerOptions::default().timeout_seconds;
    ServerOptions {
        timeout_seconds: if has_own_timeout { own.timeout_seconds } else { filed.timeout_seconds },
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

/// A relative `name` starts at the folder of the JSON file at `beside`.
fn read_env_file(name: &str, beside: &Path, host: &Variables) -> Result<Variables, String> {
    let path = beside.parent().unwrap_or(beside).join(launch::expand(name, host)?);
    let variables = env_file::parse(&decode(&read(&path)?)?)?;
    // The values are expanded with the entry's own, and must come out as they are.
    Ok(variables.into_iter().map(|(name, value)| (name, value.replace("${", "$${"))).collect())
}

fn parse(bytes: &[u8], env_file: impl Fn(&str) -> Result<Variables, String>) -> Result<Entries, String> {
    let root: Value = serde_json::from_slice(&strict(decode(bytes)?)).map_err(|cause| cause.to_string())?;
    let lists = ["/mcpServers", "/servers", "/mcp/servers"].map(|at| root.pointer(at).and_then(Value::as_object));
    if lists.iter().flatten().filter(|list| !list.is_empty()).count() > 1 {
        return Err("it lists servers under two keys; move them all to `mcpServers`".into());
    }
    let servers = lists.into_iter().flatten().max_by_key(|list| list.len());
    let bare =
        || root.as_object().filter(|all| all.values().any(entry::is_entry) && all.values().all(Value::is_object));
    let servers = servers.or_else(bare).ok_or("it has no `mcpServers` object")?;
    let read = |(name, entry): (&String, &Value)| {
        let server = entry::server(entry, &env_file)
            .map(|it| ServerOptions { enabled: it.enabled && is_wanted(&root, name), ..it });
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

    fn parse(bytes: &[u8]) -> Result<Entries, String> {
        super::parse(bytes, |_| Ok(Variables::new()))
    }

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
