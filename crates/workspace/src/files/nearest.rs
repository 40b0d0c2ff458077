//! The existing path that a mistyped one most likely meant.

use std::{collections::BTreeMap, ffi::OsStr};

use keelwork_core::Cancellation;
use keelwork_support::spelling;
use unicode_normalization::UnicodeNormalization;

use super::{Files, walk::Walk};
use crate::fs::{Kind, WorkspacePath};

/// The most names that are compared in one folder, or in the whole tree.
const MAX_NAMES: usize = 20_000;

/// A path whose names are like those of `missing`, or else a file of its name in another folder. Never a hidden one.
pub(super) fn to(files: &Files, missing: &WorkspacePath) -> Option<WorkspacePath> {
    let respelt = |folder: WorkspacePath, name| closest_in(files, &folder, name);
    missing.as_path().iter().try_fold(WorkspacePath::default(), respelt).or_else(|| elsewhere(files, missing))
}

fn closest_in(files: &Files, folder: &WorkspacePath, name: &OsStr) -> Option<WorkspacePath> {
    if files.fs.kind(&folder.child(name)).ok()?.is_some() {
        return Some(folder.child(name));
    }
    let mut names = BTreeMap::new();
    for entry in files.fs.list(folder).ok()?.into_iter().take(MAX_NAMES) {
        let path = folder.child(&entry.name);
        if !files.hides(&path, entry.kind) {
            names.insert(comparable(&entry.name), path);
        }
    }
    names.get(spelling::closest(&comparable(name), names.keys().map(String::as_str))?).cloned()
}

fn elsewhere(files: &Files, missing: &WorkspacePath) -> Option<WorkspacePath> {
    let wanted = comparable(missing.as_path().file_name()?);
    let never = Cancellation::new();
    let walk = Walk::new(files, &WorkspacePath::default(), Kind::Folder, &never).ok()?;
    let mut paths = walk.take(MAX_NAMES).map(|(path, _)| path);
    paths.find(|path| path.as_path().file_name().is_some_and(|name| comparable(name) == wanted))
}

/// `name` without what a reader cannot see: the kind of space, how an accent is composed, and case.
fn comparable(name: &OsStr) -> String {
    name.to_string_lossy().nfkc().collect::<String>().to_lowercase()
}
