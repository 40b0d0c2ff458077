//! Letting a command have Unix sockets of its own, and none of the host's.
//!
//! A socket with a path is reached through the file system, even where that is read-only. So each one that the sandbox
//! would show is covered by a mount. One with an abstract name belongs to a network namespace; when the command shares
//! the host's, Landlock keeps it to the names that it made itself.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::{ffi::OsStrExt, fs::FileTypeExt, net::UnixDatagram};
use std::{ffi::OsStr, path::Path, path::PathBuf};

/// The most folders of the host's mounts that are searched.
const MAX_FOLDERS: usize = 100_000;
/// `LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET`.
const SCOPE_ABSTRACT_SOCKETS: u64 = 1;

/// Whether `path` is a socket that a program may be listening on. One that an earlier command left behind is not, and
/// must stay removable. A datagram socket finds out without the listener noticing.
pub(super) fn is_in_use(path: &Path) -> bool {
    let connected = || UnixDatagram::unbound().and_then(|probe| probe.connect(path));
    is_socket(path) && !connected().is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused)
}

fn is_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
}

/// The real paths of the sockets that the kernel lists, and of those in the real folders `mounts`, which may be a
/// container's. `None` if there may be more.
pub(super) fn of_host(mounts: &[PathBuf]) -> Option<Vec<PathBuf>> {
    let table = std::fs::read("/proc/net/unix").ok()?;
    let lines = table.split(|byte| *byte == b'\n');
    let listed: BTreeSet<_> = lines.filter_map(|line| Some(&line[memchr::memmem::find(line, b" /")? + 1..])).collect();
    let mut found: Vec<_> =
        listed.into_iter().filter_map(|path| Path::new(OsStr::from_bytes(path)).canonicalize().ok()).collect();
    found.extend_from_slice(mounts);
    found.retain(|path| is_socket(path));

    let mut waiting = mounts.to_vec();
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = waiting.pop() else { return Some(found) };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => waiting.push(entry.path()),
                Ok(kind) if kind.is_socket() && is_in_use(&entry.path()) => found.push(entry.path()),
                _ => {}
            }
        }
    }
    None
}

/// A Landlock ruleset that closes the abstract sockets of other processes, and restricts nothing else. `None` before
/// Linux 6.12, or if Landlock is off.
#[allow(unsafe_code)]
pub(super) fn abstract_scope() -> Option<OwnedFd> {
    // `landlock_ruleset_attr`: the rights on files, the rights on ports, and the scopes.
    let attributes: [u64; 3] = [0, 0, SCOPE_ABSTRACT_SOCKETS];
    // SAFETY: the call only reads `attributes`, whose size it is given.
    let ruleset =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, attributes.as_ptr(), size_of_val(&attributes), 0) };
    let ruleset = RawFd::try_from(ruleset).ok().filter(|number| *number >= 0)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Some(unsafe { OwnedFd::from_raw_fd(ruleset) })
}
