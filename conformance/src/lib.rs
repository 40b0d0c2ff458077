//! Proof that a backend keeps a port's promises, and tools for testing your own agent.
//!
//! A [`Kit`] is a list of named checks. Each kit's module has a trait that describes the thing under test, a `kit()`
//! function for any runner, and a macro that makes each check a `#[test]`.
//!
//! With the feature `recording`, `Recording` replays a live model's run. [`ScriptedModel`] stands in for a model:
//!
//! ```
//! use keelwork_conformance::{ScriptedModel, Step};
//! use keelwork_core::message::Message;
//! use keelwork_core::model::{Model, ModelRequest};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let model = ScriptedModel::new([Step::text("Hello")]);
//! let reply = model.generate(ModelRequest::new([Message::user("Hi")]), &mut ()).await?;
//! assert_eq!(reply.parts.text(), "Hello");
//! # Ok(())
//! # }
//! ```

#[macro_use]
mod macros;

pub mod explorer;
#[cfg(feature = "guided")]
pub mod guided;
mod kit;
pub mod memory;
#[cfg(feature = "models")]
pub mod models;
#[cfg(feature = "recording")]
mod recording;
#[cfg(feature = "render")]
pub mod render;
mod scripted;
pub mod store;
#[cfg(feature = "tasks")]
pub mod tasks;
pub mod turns;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use kit::{Check, Checked, Failure, Kit, Report, Verdict};
#[cfg(feature = "recording")]
pub use recording::Recording;
pub use scripted::{ScriptedModel, Step, check_history};
