//! Commands run under bubblewrap, with a seccomp filter.

#[cfg(target_os = "linux")]
mod absent;
#[cfg(target_os = "linux")]
mod arrivals;
#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(target_os = "linux")]
mod disks;
#[cfg(target_os = "linux")]
mod enclosing;
#[cfg(target_os = "linux")]
mod guarded;
#[cfg(target_os = "linux")]
mod guards;
#[cfg(target_os = "linux")]
mod history;
#[cfg(target_os = "linux")]
mod layout;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod placeholder;
#[cfg(target_os = "linux")]
mod search;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(target_os = "linux")]
mod sockets;
#[cfg(target_os = "linux")]
mod tmp;
#[cfg(target_os = "linux")]
mod toolchains;
#[cfg(target_os = "linux")]
mod trees;

use std::sync::Arc;

use keelwork_core::{Result, async_trait};

use crate::shell::{Bash, Command, Exit, Output};
use crate::{Workspace, WorkspaceOptions, host::Environment};

/// Runs commands where they can change only the workspace, and see little else. It needs Linux and bubblewrap.
///
/// If any part of the policy cannot be enforced, the command does not run, and the error is `sandbox.unavailable`.
///
/// # What a command sees
///
/// `/usr`, the library folders and a list of harmless files in `/etc` are read-only. So are the program folders on
/// `PATH` and the toolchains of rustup, Cargo, pyenv, uv, pipx, nvm, Volta, rbenv, asdf, mise, SDKMAN, Go and Java,
/// with `~/.tool-versions`. The repository that the workspace is a part or a linked worktree of is shown read-only.
///
/// A seccomp filter refuses vsock sockets, io_uring, `ptrace`, other processes' memory, keyrings, BPF, performance
/// counters and `userfaultfd`. A command can make Unix sockets of its own, and the host's are covered.
///
/// # Refusals
///
/// The causes of a refusal are:
///
/// | Cause | Remedy |
/// | --- | --- |
/// | No `bwrap` on `PATH` outside the workspace | Install bubblewrap. |
/// | User namespaces are forbidden, as by Ubuntu's AppArmor or a container | Allow them for `bwrap`. |
/// | A protected path at the root, such as `keelwork.toml`, is a link | Put the file itself there. |
/// | A mount is missing, leads through the workspace, or is writable and holds it | Correct `sandbox.mounts`. |
/// | Over 1,000 separate paths are hidden, or a pattern under `hide` reaches into a mount | Hide folders, by name. |
/// | The workspace is the home folder, has over 500,000 folders, or needs over 400 mounts | Choose a smaller workspace. |
#[derive(Clone, Debug)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct SandboxedBash {
    options: Arc<WorkspaceOptions>,
    host: Environment,
}

impl SandboxedBash {
    /// A shell with the options of `workspace`, sandboxed even if they turn the sandbox off. Nothing is looked at
    /// until the first command.
    pub fn new(workspace: &Workspace) -> Self {
        let (options, host) = workspace.resolved();
        Self { options: Arc::new(options), host }
    }

    #[cfg(windows)]
    async fn confine(&self, _: Command, _: &mut dyn Output) -> Result<Exit> {
        Err(crate::shell::unavailable_on_windows("sandbox.unavailable"))
    }

    #[cfg(all(unix, not(target_os = "linux")))]
    async fn confine(&self, _: Command, _: &mut dyn Output) -> Result<Exit> {
        Err(unavailable("it needs Linux", "Use a Linux container"))
    }
}

#[async_trait]
impl Bash for SandboxedBash {
    async fn run(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        #[cfg(unix)]
        crate::shell::supervisor::check(&command)?;
        self.confine(command, output).await
    }
}

#[cfg(unix)]
fn unavailable(cause: impl std::fmt::Display, remedy: &str) -> keelwork_core::Error {
    let message = format!(
        "The command was not run, because the sandbox cannot start: {cause}. {remedy}, or let commands run \
         unprotected with `--sandbox off` or the option `workspace.sandbox.enabled = false`."
    );
    keelwork_core::Error::new("sandbox.unavailable", message)
}
