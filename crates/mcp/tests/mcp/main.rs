//! The plugin through an agent, against `server.py` and, in `everything`, against the protocol's reference server.

mod calls;
mod configuration;
mod everything;
mod fixture;
mod json_files;
mod json_limits;
mod lists;
mod oauth;
mod owners;
mod processes;
mod questions;
mod remote;
mod trust;
