//! The agent: its kit, hooks, wiring and lifecycle.

mod hooks;
mod kit;
mod lifecycle;
mod secrets;
mod wiring;
