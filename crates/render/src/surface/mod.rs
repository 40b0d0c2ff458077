//! The port for snapshots that a user interface shows beside the conversation.

mod journal;
mod ledger;

pub use journal::JournalSurfaces;
use keelwork_core::{Key, Result, SessionKey, async_trait, event::Custom, tool::ToolContext};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The latest snapshot under one name.
///
/// Each is stored as a `surface.published` event with these fields. A client that follows a feed takes one only if its
/// version is greater than the one that it has: an event with any other version lost a race.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Surface {
    /// Its name in the session.
    pub name: String,
    /// How many snapshots it has had.
    pub version: u64,
    /// What to show.
    pub content: Value,
}

impl Surface {
    /// The kind of the event that stores a snapshot.
    pub const PUBLISHED: &str = "surface.published";

    /// A snapshot.
    pub fn new(name: impl Into<String>, version: u64, content: Value) -> Self {
        Self { name: name.into(), version, content }
    }

    /// The snapshot in `event`, if that is a `surface.published`.
    pub fn published_by(event: &Custom) -> Option<Self> {
        (event.kind() == Self::PUBLISHED).then(|| event.data().ok())?
    }
}

/// Asks for a surface to be replaced.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Publish {
    /// 1 to 64 ASCII letters, digits, `.`, `_` or `-`.
    pub name: String,
    /// Makes a repeat under the same name harmless. A tool can use its call's idempotency key.
    pub operation: Key,
    /// The whole snapshot.
    pub content: Value,
    /// The version that the writer last saw, or 0 if it saw none. `None` replaces whatever is there.
    pub replaces: Option<u64>,
}

impl Publish {
    /// Replaces whatever `name` holds.
    pub fn new(name: impl Into<String>, operation: Key, content: Value) -> Self {
        Self { name: name.into(), operation, content, replaces: None }
    }

    /// Replaces only this version.
    #[must_use]
    pub fn replacing(self, version: u64) -> Self {
        Self { replaces: Some(version), ..self }
    }
}

/// Named, versioned JSON snapshots of a session. `keelwork-conformance` checks each promise made here.
///
/// # What an implementer promises
///
/// - Surfaces are kept in the journal alone, so every process sees the same ones and a fork inherits them.
/// - A repeated operation changes nothing and gives its first version. With other content it is
///   `surface.operation_conflict`.
/// - Of the writers that replace one version, one succeeds. The others get `surface.stale`.
/// - A tool whose turn has ended or lost its lease publishes nothing.
/// - A bad name is `surface.invalid`, content of more than 32 KiB as compact JSON `surface.too_large`, and a session's
///   65th name or 4,097th snapshot `surface.too_many`.
#[async_trait]
pub trait Surfaces: Send + Sync + 'static {
    /// Publishes for the host, and returns the snapshot's version.
    async fn publish(&self, session: &SessionKey, publish: Publish) -> Result<u64>;

    /// Publishes for a tool, inside its turn. The content is not redacted.
    async fn publish_from(&self, call: &ToolContext, publish: Publish) -> Result<u64>;

    /// The session's surfaces, in order of name.
    async fn list(&self, session: &SessionKey) -> Result<Vec<Surface>>;
}

keelwork_core::port!(dyn Surfaces, "surfaces");
