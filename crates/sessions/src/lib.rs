//! Turn ownership, keys, inbox, forks and recovery, over any [`SessionLog`](keelwork_core::log::SessionLog); and
//! [`MemoryLog`], the store that lives in memory.
//!
//! With a store and nothing else, it is a conversation database:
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
//! A turn's write that fails is retried with the same id: three times, or until the lease ends if the store says that
//! the fault will pass. After that the turn stops with the store's error, and can be resumed. `MemoryLog` holds every
//! session until it is removed, with no limit of its own.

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
