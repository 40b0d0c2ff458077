//! The `/tmp` that lasts for a session. It is a folder on disk, so its size has to be watched.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Measuring may take one part in this many of a command's time.
const EFFORT: u32 = 10;

/// One command's use of its session's `/tmp`.
pub(super) struct Tmp {
    folder: PathBuf,
    limit: u64,
    at_start: u64,
    next_look: Instant,
}

impl Tmp {
    pub(super) fn new(folder: PathBuf, limit: u64) -> Self {
        Self { at_start: size(&folder), folder, limit, next_look: Instant::now() }
    }

    /// Whether an earlier command left it over the limit. This one may then remove files, and write none.
    pub(super) fn was_full(&self) -> bool {
        self.at_start > self.limit
    }

    /// Whether this command has taken it over the limit, or further over.
    pub(super) fn has_overflowed(&mut self) -> bool {
        let started = Instant::now();
        if started < self.next_look {
            return false;
        }
        let size = size(&self.folder);
        self.next_look = started + started.elapsed() * EFFORT;
        size > self.limit.max(self.at_start)
    }
}

/// The space that all in `folder` takes. An empty file counts as a block, so that their number is bounded too.
fn size(folder: &Path) -> u64 {
    let mut waiting = vec![folder.to_owned()];
    let mut bytes = 0;
    while let Some(folder) = waiting.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            bytes += (found.blocks() * 512).max(4096);
            waiting.extend(found.is_dir().then(|| entry.path()));
        }
    }
    bytes
}
