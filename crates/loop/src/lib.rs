//! The agent loop. It calls the model, runs the tools that the model asks for, and repeats until the model answers or a
//! limit is reached.
//!
//! `keelwork::standard()` includes it as the plugin `loop`; see [`LoopOptions`] for its settings. To run a turn without
//! an agent, use [`Loop`]:
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_conformance::{ScriptedModel, Step};
//! use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
//! use keelwork_core::{SessionKey, turn::StepLoop};
//! use keelwork_loop::Loop;
//! use keelwork_sessions::{MemoryLog, SessionManager};
//! use keelwork_tools::Gate;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let steps = Loop::new(Arc::new(ScriptedModel::new([Step::text("Hi")])), Arc::new(Gate::new([])?));
//! let sessions = SessionManager::new(Arc::new(MemoryLog::new()));
//! let key = SessionKey::new("user-1", "session-1")?;
//! sessions.open(key.clone().into()).await?;
//!
//! let Begun::Held(turn) = sessions.begin(Begin::new(key, NewTurn::message("Hello"))).await? else { unreachable!() };
//! let outcome = turn.end(steps.run(&turn).await).await?;
//! assert_eq!(outcome.reply, "Hi");
//! # Ok(())
//! # }
//! ```

mod check;
mod date;
mod decide;
mod guarded;
mod hosted;
mod judge;
mod markup;
mod media;
mod output;
mod owner_model;
mod plugin;
mod refused;
mod relay;
mod run;
mod sections;
mod step;
mod tally;
mod traced;
mod unfinished;

pub use plugin::{LoopOptions, LoopPlugin};
pub use run::Loop;
