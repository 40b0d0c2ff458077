//! A server's process, which cannot outlive its connection or the host.

#[cfg_attr(unix, path = "child/unix.rs")]
#[cfg_attr(windows, path = "child/windows.rs")]
mod group;

use std::{process::Stdio, sync::Arc};

use group::Group;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::{task::JoinSet, time::timeout};

use super::GRACE;
use crate::config::Program;

type Pipes = ((ChildStdin, ChildStdout), ChildStderr);

const MAX_STDERR_BYTES: usize = 32 << 10;

/// The last of what a server has written to its standard error.
#[derive(Clone, Default)]
pub(crate) struct Stderr(Arc<Mutex<Vec<u8>>>);

impl Stderr {
    pub(crate) fn take(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.0.lock())).into_owned()
    }

    async fn fill(self, mut pipe: ChildStderr) {
        let mut piece = vec![0; 8 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut piece).await {
            let mut kept = self.0.lock();
            kept.extend(&piece[..length]);
            let excess = kept.len().saturating_sub(MAX_STDERR_BYTES);
            kept.drain(..excess);
        }
    }
}

pub(super) struct Child {
    group: Group,
    stderr: JoinSet<()>,
}

impl Child {
    pub(super) fn spawn(program: &Program, stderr: &Stderr) -> Result<(Self, ChildStdout, ChildStdin), String> {
        let mut server = Command::new(&program.command[0]);
        server.args(&program.command[1..]).env_clear();
        server.envs(group::SYSTEM_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        server.envs(&program.env);
        program.cwd.as_ref().map(|cwd| server.current_dir(cwd));
        server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = Group::spawn(server).map_err(|cause| {
            let place = program.cwd.as_ref().map(|cwd| format!(" in {cwd:?}")).unwrap_or_default();
            format!("{:?} cannot be run{place}: {cause}; check that it is installed", program.command[0])
        })?;
        let ((input, output), errors) = group.take_pipes().ok_or("its pipes are missing")?;
        let mut reading = JoinSet::new();
        reading.spawn(stderr.clone().fill(errors));
        Ok((Self { group, stderr: reading }, output, input))
    }

    /// Waits for the process to end and for its last words to be read, and says how it ended.
    pub(super) async fn exit(&mut self) -> String {
        let status = self.group.wait().await;
        let _ = timeout(GRACE / 10, self.stderr.join_next()).await;
        status.map_or_else(|cause| format!("it was lost: {cause}"), |status| format!("it ended with {status}"))
    }

    /// Gives a server whose input is closed time to end, then kills whatever is left of its processes.
    pub(super) async fn stop(self) {
        self.group.stop().await;
    }
}
