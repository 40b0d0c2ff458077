//! The types and traits that all Keelwork crates share: messages, events, errors, plugins and ports. A port is a trait
//! that one plugin implements and others use. This crate does no I/O.
//!
//! Depend on it to write a plugin, a store or a model provider; you need no other Keelwork crate. Applications use
//! `keelwork` instead. Helpers that the built-in plugins share are in `keelwork-support`.
//!
//! | To write | Implement | Start at |
//! | --- | --- | --- |
//! | a store | [`SessionLog`](log::SessionLog) | [`log`] |
//! | a model provider | [`Model`](model::Model) | [`model`] |
//! | a tool | an async function | [`tool`] |
//! | a rule for turns | a hook | [`hook`] |
//! | a check of messages, results and replies | a [`Guardrail`](guardrail::Guardrail) | [`guardrail`] |
//! | something that an agent can load | [`Plugin`](plugin::Plugin) | [`plugin`] |
//!
//! A session is a list of [events](event). Its [state] is computed by applying those events in order:
//!
//! ```
//! use keelwork_core::event::{EventBody, TurnStarted};
//! use keelwork_core::message::UserMessage;
//! use keelwork_core::{Principal, TurnNumber, state::SessionState};
//!
//! let turn = Some(TurnNumber::FIRST);
//! let mut state = SessionState::default();
//! state.apply(turn, &EventBody::TurnStarted(TurnStarted::new(Principal::owner("user-1")).into()));
//! state.apply(turn, &EventBody::UserMessage(UserMessage::new("Hello")));
//! assert_eq!(state.history()[0].parts().text(), "Hello");
//! ```

mod access;
pub mod agent;
mod blob;
pub mod budget;
mod cancel;
mod error;
pub mod event;
pub mod guardrail;
pub mod hook;
pub mod hosted;
mod id;
pub mod json;
pub mod label;
pub mod log;
pub mod memory;
pub mod message;
pub mod model;
mod outage;
pub mod plugin;
mod secret;
pub mod sessions;
pub mod state;
mod time;
pub mod tool;
pub mod trace;
pub mod turn;
mod unwind;
mod usage;

pub use access::{Grant, Grants, Principal, Role};
pub use async_trait::async_trait;
pub use blob::{Blob, BlobId, Digest};
pub use bytes::Bytes;
pub use cancel::{CancelReason, Cancellation};
pub use error::{Error, Result};
pub use id::{
    ApprovalId, CallId, Incarnation, Key, Owner, Queue, Revision, Seq, SessionId, SessionKey, TurnNumber, Unique,
    WaitId,
};
pub use secret::{Secret, SecretSource};
pub use time::Timestamp;
pub use unwind::catch as catch_panic;
pub use usage::{Usage, Usd};
pub use {schemars, semver, serde, serde_json};

/// A boxed future that can move between threads.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
