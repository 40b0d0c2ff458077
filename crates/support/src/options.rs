//! Checks on the options that a turn or a configuration gives a provider.

use keelwork_core::model::ProviderOptions;
use serde_json::{Map, Value};

/// A header is secret if its name holds one of these. Redacting every header would garble ordinary words.
const SECRET_HEADERS: [&str; 9] =
    ["auth", "key", "token", "secret", "cookie", "pass", "signature", "credential", "jwt"];
/// Headers that the HTTP client writes.
const RESERVED_HEADERS: [&str; 5] = ["connection", "content-length", "content-type", "host", "transfer-encoding"];
/// Fields that the protocols write. The model and the tools also decide the price and the grants that a call needs.
const RESERVED_FIELDS: [&str; 14] = [
    "additionalModelRequestFields.tools",
    "contents",
    "input",
    "instructions",
    "mcp_servers",
    "messages",
    "model",
    "models",
    "stream",
    "system",
    "systemInstruction",
    "toolConfig.tools",
    "tools",
    "cachedContent",
];
/// The protocols' fields for the output limit, on which a cap on money relies.
const LIMIT_FIELDS: [&str; 6] = [
    "additionalModelRequestFields.max_tokens",
    "generationConfig.maxOutputTokens",
    "inferenceConfig.maxTokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_tokens",
];
/// Fields that have a Chat Completions server search the web, with no sign of that in its reply.
pub const CHAT_SEARCH_FIELDS: [&str; 4] = ["web_search_options", "plugins", "search_parameters", "enable_search"];

/// Whether the header called `name` is taken to hold a secret.
pub fn is_secret_header(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_HEADERS.iter().any(|word| name.contains(word))
}

/// Checks that `options` can be stored and sent.
///
/// # Errors
///
/// The first fault and its remedy. No header's value is quoted.
pub fn check(options: &ProviderOptions) -> Result<(), String> {
    if let Some(field) = RESERVED_FIELDS.into_iter().find(|field| has(&options.body, field)) {
        return Err(format!("`body.{field}` is set by Keelwork and cannot be overridden; remove it"));
    }
    if let Some(field) = CHAT_SEARCH_FIELDS.into_iter().find(|field| options.body.contains_key(*field)) {
        return Err(format!(
            "`body.{field}` turns on the provider's web search, which is not allowed here; \
             use a hosted tool, or set it in the endpoint's `body`"
        ));
    }
    if let Some(field) = LIMIT_FIELDS.into_iter().find(|field| has(&options.body, field)) {
        return Err(format!("`body.{field}` sets the output limit; use the setting `max_output_tokens`"));
    }
    options.headers.iter().try_for_each(|(name, value)| check_header(name, value))
}

/// Whether `body` has the field at this dotted `path`. Gemini takes each name in snake case too.
fn has(body: &Map<String, Value>, path: &str) -> bool {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    let mut named = body.iter().filter(|(name, _)| plain(name) == plain(first));
    named.any(|(_, value)| rest.is_none_or(|rest| value.as_object().is_some_and(|inner| has(inner, rest))))
}

fn check_header(name: &str, value: &str) -> Result<(), String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        Err(format!("{name:?} is not a valid header name; use letters, digits and hyphens"))
    } else if RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name)) {
        Err(format!("the header `{name}` is written by the HTTP client; remove it"))
    } else if is_secret_header(name) {
        Err(format!(
            "the header `{name}` may hold a secret, which would be stored with these options; \
             use the endpoint's `headers_env`"
        ))
    } else if value.contains(char::is_control) {
        Err(format!("the value of the header `{name}` contains a control character; remove it"))
    } else {
        Ok(())
    }
}
