//! An agent over HTTP: sessions, turns and approvals as JSON, live feeds as SSE and WebSocket, AG-UI and `useChat` for
//! chat front ends, MCP, and a console.
//!
//! [`Server::serve`] runs it on a listener. [`Server::router`] is the same routes, to mount in an axum application.
//! Once served, `/openapi.json` describes them.
//!
//! The feature `tasks` adds the routes of background tasks and schedules, and `guided` those of guided tasks.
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
