//! A framework for durable LLM agents. The process can be killed at any moment without losing an acknowledged message,
//! breaking a conversation or repeating a side effect.
//!
//! This is the only Keelwork crate that an application needs: it re-exports the others. Start with [`standard`], which
//! returns an agent builder with the usual plugins. You also need `tokio` to run the agent, `serde` and `schemars` to
//! derive a tool's arguments, and `keelwork-conformance` to test without an API key.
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
//! # Where to look
//!
//! The most used items are at the crate root. The rest are in one module per topic.
//!
//! | To | Start at |
//! | --- | --- |
//! | build an agent | [`standard`], [`AgentBuilder`] |
//! | run, stream, approve or resume a turn | [`Session`], [`TurnRequest`], [`Outcome`] |
//! | get a typed answer | [`TurnRequest::output_as`] |
//! | write a tool | [`Tool`], [`tool`] |
//! | write a tool that waits | [`Tool::durable`], [`Flow`] |
//! | delegate or hand off to another agent | [`NamedAgent`] |
//! | cap spending | [`budget`], [`AgentBuilder::owner_cap`] |
//! | set a rule for turns | [`hook`] |
//! | mask or refuse text | [`guardrail`] |
//! | read what happened | [`event`], [`state`] |
//! | write a plugin or a store | [`plugin`], [`log`]. A plugin crate needs only `keelwork-core`. |
//! | store a plugin's records, or resume its work after a crash | [`durable`] |
//!
//! # Features
//!
//! The four model protocols, `media`, `sqlite` and `workspace` are on by default.
//!
//! | Feature | Gives |
//! | --- | --- |
//! | `models` | `Models`, the plugin `models` in the preset, with no protocol |
//! | `openai-chat`, `openai-responses`, `anthropic`, `gemini` | `models`, with that protocol |
//! | `azure`, `bedrock`, `vertex` | `models`, with Azure OpenAI, Amazon Bedrock or Vertex AI and its credentials |
//! | `keychain` | `models::KeychainAuthStore`, credentials in the system's keychain |
//! | `media` | The module `media`: reading a PDF, a text file or a recording for a message |
//! | `sqlite` | `Sqlite`, a store in a file |
//! | `postgres` | `Postgres`, a store that many machines share |
//! | `workspace` | `Workspace`, the file and shell tools; skills from folders |
//! | `local` | `Local`, a model inside the process |
//! | `mcp` | `Mcp`, tools from MCP servers |
//! | `tasks` | The module `tasks`: background tasks and schedules |
//! | `guided` | The module `guided`: work that a person can pause, cancel or resume |
//! | `server` | `Server`, the agent over HTTP, alone or in an axum application; and `render` |
//! | `render` | The module `render`: feeds and surfaces, for a transport of your own |
//! | `telemetry` | `Telemetry`, traces and metrics over OTLP |
//! | `evals`, `langfuse`, `langsmith` | The module `evals`: suites, graders and reports; its exporters |
//! | `notes` | `Notes`, the tools `remember` and `forget` |
//! | `notify` | `Notifier`, a signed webhook when something waits for a person |
//! | `web` | `Web`, the tool `web_fetch` |
//! | `stellar` | `Stellar`, tools for payments |

// Short names for items whose home is a module.
#[doc(no_inline)]
pub use keelwork_core::event::{Event, EventBody, Limit, Settlement, TurnStatus, Wait, WaitKind};
#[doc(no_inline)]
pub use keelwork_core::guardrail::Guardrail;
#[doc(no_inline)]
pub use keelwork_core::hosted::HostedTool;
#[doc(no_inline)]
pub use keelwork_core::message::{Image, Media};
#[doc(no_inline)]
pub use keelwork_core::tool::{ClientTool, Flow, Json, Skill, Tool, ToolContext, ToolError};
#[doc(no_inline)]
pub use keelwork_core::turn::{Outcome, TurnContext};
pub use keelwork_core::{
    ApprovalId, Blob, BlobId, BoxFuture, Bytes, CallId, CancelReason, Cancellation, Digest, Error, Grant, Grants,
    Incarnation, Key, Owner, Principal, Queue, Result, Revision, Role, Secret, SecretSource, Seq, SessionId,
    SessionKey, Timestamp, TurnNumber, Unique, Usage, Usd, WaitId,
};
pub use keelwork_core::{async_trait, event, hook, hosted, log, manifest, model, port, state};
pub use keelwork_core::{schemars, serde, serde_json};
pub use keelwork_durable as durable;
#[cfg(feature = "evals")]
pub use keelwork_evals as evals;
#[cfg(feature = "guided")]
pub use keelwork_guided as guided;
#[cfg(feature = "local")]
pub use keelwork_local::{self as local, Local};
#[cfg(feature = "mcp")]
pub use keelwork_mcp::{self as mcp, Mcp, OwnerMcp};
#[cfg(feature = "models")]
pub use keelwork_models::{self as models, Models};
#[cfg(feature = "notes")]
pub use keelwork_notes::{self as notes, Notes};
#[cfg(feature = "notify")]
pub use keelwork_notify::{self as notify, Notifier};
#[cfg(feature = "postgres")]
pub use keelwork_postgres::{self as postgres, Postgres};
#[cfg(feature = "render")]
pub use keelwork_render as render;
pub use keelwork_sdk::{
    Activity, Agent, AgentBuilder, Continuation, Decision, NamedAgent, Session, Steps, TurnHandle, TurnRequest,
    TurnStream, Waiter,
};
#[cfg(feature = "server")]
pub use keelwork_server::{self as server, Server};
#[cfg(feature = "sqlite")]
pub use keelwork_sqlite::{self as sqlite, Sqlite};
#[cfg(feature = "stellar")]
pub use keelwork_stellar::{self as stellar, Stellar};
#[cfg(feature = "media")]
pub use keelwork_support::media;
#[cfg(feature = "tasks")]
pub use keelwork_tasks as tasks;
#[cfg(feature = "telemetry")]
pub use keelwork_telemetry::{self as telemetry, Telemetry};
#[cfg(feature = "web")]
pub use keelwork_web::{self as web, Web};
#[cfg(feature = "workspace")]
pub use keelwork_workspace::{self as workspace, Workspace};

// Each of these modules has one glob at most. With two, a name that both crates later gained would vanish from it.

/// Named agents, as configuration and plugins see them. A program starts at [`NamedAgent`].
pub mod agent {
    pub use keelwork_core::agent::*;
    pub use keelwork_sdk::AgentsPlugin;
}

/// Caps on tokens, money and time, and what a turn has spent.
pub mod budget {
    pub use keelwork_budget::{Balance, BudgetOptions, BudgetPlugin, Caps, Ledger, Period};
    pub use keelwork_core::budget::*;
}

/// Rewriting or refusing messages, results and replies before they are stored or shown.
pub mod guardrail {
    pub use keelwork_core::guardrail::*;
    pub use keelwork_support::guardrail::{GuardedStream, Guardrails, block, mask};
}

/// JSON as tools, journals and models' replies hold it.
pub mod json {
    pub use keelwork_core::json::*;
    pub use keelwork_support::reply::{find_json as find, find_json_text as find_text};
}

/// What of a session a request holds.
pub mod memory {
    pub use keelwork_core::memory::*;
    pub use keelwork_memory::{Compactor, MemoryOptions, MemoryPlugin, Strategy};
}

/// What a user, a model and a tool say to each other.
pub mod message {
    pub use keelwork_core::message::*;
    pub use keelwork_support::reply::without_reasoning;
}

/// Plugins, and the graph that they form.
pub mod plugin {
    pub use keelwork_core::plugin::*;
    pub use keelwork_runtime::{Graph, GraphError, Plan, Problem, ProblemKind, Wire};
}

/// Sessions: the port, its standard implementation, the store in memory and the worker.
pub mod sessions {
    pub use keelwork_core::sessions::*;
    pub use keelwork_sdk::{Chats, Search};
    pub use keelwork_sessions::{
        MemoryLog, SessionManager, SessionsOptions, SessionsPlugin, TurnWorker, WorkerOptions, WorkerPlugin,
    };
}

/// Tools, and the gate to them.
pub mod tool {
    pub use keelwork_core::tool::*;
    pub use keelwork_tools::{Gate, ToolsOptions, ToolsPlugin};
}

/// Spans for model calls, and the port through which content reaches them.
pub mod trace {
    pub use keelwork_core::trace::{Capture, Content};
    pub use keelwork_support::trace::*;
}

/// A turn in progress, and the loop that works on it.
pub mod turn {
    pub use keelwork_core::turn::*;
    pub use keelwork_loop::{Loop, LoopOptions, LoopPlugin};
}

/// The usual agent: the plugins `memory-log`, `sessions`, `tools`, `memory`, `budget`, `loop` and `models`. Any of them
/// can be replaced or removed. It has no grants, and no tool but memory's `recall`.
pub fn standard() -> AgentBuilder {
    let builder = without_model()
        .preset(memory::MemoryPlugin::new())
        .preset(budget::BudgetPlugin::new())
        .preset(turn::LoopPlugin::new());
    #[cfg(feature = "models")]
    let builder = builder.preset(Models::new());
    builder
}

/// [`standard`] without the plugins that need a model: for a host that only [calls tools](Session::call), or reads and
/// manages sessions.
pub fn without_model() -> AgentBuilder {
    Agent::builder()
        .preset(sessions::MemoryLog::new())
        .preset(sessions::SessionsPlugin::new())
        .preset(tool::ToolsPlugin::new())
}
