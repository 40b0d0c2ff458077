//! Guarding the protected paths of a workspace that is still empty.
//!
//! Project generators refuse a folder that holds anything, so there such a path gets no placeholder. A command can then
//! create it, and what it created is given another name before anything can act on it.

use std::sync::{Arc, mpsc};

use keelwork_core::Unique;

use super::placeholder::is_placeholder;
use crate::fs::{FileSystem, LocalFileSystem, WorkspacePath};

/// Whether a generator might take the workspace for empty: it has only dot files, a README and a licence.
pub(super) fn is_empty(fs: &LocalFileSystem) -> bool {
    let is_passed_over = |entry: &std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        let is_ours =
            || entry.metadata().is_ok_and(|found| is_placeholder(std::os::unix::fs::MetadataExt::mode(&found)));
        [".", "readme", "licen"].iter().any(|start| name.starts_with(start)) || is_ours()
    };
    fs.root().read_dir().is_ok_and(|entries| entries.flatten().all(|entry| is_passed_over(&entry)))
}

/// The protected paths that did not exist when a command began. Dropping it renames those that exist now.
pub(super) struct AbsentPaths {
    fs: Arc<LocalFileSystem>,
    pub(super) paths: Vec<WorkspacePath>,
    /// Takes a sentence for the model about each.
    pub(super) notes: Option<mpsc::Sender<String>>,
}

impl AbsentPaths {
    pub(super) fn new(fs: Arc<LocalFileSystem>) -> Self {
        Self { fs, paths: Vec::new(), notes: None }
    }

    /// The part of `path` to rename: itself, or a link on the way to it.
    fn intruder(&self, path: &WorkspacePath) -> Option<WorkspacePath> {
        let mut folders = path.folders().into_iter();
        let link = folders.find(|folder| self.fs.kind(folder) == Ok(Some(crate::fs::Kind::Link)));
        link.or_else(|| self.fs.mode(path).filter(|mode| !is_placeholder(*mode)).map(|_| path.clone()))
    }
}

impl Drop for AbsentPaths {
    fn drop(&mut self) {
        for path in self.paths.iter().filter_map(|path| self.intruder(path)) {
            let mut name = path.as_path().file_name().unwrap_or_default().to_owned();
            name.push(format!(".refused-{:.6}", Unique::random().to_string()));
            let note = match self.fs.rename(&path, &name) {
                Ok(()) => format!(
                    "`{path}` is protected and only the user may create it, so it was renamed to `{}`.",
                    name.display()
                ),
                Err(error) => {
                    format!(
                        "`{path}` is protected, but the command created it and it could not be renamed; tell the user. {}",
                        error.message()
                    )
                }
            };
            if let Some(notes) = &self.notes {
                let _ = notes.send(note);
            }
        }
    }
}
