//! Runs `keelwork serve --managed` as the child of a desktop host, for one account at a time.
//!
//! The host does not link the agent. It ships the `keelwork` command, and calls its HTTP API with any client.
//!
//! ```no_run
//! use keelwork_supervisor::{Launch, Supervisor};
//!
//! # async fn list_sessions(url: &str, token: &str) -> String { String::new() }
//! # async fn host() -> Result<(), keelwork_supervisor::Error> {
//! let launch = Launch::new("bin/keelwork", "data/accounts").args(["--model", "ollama:llama3.1:8b"]);
//! let supervisor = Supervisor::new(launch);
//!
//! let ada = supervisor.switch_to("ada@example.com").await?;
//! let sessions = ada.guard(list_sessions(ada.url(), ada.token())).await?;
//!
//! // Ada's child drains and exits before Bob's starts.
//! supervisor.switch_to("bob@example.com").await?;
//! assert!(!ada.is_open());
//! supervisor.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # What keeps accounts apart
//!
//! - Each account has its own [`Folders`], and each child has a new token, which it hands over through a pipe.
//! - A child gets only the variables that [`Launch`] allows, so the host's keys do not reach it by accident.
//! - A [`Connection`] belongs to one child. It closes when a switch begins, and never leads to the next account.
//!
//! All children run as the host's user. The system does not keep one account's unsandboxed commands or MCP servers out
//! of another account's folders.

mod child;
mod connection;
mod error;
mod folders;
mod launch;
mod supervisor;

pub use connection::Connection;
pub use error::Error;
pub use folders::Folders;
pub use launch::Launch;
pub use supervisor::Supervisor;
