//! What the host is told of a change to a file.

use std::time::Duration;

use keelwork_core::message::ToolResult;
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

use crate::{fs::WorkspacePath, redaction::Redact, text};

const MAX_BYTES: usize = 256 << 10;
/// After this the diff is still right, but may not be the shortest.
const EFFORT: Duration = Duration::from_millis(500);

/// The details of a successful `write` or `edit`. The model does not see them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileDiff {
    /// The file, with links resolved.
    pub path: WorkspacePath,
    /// Whether the call created it.
    pub created: bool,
    /// How many lines were added.
    pub added: usize,
    /// How many lines were removed.
    pub removed: usize,
    /// A unified diff, with secrets redacted. It is the file's text, so a terminal must be shielded from it.
    pub diff: String,
    /// Whether `diff` was cut, at 256 KiB.
    pub cut: bool,
}

impl FileDiff {
    /// The diff that `result` carries, if any.
    pub fn of(result: &ToolResult) -> Option<Self> {
        let details: &serde_json::Value = result.details.as_ref()?;
        Self::deserialize(details).ok()
    }

    pub(crate) fn between(path: &WorkspacePath, before: Option<&[u8]>, after: &[u8], redact: Redact<'_>) -> Self {
        let old = redact(text::shown(before.unwrap_or_default()));
        let new = redact(text::shown(after));
        let old_name = before.map_or("/dev/null".into(), |_| format!("a/{path}"));
        let new_name = format!("b/{path}");
        let mut added = 0;
        let mut removed = 0;
        let mut diff = if text::is_binary(old.as_bytes()) || text::is_binary(new.as_bytes()) {
            format!("Binary files {old_name} and {new_name} differ\n")
        } else {
            let lines = TextDiff::configure().timeout(EFFORT).diff_lines(&old, &new);
            for change in lines.iter_all_changes() {
                added += usize::from(change.tag() == ChangeTag::Insert);
                removed += usize::from(change.tag() == ChangeTag::Delete);
            }
            lines.unified_diff().header(&old_name, &new_name).to_string()
        };
        let cut = diff.len() > MAX_BYTES;
        diff.truncate(diff.floor_char_boundary(MAX_BYTES));
        Self { path: path.clone(), created: before.is_none(), added, removed, diff, cut }
    }
}
