//! What is in the mounts of a suite's commands, and what in them would give a reference away.

use std::path::{Path, PathBuf};

use keelwork_core::{Digest, json};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::run::{file_store, folder::is_run};

/// How many folders below a mount a run is looked for.
const MAX_RUN_DEPTH: usize = 4;

/// The real paths of the runs in `mount`. Each holds its references, and the replies that passed.
pub(crate) fn runs_in(mount: &Path) -> Vec<PathBuf> {
    let Ok(mount) = mount.canonicalize() else { return Vec::new() };
    let mut walk = WalkDir::new(mount).max_depth(MAX_RUN_DEPTH).into_iter();
    let mut runs = Vec::new();
    while let Some(entry) = walk.next() {
        if let Some(entry) = entry.ok().filter(|entry| entry.file_type().is_dir() && is_run(entry.path())) {
            runs.push(entry.into_path());
            walk.skip_current_dir();
        }
    }
    runs
}

/// The Git repositories that may hold a copy of `file`, whose path is real.
pub(crate) fn histories(file: &Path) -> impl Iterator<Item = PathBuf> {
    file.ancestors().skip(1).filter_map(|folder| folder.join(".git").canonicalize().ok())
}

/// Stands for the content of `mount`, whose path starts at the folder `suite`.
///
/// It is null for a mount past a workspace's limits, and for one that holds the suite or a run, since those change
/// with no change to the command.
pub(crate) fn version(suite: &Path, mount: &Path) -> Value {
    let content = |file: &Path| Some(Digest::of(&std::fs::read(file).ok()?));
    let digest = || {
        let mount = suite.join(mount).canonicalize().ok()?;
        let suite = suite.canonicalize().ok()?;
        let metadata = mount.metadata().ok()?;
        if metadata.is_file() && metadata.len() <= file_store::MAX_BYTES {
            return content(&mount);
        }
        if suite.starts_with(&mount) || !runs_in(&mount).is_empty() {
            return None;
        }
        let files = file_store::list(&mount).ok()?.into_iter().filter(|(_, metadata)| metadata.is_file());
        let files = files.map(|(name, _)| (name.clone(), json!(content(&mount.join(name)))));
        Some(json::digest(Value::Object(files.collect())))
    };
    json!(digest())
}
