//! What the programs in `bin/` share: all of the agent but the engine. `../README.md` has their contract.

pub mod args;
pub mod chat;
pub mod client;
pub mod tools;

use std::sync::LazyLock;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;

/// One pool of connections for the whole process.
pub static HTTP: LazyLock<reqwest::Client> = LazyLock::new(reqwest::Client::new);
