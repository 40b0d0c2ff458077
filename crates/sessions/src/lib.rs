//! Manages sessions on any store ([`SessionLog`](keelwork_core::log::SessionLog)): which process runs a turn,
//! idempotency keys, the inbox, forks and crash recovery. It also has [`MemoryLog`], the in-memory store.
//!
//! `keelwork::standard()` includes it as the plugin `sessions`. To use it without an agent, as a conversation database,
//! start with [`SessionManager`]:
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_core::event::EventBody;
//! use keelwork_core::message::AssistantMessage;
//! use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
//! use keelwork_core::{SessionKey, turn::Ending};
//! use keelwork_sessions::{MemoryLog, SessionManager};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let sessions = SessionManager::new(Arc::new(MemoryLog::new()));
//! let key = SessionKey::new("user-1", "ticket-42")?;
//! sessions.open(key.clone().into()).await?;
//!
//! if let Begun::Held(turn) = sessions.begin(Begin::new(key.clone(), NewTurn::message("Hello"))).await? {
//!     turn.append(EventBody::AssistantMessage(AssistantMessage::new("my:model", "Hi")))?;
//!     turn.end(Ending::Completed).await?;
//! }
//! assert_eq!(sessions.state(&key).await?.history().len(), 2);
//! # Ok(())
//! # }
//! ```
//!
//! If a write fails during a turn, it is retried with the same id: three times, or until the lease ends if the store's
//! error is retryable. After that the turn stops with the store's error, and can be resumed. `MemoryLog` has no size
//! limit, and keeps every session until you remove it.

mod cache;
mod change;
mod delegation;
mod erase;
mod export;
mod facts;
mod family;
mod fork;
mod holder;
mod import;
mod journal;
mod labels;
mod lease;
mod left_out;
mod local;
mod manager;
mod memory;
mod observers;
mod pending;
mod plugin;
mod prune;
mod reply;
mod rules;
mod store;
mod subscription;
mod tree;
mod watchdog;
mod worker;

pub use manager::SessionManager;
pub use memory::MemoryLog;
pub use plugin::{SessionsOptions, SessionsPlugin};
pub use worker::{TurnWorker, WorkerOptions, WorkerPlugin};
