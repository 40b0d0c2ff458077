//! Runs `keelwork serve --managed` as a child process of a desktop application, for one account at a time.
//!
//! Use it when your application (the host) should not link the agent into its own process. The host ships the
//! `keelwork` command, and calls its HTTP API with any client.
//!
//! Add `keelwork-supervisor` as a dependency. Describe the command with [`Launch`], and run it with a [`Supervisor`]:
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
//! - A child gets only the environment variables that [`Launch`] allows, so no host key reaches it by accident.
//! - A [`Connection`] belongs to one child. It closes when a switch begins, and never reaches the next account.
//!
//! All children run as the same OS user as the host. The operating system therefore does not stop one account's
//! unsandboxed commands or MCP servers from accessing another account's folders.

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
