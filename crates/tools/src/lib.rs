//! Registers an agent's tools and skills, and runs tool calls. Every call goes through [`Gate`], whether the model or
//! your code makes it. The gate checks grants, roles, limits, policy and approvals, and records the dispatch.
//!
//! `keelwork::standard()` includes it as the plugin `tools`; see [`ToolsOptions`] for its settings. To run a tool
//! without an agent or a model:
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_core::message::ToolCall;
//! use keelwork_core::sessions::{Begin, Begun, Input, NewTurn, Sessions};
//! use keelwork_core::tool::{Batch, Tool, ToolRegistry};
//! use keelwork_core::{SessionKey, turn::Ending};
//! use keelwork_sessions::{MemoryLog, SessionManager};
//! use keelwork_tools::Gate;
//! use serde_json::{Value, json};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let gate = Gate::new([Tool::new("ping", "Answer pong", |_: Value, _| async { Ok("pong") })])?;
//!
//! let sessions = SessionManager::new(Arc::new(MemoryLog::new()));
//! let key = SessionKey::new("user-1", "session-1")?;
//! sessions.open(key.clone().into()).await?;
//! let call = NewTurn::new(Input::Call(ToolCall::new("", "ping", json!({}))));
//! let Begun::Held(turn) = sessions.begin(Begin::new(key, call)).await? else { unreachable!() };
//!
//! assert_eq!(gate.run(&turn).await?, Batch::Answered);
//! assert_eq!(turn.end(Ending::Completed).await?.reply, "pong");
//! # Ok(())
//! # }
//! ```

mod agents;
mod approval;
mod catalog;
mod check;
mod delegate;
mod dispatch;
mod flow;
mod gate;
mod guarded;
mod output;
mod plugin;
mod preview;
mod question;
mod repeats;
mod search;
mod skills;
mod span;

pub use gate::Gate;
pub use plugin::{ToolsOptions, ToolsPlugin};
