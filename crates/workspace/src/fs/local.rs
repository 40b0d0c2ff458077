//! The files under a folder of this machine, reached through a handle on it.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs::File, os::unix::fs::fchown};

use keelwork_core::{Error, Result, Unique};
use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::beneath::{self, FOLDER};
use super::{Entry, Fault, FileSystem, Kind, WorkspacePath, io_error};

/// The most entries that one folder may have.
const MAX_ENTRIES: usize = 1_000_000;

/// A folder on disk. Every operation starts from one open handle on it, so no change to the tree can lead outside.
#[derive(Debug)]
pub struct LocalFileSystem {
    root: PathBuf,
    handle: OwnedFd,
}

impl LocalFileSystem {
    /// Opens the folder `root`.
    ///
    /// # Errors
    ///
    /// `workspace.unavailable` if it is no folder, or cannot be opened.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        let open = |given: &Path| -> std::io::Result<Self> {
            let root = given.canonicalize()?;
            Ok(Self { handle: sys::open(&root, FOLDER | OFlags::CLOEXEC, Mode::empty())?, root })
        };
        open(root.as_ref()).map_err(|cause| {
            let root = root.as_ref().display();
            let message = format!("the workspace `{root}` cannot be opened: {cause}; name a folder that exists");
            Error::new("workspace.unavailable", message).with_source(cause)
        })
    }

    /// A handle on `path`, reached without following a link.
    pub(crate) fn handle(&self, path: &WorkspacePath, flags: OFlags) -> Result<OwnedFd> {
        beneath::open(self.handle.as_fd(), path.as_path(), flags).map_err(|errno| failure(path, errno))
    }

    /// Runs `act` on the folder that holds `path`, and its name there.
    fn in_parent<T>(
        &self,
        path: &WorkspacePath,
        act: impl FnOnce(OwnedFd, &OsStr) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let (parent, name) = path.split().unwrap_or((WorkspacePath::default(), OsStr::new(".")));
        act(beneath::open(self.handle.as_fd(), parent.as_path(), FOLDER)?, name)
    }

    /// The type and the permission bits of `path` itself, if it exists.
    pub(crate) fn mode(&self, path: &WorkspacePath) -> Option<u32> {
        #[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
        self.stat(path).map(|found| found.st_mode.into())
    }

    /// Sets the permission bits of a file.
    pub(crate) fn set_mode(&self, path: &WorkspacePath, mode: u32) -> Result<()> {
        let file = self.handle(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        sys::fchmod(file, Mode::from_raw_mode((mode & 0o777) as _)).map_err(|errno| failure(path, errno))
    }

    /// Creates a folder, and any above it that are missing.
    pub(crate) fn create_folder(&self, path: &WorkspacePath) -> Result<()> {
        self.create_folders(path).map(drop).map_err(|errno| failure(path, errno))
    }

    /// Creates a link where there is nothing.
    pub(crate) fn create_link(&self, path: &WorkspacePath, target: &OsStr) -> Result<()> {
        let (parent, name) = path.split().ok_or_else(|| Fault::IsFolder.at(path))?;
        let linked = self.create_folders(&parent).and_then(|folder| sys::symlinkat(target, folder, name));
        linked.map_err(|errno| failure(path, errno))
    }

    /// Removes a link or a file.
    pub(crate) fn unlink(&self, path: &WorkspacePath) -> Result<()> {
        let unlinked = self.in_parent(path, |folder, name| sys::unlinkat(folder, name, AtFlags::empty()));
        unlinked.map_err(|errno| failure(path, errno))
    }

    /// Gives `path` another name in its folder.
    #[cfg(target_os = "linux")]
    pub(crate) fn rename(&self, path: &WorkspacePath, to: &OsStr) -> Result<()> {
        let renamed = self.in_parent(path, |folder, name| sys::renameat(&folder, name, &folder, to));
        renamed.map_err(|errno| failure(path, errno))
    }

    /// As [`FileSystem::write`], for content that may be too large for memory.
    pub(crate) fn write_from(&self, path: &WorkspacePath, content: impl Read) -> Result<()> {
        let fail = |errno| failure(path, errno);
        let (parent, name) = path.split().ok_or_else(|| Fault::IsFolder.at(path))?;
        let folder = self.create_folders(&parent).map_err(fail)?;
        let old = match sys::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            found => Some(found.map_err(fail)?),
        };
        if let Some(old) = &old {
            Fault::unless_file(kind_of(FileType::from_raw_mode(old.st_mode)), path)?;
            // A rename would replace a file that is marked read-only.
            if old.st_mode & 0o222 == 0 {
                return Err(Fault::Denied.at(path));
            }
        }
        let draft = format!(".keelwork-{}.tmp", Unique::random());
        let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = sys::openat(&folder, &draft, flags, mode).map_err(fail)?;
        let filled = fill(file.into(), content, old.as_ref()).map_err(|cause| io_error(path, cause));
        let placed = filled.and_then(|()| sys::renameat(&folder, &draft, &folder, name).map_err(fail));
        match placed {
            Ok(()) => sync_folder(&folder),
            Err(_) => drop(sys::unlinkat(&folder, &draft, AtFlags::empty())),
        }
        placed
    }

    fn stat(&self, path: &WorkspacePath) -> Option<Stat> {
        self.in_parent(path, |folder, name| sys::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)).ok()
    }

    fn create_folders(&self, path: &WorkspacePath) -> Result<OwnedFd, Errno> {
        let root = beneath::open(self.handle.as_fd(), Path::new(""), FOLDER)?;
        path.as_path().iter().try_fold(root, |folder, name| {
            match beneath::open_name(folder.as_fd(), name, FOLDER) {
                Err(Errno::NOENT) => {}
                found => return found,
            }
            match sys::mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => sync_folder(&folder),
                Err(errno) => return Err(errno),
            }
            beneath::open_name(folder.as_fd(), name, FOLDER)
        })
    }
}

impl FileSystem for LocalFileSystem {
    fn root(&self) -> &Path {
        &self.root
    }

    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>> {
        match self.in_parent(path, |folder, name| beneath::file_type(folder.as_fd(), name)) {
            Ok(found) => Ok(Some(kind_of(found))),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(errno) => Err(failure(path, errno)),
        }
    }

    fn read_link(&self, path: &WorkspacePath) -> Result<PathBuf> {
        match self.in_parent(path, |folder, name| sys::readlinkat(folder, name, Vec::new())) {
            Ok(target) => Ok(OsString::from_vec(target.into_bytes()).into()),
            Err(Errno::INVAL) => Err(Fault::NotLink.at(path)),
            Err(errno) => Err(failure(path, errno)),
        }
    }

    fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>> {
        let fail = |errno| failure(path, errno);
        let mut folder = sys::Dir::new(self.handle(path, FOLDER)?).map_err(fail)?;
        let mut entries = Vec::new();
        while let Some(entry) = folder.read() {
            let entry = entry.map_err(fail)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let found = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => match beneath::file_type(folder.fd().map_err(fail)?, name) {
                    Err(Errno::NOENT) => continue,
                    found => found.map_err(fail)?,
                },
                known => known,
            };
            if entries.len() == MAX_ENTRIES {
                let message = format!("`{path}` has over {MAX_ENTRIES} entries; name the files that you need");
                return Err(Error::new("fs.too_large", message));
            }
            entries.push(Entry::new(name, kind_of(found)));
        }
        Ok(entries)
    }

    fn open(&self, path: &WorkspacePath) -> Result<Box<dyn Read + Send>> {
        // Without NONBLOCK, opening a pipe would wait for a writer.
        let file = self.handle(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let stat = sys::fstat(&file).map_err(|errno| failure(path, errno))?;
        Fault::unless_file(kind_of(FileType::from_raw_mode(stat.st_mode)), path)?;
        Ok(Box::new(File::from(file)))
    }

    fn write(&self, path: &WorkspacePath, content: &[u8]) -> Result<()> {
        self.write_from(path, content)
    }

    fn remove(&self, path: &WorkspacePath) -> Result<()> {
        let flags = match self.kind(path)?.ok_or_else(|| Fault::NotFound.at(path))? {
            Kind::Folder => AtFlags::REMOVEDIR,
            other => Fault::unless_file(other, path).map(|()| AtFlags::empty())?,
        };
        let unlink = |folder, name: &OsStr| sys::unlinkat(&folder, name, flags).map(|()| sync_folder(&folder));
        self.in_parent(path, unlink).map_err(|errno| failure(path, errno))
    }

    fn changed_at(&self, path: &WorkspacePath) -> Option<SystemTime> {
        let found = self.stat(path)?;
        let since = Duration::new(found.st_ctime.try_into().ok()?, found.st_ctime_nsec.try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since)
    }

    fn on_disk(&self) -> Option<&LocalFileSystem> {
        Some(self)
    }
}

fn fill(mut file: File, mut content: impl Read, old: Option<&Stat>) -> std::io::Result<()> {
    std::io::copy(&mut content, &mut file)?;
    if let Some(old) = old {
        // Only root may give a file away. Anyone else keeps the group if they can, and becomes the owner.
        let _ = fchown(&file, Some(old.st_uid), Some(old.st_gid)).or_else(|_| fchown(&file, None, Some(old.st_gid)));
        // Set-user-id and set-group-id are dropped, as a write in place drops them.
        sys::fchmod(&file, Mode::from_raw_mode(old.st_mode & 0o777))?;
    }
    file.sync_all()
}

/// The change is made by now, and some file systems cannot sync a folder, so a failure is not reported.
fn sync_folder(folder: &OwnedFd) {
    let _ = sys::fsync(folder);
}

fn kind_of(found: FileType) -> Kind {
    match found {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Link,
        _ => Kind::Special,
    }
}

fn failure(path: &WorkspacePath, errno: Errno) -> Error {
    let fault = match errno {
        Errno::NOENT => Fault::NotFound,
        Errno::LOOP => Fault::Link,
        Errno::ISDIR => Fault::IsFolder,
        Errno::NOTDIR => Fault::NotFolder,
        Errno::NOTEMPTY => Fault::NotEmpty,
        Errno::NXIO | Errno::OPNOTSUPP => Fault::Special,
        Errno::ACCESS | Errno::PERM => Fault::Denied,
        _ => return io_error(path, errno.into()),
    };
    fault.at(path).with_source(std::io::Error::from(errno))
}
