//! Following and comparing paths as the host's file system would.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::MAX_LINKS;
use crate::fs::WorkspacePath;

/// Each link that the host's absolute `path` leads through, and last the real path that it has or would have.
pub(crate) fn route(path: &Path) -> Vec<PathBuf> {
    let mut here = PathBuf::new();
    let mut rest = path.to_owned();
    let mut steps = Vec::new();
    while let Some(part) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        let next = here.join(part);
        match next.read_link() {
            _ if part == Component::ParentDir => drop(here.pop()),
            // A drive with no root after it would be resolved to the current folder on that drive.
            _ if matches!(part, Component::Prefix(_)) => here = next,
            Ok(target) if steps.len() < MAX_LINKS => {
                after = target.join(after);
                steps.push(next);
            }
            // Where case is ignored, this gives the spelling that the root has too.
            _ => here = next.canonicalize().unwrap_or(next),
        }
        rest = after;
    }
    steps.push(here);
    steps
}

/// The host's absolute `path` with its links resolved, whether or not it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    route(path).pop().unwrap_or_default()
}

/// Whether `path` is `folder` or lies in it.
pub(crate) fn is_within(path: &WorkspacePath, folder: &WorkspacePath) -> bool {
    below(path.as_path(), folder.as_path()).is_some()
}

/// As [`Path::strip_prefix`], ignoring case.
pub(super) fn below<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    let mut names = path.iter();
    let starts = folder.iter().all(|expected| names.next().is_some_and(|name| same_name(name, expected)));
    starts.then_some(names.as_path())
}

/// As [`Path::ends_with`], ignoring case.
pub(super) fn ends_with(path: &Path, end: &str) -> bool {
    let mut names = path.iter().rev();
    Path::new(end).iter().rev().all(|expected| names.next().is_some_and(|name| same_name(name, expected)))
}

fn same_name(a: &OsStr, b: &OsStr) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold(a) == fold(b) }
}

/// A name as a file system that ignores case would compare it. HFS+ also ignores the zero-width characters.
pub(super) fn fold(name: &OsStr) -> String {
    let ignored =
        |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    name.to_string_lossy().replace(ignored, "").to_uppercase().to_lowercase()
}
