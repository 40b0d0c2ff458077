//! The kits for the ports of `keelwork-workspace`.

pub mod bash;
pub mod file_system;
