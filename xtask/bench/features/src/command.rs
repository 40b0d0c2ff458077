//! Running a program in a run's folders, with nothing of the developer's environment.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::{Result, home::Home, host::WEBHOOK_SECRET, require};

/// The exit status of a turn that waits.
const SUSPENDED: i32 = 3;

pub(crate) fn isolated(program: &Path, home: &Home) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("KEELWORK_WEBHOOK_SECRET", WEBHOOK_SECRET);
    command.env("HOME", home.user()).env("KEELWORK_HOME", home.keelwork());
    command.current_dir(home.workspace()).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The command `keelwork`.
pub(crate) struct Keelwork(pub(crate) PathBuf);

impl Keelwork {
    /// Runs it to its end with `--json`, and gives what it printed.
    pub(crate) async fn run(&self, home: &Home, args: &[&str]) -> Result<Vec<Value>> {
        let output = isolated(&self.0, home).arg("--json").args(args).output().await?;
        let printed = String::from_utf8(output.stdout)?;
        let last = printed.lines().next_back().unwrap_or_default();
        let fault = format!("{}: {last:.500} {}", output.status, String::from_utf8_lossy(&output.stderr));
        require(matches!(output.status.code(), Some(0 | SUSPENDED)), fault)?;
        printed.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}

/// A child that speaks in lines of JSON, and ends when its input does.
pub(crate) struct Piped {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Piped {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or("the child has no output")?).lines();
        Ok(Self { child, output })
    }

    pub(crate) fn id(&self) -> Result<u32> {
        Ok(self.child.id().ok_or("the child has ended")?)
    }

    pub(crate) async fn send(&mut self, message: &Value) -> Result {
        let input = self.child.stdin.as_mut().ok_or("the child has no input")?;
        Ok(input.write_all(format!("{message}\n").as_bytes()).await?)
    }

    pub(crate) async fn receive(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.output.next_line().await?.ok_or("the child's output ended early")?)?)
    }

    pub(crate) async fn finish(mut self) -> Result {
        drop(self.child.stdin.take());
        let status = self.child.wait().await?;
        require(status.success(), format!("the child ended with {status}"))
    }
}
