//! The `bash` tool.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use keelwork_core::message::ToolResult;
use keelwork_core::tool::{Tool, ToolContext, ToolError, ToolOutput};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{definition, failed, note, positive, staleness::NamedFiles};
use crate::fs::WorkspacePath;
use crate::shell::capture::{HeadAndTail, Lines};
use crate::shell::{Bash, Command, Exit, Output};
use crate::{blocking, destructive, files::Files, undo::command::Recorder};

const MAX_TIMEOUT: Duration = Duration::from_secs(600);
/// The gate's own limit must leave time to copy the workspace, to set the sandbox up and to report a timeout.
const GATE_TIMEOUT: Duration = Duration::from_secs(900);
/// How many of a command's words are looked up as paths.
const MAX_WORDS: usize = 200;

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

/// What a result's details hold.
#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    report: CommandReport,
    #[serde(flatten)]
    named: NamedFiles,
}

/// What a call works with.
#[derive(Clone)]
struct Context {
    shell: Arc<dyn Bash>,
    files: Arc<Files>,
    recorder: Recorder,
}

/// Takes a command's output, for the result and for live progress.
struct Printed<'a> {
    call: &'a ToolContext,
    ends: HeadAndTail,
    lines: Lines,
    /// The progress that is not shown yet, each piece with the number of bytes up to its end.
    held: VecDeque<(u64, String)>,
    /// How many bytes may be shown.
    confirmed: u64,
}

impl<'a> Printed<'a> {
    fn new(call: &'a ToolContext) -> Self {
        Self { call, ends: HeadAndTail::default(), lines: Lines::new(), held: VecDeque::new(), confirmed: u64::MAX }
    }
}

impl Output for Printed<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.ends.push(bytes);
        self.held.extend(self.lines.push(bytes).map(|text| (self.ends.total, text)));
        self.confirm(self.confirmed);
    }

    fn confirm(&mut self, bytes: u64) {
        self.confirmed = bytes;
        while let Some((_, text)) = self.held.pop_front_if(|(end, _)| *end <= bytes) {
            self.call.progress(text);
        }
    }

    fn retract(&mut self) {
        *self = Self::new(self.call);
    }
}

pub(super) fn bash(shell: Arc<dyn Bash>, files: &Arc<Files>, recorder: Recorder) -> Tool {
    let context = Context { shell, files: files.clone(), recorder };
    let about = "Run a Bash command in the workspace. Each call is a new shell, and all it started ends with it.";
    Tool::from_definition(definition::<Arguments>("bash", about), move |args, call| run(context.clone(), args, call))
        .timeout(GATE_TIMEOUT)
        .same_effect(|Arguments { command, .. }| words(&command))
        .needs_approval_if(|Arguments { command, stdin, .. }| {
            destructive::recognise(&command, stdin.as_deref()).map(|harm| format!("the command {harm}"))
        })
}

/// A command's words, so that a retry which is only laid out, quoted or commented differently counts as the same effect.
/// `cd DIR` is left out too. Two unlike commands that give the same words cost no more than a needless approval.
fn words(command: &str) -> Vec<String> {
    let is_separator = |c: char| ";&|<>()".contains(c);
    let lines = command.lines().map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
    let words = lines.flatten().flat_map(|word| word.split(is_separator));
    let mut words = words.map(|word| word.replace(['"', '\'', '\\'], "")).filter(|word| !word.is_empty());
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if word == "cd" {
            words.next();
        } else {
            kept.push(word);
        }
    }
    kept
}

async fn run(context: Context, arguments: Arguments, call: ToolContext) -> Result<ToolOutput, ToolError> {
    let Context { shell, files, recorder } = context;
    let mut command = Command::new(&arguments.command);
    let asked = positive(arguments.timeout_seconds).map(|seconds| Duration::from_secs(seconds as u64));
    let timeout = asked.unwrap_or(command.timeout).min(MAX_TIMEOUT);
    command.timeout = timeout;
    command.stdin = arguments.stdin.unwrap_or_default().into();
    command.session = Some(call.incarnation());
    command.cancellation = call.cancellation().clone();

    let mut output = Printed::new(&call);
    let recording = recorder.begin(&call).await.map_err(failed)?;
    command.read_only = recording.uncopied.read_only();
    let uncopied = recording.uncopied.clone();
    let exit = match shell.run(command, &mut output).await {
        Ok(exit) => exit,
        Err(error) if error.code() == Command::LOST => return Err(ToolError::unknown(error.message())),
        Err(error) => {
            recording.abandon(&call).await.map_err(failed)?;
            return Err(failed(error));
        }
    };
    output.confirm(u64::MAX);
    let recorded = recording.finish(&call, exit).await;
    let Printed { ends, lines, .. } = output;
    lines.finish().into_iter().for_each(|text| call.progress(text));

    let output_bytes = ends.total;
    let (mut text, cut) = ends.into_text(&|text| call.redact(text));
    if let Some(explanation) = uncopied.explain(&text) {
        note(&mut text, explanation);
    }
    let script = arguments.command;
    let look_up = move || Ok((hidden_path_in(&script, &files), NamedFiles::new(&files, possible_paths(&script))));
    let (hidden, named) = blocking(look_up).await.unwrap_or_default();
    if let Some(path) = hidden.filter(|_| exit != Exit::Code(0)) {
        note(&mut text, format_args!("`{path}` is hidden from the tools, as private or as credentials."));
    }
    if let Err(cause) = recorded {
        note(&mut text, format_args!("Undo does not cover this command: {cause}."));
    }
    match exit {
        Exit::Code(0) if text.is_empty() => note(&mut text, "No output. Exit status 0."),
        Exit::Code(0) => {}
        Exit::Code(code) => note(&mut text, format_args!("Exit status {code}.")),
        Exit::TimedOut => note(&mut text, format_args!("Timed out after {} s and was killed.", timeout.as_secs())),
        Exit::Cancelled => note(&mut text, "Cancelled and killed before it finished."),
        Exit::OutOfMemory => note(&mut text, "Killed: it went over the sandbox's memory limit."),
        Exit::TooManyProcesses => note(&mut text, "Killed: it went over the sandbox's limit on processes."),
        Exit::TmpFull => note(&mut text, "Killed: /tmp went over its limit. Remove files from it."),
        Exit::DiskFull => note(&mut text, "Killed: the disk was nearly full. Remove what the command wrote."),
        Exit::Unprotected => note(
            &mut text,
            "Killed: a protected path was replaced from outside the sandbox. Check what the command did, then run it again.",
        ),
    }
    let details = Details { report: CommandReport { exit, output_bytes, cut }, named };
    Ok(ToolOutput::new(text).with_details(serde_json::to_value(details)?))
}

/// The first words of `script`, and the first texts that it quotes.
fn possible_paths(script: &str) -> impl Iterator<Item = &str> {
    let words = script.split(|c: char| c.is_whitespace() || ";|&<>()='\"".contains(c));
    let quoted = script.split(['\'', '"']).skip(1).step_by(2);
    words.take(MAX_WORDS).chain(quoted.take(MAX_WORDS)).filter(|word| !word.is_empty())
}

/// The first hidden path that `script` names. To a command, a hidden folder merely looks empty.
fn hidden_path_in(script: &str, files: &Files) -> Option<WorkspacePath> {
    let paths = possible_paths(script).filter_map(|word| WorkspacePath::new(word).ok());
    let is_hidden =
        |path: &WorkspacePath| files.fs.kind(path).ok().flatten().is_some_and(|kind| files.hides(path, kind));
    paths.flat_map(|path| path.folders().into_iter().chain([path])).find(is_hidden)
}
