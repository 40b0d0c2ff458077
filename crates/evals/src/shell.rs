//! Running a suite's commands, confined to one workspace.

use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use keelwork_core::{Bytes, Cancellation, Error, Result, SecretSource, Unique};
use keelwork_support::redaction::redact;
use keelwork_support::secrets::presume;
use keelwork_workspace::shell::{Bash, Command, Exit, LocalBash, SandboxedBash};
use keelwork_workspace::{Mount, Workspace};
use serde::{Deserialize, Serialize};

use crate::output::MAX_REPLY_BYTES;

/// How much of the end of standard error is kept.
const STDERR_BYTES: usize = 4096;

/// A Bash command, and what it may reach. By default it runs in the sandbox of the `bash` tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CommandSpec {
    /// What `bash -c` is given. `$SUITE` in it is the suite's folder.
    pub command: String,
    /// Files and folders that it can read, from the suite's folder.
    #[serde(default)]
    pub mounts: Vec<PathBuf>,
    /// Shares this machine's network with it.
    #[serde(default)]
    pub network: bool,
    /// The environment variables that it gets, beside the harmless ones. A name may end in `*`. Their values are
    /// redacted from its output.
    #[serde(default)]
    pub pass_env: Vec<String>,
    /// With `false` it has all the rights of this process, and can read the references.
    #[serde(default = "on")]
    pub sandbox: bool,
}

fn on() -> bool {
    true
}

/// One run of a command.
pub(crate) struct Call<'a> {
    pub(crate) suite: &'a Path,
    pub(crate) workspace: &'a Path,
    pub(crate) hidden: &'a [PathBuf],
    pub(crate) task: &'a str,
    pub(crate) repetition: u32,
    pub(crate) stdin: Bytes,
    pub(crate) cancellation: Cancellation,
}

pub(crate) struct Finished {
    pub(crate) exit: Exit,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl CommandSpec {
    /// `command` in the sandbox, with nothing but its workspace.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), mounts: Vec::new(), network: false, pass_env: Vec::new(), sandbox: true }
    }

    /// Why it cannot run, if that can be told beforehand.
    pub(crate) fn fault(&self, suite: &Path) -> Option<String> {
        let missing = self.mounts.iter().find(|path| !suite.join(path).exists());
        let missing = missing.map(|path| format!("the mount {} does not exist; check the path", path.display()));
        missing.or_else(|| self.command.trim().is_empty().then(|| "`command` is empty; write one".into()))
    }

    pub(crate) async fn run(&self, call: Call<'_>) -> Result<Finished> {
        let suite = call.suite.to_owned();
        let mounts = self.mounts.clone();
        let (suite, mounts) = crate::blocking(move || {
            let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
            Ok((real(suite.clone()), mounts.iter().map(|path| real(suite.join(path))).collect::<Vec<_>>()))
        })
        .await?;
        let workspace = Workspace::at(call.workspace).network(self.network);
        let workspace = mounts.into_iter().map(Mount::read_only).fold(workspace, Workspace::mount);
        let workspace = call.hidden.iter().fold(workspace, Workspace::hide);
        let workspace = self.pass_env.iter().fold(workspace, Workspace::pass_env);
        let shell: Box<dyn Bash> =
            if self.sandbox { Box::new(SandboxedBash::new(&workspace)) } else { Box::new(LocalBash::new(&workspace)) };

        // The shell has one stream for both, so standard error is held back and follows a marker.
        let marker = Unique::random().to_string();
        let repetition = call.repetition;
        let [suite, task, script] = [&*suite.to_string_lossy(), call.task, self.command.as_str()].map(quoted);
        let mut command = Command::new(format!(
            "export SUITE={suite} TASK={task} REPETITION={repetition}; log=$(mktemp) || exit 126\n\
             \"$BASH\" -c -- {script} 2>\"$log\"; status=$?\n\
             printf {marker}; tail -c {STDERR_BYTES} \"$log\"; rm -f \"$log\"; exit $status"
        ));
        // The suite's timeout fires the signal.
        command.stdin = call.stdin;
        command.cancellation = call.cancellation;
        command.timeout = Duration::MAX;

        let mut printed = Vec::new();
        let mut keep = |bytes: &[u8]| {
            printed.extend_from_slice(bytes);
            // The start is the reply, and the end has the marker.
            let end = 2 * STDERR_BYTES;
            if printed.len() > MAX_REPLY_BYTES + 2 * end {
                printed.drain(MAX_REPLY_BYTES + end..printed.len() - end);
            }
        };
        let exit = shell.run(command, &mut keep).await.map_err(|error| match error.code() {
            "sandbox.unavailable" => {
                let remedy = "For a suite's command, the option is `sandbox = false`.";
                Error::new("sandbox.unavailable", format!("{} {remedy}", error.message()))
            }
            _ => error,
        })?;
        let printed = redact(&self.secrets(), String::from_utf8_lossy(&printed).into_owned());
        let (stdout, stderr) = printed.rsplit_once(&marker).unwrap_or((printed.as_str(), ""));
        Ok(Finished { exit, stdout: stdout.trim_end().to_owned(), stderr: stderr.trim().to_owned() })
    }

    fn secrets(&self) -> Vec<Arc<dyn SecretSource>> {
        let passes = |name: &str| {
            self.pass_env.iter().any(|it| it == name || it.strip_suffix('*').is_some_and(|it| name.starts_with(it)))
        };
        let passed = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(passes));
        let secrets = passed.flat_map(|(name, value)| presume(&name.to_string_lossy(), &value.to_string_lossy()));
        secrets.map(|secret| Arc::new(secret) as _).collect()
    }
}

impl Finished {
    /// How it ended, with the end of its standard error.
    pub(crate) fn ending(&self) -> String {
        let how = match self.exit {
            Exit::Code(status) => format!("the command exited with status {status}"),
            Exit::OutOfMemory => "the command used too much memory".into(),
            Exit::TooManyProcesses => "the command started too many processes".into(),
            Exit::TmpFull => "the command filled its /tmp".into(),
            Exit::DiskFull => "the command nearly filled the disk".into(),
            Exit::TimedOut | Exit::Cancelled | Exit::Unprotected => "the command was stopped".into(),
        };
        if self.stderr.is_empty() { how } else { format!("{how}: {}", self.stderr) }
    }
}

/// `text` as one word of Bash.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
