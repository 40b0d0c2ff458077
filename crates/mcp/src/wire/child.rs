//! A server's process, which cannot outlive its connection or the host.
//!
//! It joins the process group of a small shell that reads a pipe from the host. When the pipe closes, as it does when
//! the host dies, the shell kills the group. A parent-death signal would reach only one process.

use std::{process::Stdio, sync::Arc};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{self, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::{task::JoinSet, time::timeout};

use super::GRACE;
use crate::config::Program;

/// A line on its input asks the group to end, and the end of its input kills it.
const WARDEN: &str = "trap '' HUP INT TERM; read -r line && kill -s TERM 0 && read -r line; kill -s KILL 0";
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
    server: process::Child,
    warden: process::Child,
    stderr: JoinSet<()>,
}

impl Child {
    pub(super) fn spawn(program: &Program, stderr: &Stderr) -> Result<(Self, ChildStdout, ChildStdin), String> {
        let mut warden = Command::new("/bin/sh");
        warden.args(["-c", WARDEN, "keelwork-mcp"]).env_clear().process_group(0);
        let warden = warden.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let warden = warden.map_err(|cause| format!("/bin/sh, which watches over a server, cannot be run: {cause}"))?;
        let group = warden.id().and_then(|id| id.try_into().ok()).ok_or("its watcher has no process id")?;

        let mut server = Command::new(&program.command[0]);
        server.args(&program.command[1..]).env_clear().envs(&program.env).process_group(group).kill_on_drop(true);
        program.cwd.as_ref().map(|cwd| server.current_dir(cwd));
        let server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut server = server.map_err(|cause| {
            let place = program.cwd.as_ref().map(|cwd| format!(" in {cwd:?}")).unwrap_or_default();
            format!("{:?} cannot be run{place}: {cause}; check that it is installed", program.command[0])
        })?;
        let pipes = server.stdin.take().zip(server.stdout.take()).zip(server.stderr.take());
        let ((input, output), errors) = pipes.ok_or("its pipes are missing")?;
        let mut reading = JoinSet::new();
        reading.spawn(stderr.clone().fill(errors));
        Ok((Self { server, warden, stderr: reading }, output, input))
    }

    /// Waits for the process to end and for its last words to be read, and says how it ended.
    pub(super) async fn exit(&mut self) -> String {
        let status = self.server.wait().await;
        let _ = timeout(GRACE / 10, self.stderr.join_next()).await;
        status.map_or_else(|cause| format!("it was lost: {cause}"), |status| format!("it ended with {status}"))
    }

    /// Gives a server whose input is closed time to end, then asks it to, then kills what is left of the group.
    pub(super) async fn stop(mut self) {
        if timeout(GRACE, self.server.wait()).await.is_err()
            && let Some(lifeline) = &mut self.warden.stdin
            && lifeline.write_all(b"\n").await.is_ok()
        {
            let _ = timeout(GRACE, self.server.wait()).await;
        }
        // Waiting closes the warden's input.
        let _ = timeout(GRACE, async { tokio::join!(self.warden.wait(), self.server.kill()) }).await;
    }
}
