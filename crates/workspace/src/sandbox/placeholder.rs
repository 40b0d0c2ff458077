//! Stand-ins for protected paths that do not exist, since a mount needs something to cover.
//!
//! Removing a mount point on the host unmounts it in every sandbox. So each command that relies on a placeholder, in
//! any process, holds a shared lock on it, and only one that can get the lock alone removes it. A placeholder is known
//! by its mode, so that one left by a killed host is removed after the next command.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::{ffi::OsString, fs::File, time::Duration};

use keelwork_core::Result;
use rustix::fs::{self as sys, AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::fs::{FileSystem, Kind, LocalFileSystem, WorkspacePath, io_error};

/// Sticky and private, which nothing else has reason to be.
const MARK: u32 = 0o1700;
const ATTEMPTS: usize = 200;

pub(super) fn is_placeholder(mode: u32) -> bool {
    // A folder inherits the setgid bit.
    mode & 0o1777 == MARK
}

#[derive(Clone, Copy)]
pub(super) enum PlaceholderKind {
    /// Git does not show an empty folder, and removing one can lose nothing.
    Folder,
    File(&'static str),
}

/// The placeholders of one command. Dropping it removes those that no other command needs.
#[derive(Default)]
pub(super) struct Placeholders(Vec<Placeholder>);

struct Placeholder {
    folder: OwnedFd,
    name: OsString,
    shape: PlaceholderKind,
    locked: OwnedFd,
}

impl Placeholders {
    /// What is at `path`, once a placeholder is there if nothing else was. `None` if no command could create it either.
    pub(super) fn ensure(
        &mut self,
        fs: &LocalFileSystem,
        path: &WorkspacePath,
        shape: PlaceholderKind,
    ) -> Result<Option<Kind>> {
        let Some((parent, name)) = path.split() else { return Ok(Some(Kind::Folder)) };
        if fs.kind(&parent)? != Some(Kind::Folder) {
            return Ok(None);
        }
        let fail = |cause: io::Error| io_error(path, cause);
        for _ in 0..ATTEMPTS {
            let folder = fs.pin(&parent)?;
            let created = match sys::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if is_placeholder(found.st_mode) => false,
                Ok(_) => return fs.kind(path),
                Err(_) => match create(&folder, name.into(), shape) {
                    Ok(()) => true,
                    Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => continue,
                    Err(cause) if is_closed_to_commands(&folder, &cause) => return Ok(None),
                    Err(cause) => return Err(fail(cause)),
                },
            };
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            match sys::openat(&folder, name, flags, Mode::empty()) {
                Ok(locked) => {
                    let placeholder = Placeholder { folder, name: name.into(), shape, locked };
                    if placeholder.lock(FlockOperation::NonBlockingLockShared) {
                        self.0.push(placeholder);
                        return fs.kind(path);
                    }
                }
                Err(Errno::NOENT) => {}
                Err(_) if !created => return fs.kind(path),
                Err(errno) => return Err(fail(errno.into())),
            }
            // Another command is removing it this moment.
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(fail(io::Error::other("it cannot be locked")))
    }
}

fn create(folder: &OwnedFd, name: OsString, shape: PlaceholderKind) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(MARK);
    match shape {
        PlaceholderKind::Folder => Ok(sys::mkdirat(folder, name, mode)?),
        PlaceholderKind::File(content) => {
            File::from(sys::openat(folder, name, flags, mode)?).write_all(content.as_bytes())
        }
    }
}

/// A folder that is merely not writable can be made so by its owner.
fn is_closed_to_commands(folder: &OwnedFd, cause: &io::Error) -> bool {
    let foreign = || sys::fstat(folder).is_ok_and(|found| found.st_uid != rustix::process::geteuid().as_raw());
    cause.kind() == io::ErrorKind::ReadOnlyFilesystem || cause.kind() == io::ErrorKind::PermissionDenied && foreign()
}

impl Placeholder {
    /// Whether the lock was taken, on what is still at the path.
    fn lock(&self, how: FlockOperation) -> bool {
        let identity = |found: sys::Stat| (found.st_dev, found.st_ino);
        let at_path = || sys::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).map(identity);
        sys::flock(&self.locked, how).is_ok() && at_path() == sys::fstat(&self.locked).map(identity)
    }

    /// Whatever has been put to real use meanwhile stays.
    fn remove(&self) -> rustix::io::Result<()> {
        match self.shape {
            PlaceholderKind::Folder => sys::unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR),
            PlaceholderKind::File(content) if sys::fstat(&self.locked)?.st_size as usize <= content.len() => {
                sys::unlinkat(&self.folder, &self.name, AtFlags::empty())
            }
            PlaceholderKind::File(_) => Ok(()),
        }
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for placeholder in self.0.iter().rev() {
            if placeholder.lock(FlockOperation::NonBlockingLockExclusive) {
                let _ = placeholder.remove();
            }
            // Closing would not do: a process that another thread has just forked shares the lock.
            let _ = sys::flock(&placeholder.locked, FlockOperation::Unlock);
        }
    }
}
