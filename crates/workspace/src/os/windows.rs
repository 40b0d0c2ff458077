//! The Windows counterpart of `unix.rs`.
//!
//! What is unknown or unsupported here is needed only to undo a command, and commands are not recorded on Windows.

use std::{ffi::OsStr, io, path::Path, time::SystemTime};

use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use crate::{snapshot::store::Stamp, storage::FreeSpace};

/// `ERROR_STOPPED_ON_SYMLINK`.
pub(crate) const MET_A_LINK: i32 = 681;
/// `ERROR_NOT_A_REPARSE_POINT`.
pub(crate) const NOT_A_LINK: i32 = 4390;
/// `ERROR_CANT_ACCESS_FILE`, as for a Unix socket.
pub(crate) const MET_A_SPECIAL_FILE: [i32; 1] = [1920];

/// No option is needed, since a folder cannot hold a pipe.
pub(crate) fn without_waiting() -> OpenOptions {
    OpenOptions::new()
}

pub(crate) fn mode(_: &Metadata) -> Option<u32> {
    None
}

pub(crate) fn set_mode(_: &File, _: u32) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Windows has no file modes"))
}

/// Only the read-only attribute is copied. The new file inherits its folder's access control list.
pub(crate) fn copy_permissions(old: &Metadata, new: &File) -> io::Result<()> {
    new.set_permissions(old.permissions())
}

pub(crate) fn create_link(_: &Dir, _: &OsStr, _: &Path) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "links are not created on Windows"))
}

pub(crate) fn changed_at(file: &Metadata) -> Option<SystemTime> {
    Some(file.modified().ok()?.into_std())
}

/// It has only the size and the time of the last write.
pub(crate) fn stamp(file: &std::fs::Metadata) -> Stamp {
    let written = file.modified().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    Stamp { size: file.len(), changed: written.unwrap_or_default().as_nanos() as u64, ..Stamp::default() }
}

pub(crate) fn link_count(_: &std::fs::Metadata) -> Option<u64> {
    None
}

pub(crate) fn free_and_total_space(_: &Path) -> Option<(FreeSpace, FreeSpace)> {
    None
}
