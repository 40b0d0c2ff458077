//! Text that must not be shown or stored.

use std::{collections::BinaryHeap, fmt, sync::Arc};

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

/// A list port: whoever holds secrets names them, and the gate redacts them from tool output.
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

/// `text` with each secret of `sources` replaced by [`Secret::REDACTED`].
///
/// Each line of a secret counts as a secret too, since output is often cut at line ends. What is under 8 bytes is
/// passed over: placeholder keys such as `none` would garble ordinary text.
pub fn redact(sources: &[Arc<dyn SecretSource>], text: String) -> String {
    let secrets: Vec<_> = sources.iter().flat_map(|source| source.secrets()).collect();
    let lines = secrets.iter().flat_map(|secret| secret.expose().lines().map(str::trim));
    let found = lines.filter(|line| line.len() >= 8 && text.contains(line));
    // Longest first, so that a secret which contains another leaves nothing behind.
    let mut found: BinaryHeap<_> = found.map(|line| (line.len(), line)).collect();
    std::iter::from_fn(|| found.pop()).fold(text, |text, (_, line)| text.replace(line, Secret::REDACTED))
}
