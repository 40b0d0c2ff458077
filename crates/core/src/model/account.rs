//! One customer's models and key.

use crate::Secret;

/// The models that one tenant may use, and the key that pays for them. Each is named as `provider:id`.
///
/// No request for the account goes to any other model: every role that it does not name has its `model`, and the
/// agent's own fallback does not apply. It cannot be serialized, so it is never stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelAccount {
    /// The default model.
    pub model: String,
    /// The model for the role `code`.
    pub code_model: Option<String>,
    /// The model for the role `fast`, which writes summaries and digests.
    pub fast_model: Option<String>,
    /// The model to ask when another is out of retries or out of quota.
    pub fallback_model: Option<String>,
    /// The key for the provider of `model`, which all its models must then have. `None` means the agent's own keys.
    pub key: Option<Secret>,
    /// A server of the account's own, which speaks that provider's protocol. It needs a `key`.
    pub url: Option<String>,
}

impl ModelAccount {
    /// `model`, paid for with `key`.
    pub fn new(model: impl Into<String>, key: impl Into<Secret>) -> Self {
        Self { key: Some(key.into()), ..Self::with_agent_key(model) }
    }

    /// `model`, paid for with the key that the agent has for its provider.
    pub fn with_agent_key(model: impl Into<String>) -> Self {
        Self { model: model.into(), code_model: None, fast_model: None, fallback_model: None, key: None, url: None }
    }

    /// Sets the model for the role `code`.
    #[must_use]
    pub fn code_model(self, model: impl Into<String>) -> Self {
        Self { code_model: Some(model.into()), ..self }
    }

    /// Sets the model for the role `fast`.
    #[must_use]
    pub fn fast_model(self, model: impl Into<String>) -> Self {
        Self { fast_model: Some(model.into()), ..self }
    }

    /// Sets the model to ask when another is out of retries or out of quota.
    #[must_use]
    pub fn fallback_model(self, model: impl Into<String>) -> Self {
        Self { fallback_model: Some(model.into()), ..self }
    }

    /// Sends its requests to the server at `url`, in place of the provider's.
    #[must_use]
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }
}
