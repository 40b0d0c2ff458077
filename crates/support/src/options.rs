//! Checks on the options that a turn or a configuration gives a provider.

use keelwork_core::model::ProviderOptions;

/// A header is secret if its name holds one of these. Redacting every header would garble ordinary words.
const SECRET_HEADERS: [&str; 9] =
    ["auth", "key", "token", "secret", "cookie", "pass", "signature", "credential", "jwt"];
/// Headers that the HTTP client writes.
const RESERVED_HEADERS: [&str; 5] = ["connection", "content-length", "content-type", "host", "transfer-encoding"];
/// Fields that the protocols write. The model and the tools also decide the price and the grants that a call needs.
const RESERVED_FIELDS: [&str; 9] =
    ["contents", "input", "instructions", "messages", "model", "stream", "system", "systemInstruction", "tools"];
/// The protocols' fields for the output limit, on which a cap on money relies.
const LIMIT_FIELDS: [(&str, Option<&str>); 5] = [
    ("generationConfig", Some("maxOutputTokens")),
    ("inferenceConfig", Some("maxTokens")),
    ("max_completion_tokens", None),
    ("max_output_tokens", None),
    ("max_tokens", None),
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
    if let Some(field) = RESERVED_FIELDS.into_iter().find(|field| options.body.contains_key(*field)) {
        return Err(format!("`body.{field}` is written by the protocol; remove it"));
    }
    if let Some(field) = CHAT_SEARCH_FIELDS.into_iter().find(|field| options.body.contains_key(*field)) {
        return Err(format!("`body.{field}` lets the provider search; use a hosted tool, or the endpoint's `body`"));
    }
    for (field, inner) in LIMIT_FIELDS {
        if options.body.get(field).is_some_and(|value| inner.is_none_or(|inner| value.get(inner).is_some())) {
            return Err(format!("`body.{field}` sets the output limit; use the setting `max_output_tokens`"));
        }
    }
    options.headers.iter().try_for_each(|(name, value)| check_header(name, value))
}

fn check_header(name: &str, value: &str) -> Result<(), String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        Err(format!("{name:?} is not a header's name; use letters, digits and hyphens"))
    } else if RESERVED_HEADERS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name)) {
        Err(format!("the header `{name}` is written by the HTTP client; remove it"))
    } else if is_secret_header(name) {
        Err(format!("the header `{name}` may hold a secret, and options are stored; use the endpoint's `headers_env`"))
    } else if value.contains(char::is_control) {
        Err(format!("the value of the header `{name}` holds a control character; remove it"))
    } else {
        Ok(())
    }
}
