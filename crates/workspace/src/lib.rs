//! File and shell tools for Keelwork agents, confined to a workspace.
//!
//! Add the [`Workspace`] plugin to let an agent work in one folder. This program writes a file and then undoes the write:
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_workspace::{Workspace, fs::LocalFileSystem, undo};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = tempfile::tempdir()?;
//! let agent = keelwork::without_model().plugin(Workspace::at(folder.path())).grant("fs.write").build().await?;
//! let session = agent.session("user-1", "notes").await?;
//!
//! session.call("write", json!({"path": "todo.md", "content": "Buy milk\n"})).await?;
//! assert!(folder.path().join("todo.md").exists());
//!
//! let files = Arc::new(LocalFileSystem::new(folder.path())?);
//! let report = undo(&**agent.steps().sessions(), session.key(), files).await?;
//! assert!(report.is_complete() && !folder.path().join("todo.md").exists());
//! # Ok(())
//! # }
//! ```
//!
//! | Tools | Grant needed |
//! | --- | --- |
//! | `read`, `ls`, `find`, `grep` | None |
//! | `write`, `edit` | `fs.write` |
//! | `bash` | `shell.exec` |
//!
//! [`undo`] reverts the file changes of a turn. [`skills`] loads a folder's skills, `AGENTS.md` and configuration. To
//! store files or run commands somewhere else, implement [`fs::FileSystem`] or [`shell::Bash`].
//!
//! `bash` runs in a sandbox, which needs Linux and bubblewrap. On macOS it runs only if you turn the sandbox off, and on
//! Windows it never runs. The crate has been tested only on Linux.

mod destructive;
mod diff;
mod digest;
mod edit;
mod exposed;
mod files;
pub mod fs;
mod host;
mod options;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;
mod plugin;
mod redaction;
mod sandbox;
pub mod shell;
pub mod skills;
mod snapshot;
mod storage;
mod text;
mod tools;
mod undo;

pub use diff::FileDiff;
pub use files::policy::CONFIG_FILE;
use keelwork_core::{Error, Result};
pub use options::{Mount, SandboxOptions, WorkspaceOptions};
pub use plugin::Workspace;
pub use snapshot::gap::Gap;
pub use tools::bash::CommandReport;
pub use undo::{Uncovered, UndoReport, Undone, UndoneFile, undo, undo_turn};

/// Runs `work` where it may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let lost = |_| Error::panicked("workspace.panicked", "a file operation");
    tokio::task::spawn_blocking(work).await.map_err(lost)?
}
