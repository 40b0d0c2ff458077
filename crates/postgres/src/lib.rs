//! A PostgreSQL store for Keelwork sessions.
//!
//! [`Postgres`] is the plugin, and [`PostgresLog`] is the same store with no graph. Any number of processes, on any
//! number of machines, may share one database. It needs PostgreSQL 14 or later, and a Tokio runtime.
//!
//! ```
//! use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Header, Read, SessionLog};
//! use keelwork_core::{Incarnation, Seq, SessionId, SessionKey};
//! use keelwork_postgres::PostgresLog;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! # let url = std::env::var("KEELWORK_TEST_POSTGRES_URL").expect("a server, as `cargo xtask test` starts one");
//! // Such as postgres://app:password@db.example.com/support?sslmode=verify-full
//! let log = PostgresLog::connect(url).await?;
//! let key = SessionKey::new("user-1", SessionId::random())?;
//! let head = log.create(Create::new(Header::new(key.clone(), Incarnation::random()))).await?;
//!
//! let mut commit = Commit::new(key.clone(), head.header.incarnation, head.revision);
//! commit.entries.push(Entry::new("note", r#"{"text":"Hello"}"#));
//! assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
//! assert_eq!(log.read(Read::new(key, Seq(0))).await?[0].entry.kind, "note");
//! # Ok(())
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
