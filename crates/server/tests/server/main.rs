//! The server, as clients meet it on a loopback socket.

mod access;
mod agents;
mod agui;
mod authorize;
#[cfg(feature = "tasks")]
mod background;
mod browser;
mod calls;
mod client;
mod console;
mod feeds;
mod files;
mod guardrails;
#[cfg(feature = "guided")]
mod guided;
mod limits;
mod lists;
mod node;
mod openapi;
mod site;
mod statuses;
mod store;
mod tenants;
mod turns;
mod waits;
