//! Keeps long conversations within the model's context window. [`Compactor`] chooses which messages go into each
//! request, and shortens or leaves out the rest. The stored history stays complete.
//!
//! `keelwork::standard()` includes it as the plugin `memory`; see [`MemoryOptions`] for its settings. To use it without
//! an agent:
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_conformance::{ScriptedModel, Step};
//! use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
//! use keelwork_core::{SessionKey, turn::StepLoop};
//! use keelwork_memory::{Compactor, MemoryOptions};
//! use keelwork_sessions::{MemoryLog, SessionManager};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let mut options = MemoryOptions::default();
//! options.budget_tokens = Some(2000);
//! let memory = Compactor::new(options);
//! let log = Arc::new(MemoryLog::new());
//! let model = ScriptedModel::from_fn(|_| Step::text("Noted."));
//! let steps = keelwork_loop::Loop::new(Arc::new(model.clone()), Arc::new(keelwork_tools::Gate::new([memory.recall()])?))
//!     .with_memory(Arc::new(memory));
//!
//! let sessions = SessionManager::new(log);
//! let key = SessionKey::new("user-1", "session-1")?;
//! sessions.open(key.clone().into()).await?;
//! for _ in 0..50 {
//!     let begin = Begin::new(key.clone(), NewTurn::message("A long story. ".repeat(50)));
//!     let Begun::Held(turn) = sessions.begin(begin).await? else { unreachable!() };
//!     turn.end(steps.run(&turn).await).await?;
//! }
//! assert!(model.requests()[49].messages.len() < 20);
//! # Ok(())
//! # }
//! ```

mod compactor;
mod condense;
mod gauge;
mod lines;
mod options;
mod plan;
mod plugin;
mod recall;
mod record;
mod stand_in;
mod view;
mod withheld;

pub use compactor::Compactor;
pub use options::{MemoryOptions, Strategy};
pub use plugin::MemoryPlugin;
