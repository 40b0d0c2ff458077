//! Stores Keelwork sessions in PostgreSQL.
//!
//! Use it when processes on several machines must share sessions. It needs PostgreSQL 14 or later, and a Tokio runtime.
//!
//! Turn on the `postgres` feature of `keelwork`, and add the [`Postgres`] plugin, which reads its URL from
//! `DATABASE_URL`. To use the store without an agent, connect a [`PostgresLog`]:
//!
//! ```no_run
//! use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Read, SessionLog};
//! use keelwork_core::{Seq, SessionId, SessionKey};
//! use keelwork_postgres::PostgresLog;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let log = PostgresLog::connect("postgres://app:password@db.example.com/support?sslmode=verify-full").await?;
//! let key = SessionKey::new("user-1", SessionId::random())?;
//! let head = log.create(Create::new(key.clone().into())).await?;
//!
//! let mut commit = Commit::on(&head);
//! commit.entries.push(Entry::new("note", r#"{"text":"Hello"}"#));
//! assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
//! assert_eq!(log.read(Read::new(key, Seq(0))).await?[0].entry.kind, "note");
//! # Ok(())
//! # }
//! ```
//!
//! An invalid URL is rejected before any connection is made, and no error shows the password:
//!
//! ```
//! use keelwork_postgres::PostgresLog;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let error = PostgresLog::connect("postgres://app:hunter2@db.invalid/support?sslmode=strict").await.unwrap_err();
//! assert_eq!(error.code(), "config.invalid");
//! assert!(error.message().contains("sslmode") && !error.message().contains("hunter2"));
//! # }
//! ```

mod connect;
mod fault;
mod log;
mod options;
mod plugin;
mod tables;
mod watch;

pub use log::PostgresLog;
pub use options::PostgresOptions;
pub use plugin::Postgres;
