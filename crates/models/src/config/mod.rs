//! What a host configures, and the checks on it.

mod backends;
mod check;
mod cloud;
mod endpoint;
mod environment;
mod price;
mod providers;

use std::{collections::BTreeMap, num::NonZeroU32};

use backends::Backends;
pub(crate) use check::{built_in_providers, faults, split_name};
pub use cloud::Cloud;
pub(crate) use cloud::NO_AWS_REGION;
pub use endpoint::{Endpoint, MaxTokensField, OAuthClient, Protocol, SchemaSupport};
pub(crate) use environment::Environment;
use keelwork_core::Secret;
use keelwork_core::model::{Effort, ProviderOptions};
pub use price::{Price, PriceTier};
pub(crate) use providers::{ROWS, Row};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ModelInfo, Settings};

/// The `[models]` table. Keys, header values and the proxy's URL are read but never written.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelsOptions {
    /// The default model, as `provider:id`. It has the role `general`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The model for the role `code`, if not the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_model: Option<String>,
    /// The model for the role `fast`, if not the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fast_model: Option<String>,
    /// The model to use when another runs out of retries or quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_model: Option<String>,
    /// The default reasoning effort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The default sampling temperature.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
    /// The default token limit for a reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u32>,
    /// How many times to retry a failed request. If it is not set, `retry_seconds` decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_retries: Option<u32>,
    /// How long to keep retrying a request that the provider does not accept. It has no effect if `max_retries` is set.
    pub retry_seconds: u32,
    /// The pause before the first retry, in milliseconds. It doubles each time, up to 30 s, and is jittered.
    pub retry_delay_ms: u32,
    /// The limit on concurrent requests per endpoint. Further requests queue.
    pub max_concurrent_requests: NonZeroU32,
    /// How long a connection may take to open, TLS and proxy included.
    pub connect_timeout_seconds: f64,
    /// How long a server may stay silent. One that sends only keep-alives has three times as long.
    pub idle_timeout_seconds: f64,
    /// An HTTP or SOCKS proxy's URL, in place of `HTTPS_PROXY`, `HTTP_PROXY` and `ALL_PROXY`. Empty means none.
    #[serde(skip_serializing)]
    pub proxy: Option<Secret>,
    /// The domains, addresses and networks that are reached with no proxy, separated by commas, in place of `NO_PROXY`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_proxy: Option<String>,
    /// Servers, by the provider name that models use.
    pub endpoints: BTreeMap<String, Endpoint>,
    /// Prices, by `provider:id`. They take precedence over the built-in table and over a cost that a provider reports.
    pub prices: BTreeMap<String, Price>,
    /// Facts about models, by `provider:id`. They take precedence over the stored catalog and the built-in table.
    pub catalog: BTreeMap<String, ModelInfo>,
    /// Provider-specific request options, by `provider` or by `provider:id`. A model's options take precedence over its
    /// provider's, and a turn's over both.
    pub options: BTreeMap<String, ProviderOptions>,
    #[serde(skip)]
    pub(crate) backends: Backends,
}

impl Default for ModelsOptions {
    fn default() -> Self {
        Self {
            model: None,
            code_model: None,
            fast_model: None,
            fallback_model: None,
            effort: None,
            temperature: None,
            max_output_tokens: None,
            max_retries: None,
            retry_seconds: 60,
            retry_delay_ms: 500,
            max_concurrent_requests: const { NonZeroU32::new(1024).unwrap() },
            connect_timeout_seconds: 10.0,
            idle_timeout_seconds: 300.0,
            proxy: None,
            no_proxy: None,
            endpoints: BTreeMap::new(),
            prices: BTreeMap::new(),
            catalog: BTreeMap::new(),
            options: BTreeMap::new(),
            backends: Backends::default(),
        }
    }
}

impl ModelsOptions {
    /// These options' settings, with `stored` filling the gaps.
    pub(crate) fn over(&self, stored: Settings) -> Settings {
        Settings {
            model: self.model.clone().or(stored.model),
            code_model: self.code_model.clone().or(stored.code_model),
            fast_model: self.fast_model.clone().or(stored.fast_model),
            fallback_model: self.fallback_model.clone().or(stored.fallback_model),
            effort: self.effort.or(stored.effort),
            temperature: self.temperature.or(stored.temperature),
            max_output_tokens: self.max_output_tokens.or(stored.max_output_tokens),
        }
    }

    /// Takes back the backends and secrets that `original` lost when it was merged as JSON. An endpoint that
    /// configuration has pointed elsewhere gets no secret: they were meant for the first address.
    pub(crate) fn restored_from(mut self, original: &Self) -> Self {
        self.backends = original.backends.clone();
        self.proxy = self.proxy.or_else(|| original.proxy.clone());
        for (name, endpoint) in &mut self.endpoints {
            let Some(original) = original.endpoints.get(name).filter(|original| original.url == endpoint.url) else {
                continue;
            };
            endpoint.api_key = endpoint.api_key.take().or_else(|| original.api_key.clone());
            for (header, value) in &original.headers {
                endpoint.headers.entry(header.clone()).or_insert_with(|| value.clone());
            }
        }
        self
    }
}
