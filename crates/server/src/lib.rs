//! Serves an agent over HTTP.
//!
//! Use this crate when a browser or another program needs to talk to your agent. It provides a JSON API for sessions,
//! turns and approvals, and live events over SSE and WebSocket. It also has endpoints for AG-UI, `useChat` and MCP
//! clients, and a web console. Turn it on with the `server` feature of `keelwork`.
//!
//! Start with [`Server::new`]. Then call [`Server::serve`] to run it on a listener, or [`Server::router`] to mount the
//! routes in your own axum application. A running server describes its routes at `/openapi.json`.
//!
//! The `tasks` feature adds routes for background tasks and schedules. `guided` adds routes for guided tasks.
//!
//! ```
//! use keelwork_conformance::{ScriptedModel, Step};
//! use keelwork_sdk::Agent;
//! use keelwork_server::{Server, Token};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let agent = Agent::builder()
//!     .plugin(keelwork_sessions::MemoryLog::new())
//!     .plugin(keelwork_sessions::SessionsPlugin::new())
//!     .plugin(keelwork_tools::ToolsPlugin::new())
//!     .plugin(keelwork_loop::LoopPlugin::new())
//!     .plugin(ScriptedModel::new([Step::text("Hi")]))
//!     .build()
//!     .await?;
//!
//! let server = Server::new(agent, Token::new("a-long-random-token", "user-1")?)?;
//! let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
//! # let stop = async {};
//! server.serve(listener, stop).await?;
//! # Ok(())
//! # }
//! ```

mod agui;
mod app;
mod auth;
mod authorize;
mod chat;
mod console;
mod cursor;
mod decoder;
mod extract;
mod failure;
mod guard;
mod limits;
mod listen;
mod mcp;
mod openapi;
mod outlet;
mod ready;
mod routes;
mod run;
mod server;
mod slots;
mod unread;
mod use_chat;

pub use auth::{Authenticate, Caller, Token};
pub use authorize::{Action, ActionKind, Authorize};
/// The version of axum that [`Server::router`] is made with.
pub use axum;
pub use failure::HttpError;
pub use limits::{LimitOptions, Limits};
pub use server::Server;
