//! A program as a candidate.

use std::path::PathBuf;

use keelwork_core::{Digest, Error, Result, async_trait, event::TurnStatus, json};
use keelwork_workspace::shell::Exit;
use serde_json::{Value, json};

use super::{Adapter, Assignment};
use crate::{CommandSpec, Output, files::invalid, mounts, shell::Call};

/// Runs a command in the trial's workspace, with the input on its stdin. Its stdout is the reply.
///
/// Status 0 is a completed turn. 126 and 127, which mean that it could not start, and 75 (`EX_TEMPFAIL`) give no
/// score. Any other is a failed turn.
#[derive(Clone, Debug)]
pub struct CommandAdapter {
    spec: CommandSpec,
    folder: PathBuf,
    /// The runs in its mounts.
    runs: Vec<PathBuf>,
    /// Stands for the content of its mounts.
    version: Digest,
}

impl CommandAdapter {
    /// Runs `spec`, whose mounts start at `folder`.
    ///
    /// It reads the mounts, and so blocks. Runs in them are hidden, and their content is part of its settings.
    ///
    /// # Errors
    ///
    /// `input.invalid_suite` if a mount is missing or the command is empty.
    pub fn new(spec: CommandSpec, folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        spec.fault(&folder).map_or(Ok(()), |fault| Err(invalid(fault)))?;
        let runs = spec.mounts.iter().flat_map(|mount| mounts::runs_in(&folder.join(mount))).collect();
        let version = json::digest(spec.mounts.iter().map(|mount| mounts::version(&folder, mount)).collect());
        Ok(Self { spec, folder, runs, version })
    }
}

#[async_trait]
impl Adapter for CommandAdapter {
    async fn run(&self, assignment: Assignment) -> Result<Output> {
        let Assignment { task, repetition, input, workspace, mut hidden, cancellation } = assignment;
        let others: Vec<_> = self.runs.iter().filter(|run| !hidden.contains(run)).cloned().collect();
        hidden.extend(others);
        let suite = &self.folder;
        let stdin = input.into();
        let call = Call { suite, workspace: &workspace, hidden: &hidden, task: &task, repetition, stdin, cancellation };
        let ran = self.spec.run(call).await?;
        let status = match ran.exit {
            Exit::Code(0) => return Ok(Output::new(ran.stdout)),
            Exit::Code(75 | 126 | 127) => return Err(Error::new("eval.command_failed", ran.ending())),
            Exit::Cancelled => TurnStatus::Cancelled,
            Exit::Code(_)
            | Exit::TimedOut
            | Exit::OutOfMemory
            | Exit::TooManyProcesses
            | Exit::TmpFull
            | Exit::DiskFull
            | Exit::Unprotected => TurnStatus::Failed,
        };
        Ok(Output { status, detail: Some(ran.ending()), ..Output::new(ran.stdout) })
    }

    fn settings(&self) -> Value {
        let CommandSpec { command, mounts, network, sandbox, .. } = &self.spec;
        let mounts: Vec<_> = mounts.iter().map(|path| path.to_string_lossy()).collect();
        let content = (!mounts.is_empty()).then(|| format!("{:.12}", self.version.to_string()));
        let mut settings = json!({"command": command, "mounts": mounts, "network": network, "sandbox": sandbox});
        if let Some(content) = content {
            settings["mounted_files"] = content.into();
        }
        settings
    }
}
