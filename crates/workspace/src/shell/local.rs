//! Commands run directly on this machine.

use keelwork_core::{Result, async_trait};

use super::{Bash, Command, Exit, Output};
use crate::{Workspace, WorkspaceOptions, host::Environment};

/// Runs commands with no sandbox. They can do whatever this process can, and so can read its secrets.
///
/// On macOS a process that leaves its process group outlives the call. On Windows every command is refused.
#[cfg_attr(windows, expect(dead_code))]
#[derive(Clone, Debug)]
pub struct LocalBash {
    options: WorkspaceOptions,
    host: Environment,
}

impl LocalBash {
    /// A shell with the root and the environment allowlist of `workspace`.
    pub fn new(workspace: &Workspace) -> Self {
        let (options, host) = workspace.resolved();
        Self { options, host }
    }
}

#[cfg(windows)]
#[async_trait]
impl Bash for LocalBash {
    async fn run(&self, _: Command, _: &mut dyn Output) -> Result<Exit> {
        Err(super::unavailable_on_windows("shell.unavailable"))
    }
}

#[cfg(unix)]
#[async_trait]
impl Bash for LocalBash {
    async fn run(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        use super::{environment, supervisor};

        supervisor::check(&command)?;
        let host = self.host.clone();
        let bash = crate::blocking(move || environment::bash(&host, |_| true)).await?;
        let job = supervisor::Program {
            program: vec![bash.clone().into(), "-c".into(), "--".into(), command.script.clone().into(), "bash".into()],
            bash,
            folder: self.options.root.clone(),
            environment: environment::allowed(&self.host, &self.options.pass_env),
            descriptors: Vec::new(),
            landlock: None,
        };
        supervisor::run(job, (), &command, output, |_| std::future::pending()).await
    }
}
