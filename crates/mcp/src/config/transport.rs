//! Whether the transport that a JSON entry names is supported, and fits the rest of the entry.

use serde_json::{Map, Value};

use super::ServerOptions;

pub(super) const KEYS: [&str; 3] = ["type", "transport", "transportType"];

pub(super) fn check(entry: &Map<String, Value>, server: &ServerOptions) -> Result<(), String> {
    for key in KEYS {
        let Some(value) = entry.get(key).filter(|value| !value.is_null()) else { continue };
        // Any other key in the object would be a setting that is not honoured.
        let nested = value.as_object().filter(|object| object.len() == 1).and_then(|object| object.get("type"));
        let Some(kind) = nested.unwrap_or(value).as_str() else {
            return Err(format!(
                "`{key}` is not the name of a transport; write \"stdio\" or \"http\", with `command` or `url` beside it"
            ));
        };
        check_kind(kind, server)?;
    }
    if server.url.is_none() && !server.headers.is_empty() {
        return Err("`headers` are sent to a `url`, and this entry has none; add one, or remove `headers`".into());
    }
    Ok(())
}

fn check_kind(kind: &str, server: &ServerOptions) -> Result<(), String> {
    match &*kind.to_lowercase().replace(['-', '_'], "") {
        "stdio" | "local" if server.url.is_some() => {
            Err(format!("the transport {kind:?} runs a `command`, and this entry has a `url`; correct one of them"))
        }
        "http" | "streamablehttp" | "remote" if !server.command.is_empty() => {
            Err(format!("the transport {kind:?} needs a `url`, and this entry has a `command`; correct one of them"))
        }
        "" | "stdio" | "local" | "http" | "streamablehttp" | "remote" => Ok(()),
        "sse" => Err("the older `sse` transport is not supported; use the server's streamable HTTP endpoint".into()),
        _ => Err(format!("the transport {kind:?} is not supported; use stdio or streamable HTTP")),
    }
}
