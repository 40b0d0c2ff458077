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
