//! The workspace through its public API, on real files and processes. The module `sandboxed` needs bubblewrap.

mod backends;
mod broken;
mod confinement;
mod destructive;
mod editing;
mod fixture;
mod hiding;
mod host_death;
mod plugin;
mod reading;
mod rewriting;
#[cfg(target_os = "linux")]
mod sandboxed;
mod searching;
mod secrets;
mod shell;
mod site;
mod skills;
mod undoing;
mod undoing_commands;
mod windows_names;
