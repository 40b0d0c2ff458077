//! A program as a candidate.

use std::path::PathBuf;

use keelwork_core::{Error, Result, async_trait, event::TurnStatus};
use keelwork_workspace::shell::Exit;
use serde_json::{Value, json};

use super::{Adapter, Assignment};
use crate::{CommandSpec, Output, files::invalid, shell::Call};

/// Runs a command in the trial's workspace, with the input on its stdin. Its stdout is the reply.
///
/// Status 0 is a completed turn. 126 and 127, which mean that it could not start, and 75 (`EX_TEMPFAIL`) give no
/// score. Any other is a failed turn.
#[derive(Clone, Debug)]
pub struct CommandAdapter {
    spec: CommandSpec,
    folder: PathBuf,
}

impl CommandAdapter {
    /// Runs `spec`, whose mounts start at `folder`. It is `input.invalid_suite` if one of them is missing.
    pub fn new(spec: CommandSpec, folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        spec.fault(&folder).map_or(Ok(Self { spec, folder }), |fault| Err(invalid(fault)))
    }
}

#[async_trait]
impl Adapter for CommandAdapter {
    async fn run(&self, assignment: Assignment) -> Result<Output> {
        let Assignment { task, repetition, input, workspace, hidden, cancellation } = assignment;
        let (suite, stdin) = (&self.folder, input.into());
        let call = Call { suite, workspace: &workspace, hidden: &hidden, task: &task, repetition, stdin, cancellation };
        let ran = self.spec.run(call).await?;
        let status = match ran.exit {
            Exit::Code(0) => return Ok(Output::new(ran.stdout)),
            Exit::Code(75 | 126 | 127) => return Err(Error::new("eval.command_failed", ran.ending())),
            Exit::Cancelled => TurnStatus::Cancelled,
            _ => TurnStatus::Failed,
        };
        Ok(Output { status, detail: Some(ran.ending()), ..Output::new(ran.stdout) })
    }

    fn settings(&self) -> Value {
        let CommandSpec { command, mounts, network, sandbox, .. } = &self.spec;
        let mounts: Vec<_> = mounts.iter().map(|path| path.to_string_lossy()).collect();
        json!({"command": command, "mounts": mounts, "network": network, "sandbox": sandbox})
    }
}
