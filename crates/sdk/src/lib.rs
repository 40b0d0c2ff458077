//! [`Agent`], which runs turns using a set of plugins, streams their events and shuts them down.
//!
//! Most applications use it through `keelwork::standard()`, which is [`Agent::builder`] with the usual plugins already
//! added. Use this crate directly to choose every plugin yourself:
//!
//! ```
//! use keelwork_conformance::{ScriptedModel, Step};
//! use keelwork_sdk::Agent;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let agent = Agent::builder()
//!     .plugin(keelwork_sessions::MemoryLog::new())
//!     .plugin(keelwork_sessions::SessionsPlugin::new())
//!     .plugin(keelwork_tools::ToolsPlugin::new())
//!     .plugin(keelwork_loop::LoopPlugin::new())
//!     .plugin(ScriptedModel::new([Step::text("Hi")]))
//!     .build()
//!     .await?;
//!
//! let session = agent.session("user-1", "session-1").await?;
//! assert_eq!(session.turn("Hello").await?.reply, "Hi");
//! # Ok(())
//! # }
//! ```

mod agent;
mod agents;
mod builder;
mod chats;
mod decision;
mod guardrails;
mod handle;
mod import;
mod lifecycle;
mod operations;
mod output;
mod owner_model;
mod plugin;
mod recent_keys;
mod redo;
mod request;
mod session;
mod span;
mod steps;
mod waits;

pub use agent::Agent;
pub use agents::{AgentsPlugin, NamedAgent};
pub use builder::AgentBuilder;
pub use chats::{Chats, Search};
pub use decision::Decision;
pub use handle::{TurnHandle, TurnStream, Waiter};
pub use lifecycle::Activity;
pub use request::{Continuation, TurnRequest};
pub use session::Session;
pub use steps::Steps;
