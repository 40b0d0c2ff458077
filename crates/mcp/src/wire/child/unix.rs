//! A server and its descendants, as a process group.
//!
//! The server joins the group of a small shell that reads a pipe from the host. When the pipe closes, as it does when
//! the host dies, the shell kills the group. A parent-death signal would reach only one process.

use std::io;
use std::process::{ExitStatus, Stdio};

use tokio::process::{Child, Command};
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{GRACE, Pipes};

/// The variables without which programs cannot start on this system.
pub(super) const SYSTEM_VARIABLES: &[&str] = &[];
/// A line on its input asks the group to end, and the end of its input kills it.
const WARDEN: &str = "trap '' HUP INT TERM; read -r line && kill -s TERM 0 && read -r line; kill -s KILL 0";

pub(super) struct Group {
    server: Child,
    warden: Child,
}

impl Group {
    pub(super) fn spawn(mut server: Command) -> io::Result<Self> {
        let mut warden = Command::new("/bin/sh");
        warden.args(["-c", WARDEN, "keelwork-mcp"]).env_clear().process_group(0);
        let warden = warden.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let warden =
            warden.map_err(|cause| io::Error::other(format!("its watcher, /bin/sh, cannot start: {cause}")))?;
        let group = warden.id().and_then(|id| id.try_into().ok());
        let group = group.ok_or_else(|| io::Error::other("its watcher has no process id"))?;
        let server = server.process_group(group).kill_on_drop(true).spawn()?;
        Ok(Self { server, warden })
    }

    pub(super) fn take_pipes(&mut self) -> Option<Pipes> {
        self.server.stdin.take().zip(self.server.stdout.take()).zip(self.server.stderr.take())
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.server.wait().await
    }

    /// Waits for the server to end, then asks it to, then kills what is left of the group.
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
