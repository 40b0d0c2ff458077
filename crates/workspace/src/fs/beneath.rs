//! Opening a path below a directory handle without following any link.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{ffi::OsStr, path::Path};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, openat, statat};
use rustix::io::{Errno, Result};

/// The flags that open a folder.
pub(crate) const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

/// Opens `path`, which has only names in it, below `root`. A link anywhere in it is `ELOOP`.
pub(crate) fn open(root: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{ResolveFlags, openat2};
        let whole = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match openat2(root, whole, flags | OFlags::CLOEXEC, Mode::empty(), rules) {
            // Kernels before 5.6 lack the call, and some containers' filters refuse it.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {}
            result => return result,
        }
    }
    open_stepwise(root, path, flags)
}

fn open_stepwise(root: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let mut names = path.iter();
    let last = names.next_back().unwrap_or(OsStr::new("."));
    let mut folder: Option<OwnedFd> = None;
    for name in names {
        folder = Some(open_name(folder.as_ref().map_or(root, AsFd::as_fd), name, FOLDER)?);
    }
    open_name(folder.as_ref().map_or(root, AsFd::as_fd), last, flags)
}

/// Opens one name in `folder`. A link is `ELOOP`.
pub(crate) fn open_name(folder: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> Result<OwnedFd> {
    match openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
        // With O_DIRECTORY, a link is reported as if it were a file.
        Err(Errno::NOTDIR) if file_type(folder, name) == Ok(FileType::Symlink) => Err(Errno::LOOP),
        result => result,
    }
}

/// The type of `name` itself, not of what it links to.
pub(crate) fn file_type(folder: BorrowedFd<'_>, name: &OsStr) -> Result<FileType> {
    statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(|stat| FileType::from_raw_mode(stat.st_mode))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    /// On a current Linux, nothing else reaches the route that macOS and older kernels take.
    #[test]
    fn the_stepwise_route_answers_as_the_single_call_does() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("a/b")).unwrap();
        fs::write(dir.path().join("a/b/file"), "").unwrap();
        symlink("b", dir.path().join("a/folder-link")).unwrap();
        symlink("b/file", dir.path().join("a/file-link")).unwrap();
        let root = fs::File::open(dir.path()).unwrap();
        for (path, flags, expected) in [
            ("", FOLDER, Ok(())),
            ("a/b/file", OFlags::RDONLY, Ok(())),
            ("a/folder-link", FOLDER, Err(Errno::LOOP)),
            ("a/folder-link/file", OFlags::RDONLY, Err(Errno::LOOP)),
            ("a/file-link", OFlags::RDONLY, Err(Errno::LOOP)),
            ("a/b/file/below", OFlags::RDONLY, Err(Errno::NOTDIR)),
            ("a/none/file", OFlags::RDONLY, Err(Errno::NOENT)),
        ] {
            assert_eq!(open_stepwise(root.as_fd(), path.as_ref(), flags).map(drop), expected, "{path}");
            assert_eq!(open(root.as_fd(), path.as_ref(), flags).map(drop), expected, "{path}");
        }
    }
}
