//! Tools for testing your agent, and conformance tests for your own store, model or other backend.
//!
//! Add `keelwork-conformance` to `[dev-dependencies]`. To test an agent, start with [`ScriptedModel`]. To test your
//! implementation of a port (a trait that plugins provide), run that port's test suite, which is called a kit.
//!
//! | To test | Use | Feature |
//! | --- | --- | --- |
//! | An agent, with no key and no network | [`ScriptedModel`] | |
//! | An agent, replaying a recorded run of a live model | `Recording` | `recording` |
//! | The standard plugins with a scripted model, and tools that record their runs | `rig` | `rig` |
//! | An agent that reads a PDF or an audio file | [`files`] | |
//! | What a crash does to an agent | [`explorer`] | |
//! | An agent on a store that misbehaves | [`store::Intercepted`] | |
//! | A plugin, with no agent | [`Activation`] | |
//! | A store | The kits in [`store`] | |
//! | Sessions, a tool registry, a loop, a whole turn, a memory | The kits in [`turns`] and [`memory`] | |
//! | The ports of another crate | The kits in `models`, `workspace`, `tasks`, `guided`, `render` | the module's name |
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
//!
//! # Kits
//!
//! A [`Kit`] is a list of named checks, which it runs on a subject: the thing under test. You implement its `Subject`
//! trait, or [`Store`](store::Store) for a store. Each kit's module has a `kit()` function for use with any test
//! runner, and a macro such as [`session_log_tests!`] makes each check a `#[test]`. A failure names the promise and
//! what was seen:
//!
//! ```text
//! broken promise: A repeated commit gets its first receipt, however many have followed.
//! seen: the outcome of a repeat of the last commit is Conflict, not Committed(..)
//! ```
//!
//! A later version may add checks, so a backend that passes today may fail then. Your tests will still compile: new
//! methods on a subject's trait have defaults, and the structs passed to a subject are `#[non_exhaustive]`. A check
//! that needs a new method is tied to a named capability. To skip the check, [declare](Kit::without) that your subject
//! lacks that capability.
//!
//! Each check gets a new, empty subject, and its own Tokio runtime. Every check runs unless you declare that the
//! subject lacks what it needs; nothing is skipped automatically. `cargo test` lists skipped checks as ignored. A
//! misspelt capability fails every test.
//!
//! | Capability | The store | Lacking in, for example |
//! | --- | --- | --- |
//! | `reopen` | keeps its data when every handle has been dropped | a store in memory |
//! | `handles` | can be opened while it is open | an embedded store with an exclusive lock |
//! | `presence` | has `handles`, and proves a dropped handle is gone | a store that keeps the default `presence` |
//!
//! The kits cannot check the following, so cover them in your store's own tests:
//!
//! - A killed process, or a power cut, loses nothing acknowledged.
//! - A full disk, damage and a newer format give `store.full`, `store.corrupt` and `store.newer_format`.
//! - An urgent commit goes ahead of queued writes.
//! - Reading a page costs no more in a large store. Count the rows that it reads, as `keelwork-postgres` does.
//! - No method blocks the async runtime.
//!
//! # Other ports
//!
//! `Budget`, `ToolSource` and `Capture` have no kit.
//!
//! | Module | Port | Macro | Feature |
//! | --- | --- | --- | --- |
//! | `turns::sessions` | `Sessions` | `sessions_tests!` | |
//! | `turns::registry` | `ToolRegistry` | `registry_tests!` | |
//! | `turns::step_loop` | `StepLoop` | `step_loop_tests!` | |
//! | `turns::whole_turn` | `TurnRunner` | `whole_turn_tests!` | |
//! | `memory` | `Memory` | `memory_tests!` | |
//! | `models::model` | `Model` | `model_tests!` | `models` |
//! | `models::auth_store`, `models::settings_store`, `models::catalog` | `AuthStore`, `SettingsStore`, `ModelCatalog` | `auth_store_tests!`, `settings_store_tests!`, `model_catalog_tests!` | `models` |
//! | `workspace::file_system`, `workspace::bash` | `FileSystem`, `Bash` | `file_system_tests!`, `bash_tests!` | `workspace` |
//! | `tasks::service`, `tasks::runner` | `Tasks`, `TaskRunner` | `tasks_tests!`, `task_runner_tests!` | `tasks` |
//! | `render::feeds`, `render::surfaces` | `Feeds`, `Surfaces` | `feeds_tests!`, `surfaces_tests!` | `render` |
//! | `guided` | `Actuator` | `actuator_tests!` | `guided` |
//!
//! For a `Model`, supply a `models::model::Subject` that serves the kit's scripted responses in your protocol. A model
//! with no server lacks the capability `reported_usage`.

#[macro_use]
mod macros;

mod activation;
pub mod explorer;
pub mod files;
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
#[cfg(feature = "rig")]
pub mod rig;
mod scripted;
pub mod store;
#[cfg(feature = "tasks")]
pub mod tasks;
pub mod turns;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use activation::Activation;
pub use kit::{Checked, Failure, Kit, Report, Verdict};
#[cfg(feature = "recording")]
pub use recording::Recording;
pub use scripted::{ScriptedModel, Step, check_history};
