//! Keeping commands from changing the files of which undo has no copy.

use std::collections::BTreeMap;
use std::fmt::Display;

use keelwork_core::{Error, Result};

use crate::{fs::WorkspacePath, snapshot::gap::Gap};

/// The most paths that are made read-only, since each takes a mount.
const MAX_PATHS: usize = 100;
/// The most of them that a result names.
const MAX_NAMED: usize = 5;
/// How programs say that a mount kept them from writing, removing or renaming.
const REFUSALS: [&str; 5] = ["read-only", "readonly", "resource busy", "erofs", "ebusy"];
const REMEDY: &str = "set `workspace.sandbox.protect_uncopied = false` to accept that changes may be lost";

/// The files without a copy, or if they are many, the folders that hold them.
#[derive(Clone, Default)]
pub(crate) struct Uncopied(BTreeMap<WorkspacePath, Gap>);

impl Uncopied {
    pub(super) fn of(files: &[(WorkspacePath, Gap)]) -> Result<Self> {
        let deepest = files.iter().map(|(path, _)| path.as_path().iter().count()).max().unwrap_or(1);
        for depth in (1..=deepest).rev() {
            let shortened =
                |path: &WorkspacePath| path.folders().into_iter().nth(depth).unwrap_or_else(|| path.clone());
            let mut paths = BTreeMap::new();
            let fits = files.iter().all(|(path, gap)| {
                paths.insert(shortened(path), *gap);
                paths.len() <= MAX_PATHS
            });
            if fits {
                return Ok(Self(paths));
            }
        }
        Err(refusal(format_args!(
            "{} files have no copy, such as `{}`, which {}",
            files.len(),
            files[0].0,
            cause(files[0].1)
        )))
    }

    pub(crate) fn read_only(&self) -> Vec<WorkspacePath> {
        self.0.keys().cloned().collect()
    }

    /// What to tell the model, if a command's `output` suggests that it tried to change one.
    pub(crate) fn explain(&self, output: &str) -> Option<String> {
        let output = (!self.0.is_empty()).then(|| output.to_lowercase())?;
        if !REFUSALS.iter().any(|refusal| output.contains(refusal)) {
            return None;
        }
        let mut paths: Vec<_> = self.0.iter().collect();
        paths.sort_by_cached_key(|(path, _)| !output.contains(&path.to_string().to_lowercase()));
        let named: Vec<_> =
            paths.iter().take(MAX_NAMED).map(|(path, gap)| format!("`{path}` {}", cause(**gap))).collect();
        Some(format!(
            "These files are read-only because undo cannot back them up: {}. The user can add them to `.gitignore`, or {REMEDY}.",
            named.join("; ")
        ))
    }
}

/// The error for a command that is not run, since `cause` keeps undo from covering it.
pub(super) fn refusal(cause: impl Display) -> Error {
    let message =
        format!("The command was not run, because undo could not cover it: {cause}. Correct that, or {REMEDY}.");
    Error::new("undo.unavailable", message)
}

fn cause(gap: Gap) -> &'static str {
    if gap == Gap::Secret {
        "holds a known secret (use `edit` on it)"
    } else if gap == Gap::Unreadable {
        "cannot be read"
    } else {
        "does not fit in `workspace.max_undo_mib` or on the disk"
    }
}
