//! Text that must not be shown or stored.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

/// A key, token or password. It prints as `[redacted]` and cannot be serialized, so an options field of this type
/// needs `#[serde(skip_serializing)]`.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Secret(Arc<str>);

impl Secret {
    /// What stands in place of a secret.
    pub const REDACTED: &str = "[redacted]";

    /// The text itself, for the one place that sends it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::REDACTED)
    }
}

/// A list port: whoever holds secrets names them, and they are redacted from messages, the system prompt and tool output.
pub trait SecretSource: Send + Sync + 'static {
    /// The secrets known now. It is called for each tool result, so it must not block.
    fn secrets(&self) -> Vec<Secret>;
}

impl SecretSource for Secret {
    fn secrets(&self) -> Vec<Secret> {
        vec![self.clone()]
    }
}

crate::port!(dyn SecretSource, "secrets");
