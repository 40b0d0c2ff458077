//! Deciding which files fit in the copy of a workspace.

use std::path::Path;

use crate::{WorkspaceOptions, storage::FreeSpace};

/// Files over this size leave room for the smaller ones, which are more likely to be someone's work.
const LARGE_BYTES: u64 = 1 << 20;
/// What small files leave free on a disk that is below its reserve.
const LAST_BYTES: u64 = 64 << 20;

/// How large the copy may be.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    bytes: u64,
    disk_reserve_mib: Option<u32>,
}

/// What one scan may add to the copy.
pub(super) struct Room {
    capacity: u64,
    free: u64,
    reserve: u64,
}

impl Capacity {
    pub(crate) fn of(options: &WorkspaceOptions) -> Self {
        Self { bytes: u64::from(options.max_undo_mib) << 20, disk_reserve_mib: options.sandbox.min_free_disk_mib }
    }

    /// The room that a copy in `folder` has now.
    pub(super) fn room(self, folder: &Path) -> Room {
        match FreeSpace::and_reserve(folder, self.disk_reserve_mib) {
            Some((free, reserve)) => Room { capacity: self.bytes, free: free.bytes, reserve: reserve.bytes },
            None => Room { capacity: self.bytes, free: u64::MAX, reserve: 0 },
        }
    }
}

impl Room {
    /// Takes the room for a file of `size` bytes, in a copy that has `used` bytes of other files. `false` if there is none.
    pub(super) fn take(&mut self, size: u64, used: u64) -> bool {
        let total = used.saturating_add(size);
        let fits = if size > LARGE_BYTES {
            // Once a command has changed the file, its old content is copied a second time.
            total <= self.capacity / 4 * 3 && size.saturating_mul(2).saturating_add(self.reserve) <= self.free
        } else {
            total <= self.capacity && size + LAST_BYTES.min(self.reserve / 2) <= self.free
        };
        if fits {
            self.free -= size;
        }
        fits
    }
}
