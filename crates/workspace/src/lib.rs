//! File and shell tools for Keelwork agents, confined to a workspace.

mod destructive;
mod diff;
mod edit;
mod files;
pub mod fs;
mod host;
mod options;
mod plugin;
mod redaction;
mod sandbox;
pub mod shell;
mod text;
mod tools;
mod undo;

pub use diff::FileDiff;
use keelwork_core::{Error, Result};
pub use options::{Mount, SandboxOptions, WorkspaceOptions};
pub use plugin::Workspace;
pub use tools::bash::CommandReport;
pub use undo::{UndoReport, Undone, UndoneFile, undo};

/// Runs `work` where it may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let lost = |_| Error::panicked("workspace.panicked", "a file operation");
    tokio::task::spawn_blocking(work).await.map_err(lost)?
}
