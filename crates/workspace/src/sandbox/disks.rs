//! Keeping a command from filling a disk that it can write to.

use std::path::PathBuf;

use crate::storage::FreeSpace;

/// What a command may still write to a disk that is below its reserve already, so that it can tidy up.
const GRACE: FreeSpace = FreeSpace { bytes: 16 << 20, files: 1000 };

/// The disks of one command.
pub(super) struct Disks(Vec<Disk>);

struct Disk {
    folder: PathBuf,
    /// The command is killed once less than this is free.
    floor: FreeSpace,
    /// The bytes that were free above the floor as the command began.
    room: u64,
    was_low: bool,
}

impl Disks {
    /// `reserve_mib` is the option `min_free_disk_mib`.
    pub(super) fn of(folders: impl Iterator<Item = PathBuf>, reserve_mib: Option<u32>) -> Self {
        let disk = |folder: PathBuf| {
            let (free, reserve) = FreeSpace::and_reserve(&folder, reserve_mib)?;
            let floor = |free: u64, reserve: u64, grace: u64| reserve.min(free - grace.min(free / 2));
            let floor = FreeSpace {
                bytes: floor(free.bytes, reserve.bytes, GRACE.bytes),
                files: floor(free.files, reserve.files, GRACE.files),
            };
            Some(Disk { folder, floor, room: free.bytes - floor.bytes, was_low: floor.bytes < reserve.bytes })
        };
        Self(folders.filter_map(disk).collect())
    }

    /// The most bytes that the command could write to any one of them.
    pub(super) fn most_room(&self) -> u64 {
        self.0.iter().map(|disk| disk.room).max().unwrap_or(u64::MAX)
    }

    /// The room on the fullest disk, if that was below its reserve as the command began.
    pub(super) fn room_if_low(&self) -> Option<u64> {
        self.0.iter().filter(|disk| disk.was_low).map(|disk| disk.room).min()
    }

    pub(super) fn is_any_full(&self) -> bool {
        self.0.iter().any(|disk| {
            let free = FreeSpace::and_reserve(&disk.folder, None);
            free.is_some_and(|(free, _)| free.bytes < disk.floor.bytes || free.files < disk.floor.files)
        })
    }
}
