//! The SQLite store on real files and in real processes.

mod damage;
mod erasure;
mod fixture;
mod format;
mod host;
mod kits;
mod migration;
mod opening;
mod plugin;
#[cfg(unix)]
mod presence;
#[cfg(unix)]
mod processes;
mod scale;
mod writing;
