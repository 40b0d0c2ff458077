//! The kits for the ports of `keelwork-tasks`.

pub mod runner;
pub mod service;
