//! The providers that a client knows, and a model for a user who has named none.

use std::time::Duration;

use keelwork_core::{Error, Result};

use super::{Client, Upstream};
use crate::config::ROWS;
use crate::{Cloud, KeySource, ModelInfo, Protocol, wire};

/// How long a local server has to list its models.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A model whose name holds one of these cannot hold a conversation.
const NOT_FOR_CHAT: [&str; 5] = ["embed", "rerank", "minilm", "bge-", "whisper"];

/// A provider that models can be named by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provider {
    /// The part of a model's name before the first colon.
    pub name: String,
    /// Its base URL.
    pub url: String,
    /// What it speaks.
    pub protocol: Protocol,
    /// Its cloud, whose credentials are used when it has no key.
    pub cloud: Option<Cloud>,
    /// The client that a person signs in to it with, if it has one.
    pub oauth: Option<crate::OAuthClient>,
    /// Whether requests fail without a key.
    pub needs_key: bool,
    /// The environment variables that its key is looked for in.
    pub key_variables: Vec<String>,
    /// Where its key was found, if anywhere.
    pub key: Option<KeySource>,
    /// The model that discovery picks, as `provider:id`, if it is a built-in hosted provider.
    pub default_model: Option<String>,
}

/// A model that was chosen for a user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Discovery {
    /// Its name, as `provider:id`.
    pub model: String,
    /// Why it was chosen, as a clause such as `found a key in GROQ_API_KEY`.
    pub reason: String,
    /// What a local server said of it.
    pub info: ModelInfo,
}

impl Client {
    /// The configured endpoints by name, then the built-in providers. No server is asked.
    pub async fn providers(&self) -> Result<Vec<Provider>> {
        let shared = self.0.current();
        let mut providers = Vec::new();
        for upstream in &shared.upstreams {
            providers.push(Provider {
                name: upstream.name.clone(),
                url: upstream.endpoint.url.clone().unwrap_or_default(),
                protocol: upstream.protocol(),
                cloud: upstream.endpoint.cloud,
                oauth: upstream.endpoint.oauth.clone(),
                needs_key: upstream.needs_key(),
                key_variables: upstream.key_variables.clone(),
                key: upstream.key_source(&shared.keyring).await?,
                default_model: default_model(upstream),
            });
        }
        Ok(providers)
    }

    /// The configured model. Else the default model of the first built-in provider that has a key. Else a model that a
    /// running Ollama or llama.cpp lists. Else the error `config.no_model`, which says how to get one.
    pub async fn discover(&self) -> Result<Discovery> {
        let chosen = |model, reason| Ok(Discovery { model, reason, info: ModelInfo::default() });
        let shared = self.0.current();
        if let Some(model) = shared.routes.settings.model.clone() {
            return chosen(model, "it is configured".into());
        }
        let rows = ROWS.iter().filter_map(|row| Some((row, shared.upstream(row.name).ok()?)));
        let (local, hosted): (Vec<_>, Vec<_>) =
            rows.filter(|(_, upstream)| wire::of(upstream.protocol()).is_ok()).partition(|(row, _)| row.is_local());
        for (_, upstream) in &hosted {
            if let Some((model, source)) = default_model(upstream).zip(upstream.key_source(&shared.keyring).await?) {
                return chosen(model, format!("found a key for {} in {source}", upstream.name));
            }
        }
        let mut probed = Vec::new();
        for (_, upstream) in local {
            let name = &upstream.name;
            let place = upstream.origin().map_or("an invalid address".into(), |origin| origin.url.to_string());
            match tokio::time::timeout(PROBE_TIMEOUT, shared.list(upstream)).await {
                Ok(Ok(models)) => match models.into_iter().find(|(model, _)| is_for_chat(model)) {
                    Some((model, info)) => {
                        return Ok(Discovery { model, reason: format!("found {name} running at {place}"), info });
                    }
                    None => probed.push(format!("{name} at {place} has no chat model")),
                },
                Ok(Err(error)) if error.code() != "model.server" => probed.push(format!("({})", error.message())),
                _ => probed.push(format!("{name} does not answer at {place}")),
            }
        }
        let variables: Vec<_> =
            hosted.iter().filter_map(|(_, upstream)| upstream.key_variables.first().cloned()).collect();
        let probed = probed.join(", ");
        let variables = variables.join(", ");
        let message = format!(
            "no model is configured and none was found: no provider has a key, {probed}. Set one of {variables}; or \
             run `keelwork login PROVIDER`; or start a local model with `ollama run MODEL` or `llama-server`; or name \
             a model as `provider:id`"
        );
        Err(Error::new("config.no_model", message))
    }
}

fn default_model(upstream: &Upstream) -> Option<String> {
    Some(format!("{}:{}", upstream.name, upstream.row?.default_model?))
}

fn is_for_chat(model: &str) -> bool {
    !NOT_FOR_CHAT.iter().any(|word| model.to_lowercase().contains(word))
}
