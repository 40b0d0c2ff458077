//! One `mcpServers` JSON file, as the programs that share it write it.

use std::path::{Path, PathBuf};
use std::{fs::File, io::Read};

use serde_json::{Map, Value};

use super::rules::{self, Rules};
use super::{Variables, entry, env_file, launch};

const MAX_BYTES: usize = 1 << 20;
const NO_SERVERS: &str = "it has no `mcpServers` object; put the servers in one, by name";

pub(super) struct ServerFile {
    folder: PathBuf,
    pub(super) entries: Map<String, Value>,
    pub(super) rules: Rules,
}

impl ServerFile {
    pub(super) fn read(path: &Path, host: &Variables) -> Result<Self, String> {
        let path = std::path::absolute(path).map_err(|cause| cause.to_string())?;
        Self::parse(&read_bytes(&path)?, &path, host)
    }

    fn parse(bytes: &[u8], path: &Path, host: &Variables) -> Result<Self, String> {
        let root: Value = serde_json::from_slice(&strict(decode(bytes)?)).map_err(|cause| cause.to_string())?;
        let (entries, settings) = match wrapped_entries(&root)? {
            Some(entries) => (entries, root),
            None => split_unwrapped(root)?,
        };
        let rules = Rules::read(&settings, path, host)?;
        Ok(Self { folder: path.parent().unwrap_or(path).to_owned(), entries, rules })
    }

    /// Makes a relative `path` start at this file's folder. Its variables are still to be expanded.
    pub(super) fn anchored(&self, path: &str, host: &Variables) -> String {
        let after_tilde = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let path = after_tilde.map_or_else(|| path.to_owned(), |rest| format!("${{userHome}}{rest}"));
        // Only its value tells whether a variable is relative. One that is unset is reported where the path is used.
        if launch::expand(&path, host).is_ok_and(|expanded| Path::new(&expanded).is_relative()) {
            format!("{}/{path}", launch::escape(&self.folder.to_string_lossy()))
        } else {
            path
        }
    }

    pub(super) fn read_env_file(&self, name: &str, host: &Variables) -> Result<Variables, String> {
        let path = launch::expand(&self.anchored(name, host), host)?;
        let variables = env_file::parse(&decode(&read_bytes(Path::new(&path))?)?)?;
        // The values are expanded with the entry's own, and must come out as they are.
        Ok(variables.into_iter().map(|(name, value)| (name, launch::escape(&value))).collect())
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(|cause| cause.to_string())?.is_file() {
        return Err("it is not a file".into());
    }
    let mut bytes = Vec::new();
    let reading = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    reading.map_err(|cause| cause.to_string())?;
    if bytes.len() > MAX_BYTES { Err("it is larger than 1 MiB".into()) } else { Ok(bytes) }
}

fn wrapped_entries(root: &Value) -> Result<Option<Map<String, Value>>, String> {
    let lists = ["/mcpServers", "/servers", "/mcp/servers"].map(|at| root.pointer(at).and_then(Value::as_object));
    if lists.iter().flatten().filter(|list| !list.is_empty()).count() > 1 {
        return Err("it lists servers under two keys; move them all to `mcpServers`".into());
    }
    Ok(lists.into_iter().flatten().max_by_key(|list| list.len()).cloned())
}

/// The entries of a file that has no wrapper, and the settings beside them.
fn split_unwrapped(root: Value) -> Result<(Map<String, Value>, Value), String> {
    let Value::Object(root) = root else { return Err(NO_SERVERS.into()) };
    let is_setting = |key: &str| key == "inputs" || rules::is_rule(key) || entry::is_remark(key);
    let wraps_entries = |value: &Value| value.as_object().is_some_and(|all| all.values().any(entry::is_entry));
    // To read such a file would silently lose the servers that it has in another form.
    if root.contains_key("mcpServers") || root.get("mcp").is_some_and(wraps_entries) {
        return Err(NO_SERVERS.into());
    }
    if root.values().any(entry::is_entry) {
        // An object with no `command` or `url` is kept, so that a misspelt entry is reported.
        let (entries, settings): (Map<String, Value>, Map<String, Value>) = root
            .into_iter()
            .partition(|(key, value)| entry::is_entry(value) || (value.is_object() && !is_setting(key)));
        return Ok((entries, Value::Object(settings)));
    }
    // A file may be empty, or only limit the servers of others. Any other was probably named by mistake.
    let is_meant = root.keys().all(|key| is_setting(key)) || root.keys().any(|key| rules::is_rule(key));
    if !is_meant || root.values().any(wraps_entries) {
        return Err(NO_SERVERS.into());
    }
    Ok((Map::new(), Value::Object(root)))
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
    use crate::config::ServerOptions;
    use crate::config::merge::{Entries, servers_of};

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
        let host = Variables::new();
        let file = ServerFile::parse(bytes, Path::new("/mcp.json"), &host)?;
        Ok(servers_of(&[file], &host))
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
