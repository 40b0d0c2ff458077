//! The workspace through its public API, on real files and processes. The module `sandboxed` needs bubblewrap.

mod backends;
mod broken;
#[cfg(target_os = "linux")]
mod sandboxed;
mod site;
