//! Keeping what commands wrote, when undo would otherwise destroy the last copy of something.
//!
//! After `gzip large.csv`, the original cannot be restored and the archive is all that is left. Nothing tells which new
//! content came from a removed file, so all of it is kept.

use keelwork_core::{Result, TurnNumber, Unique};

use super::{change::FileChange, restore};
use crate::fs::{FileSystem, Kind, WorkspacePath};

/// Copies each file that undoing its chain would replace or remove to a new folder. `None` if there is no such file.
pub(super) fn copy(fs: &dyn FileSystem, turn: TurnNumber, chains: &[Vec<FileChange>]) -> Result<Option<WorkspacePath>> {
    let folder = WorkspacePath::default().child(format!(".undone-{turn}-{:.6}", Unique::random().to_string()));
    let mut is_used = false;
    for chain in chains {
        let Some(first) = chain.first().filter(|first| fs.kind(&first.path) == Ok(Some(Kind::File))) else { continue };
        // Undo refuses a file that it cannot read.
        let Ok(digest @ Some(_)) = restore::current(fs, &first.path) else { continue };
        if digest != first.digest_before() && chain.iter().any(|change| change.after == digest) {
            let mode = fs.on_disk().and_then(|disk| disk.mode(&first.path));
            restore::put(fs, &folder.child(first.path.as_path()), fs.open(&first.path)?, mode)?;
            is_used = true;
        }
    }
    Ok(is_used.then_some(folder))
}
