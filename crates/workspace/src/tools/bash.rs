//! The `bash` tool.

use std::{sync::Arc, time::Duration};

use keelwork_core::message::ToolResult;
use keelwork_core::tool::{Tool, ToolContext, ToolError, ToolOutput};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{definition, failed, note, positive};
use crate::destructive;
use crate::shell::capture::{Ends, Lines};
use crate::shell::{Bash, Command, Exit};

const MAX_TIMEOUT: Duration = Duration::from_secs(600);
/// The gate's own limit must leave time to set the sandbox up and to report a timeout.
const GATE_TIMEOUT: Duration = Duration::from_secs(660);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    command: String,
    /// 120 by default, 600 at most
    timeout_seconds: Option<i64>,
    stdin: Option<String>,
}

/// The details of a `bash` call whose command ran. The call's status is `ok` however the command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommandReport {
    /// How it ended.
    pub exit: Exit,
    /// How much it printed.
    pub output_bytes: u64,
    /// Whether the middle of that was cut from the result.
    pub cut: bool,
}

impl CommandReport {
    /// The report that `result` carries, if any.
    pub fn of(result: &ToolResult) -> Option<Self> {
        let details: &serde_json::Value = result.details.as_ref()?;
        Self::deserialize(details).ok()
    }
}

pub(super) fn bash(shell: Arc<dyn Bash>) -> Tool {
    let about = "Run a Bash command in the workspace. Each call is a new shell, and all it started ends with it.";
    Tool::from_definition(definition::<Arguments>("bash", about), move |args, call| run(shell.clone(), args, call))
        .timeout(GATE_TIMEOUT)
        .needs_approval_if(|Arguments { command, stdin, .. }| {
            destructive::recognise(&command, stdin.as_deref()).map(|harm| format!("the command {harm}"))
        })
}

async fn run(shell: Arc<dyn Bash>, arguments: Arguments, call: ToolContext) -> Result<ToolOutput, ToolError> {
    let mut command = Command::new(arguments.command);
    let asked = positive(arguments.timeout_seconds).map(|seconds| Duration::from_secs(seconds as u64));
    let timeout = asked.unwrap_or(command.timeout).min(MAX_TIMEOUT);
    (command.timeout, command.stdin) = (timeout, arguments.stdin.unwrap_or_default().into());
    command.cancellation = call.cancellation().clone();

    let (mut ends, mut lines) = (Ends::default(), Lines::new());
    let mut output = |bytes: &[u8]| {
        ends.push(bytes);
        lines.push(bytes).into_iter().for_each(|text| call.progress(text));
    };
    let exit = shell.run(command, &mut output).await.map_err(|error| match error.code() {
        Command::LOST => ToolError::unknown(error.message()),
        _ => failed(error),
    })?;
    lines.finish().into_iter().for_each(|text| call.progress(text));

    let output_bytes = ends.total;
    let (mut text, cut) = ends.into_text(&|text| call.redact(text));
    match exit {
        Exit::Code(0) if text.is_empty() => note(&mut text, "No output. Exit status 0."),
        Exit::Code(0) => {}
        Exit::Code(code) => note(&mut text, format_args!("Exit status {code}.")),
        Exit::TimedOut => note(&mut text, format_args!("Timed out after {} s and was killed.", timeout.as_secs())),
        Exit::Cancelled => note(&mut text, "Cancelled and killed before it finished."),
        Exit::OutOfMemory => note(&mut text, "Killed: it went over the sandbox's memory limit."),
        Exit::TooManyProcesses => note(&mut text, "Killed: it went over the sandbox's limit on processes."),
        Exit::Unprotected => note(
            &mut text,
            "Killed: a protected path was replaced from outside the sandbox. Check what it did, then run it again.",
        ),
    }
    Ok(ToolOutput::new(text).with_details(serde_json::to_value(CommandReport { exit, output_bytes, cut })?))
}
