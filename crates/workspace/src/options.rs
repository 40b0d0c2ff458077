//! What configuration can set: the `[workspace]` table.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MIN_MEMORY_MIB: u32 = 16;
const MIN_PROCESSES: u32 = 8;

/// The options of the [`Workspace`](crate::Workspace) plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkspaceOptions {
    /// The folder that the tools are confined to. A relative one starts at the current folder.
    pub root: PathBuf,
    /// The Keelwork home, which no tool may read or write. Else `KEELWORK_HOME`, else `~/.keelwork`.
    pub home: Option<PathBuf>,
    /// Paths or gitignore patterns that cannot be written, besides the built-in ones such as `.git`.
    pub protect: Vec<PathBuf>,
    /// Paths or gitignore patterns that cannot be read or written, besides the Keelwork home and well-known credential
    /// files such as `.env`.
    pub hide: Vec<PathBuf>,
    /// Paths or gitignore patterns of well-known credential files that the tools may use all the same. What `hide`
    /// names stays hidden.
    pub show: Vec<PathBuf>,
    /// Environment variables that commands get, besides `PATH`, `HOME`, and those of the locale and of toolchains. A
    /// name may end in `*`.
    pub pass_env: Vec<String>,
    /// The most that undo copies of the files that are not ignored, in MiB.
    pub max_undo_mib: u32,
    /// What a command may reach.
    pub sandbox: SandboxOptions,
}

impl Default for WorkspaceOptions {
    fn default() -> Self {
        Self {
            root: ".".into(),
            home: None,
            protect: Vec::new(),
            hide: Vec::new(),
            show: Vec::new(),
            pass_env: Vec::new(),
            max_undo_mib: 4096,
            sandbox: SandboxOptions::default(),
        }
    }
}

impl WorkspaceOptions {
    /// Why these options cannot work, as far as that can be told without I/O.
    pub(crate) fn faults(&self) -> Vec<String> {
        let paths = self.sandbox.mounts.iter().map(|mount| &mount.path);
        let relative = paths.filter(|path| !path.is_absolute() && !path.starts_with("~"));
        let mut faults: Vec<_> =
            relative.map(|path| format!("the mount {path:?} is relative; start it with `/` or `~/`")).collect();
        // Lists from several files add up, and an exception in one could undo another's guard.
        let entries = self.hide.iter().chain(&self.protect).chain(&self.show);
        for entry in entries.filter(|entry| entry.as_os_str().as_encoded_bytes().starts_with(b"!")) {
            faults.push(format!(
                "{entry:?} starts with `!`, but `hide`, `protect` and `show` do not support negation; use narrower patterns"
            ));
        }
        if self.pass_env.iter().any(|name| name.is_empty() || name.contains('=')) {
            faults.push("an entry of `pass_env` is empty or has a `=`; give only the name".into());
        }
        if self.sandbox.max_memory_mib < MIN_MEMORY_MIB {
            faults.push(format!("`sandbox.max_memory_mib` must be at least {MIN_MEMORY_MIB}"));
        }
        if self.sandbox.max_processes < MIN_PROCESSES {
            faults.push(format!("`sandbox.max_processes` must be at least {MIN_PROCESSES}"));
        }
        faults
    }
}

/// What a sandboxed command may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxOptions {
    /// If false, commands run with all the rights of this process, and the other options here do nothing.
    pub enabled: bool,
    /// Shares this machine's network, its loopback included.
    pub network: bool,
    /// Lets commands write the workspace's own `.git`, but not its hooks or configuration.
    pub writable_git: bool,
    /// Lets commands read, and not change, the rest of the Git repository that the workspace is a part of.
    pub enclosing_repository: bool,
    /// More files and folders that commands can see.
    pub mounts: Vec<Mount>,
    /// The most memory that a command's processes may use together, in MiB. It is also the most that `/tmp` holds.
    #[schemars(range(min = MIN_MEMORY_MIB))]
    pub max_memory_mib: u32,
    /// The most processes and threads that a command may have at once.
    #[schemars(range(min = MIN_PROCESSES))]
    pub max_processes: u32,
    /// A command is killed when a disk that it can write to has less than this free, in MiB. Else 1,024, or a tenth of
    /// a smaller disk.
    pub min_free_disk_mib: Option<u32>,
    /// Makes the files that undo cannot copy read-only, and runs no command if it can copy none.
    pub protect_uncopied: bool,
    /// The real folders of the agent's skills, which the plugin `skills` names.
    #[serde(skip)]
    pub(crate) skill_folders: Vec<PathBuf>,
}

impl Default for SandboxOptions {
    fn default() -> Self {
        Self {
            enabled: true,
            network: false,
            writable_git: false,
            enclosing_repository: true,
            mounts: vec![],
            max_memory_mib: 4096,
            max_processes: 1024,
            min_free_disk_mib: None,
            protect_uncopied: true,
            skill_folders: Vec::new(),
        }
    }
}

/// A file or folder outside the workspace that appears in the sandbox at the same path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Mount {
    /// An absolute path, or one that starts with `~/`.
    pub path: PathBuf,
    /// Whether commands may change it.
    #[serde(default)]
    pub writable: bool,
}

impl Mount {
    /// Commands may read `path`.
    pub fn read_only(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), writable: false }
    }

    /// Commands may read and change `path`.
    pub fn writable(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), writable: true }
    }
}
