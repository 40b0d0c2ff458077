//! The agent: its kit, hooks, wiring and lifecycle.

mod hooks;
mod kit;
mod lifecycle;
mod operations;
mod secrets;
mod wiring;
