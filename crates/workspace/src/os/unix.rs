//! What Unix knows about a file, and `cap-std` has no portable form of.

use std::time::{Duration, SystemTime};
use std::{ffi::OsStr, io, path::Path};

use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};

use crate::{snapshot::store::Stamp, storage::FreeSpace};

/// The system's codes for the errors that have no [`io::ErrorKind`].
pub(crate) const MET_A_LINK: i32 = libc::ELOOP;
pub(crate) const NOT_A_LINK: i32 = libc::EINVAL;
pub(crate) const MET_A_SPECIAL_FILE: [i32; 2] = [libc::ENXIO, libc::EOPNOTSUPP];

/// Options that neither wait for a pipe's writer nor adopt a terminal.
pub(crate) fn without_waiting() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options
}

pub(crate) fn mode(file: &Metadata) -> Option<u32> {
    Some(file.mode())
}

/// Set-user-id and set-group-id are dropped, as a write in place drops them.
pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode & 0o777))
}

pub(crate) fn copy_permissions(old: &Metadata, new: &File) -> io::Result<()> {
    let set_owner = |user| std::os::unix::fs::fchown(new, user, Some(old.gid()));
    // Only root may give a file away. Anyone else keeps the group if they can, and becomes the owner.
    let _ = set_owner(Some(old.uid())).or_else(|_| set_owner(None));
    set_mode(new, old.mode())
}

pub(crate) fn create_link(folder: &Dir, name: &OsStr, target: &Path) -> io::Result<()> {
    folder.symlink_contents(target, name)
}

pub(crate) fn changed_at(file: &Metadata) -> Option<SystemTime> {
    let since = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since)
}

pub(crate) fn stamp(file: &std::fs::Metadata) -> Stamp {
    use std::os::unix::fs::MetadataExt;
    let changed = (file.ctime() as u64).wrapping_mul(1_000_000_000).wrapping_add(file.ctime_nsec() as u64);
    Stamp { inode: file.ino(), size: file.len(), changed, mode: file.mode() }
}

/// How many names a file has.
pub(crate) fn link_count(file: &std::fs::Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::nlink(file))
}

/// What is free on the disk of `folder`, and what the disk holds in all.
pub(crate) fn free_and_total_space(folder: &Path) -> Option<(FreeSpace, FreeSpace)> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    let space = |blocks: u64, files| FreeSpace { bytes: blocks.saturating_mul(disk.f_frsize), files };
    Some((space(disk.f_bavail, disk.f_favail), space(disk.f_blocks, disk.f_files)))
}
