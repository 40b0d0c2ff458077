//! The SQLite store on real files and in real processes.

mod damage;
mod erasure;
mod fixture;
mod format;
mod host;
mod kits;
mod opening;
mod plugin;
#[cfg(unix)]
mod presence;
#[cfg(unix)]
mod processes;
mod writing;
