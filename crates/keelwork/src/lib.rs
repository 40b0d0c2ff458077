//! A framework for LLM agents that can be killed at any instant without losing an acknowledged message, breaking a
//! conversation or repeating an effect.
//!
//! This crate re-exports the others and holds the [`standard`] preset.
//!
//! ```
//! use keelwork::{Tool, ToolContext, ToolError, TurnStatus};
//! use keelwork_conformance::{ScriptedModel, Step};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Refund {
//!     order: String,
//! }
//!
//! async fn refund(args: Refund, _: ToolContext) -> Result<String, ToolError> {
//!     Ok(format!("Refunded order {}", args.order))
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork::Result<()> {
//! // In an application, `.model("anthropic:claude-sonnet-5")` takes the place of this plugin.
//! let model = ScriptedModel::new([Step::call("refund", serde_json::json!({"order": "42"})), Step::text("Done")]);
//! let agent = keelwork::standard()
//!     .plugin(model)
//!     .tool(Tool::new("refund", "Refund an order", refund).needs_approval())
//!     .build()
//!     .await?;
//!
//! let session = agent.session("user-1", "ticket-42").await?;
//! let outcome = session.turn("Refund order 42").await?;
//! assert_eq!(outcome.status, TurnStatus::Suspended);
//! assert_eq!(session.approve(&outcome.approvals[0].approval).await?.reply, "Done");
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! The protocols, `sqlite` and `workspace` are on by default.
//!
//! | Feature | Gives |
//! | --- | --- |
//! | `openai-chat`, `openai-responses`, `anthropic`, `gemini` | That protocol, and the plugin `models` in the preset |
//! | `sqlite` | `Sqlite`, a store in a file |
//! | `postgres` | `Postgres`, a store that many machines share |
//! | `workspace` | `Workspace`, the file and shell tools; skills from folders |
//! | `local` | `Local`, a model inside the process |
//! | `mcp` | `Mcp`, tools from MCP servers |
//! | `tasks` | The module `tasks`: background tasks and schedules |
//! | `guided` | The module `guided`: work that a person can pause, cancel or resume |
//! | `telemetry` | `Telemetry`, traces and metrics over OTLP |
//! | `evals`, `langfuse`, `langsmith` | The module `evals`: suites, graders and reports; its exporters |
//! | `web` | `Web`, the tool `web_fetch` |
//! | `stellar` | `Stellar`, tools for payments |

pub use keelwork_core::event::{Event, EventBody, Limit, Settlement, TurnStatus};
pub use keelwork_core::message::Image;
pub use keelwork_core::tool::{Json, Skill, Tool, ToolContext, ToolError};
pub use keelwork_core::turn::Outcome;
pub use keelwork_core::{
    ApprovalId, Blob, BlobId, BoxFuture, Bytes, CallId, CancelReason, Cancellation, Digest, Error, Grant, Grants,
    Incarnation, Key, Owner, Principal, Result, Revision, Role, Secret, SecretSource, Seq, SessionId, SessionKey,
    Timestamp, TurnNumber, Usage, Usd,
};
pub use keelwork_core::{async_trait, event, hook, json, log, manifest, message, model, port, state, trace};
pub use keelwork_core::{schemars, serde, serde_json};
#[cfg(feature = "evals")]
pub use keelwork_evals as evals;
#[cfg(feature = "local")]
pub use keelwork_local::{self as local, Local};
#[cfg(feature = "mcp")]
pub use keelwork_mcp::{self as mcp, Mcp};
#[cfg(feature = "models")]
pub use keelwork_models::{self as models, Models};
#[cfg(feature = "postgres")]
pub use keelwork_postgres::{self as postgres, Postgres};
pub use keelwork_sdk::{
    Activity, Agent, AgentBuilder, Continuation, Session, Steps, TurnHandle, TurnRequest, TurnStream,
};
#[cfg(feature = "sqlite")]
pub use keelwork_sqlite::{self as sqlite, Sqlite};
#[cfg(feature = "stellar")]
pub use keelwork_stellar::{self as stellar, Stellar};
#[cfg(feature = "tasks")]
pub use keelwork_tasks as tasks;
#[cfg(feature = "guided")]
pub use keelwork_tasks::guided;
#[cfg(feature = "telemetry")]
pub use keelwork_telemetry::{self as telemetry, Telemetry};
#[cfg(feature = "web")]
pub use keelwork_web::{self as web, Web};
#[cfg(feature = "workspace")]
pub use keelwork_workspace::{self as workspace, Workspace};

/// Caps on tokens, money and time, and what a turn has spent.
pub mod budget {
    pub use keelwork_core::budget::*;
    pub use keelwork_memory::{Balance, BudgetOptions, BudgetPlugin, Caps, Ledger, Period};
}

/// What of a session a request holds.
pub mod memory {
    pub use keelwork_core::memory::*;
    pub use keelwork_memory::{Compactor, MemoryOptions, MemoryPlugin, Strategy};
}

/// Plugins, and the graph that they form.
pub mod plugin {
    pub use keelwork_core::plugin::*;
    pub use keelwork_runtime::*;
}

/// Sessions: the port, its standard implementation, the store in memory and the worker.
pub mod sessions {
    pub use keelwork_core::sessions::*;
    pub use keelwork_sessions::*;
}

/// Tools, and the gate to them.
pub mod tool {
    pub use keelwork_core::tool::*;
    pub use keelwork_tools::*;
}

/// A turn in progress, and the loop that works on it.
pub mod turn {
    pub use keelwork_core::turn::*;
    pub use keelwork_loop::*;
}

/// The usual agent: the plugins `memory-log`, `sessions`, `tools`, `memory`, `budget`, `loop` and `models`. Any of them
/// can be replaced or removed. It has no grants, and no tool but memory's `recall`.
pub fn standard() -> AgentBuilder {
    let builder = without_model().preset(memory::MemoryPlugin).preset(budget::BudgetPlugin).preset(turn::LoopPlugin);
    #[cfg(feature = "models")]
    let builder = builder.preset(Models::new());
    builder
}

/// [`standard`] without the plugins that need a model: for a host that only [calls tools](Session::call), or reads and
/// manages sessions.
pub fn without_model() -> AgentBuilder {
    Agent::builder().preset(sessions::MemoryLog::new()).preset(sessions::SessionsPlugin).preset(tool::ToolsPlugin)
}

/// The manual's examples are compiled, and run where they can be.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/durability.md")]
    struct Durability;
    #[doc = include_str!("../../../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../../../docs/tools.md")]
    struct Tools;
    #[doc = include_str!("../../../docs/turns.md")]
    struct Turns;
}
