//! Commands run under bubblewrap, with a seccomp filter.

#[cfg(target_os = "linux")]
mod anchors;
#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(target_os = "linux")]
mod guards;
#[cfg(target_os = "linux")]
mod layout;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod placeholder;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(target_os = "linux")]
mod toolchains;

use std::{fmt::Display, sync::Arc};

use keelwork_core::{Error, Result, async_trait};

use crate::shell::{Bash, Command, Exit, Output, supervisor};
use crate::{Workspace, WorkspaceOptions, host::Environment};

/// Runs commands where they can change only the workspace, and see little else. It needs Linux and bubblewrap.
///
/// If any part of the policy cannot be enforced, the command does not run, and the error is `sandbox.unavailable`.
#[derive(Clone, Debug)]
pub struct SandboxedBash {
    options: Arc<WorkspaceOptions>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    host: Environment,
}

impl SandboxedBash {
    /// A shell with the options of `workspace`, sandboxed even if they turn the sandbox off. Nothing is looked at
    /// until the first command.
    pub fn new(workspace: &Workspace) -> Self {
        let (options, host) = workspace.settled();
        Self { options: Arc::new(options), host }
    }

    #[cfg(not(target_os = "linux"))]
    async fn confine(&self, _: Command, _: &mut dyn Output) -> Result<Exit> {
        Err(unavailable(format!("`{}` is not on Linux", self.options.root.display()), "Use a Linux container"))
    }
}

#[async_trait]
impl Bash for SandboxedBash {
    async fn run(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        supervisor::check(&command)?;
        self.confine(command, output).await
    }
}

fn unavailable(cause: impl Display, remedy: &str) -> Error {
    let message = format!(
        "The command was not run, because the sandbox cannot start: {cause}. {remedy}, or let commands run \
         unprotected with `--sandbox off` or the option `workspace.sandbox.enabled = false`."
    );
    Error::new("sandbox.unavailable", message)
}
