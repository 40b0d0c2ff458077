//! Tool calls in a few lines.

use keelwork::message::{ToolResult, ToolStatus};
use keelwork::workspace::{CommandReport, FileDiff, shell::Exit};
use serde_json::Value;

use crate::terminal::{Tone, columns, shield};

const MAX_DIFF_LINES: usize = 40;
/// How many of a command's last lines are shown.
const TAIL_LINES: usize = 4;

/// The tool and the arguments that tell this call from others.
pub(crate) fn title(tool: &str, arguments: &Value) -> String {
    let telling: Vec<_> =
        ["command", "pattern", "path", "task"].iter().filter_map(|key| arguments[key].as_str()).collect();
    let is_bare = arguments.as_object().is_some_and(|fields| fields.is_empty());
    let subject = if telling.is_empty() && !is_bare { arguments.to_string() } else { telling.join(" ") };
    shield::line(&format!("{tool} {subject}"), columns().saturating_sub(20).max(40))
}

/// How the call ended, in a word or two.
pub(crate) fn verdict(result: &ToolResult) -> (Tone, String) {
    // A command that ran is an `ok` call however it ended.
    match CommandReport::of(result).map(|report| report.exit).filter(|_| result.status == ToolStatus::Ok) {
        None | Some(Exit::Code(0)) => {}
        Some(Exit::Code(code)) => return (Tone::Bad, format!("exit {code}")),
        Some(Exit::TimedOut) => return (Tone::Bad, "timed out".into()),
        Some(
            Exit::Cancelled
            | Exit::OutOfMemory
            | Exit::TooManyProcesses
            | Exit::TmpFull
            | Exit::DiskFull
            | Exit::Unprotected,
        ) => {
            return (Tone::Bad, "stopped".into());
        }
    }
    let (tone, word) = match result.status {
        ToolStatus::Ok => (Tone::Good, "ok"),
        ToolStatus::Error => (Tone::Bad, "error"),
        ToolStatus::Refused => (Tone::Warning, "refused"),
        ToolStatus::Cancelled => (Tone::Quiet, "cancelled"),
        ToolStatus::Unknown => (Tone::Warning, "outcome unknown"),
        ToolStatus::Pending => (Tone::Warning, "pending"),
    };
    let counts = FileDiff::of(result).map(|diff| format!(" +{} -{}", diff.added, diff.removed));
    (tone, word.to_owned() + &counts.unwrap_or_default())
}

/// What is worth showing of a result: its diff, the end of a command's output, or why it failed.
pub(super) fn details(result: &ToolResult) -> Vec<(Tone, String)> {
    if let Some(diff) = FileDiff::of(result) {
        return diff_lines(&diff.diff);
    }
    let text = result.parts.text();
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let shown: Vec<_> = match result.status {
        _ if CommandReport::of(result).is_some() => lines().skip(lines().count().saturating_sub(TAIL_LINES)).collect(),
        ToolStatus::Ok | ToolStatus::Cancelled => Vec::new(),
        ToolStatus::Error | ToolStatus::Refused | ToolStatus::Unknown | ToolStatus::Pending => {
            lines().take(1).collect()
        }
    };
    shown.into_iter().map(|line| (Tone::Quiet, shield::line(line, 200))).collect()
}

fn diff_lines(diff: &str) -> Vec<(Tone, String)> {
    let mut lines = diff.lines().skip_while(|line| line.starts_with("--- ") || line.starts_with("+++ "));
    let toned = lines.by_ref().take(MAX_DIFF_LINES).map(|line| {
        let tone = match line.bytes().next() {
            Some(b'+') => Tone::Good,
            Some(b'-') => Tone::Bad,
            _ => Tone::Quiet,
        };
        let end = line.floor_char_boundary(400);
        (tone, if end < line.len() { format!("{}…", &line[..end]) } else { line.to_owned() })
    });
    let mut shown: Vec<_> = toned.collect();
    let more = lines.count();
    shown.extend((more > 0).then(|| (Tone::Quiet, format!("… {more} more lines"))));
    shown
}
