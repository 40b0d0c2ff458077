//! The real binary as a child process, against model servers that the tests start on loopback.

mod agents;
mod approvals;
mod chat;
mod configuration;
mod evals;
mod files;
mod guards;
mod local;
mod logs;
mod managed;
mod mcp_servers;
mod models;
mod notes;
mod operations;
mod outside;
mod process;
#[path = "../../../models/tests/models/provider_rules/mod.rs"]
mod provider_rules;
mod questions;
mod reloading;
mod removal;
mod run;
mod serve;
mod server;
mod sessions;
mod signals;
mod tasks;
mod telemetry;
mod terminal;
mod world;
