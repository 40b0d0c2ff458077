//! What a provider is asked for beyond the usual settings.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Options for one turn, one model or one provider. Each protocol has its own way to send them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ProviderOptions {
    /// Extra fields for the request's body, merged recursively.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub body: Map<String, Value>,
    /// Extra headers. They are stored and displayed, so put secret ones in the endpoint's `headers_env` instead.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The provider's service tier, which trades speed against price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_tier: Option<ServiceTier>,
    /// Set to true to send a hash of the session's owner as `user` and `cache_key`, where those are not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identify_owner: Option<bool>,
    /// An opaque id for the end user, which the provider uses to attribute abuse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Requests with the same key are sent to the same prompt cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_key: Option<String>,
    /// How long the provider keeps a cached prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_lifetime: Option<CacheLifetime>,
    /// Set to true to make the provider enforce each tool's schema while the model generates the arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strict_tools: Option<bool>,
}

impl ProviderOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field to the request's body.
    #[must_use]
    pub fn body_field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.body.insert(name.into(), value.into());
        self
    }

    /// Adds a header that holds no secret.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets how speed is traded against price.
    #[must_use]
    pub fn service_tier(self, tier: ServiceTier) -> Self {
        Self { service_tier: Some(tier), ..self }
    }

    /// Sets whether a hash of the session's owner is sent as the user's id and the cache key.
    #[must_use]
    pub fn identify_owner(self, identify: bool) -> Self {
        Self { identify_owner: Some(identify), ..self }
    }

    /// Sets the id of the person who asks.
    #[must_use]
    pub fn user(self, id: impl Into<String>) -> Self {
        Self { user: Some(id.into()), ..self }
    }

    /// Sets the key of the prompt cache.
    #[must_use]
    pub fn cache_key(self, key: impl Into<String>) -> Self {
        Self { cache_key: Some(key.into()), ..self }
    }

    /// Sets how long the provider keeps a cached prompt.
    #[must_use]
    pub fn cache_lifetime(self, lifetime: CacheLifetime) -> Self {
        Self { cache_lifetime: Some(lifetime), ..self }
    }

    /// Sets whether the provider holds a call's arguments to the tool's schema.
    #[must_use]
    pub fn strict_tools(self, strict: bool) -> Self {
        Self { strict_tools: Some(strict), ..self }
    }
}

/// How a provider trades speed against price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServiceTier {
    /// Slower and cheaper.
    Flex,
    /// The list price, whatever the account's default is.
    Standard,
    /// Faster and dearer.
    Priority,
}

/// How long a provider keeps a cached prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheLifetime {
    /// The provider's default, which for Claude is five minutes.
    Short,
    /// The longest that it offers, which for Claude is an hour.
    Long,
}
