//! The `ls` tool.

use keelwork_core::{Result, tool::ToolContext};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{bounded, note, note_hidden};
use crate::files::{Files, walk::Listing};
use crate::fs::{Kind, WorkspacePath};

const MAX_ENTRIES: usize = 500;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    path: Option<String>,
}

pub(super) fn ls(files: &Files, arguments: Arguments, _: &ToolContext) -> Result<String> {
    let (path, kind) = files.existing(&arguments.path.unwrap_or_default())?;
    if kind != Kind::Folder {
        return Ok(path.to_string());
    }
    let listing = Listing::of(files, &path)?;
    let lines = listing.entries.filter_map(|(entry, kind)| {
        let name = WorkspacePath::default().child(entry.as_path().file_name()?);
        Some(format!("{name}{}", if kind == Kind::Folder { "/" } else { "" }))
    });
    let mut text = bounded(lines, MAX_ENTRIES, "entries", "Use find with a pattern.");
    match listing.skipped.ignored.len() {
        0 if text.is_empty() && listing.skipped.hidden == 0 => note(&mut text, "The folder is empty."),
        0 => {}
        ignored => note(&mut text, format_args!("{ignored} ignored entries are not shown.")),
    }
    note_hidden(&mut text, &listing.skipped);
    Ok(text)
}
