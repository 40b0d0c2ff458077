//! Building blocks for plugins whose records and background work must survive a crash. They work on any
//! [store](keelwork_core::log::SessionLog).
//!
//! You need this crate only to write such a plugin. It is also available as `keelwork::durable`.
//!
//! | To | Use |
//! | --- | --- |
//! | Keep a typed record | [`Documents`] |
//! | Process a record at a set time, in any process | [`Document::wake`] and a [`Handler`] on the [`Worker`] |
//! | Write to another session, even if a process crashes | [`debt`] |
//! | Run long work in one process at a time | [`Leases`] |
//! | Call the store directly, with retries | [`retry`] |
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_core::SessionKey;
//! use keelwork_durable::{Document, Documents};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Default, Serialize, Deserialize)]
//! struct Visits {
//!     count: u64,
//! }
//!
//! impl Document for Visits {}
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let documents = Documents::<Visits>::new(Arc::new(keelwork_sessions::MemoryLog::new()));
//! let key = SessionKey::new("ada", "keelwork:acme-visits")?;
//! let count = documents
//!     .change(&key, |draft| {
//!         let visits = draft.value.get_or_insert_default();
//!         visits.count += 1;
//!         Ok(visits.count)
//!     })
//!     .await?;
//! assert_eq!(count, 1);
//! # Ok(())
//! # }
//! ```
//!
//! Everything here needs a Tokio runtime with the time driver.

pub mod costs;
pub mod debt;
mod document;
mod journal;
mod lease;
pub mod migration;
pub mod names;
pub mod removal;
pub mod retry;
mod worker;

pub use document::{Document, Documents, Draft, Stored, Wake};
pub use lease::{Claim, Lease, Leases};
pub use worker::{Handler, Job, Limits, Worker, plugin_queue};
