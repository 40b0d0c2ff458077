//! Plugins, and the ports through which they meet.
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
//! use keelwork_core::{Result, async_trait, port};
//!
//! trait Greeter: Send + Sync + 'static {
//!     fn greet(&self) -> &str;
//! }
//! port!(dyn Greeter, "greeter");
//!
//! struct English;
//!
//! impl Greeter for English {
//!     fn greet(&self) -> &str {
//!         "Hello"
//!     }
//! }
//!
//! #[async_trait]
//! impl Plugin for English {
//!     type Options = NoOptions;
//!
//!     fn manifest(&self) -> Manifest {
//!         keelwork_core::manifest!("english").provides::<dyn Greeter>()
//!     }
//!
//!     async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
//!         wiring.provide::<dyn Greeter>(Arc::new(English))
//!     }
//! }
//! ```

mod manifest;
mod port;
mod wiring;

use async_trait::async_trait;
pub use manifest::{API_VERSION, Manifest, Relation, Scope};
pub use port::{Port, PortSpec, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use wiring::{Activated, RunHook, Wiring};

use crate::Result;

/// A part of an agent that says what it needs and what it gives.
///
/// The value itself is a recipe: it should open nothing until it is activated, so that a graph can be checked without
/// being started. Work that goes on after the build, and clean-up, are registered with [`Wiring::on_run`] and
/// [`Wiring::on_stop`].
///
/// # Options
///
/// Configured options must pass the JSON Schema of the options type, and then the plugin's own `check`, whose messages
/// should never quote a value. They may nest 64 levels deep.
///
/// A plugin with no configuration gets its defaults as they are, and no schema is built for it. With configuration, the
/// defaults pass through JSON, which drops any `skip_serializing` field. So keep a `Secret` that is given in code in
/// the plugin value, not in its defaults.
///
/// # Order
///
/// Plugins start one at a time. Of those whose inputs are ready, the one with the least id goes next, so the order in
/// which they were added never matters.
///
/// A stop hook also runs if this or a later activation fails, so register it as soon as there is something to release.
/// If a graph or a turn's scope is dropped instead of stopped, its stop hooks run on a task that nothing waits for. A
/// turn-scoped plugin that contributes an admission hook, a guardrail or a skill fails the build.
///
/// # Events
///
/// A plugin names its events after its id. A name cannot begin with the first word of a built-in event, such as `tool`
/// or `turn`. The words `budget`, `guided`, `keelwork`, `loop`, `memory`, `skills`, `stellar`, `surface`, `task`,
/// `tools` and `workspace` are reserved for Keelwork's own plugins. Nothing refuses them, but those plugins would take
/// such events for their own.
///
/// Give an event `with_version(2)` when its data changes meaning. A host declares its own critical events in the option
/// `sessions.known_events`.
#[async_trait]
pub trait Plugin: Send + Sync + 'static {
    /// What configuration can set. Use `#[serde(default, deny_unknown_fields)]`, so that a misspelt key is reported.
    type Options: Serialize + DeserializeOwned + JsonSchema + Default + Send;

    /// Its id, and the ports that it needs and gives.
    fn manifest(&self) -> Manifest;

    /// The options that configuration is merged over.
    ///
    /// The merge passes them through JSON, so a field that is not serialized, such as a [`Secret`](crate::Secret), is
    /// lost once the plugin is configured. Keep what code gave it of that kind in the plugin itself.
    fn defaults(&self) -> Self::Options {
        Self::Options::default()
    }

    /// Faults in `options` that a schema cannot express, one sentence each. They join the build's report. It does no
    /// I/O.
    fn check(&self, options: &Self::Options) -> Vec<String> {
        let _ = options;
        Vec::new()
    }

    /// Makes its services. It runs once for an agent, or once for each turn if that is its scope.
    async fn activate(&self, options: Self::Options, wiring: &mut Wiring) -> Result<()>;
}

/// The options of a plugin that has none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NoOptions {}
