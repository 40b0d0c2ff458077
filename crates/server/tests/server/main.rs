//! The server, as clients meet it on a loopback socket.

mod access;
mod agents;
mod agui;
mod authorize;
#[cfg(feature = "tasks")]
mod background;
mod browser;
mod calls;
mod chats;
mod client;
mod console;
mod downloads;
mod feeds;
mod files;
mod guardrails;
#[cfg(feature = "guided")]
mod guided;
mod limits;
mod lists;
mod mcp;
mod node;
mod openapi;
mod pending;
mod site;
mod statuses;
mod store;
mod talker;
mod tenants;
mod turns;
mod use_chat;
mod waits;
