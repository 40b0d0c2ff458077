//! A SQLite store for Keelwork sessions.
//!
//! [`Sqlite`] is the plugin, and [`SqliteLog`] is the same store with no graph. A write that has returned survives a
//! power cut, and any number of processes on one machine may share the file.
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
