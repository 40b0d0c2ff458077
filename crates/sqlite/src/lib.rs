//! Stores Keelwork sessions in a SQLite file, so that they survive a restart.
//!
//! Use it when the agent runs on one machine. Any number of processes there may share the file. By default, a write
//! that has returned survives a power cut.
//!
//! The `sqlite` feature of `keelwork` is on by default. Add the [`Sqlite`] plugin to an agent with
//! `.plugin(Sqlite::at("sessions.db"))`. To use the store without an agent, open a [`SqliteLog`]:
//!
//! ```
//! use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Read, SessionLog};
//! use keelwork_core::{Seq, SessionKey};
//! use keelwork_sqlite::SqliteLog;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("support.db");
//! let log = SqliteLog::open(&path).await?;
//! let key = SessionKey::new("user-1", "ticket-42")?;
//! let head = log.create(Create::new(key.clone().into())).await?;
//!
//! let mut commit = Commit::new(key.clone(), head.header.incarnation, head.revision);
//! commit.entries.push(Entry::new("note", r#"{"text":"Hello"}"#));
//! assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
//! log.close().await?;
//!
//! let log = SqliteLog::open(&path).await?;
//! assert_eq!(log.read(Read::new(key, Seq(0))).await?[0].entry.kind, "note");
//! # log.close().await
//! # }
//! ```

mod connect;
mod convert;
mod fault;
mod files;
mod log;
mod options;
mod plugin;
mod presence;
mod tables;
mod threads;
mod watchers;

pub use log::SqliteLog;
pub use options::{SqliteOptions, Synchronous};
pub use plugin::Sqlite;
pub use rusqlite;
