//! Faults in options that a schema cannot express.

use keelwork_support::http::Proxies;
use keelwork_support::http::reqwest::header::{HeaderName, HeaderValue};

use super::{Cloud, Endpoint, ModelsOptions, Protocol, ROWS, Row};
use crate::transport::Url;
use crate::{Settings, wire};

/// Fields that the protocols write themselves.
const RESERVED_FIELDS: [&str; 4] = ["messages", "input", "contents", "stream"];
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// The provider and the id in `provider:id`, if that provider exists.
pub(crate) fn split_name<'a>(name: &'a str, options: &ModelsOptions) -> Result<(&'a str, &'a str), String> {
    let Some((provider, id)) = name.split_once(':').filter(|(_, id)| !id.trim().is_empty()) else {
        return Err(format!("{name:?} is not a valid model name; write `provider:id`, such as `ollama:llama3.1:8b`"));
    };
    let is_built_in = Row::named(provider).is_some() || options.cloud_of(provider).is_some();
    if is_built_in || options.endpoints.contains_key(provider) || options.backend_of(name).is_some() {
        return Ok((provider, id));
    }
    if provider == "local" {
        return Err(format!(
            "{name:?} is an in-process model, but this program was built without support for those; build \
             `keelwork-cli` with `--features local`, or in your own program give `Models::backend` a \
             `keelwork_local::LocalModel`"
        ));
    }
    let own = options.endpoints.keys().chain(options.backends.0.keys()).map(String::as_str);
    let own = own.filter(|name| built_in_providers().all(|built_in| built_in != *name));
    let known = own.chain(built_in_providers().map(|name| name as &str)).collect::<Vec<_>>().join(", ");
    let provider = provider.escape_debug();
    Err(format!(
        "{name:?} names the unknown provider `{provider}`; use one of {known}, or add `[models.endpoints.{provider}]` \
         with a `url`"
    ))
}

/// The providers that need no table, in the order in which they are listed.
pub(crate) fn built_in_providers() -> impl Iterator<Item = &'static str> {
    ROWS.iter().map(|row| row.name).chain(Cloud::ALL.map(Cloud::name))
}

/// Everything that is wrong with `options`, one sentence each.
pub(crate) fn faults(options: &ModelsOptions) -> Vec<String> {
    let mut faults = Vec::new();
    let settings = options.over(Settings::default());
    for (key, name) in settings.models().filter(|(_, name)| options.backend_of(name).is_none()) {
        let built = split_name(name, options).and_then(|(provider, _)| match options.cloud_of(provider) {
            Some(cloud) => cloud.check_built(),
            None => wire::of(protocol_of(provider, options)).map(drop),
        });
        faults.extend(built.err().map(|fault| format!("`{key}`: {fault}")));
    }
    let priced = options.prices.keys().map(|name| ("prices", name));
    for (key, name) in priced.chain(options.catalog.keys().map(|name| ("catalog", name))) {
        faults.extend(split_name(name, options).err().map(|fault| format!("`{key}`: {fault}")));
    }
    for (name, chosen) in &options.options {
        let model = if name.contains(':') { name.clone() } else { format!("{name}:*") };
        let checked = split_name(&model, options).and_then(|_| keelwork_support::options::check(chosen));
        faults.extend(checked.err().map(|fault| format!("`options.{name:?}`: {fault}")));
    }
    for (name, endpoint) in &options.endpoints {
        faults.extend(endpoint_faults(name, endpoint).into_iter().map(|fault| format!("`endpoints.{name}`: {fault}")));
    }
    for (key, seconds) in [("connect", options.connect_timeout_seconds), ("idle", options.idle_timeout_seconds)] {
        if !(seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS) {
            faults.push(format!("`{key}_timeout_seconds` is {seconds}; use more than 0 and at most 86400"));
        }
    }
    if let Some(proxy) = options.proxy.as_ref().filter(|proxy| !proxy.expose().is_empty()) {
        faults.extend(Proxies::parse(proxy.expose()).err().map(|fault| format!("`proxy` {fault}")));
    }
    faults
}

fn protocol_of(provider: &str, options: &ModelsOptions) -> Protocol {
    let endpoint = options.endpoints.get(provider);
    let row = Row::named(provider).filter(|_| endpoint.is_none_or(|endpoint| endpoint.url.is_none()));
    endpoint.and_then(|endpoint| endpoint.protocol).or(row.map(|row| row.protocol)).unwrap_or_default()
}

fn endpoint_faults(name: &str, endpoint: &Endpoint) -> Vec<String> {
    let mut faults = Vec::new();
    if name.is_empty() || name.contains(':') {
        faults.push("a provider name cannot be empty or contain a colon; rename it".to_owned());
    }
    let cloud = Cloud::of(name, Some(endpoint));
    faults.extend(cloud_faults(cloud, endpoint));
    match &endpoint.url {
        Some(url) => faults.extend(Url::parse(url).err().map(|fault| format!("`url` {fault}"))),
        None if Row::named(name).is_none() && cloud.is_none() => faults.push("it has no `url`; add one".to_owned()),
        None => {}
    }
    // The value is not quoted: the usual mistake is to put the key itself here.
    let is_variable = |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !endpoint.api_key_env.iter().chain(endpoint.headers_env.values()).all(is_variable) {
        faults.push("`api_key_env` and `headers_env` take a variable's name, such as `LAB_KEY`, not its value".into());
    }
    for header in endpoint.headers.keys().chain(endpoint.headers_env.keys()).chain(&endpoint.api_key_header) {
        if HeaderName::try_from(header).is_err() {
            faults.push(format!("{header:?} is not a valid header name; use letters, digits and hyphens"));
        }
    }
    for (header, value) in &endpoint.headers {
        if HeaderValue::from_str(value.expose()).is_err() {
            faults.push(format!("the value of the header {header:?} contains a control character; remove it"));
        }
    }
    for field in RESERVED_FIELDS.into_iter().filter(|field| endpoint.body.contains_key(*field)) {
        faults.push(format!("`body.{field}` is set by Keelwork and cannot be overridden; remove it"));
    }
    if endpoint.body.get("toolConfig").is_some_and(|config| config.get("tools").is_some()) {
        faults.push("`body.toolConfig.tools` is set by Keelwork and cannot be overridden; remove it".to_owned());
    }
    if endpoint.body.get("tools").is_some_and(|tools| !tools.is_array()) {
        faults.push("`body.tools` is not a list; make it one".to_owned());
    }
    faults
}

fn cloud_faults(cloud: Option<Cloud>, endpoint: &Endpoint) -> Vec<String> {
    let is_spoken = |protocol: &Protocol| match cloud {
        Some(Cloud::Bedrock) => *protocol == Protocol::Bedrock,
        Some(Cloud::Vertex) => matches!(protocol, Protocol::Anthropic | Protocol::Gemini),
        Some(Cloud::Azure) => matches!(protocol, Protocol::OpenAiChat | Protocol::OpenAiResponses),
        None => true,
    };
    let unspoken = endpoint.protocol.filter(|protocol| !is_spoken(protocol));
    let unspoken =
        unspoken.map(|protocol| format!("this endpoint's cloud does not support `{protocol}`; remove `protocol`"));
    let misplaced = [
        ("region", endpoint.region.is_some() && !matches!(cloud, Some(Cloud::Bedrock | Cloud::Vertex))),
        ("project", endpoint.project.is_some() && cloud != Some(Cloud::Vertex)),
        ("profile", endpoint.profile.is_some() && cloud != Some(Cloud::Bedrock)),
        ("instance_metadata", endpoint.instance_metadata.is_some() && cloud.is_none()),
    ];
    let misplaced = misplaced.into_iter().filter(|(_, is_misplaced)| *is_misplaced);
    let misplaced =
        misplaced.map(|(option, _)| format!("`{option}` does not apply to this endpoint; remove it, or set `cloud`"));
    misplaced.chain(unspoken).collect()
}
