//! A server and its descendants, as a job object. Windows kills them when the host closes its handle or dies.

use std::{io, process::ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
use tokio::{process::Command, time::timeout};

use super::{GRACE, Pipes};

/// The variables without which programs cannot start on this system.
pub(super) const SYSTEM_VARIABLES: &[&str] =
    &["APPDATA", "COMSPEC", "LOCALAPPDATA", "PATH", "PATHEXT", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE"];

pub(super) struct Group(Box<dyn ChildWrapper>);

impl Group {
    pub(super) fn spawn(server: Command) -> io::Result<Self> {
        CommandWrap::from(server).wrap(KillOnDrop).wrap(JobObject).spawn().map(Self)
    }

    pub(super) fn take_pipes(&mut self) -> Option<Pipes> {
        self.0.stdin().take().zip(self.0.stdout().take()).zip(self.0.stderr().take())
    }

    /// Waits for the server alone, not for the whole job.
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.inner_mut().wait().await
    }

    /// Waits for the server to end, then kills the job. Windows has no signal that asks a process to end.
    pub(super) async fn stop(mut self) {
        let _ = timeout(GRACE, self.wait()).await;
        let _ = timeout(GRACE, Box::into_pin(self.0.kill())).await;
    }
}
