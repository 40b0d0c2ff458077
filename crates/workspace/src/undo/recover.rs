//! Undo for a command whose process was killed before its changes were recorded.
//!
//! The copy from before the command still tells what the files held, but not who has changed them since. So nothing is
//! overwritten: a file that is gone is put back, and the old content of one that differs is put beside it.

use keelwork_core::{Error, Result};

use super::{journal::Interrupted, report::Undone, restore};
use crate::digest;
use crate::fs::{FileSystem, WorkspacePath};
use crate::snapshot::store::{Checkpoint, Content, Copied, Stamp};

/// What became of each file that is not as the command found it.
pub(super) fn files(fs: &dyn FileSystem, command: &Interrupted) -> Vec<(WorkspacePath, Result<Undone>)> {
    let Some(mark) = &command.snapshot else { return Vec::new() };
    let mut outcomes = Vec::new();
    for (name, entry) in mark.entries().unwrap_or_default() {
        let (Ok(path), Content::Copied(copy)) = (WorkspacePath::new(&name), entry.content) else { continue };
        let now = fs.root().join(&name).symlink_metadata().map(|found| Stamp::of(&found));
        let is_untouched = !entry.is_recent && now.is_ok_and(|stamp| stamp == entry.stamp);
        if !is_untouched && name.to_str().is_some() && !command.recorded.contains(&path) {
            let outcome = file(fs, &path, mark, copy, entry.stamp.mode);
            outcomes.extend(Some((path, outcome)).filter(|(_, outcome)| *outcome != Ok(Undone::Unchanged)));
        }
    }
    outcomes
}

fn file(fs: &dyn FileSystem, path: &WorkspacePath, mark: &Checkpoint, copy: Copied, mode: u32) -> Result<Undone> {
    let now = restore::current(fs, path);
    if now == Ok(Some(copy.digest)) {
        return Ok(Undone::Unchanged);
    }
    let is_intact = mark.open(copy).and_then(digest::of).is_ok_and(|digest| digest == copy.digest);
    let content = mark.open(copy).ok().filter(|_| is_intact).ok_or_else(|| restore::damaged(path))?;
    if now == Ok(None) {
        return restore::put(fs, path, content, Some(mode)).map(|()| Undone::Restored);
    }
    let aside =
        WorkspacePath::new(path.as_path().with_added_extension(format!("before-{:.8}", copy.digest.to_string())))?;
    if fs.kind(&aside)?.is_none() {
        restore::put(fs, &aside, content, Some(mode))?;
    }
    let message =
        format!("`{path}` has changed, perhaps because of an interrupted command; its earlier content is in `{aside}`");
    Err(Error::new("undo.changed", message))
}
