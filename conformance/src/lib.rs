//! Proof that a backend keeps a port's promises, and tools for testing your own agent.
//!
//! Add it to `[dev-dependencies]`.
//!
//! | To test | Use | Feature |
//! | --- | --- | --- |
//! | An agent, with no key and no network | [`ScriptedModel`] | |
//! | The same, on a live model's recorded run | `Recording` | `recording` |
//! | The standard plugins around that model, with tools that record their runs | `rig` | `rig` |
//! | An agent that reads a PDF or a recording | [`files`] | |
//! | What a crash does to an agent | [`explorer`] | |
//! | An agent on a store that misbehaves | [`store::Intercepted`] | |
//! | A plugin, with no agent | [`Activation`] | |
//! | A store | The kits in [`store`] | |
//! | Sessions, a tool registry, a loop, a whole turn, a memory | The kits in [`turns`] and [`memory`] | |
//! | The ports of another crate | The kits in `models`, `workspace`, `tasks`, `guided`, `render` | the same |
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
//! trait, or [`Store`](store::Store) for a store. Its module has a `kit()` function for any runner, and a macro such as
//! [`session_log_tests!`] makes each check a `#[test]`. A failure names the promise and what was seen:
//!
//! ```text
//! broken promise: A repeated commit gets its first receipt, however many have followed.
//! seen: the outcome of a repeat of the last commit is Conflict, not Committed(..)
//! ```
//!
//! A later version may add checks, and so find a fault that was missed. It will not stop your tests from compiling: a
//! method that is added to a subject's trait has a default, and the structs that a subject is given are
//! `#[non_exhaustive]`. A check that needs such a method has a capability, which you can [declare](Kit::without) that
//! you lack.
//!
//! Each check gets a new, empty subject, and its own Tokio runtime. Every check runs unless you declare that the
//! subject lacks what it needs; nothing is skipped by detection. `cargo test` lists those checks as ignored. A misspelt
//! capability fails every test.
//!
//! | Capability | The store | Lacking in, for example |
//! | --- | --- | --- |
//! | `reopen` | keeps its data when every handle has been dropped | a store in memory |
//! | `handles` | can be opened while it is open | an embedded store with an exclusive lock |
//! | `presence` | has `handles`, and proves a dropped handle gone | a store that keeps the default `presence` |
//!
//! Test these in the store itself, since the kits cannot see them:
//!
//! - A killed process, or a power cut, loses nothing acknowledged.
//! - A full disk, damage and a newer format give `store.full`, `store.corrupt` and `store.newer_format`.
//! - An urgent commit passes queued data.
//! - A page costs no more in a large store. Count the rows that it reads, as `keelwork-postgres` does.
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
//! For a `Model`, supply a `models::model::Subject` that plays the kit's scenes in your protocol. A model with no
//! server lacks the capability `reported_usage`.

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
