//! The agent: its kit, hooks, wiring and lifecycle.

mod context;
mod hooks;
mod kit;
mod lifecycle;
mod operations;
mod owner_model;
mod secrets;
mod shares;
mod wiring;
