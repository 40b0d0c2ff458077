//! The `find` tool, and the globs that it shares with `grep`.

use globset::{GlobBuilder, GlobSet};
use keelwork_core::{Error, Result, tool::ToolContext};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{bounded, conclude};
use crate::files::{Files, walk::Skipped, walk::Walk};
use crate::fs::{Kind, WorkspacePath};

const MAX_FILES: usize = 1000;
const MAX_GLOB_BYTES: usize = 1024;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    pattern: String,
    path: Option<String>,
}

pub(super) fn find(files: &Files, arguments: Arguments, call: &ToolContext) -> Result<String> {
    let (start, kind) = files.existing(&arguments.path.unwrap_or_default())?;
    let search = |pattern: &str, any_case| -> Result<_> {
        let glob = Glob::new(files, &start, pattern, any_case)?;
        let mut walk = Walk::new(files, &start, kind, call.cancellation())?;
        let found = walk.by_ref().filter(|(path, _)| glob.matches(path)).map(|(path, _)| path.to_string());
        let text = bounded(found, MAX_FILES, "files", "Narrow the pattern or the path.");
        Ok((text, glob.relevant(walk.skipped)))
    };
    let pattern = &arguments.pattern;
    let whole = search(pattern, false)?;
    // A bare word that is no file's whole name was meant as part of one.
    let is_word = !pattern.is_empty() && !pattern.contains(['*', '?', '[', '{', '/', '\\', '!']);
    let (text, skipped) = if is_word && whole.0.is_empty() { search(&format!("*{pattern}*"), true)? } else { whole };
    conclude(text, "No file was found. To search inside files, use grep.", &skipped, call)
}

/// With no slash it matches a file's name at any depth; with one, its path from the start of the search or from the
/// root. A leading `!` turns it round, and an empty one matches everything.
pub(super) struct Glob<'a> {
    start: &'a WorkspacePath,
    set: GlobSet,
    wanted: bool,
}

impl<'a> Glob<'a> {
    pub(super) fn new(files: &Files, start: &'a WorkspacePath, pattern: &str, any_case: bool) -> Result<Self> {
        let invalid = |cause: String| Error::new("workspace.invalid_pattern", format!("{cause}; try one like *.rs"));
        if pattern.len() > MAX_GLOB_BYTES {
            return Err(invalid(format!("the glob is over {MAX_GLOB_BYTES} bytes")));
        }
        let (pattern, wanted) = pattern.strip_prefix('!').map_or((pattern, true), |rest| (rest, false));
        let root = format!("{}/", files.fs.root().display());
        let whole = match pattern.strip_prefix(&root).or(pattern.strip_prefix("./")) {
            Some(anchored) => anchored.to_owned(),
            None if pattern.is_empty() => "**".to_owned(),
            None if pattern.ends_with('/') => format!("**/{pattern}**"),
            None if pattern.contains('/') => pattern.to_owned(),
            None => format!("**/{pattern}"),
        };
        let glob = GlobBuilder::new(&whole).literal_separator(true).case_insensitive(any_case).build();
        let set = glob.and_then(|glob| GlobSet::new([glob]));
        Ok(Self { start, wanted, set: set.map_err(|cause| invalid(format!("the glob is invalid: {}", cause.kind())))? })
    }

    /// `skipped`, less the ignored files that would not have matched anyway.
    pub(super) fn relevant(&self, mut skipped: Skipped) -> Skipped {
        skipped.ignored.retain(|(path, kind)| *kind == Kind::Folder || self.matches(path));
        skipped
    }

    pub(super) fn matches(&self, path: &WorkspacePath) -> bool {
        let from_start = || path.as_path().strip_prefix(self.start.as_path()).is_ok_and(|rest| self.set.is_match(rest));
        (self.set.is_match(path.as_path()) || from_start()) == self.wanted
    }
}
