//! The agent: its kit, hooks, wiring and lifecycle.

mod agents;
mod chats;
mod context;
mod guardrails;
mod hooks;
mod kit;
mod lifecycle;
mod operations;
mod owner_model;
mod redo;
mod retrieval;
mod secrets;
mod shares;
mod wiring;
