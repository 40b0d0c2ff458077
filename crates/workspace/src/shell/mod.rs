//! The port for running shell commands, and its two backends.

pub(crate) mod capture;
#[cfg(unix)]
pub(crate) mod environment;
mod local;
#[cfg(unix)]
pub(crate) mod supervisor;

use std::time::Duration;

use keelwork_core::{Bytes, Cancellation, Incarnation, Result, async_trait};
pub use local::LocalBash;
use serde::{Deserialize, Serialize};

use crate::fs::WorkspacePath;
pub use crate::sandbox::SandboxedBash;

/// Runs Bash scripts in a workspace.
///
/// # What an implementer promises
///
/// - Each command starts afresh in the workspace's root, with no terminal and an allowlisted environment.
/// - Standard output and standard error go to `output` as they are written, in order, and are not gathered up.
/// - **Nothing that a command started outlives the call**, whether it ends, times out, is cancelled or is dropped.
/// - An error means that the command never started, unless its code is [`Command::LOST`].
#[async_trait]
pub trait Bash: Send + Sync + 'static {
    /// Runs `command` to its end. `output` must not block.
    async fn run(&self, command: Command, output: &mut dyn Output) -> Result<Exit>;
}

keelwork_core::port!(dyn Bash, "bash");

#[cfg(windows)]
pub(crate) fn unavailable_on_windows(code: &'static str) -> keelwork_core::Error {
    let message = "The command was not run, because Keelwork has no shell on Windows, with or without the sandbox. \
        Use the file tools, or run Keelwork in WSL 2 or a Linux container.";
    keelwork_core::Error::new(code, message)
}

/// Takes what a command prints. Any closure over `&[u8]` is one.
pub trait Output: Send {
    /// Takes the next bytes, which may end inside a character.
    fn write(&mut self, bytes: &[u8]);

    /// Learns that the first `bytes` bytes may be shown. From the first call on, later bytes may yet be
    /// [retracted](Output::retract), so hold them back until they are confirmed or the command has ended.
    fn confirm(&mut self, _bytes: u64) {}

    /// Learns, once the command has ended, that what was written so far may be private. Whatever keeps output for a model
    /// must implement this; a closure ignores it.
    fn retract(&mut self) {}
}

impl<F: FnMut(&[u8]) + Send> Output for F {
    fn write(&mut self, bytes: &[u8]) {
        self(bytes);
    }
}

/// A script to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Command {
    /// What `bash -c` is given.
    pub script: String,
    /// Its standard input, which is then closed.
    pub stdin: Bytes,
    /// How long it may run.
    pub timeout: Duration,
    /// Ends it early.
    pub cancellation: Cancellation,
    /// The session that it belongs to. A backend with a private `/tmp` keeps one for all of a session's commands.
    pub session: Option<Incarnation>,
    /// Further files and folders that it must not change. Only a backend with a sandbox heeds them.
    pub read_only: Vec<WorkspacePath>,
}

impl Command {
    /// The code of the error for a command that started and was then lost sight of.
    pub const LOST: &str = "shell.lost";

    /// `script` with no input, 120 seconds and a signal of its own.
    pub fn new(script: impl Into<String>) -> Self {
        Self {
            script: script.into(),
            stdin: Bytes::new(),
            timeout: Duration::from_secs(120),
            cancellation: Cancellation::new(),
            session: None,
            read_only: Vec::new(),
        }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    /// By itself, with this status. A signal gives 128 and its number.
    Code(i32),
    /// It was killed when its time ran out.
    TimedOut,
    /// It was killed, or not started, because its signal fired.
    Cancelled,
    /// It was killed for using more memory than the sandbox allows.
    OutOfMemory,
    /// It was killed for having more processes than the sandbox allows.
    TooManyProcesses,
    /// It was killed for filling the session's `/tmp` beyond what the sandbox allows.
    TmpFull,
    /// It was killed because a disk that it could write to was nearly full.
    DiskFull,
    /// It was killed because a protected or hidden path was replaced or removed from outside the sandbox.
    Unprotected,
}
