//! The entries of `hide`, `protect` and `show`, read as gitignore patterns.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use keelwork_core::{Error, Result};

use super::paths::{below, is_within, real};
use crate::fs::WorkspacePath;

/// Whether `entry` has a wildcard.
pub(crate) fn is_glob(entry: &Path) -> bool {
    with_slashes(entry).contains(['*', '?', '[', '{', '\\'])
}

/// In a pattern a backslash is an escape, so the separators of a Windows path must become slashes.
fn with_slashes(entry: &Path) -> String {
    entry.to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

/// One list of patterns, for one root. Case is ignored, as some file systems ignore it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns {
    root: PathBuf,
    /// What a leading slash and no wildcard names. These need no search.
    pub(crate) anchored: Vec<WorkspacePath>,
    relative: Option<Gitignore>,
    /// The patterns that start outside the root, each with the real path of the folder where its wildcards begin.
    pub(crate) absolute: Vec<(PathBuf, Gitignore)>,
}

impl Patterns {
    /// A leading slash may mean the root, as in a `.gitignore`, or the top of the disk. Both readings hold.
    pub(crate) fn new(root: &Path, entries: &[PathBuf]) -> Result<Self> {
        let mut patterns = Self { root: root.into(), ..Self::default() };
        let mut lines = Vec::new();
        for entry in entries {
            // What exists under this very name is a path, even if it looks like a faulty pattern.
            let is_pattern = is_glob(entry) && !root.join(entry).exists();
            let starts_outside = entry.is_absolute() || entry.starts_with("..");
            if is_pattern && starts_outside {
                let whole = root.join(entry);
                let fixed = whole.ancestors().find(|folder| !is_glob(folder) || folder.exists()).unwrap_or(root);
                let rest = whole.strip_prefix(fixed).unwrap_or(&whole);
                patterns.absolute.push((real(fixed), compile(&[format!("/{}", with_slashes(rest))])?));
            }
            let text = with_slashes(entry);
            if !is_pattern && (starts_outside || is_glob(entry)) {
                patterns.anchored.extend(WorkspacePath::new(entry.strip_prefix("/").unwrap_or(entry)));
            } else if let Some(rest) = text.strip_prefix("./") {
                lines.push(format!("/{rest}"));
            } else {
                lines.push(if text.starts_with('#') { format!("\\{text}") } else { text });
            }
        }
        patterns.anchored.retain(|path| !path.is_root());
        patterns.relative = (!lines.is_empty()).then(|| compile(&lines)).transpose()?;
        Ok(patterns)
    }

    /// Whether only a search can tell what they match.
    #[cfg(target_os = "linux")]
    pub(crate) fn need_search(&self) -> bool {
        self.relative.is_some() || !self.absolute.is_empty()
    }

    /// Whether one of them matches `path` itself. The folders above it are the caller's to ask about.
    pub(crate) fn matches(&self, path: &WorkspacePath, is_folder: bool) -> bool {
        let matched = |rules: &Gitignore, path: &Path| rules.matched(path, is_folder).is_ignore();
        let absolutely = |(folder, rules): &(PathBuf, Gitignore)| {
            below(&self.root.join(path.as_path()), folder).is_some_and(|rest| matched(rules, rest))
        };
        !path.is_root()
            && (self.anchored.iter().any(|anchored| is_within(path, anchored))
                || self.relative.as_ref().is_some_and(|rules| matched(rules, path.as_path()))
                || self.absolute.iter().any(absolutely))
    }

    /// Whether one of them matches `path` or a folder above it.
    pub(crate) fn covers(&self, path: &WorkspacePath, is_folder: bool) -> bool {
        self.matches(path, is_folder) || path.folders().iter().any(|folder| self.matches(folder, true))
    }
}

fn compile(lines: &[String]) -> Result<Gitignore> {
    let invalid = |cause: ignore::Error| {
        Error::new("config.invalid", format!("an entry of `hide`, `protect` or `show` is not a valid pattern: {cause}"))
    };
    let mut builder = GitignoreBuilder::new(".");
    builder.case_insensitive(true).map_err(invalid)?;
    for line in lines {
        builder.add_line(None, line).map_err(invalid)?;
    }
    builder.build().map_err(invalid)
}
