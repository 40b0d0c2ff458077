//! The files under a folder of this machine, reached through a handle on it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsMaybeDirExt};
use cap_std::fs::{Dir, File, FileType, Metadata, OpenOptions};
use keelwork_core::{Error, Result, Unique};

use super::{Entry, Fault, FileSystem, Kind, WorkspacePath, io_error};
use crate::os;

/// The most entries that one folder may have.
const MAX_ENTRIES: usize = 1_000_000;

/// A folder on disk. Every operation starts from one open handle on it, so no change to the tree can lead outside.
///
/// On Windows, every path must pass [`WorkspacePath::check_windows_names`].
#[derive(Debug)]
pub struct LocalFileSystem {
    root: PathBuf,
    handle: Dir,
}

impl LocalFileSystem {
    /// Opens the folder `root`.
    ///
    /// # Errors
    ///
    /// `workspace.unavailable` if it is no folder, or cannot be opened.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        let open = |given: &Path| -> io::Result<Self> {
            let root = given.canonicalize()?;
            let handle = Dir::open_ambient_dir(&root, cap_std::ambient_authority())?;
            // Linux gives a handle even on a folder that cannot be read.
            handle.entries()?;
            Ok(Self { root, handle })
        };
        open(root.as_ref()).map_err(|cause| {
            let root = root.as_ref().display();
            let message = format!("the workspace `{root}` cannot be opened: {cause}; name a folder that exists");
            Error::new("workspace.unavailable", message).with_source(cause)
        })
    }

    /// A handle that pins `path` without opening it for reading, for the sandbox to mount.
    #[cfg(target_os = "linux")]
    pub(crate) fn pin(&self, path: &WorkspacePath) -> Result<std::os::fd::OwnedFd> {
        let mut options = OpenOptions::new();
        cap_fs_ext::OpenOptionsExt::custom_flags(&mut options, libc::O_PATH);
        match self.open_any(path, options)? {
            (_, Kind::Link) => Err(Fault::Link.at(path)),
            (file, _) => Ok(file.into_std().into()),
        }
    }

    /// The type and the permission bits of `path` itself, if it exists and the system has modes.
    pub(crate) fn mode(&self, path: &WorkspacePath) -> Option<u32> {
        os::mode(&self.metadata(path).ok()?)
    }

    /// Sets the permission bits of a file.
    pub(crate) fn set_mode(&self, path: &WorkspacePath, mode: u32) -> Result<()> {
        let (file, _) = self.open_any(path, os::without_waiting())?;
        os::set_mode(&file, mode).map_err(|cause| failure(path, cause))
    }

    /// Creates a folder, and any above it that are missing.
    pub(crate) fn create_folder(&self, path: &WorkspacePath) -> Result<()> {
        self.in_parent(path, enter_or_create, enter_or_create).map(drop)
    }

    /// Creates a link where there is nothing.
    pub(crate) fn create_link(&self, path: &WorkspacePath, target: &Path) -> Result<()> {
        self.in_parent(path, enter_or_create, |folder, name| os::create_link(folder, name, target))
    }

    /// Removes a link or a file.
    pub(crate) fn unlink(&self, path: &WorkspacePath) -> Result<()> {
        self.in_parent(path, enter, |folder, name| folder.remove_file_or_symlink(name))
    }

    /// Gives `path` another name in its folder.
    #[cfg(target_os = "linux")]
    pub(crate) fn rename(&self, path: &WorkspacePath, to: &OsStr) -> Result<()> {
        self.in_parent(path, enter, |folder, name| folder.rename(name, folder, to))
    }

    /// As [`FileSystem::write`], for content that may be too large for memory.
    pub(crate) fn write_from(&self, path: &WorkspacePath, content: impl Read) -> Result<()> {
        let (folder, name) = self.in_parent(path, enter_or_create, |folder, name| Ok((folder.try_clone()?, name)))?;
        let old = match folder.symlink_metadata(name) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            found => Some(found.map_err(|cause| failure(path, cause))?),
        };
        if let Some(old) = &old {
            Fault::unless_file(kind_of(old.file_type()), path)?;
            // A rename would replace a file that is marked read-only.
            if old.permissions().readonly() {
                return Err(Fault::Denied.at(path));
            }
        }
        replace(&folder, name, content, old.as_ref()).map_err(|cause| failure(path, cause))
    }

    /// Runs `act` on the folder that holds `path`, and its name there. `step` opens each folder on the way.
    ///
    /// `cap-std` follows a link that stays below its handle, and such a link may lead to a hidden file. So it is only
    /// ever given one name at a time.
    fn in_parent<'a, T>(
        &self,
        path: &'a WorkspacePath,
        step: fn(&Dir, &OsStr) -> io::Result<Dir>,
        act: impl FnOnce(&Dir, &'a OsStr) -> io::Result<T>,
    ) -> Result<T> {
        if cfg!(windows) {
            path.check_windows_names()?;
        }
        let fail = |cause| failure(path, cause);
        let mut names = path.as_path().iter();
        let last = names.next_back().unwrap_or(OsStr::new("."));
        let mut folder = None;
        for name in names {
            folder = Some(step(folder.as_ref().unwrap_or(&self.handle), name).map_err(fail)?);
        }
        act(folder.as_ref().unwrap_or(&self.handle), last).map_err(fail)
    }

    fn metadata(&self, path: &WorkspacePath) -> Result<Metadata> {
        self.in_parent(path, enter, |folder, name| folder.symlink_metadata(name))
    }

    /// Opens whatever is at `path`, and says what it is.
    fn open_any(&self, path: &WorkspacePath, mut options: OpenOptions) -> Result<(File, Kind)> {
        options.read(true).maybe_dir(true).follow(FollowSymlinks::No);
        self.in_parent(path, enter, |folder, name| {
            let file = folder.open_with(name, &options)?;
            let kind = kind_of(file.metadata()?.file_type());
            Ok((file, kind))
        })
    }
}

impl FileSystem for LocalFileSystem {
    fn root(&self) -> &Path {
        &self.root
    }

    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>> {
        match self.metadata(path) {
            Ok(found) => Ok(Some(kind_of(found.file_type()))),
            Err(error) if [Fault::NotFound.code(), Fault::NotFolder.code()].contains(&error.code()) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read_link(&self, path: &WorkspacePath) -> Result<PathBuf> {
        let target = self.in_parent(path, enter, |folder, name| match folder.read_link_contents(name) {
            Err(cause) if cause.raw_os_error() == Some(os::NOT_A_LINK) => Ok(None),
            target => target.map(Some),
        });
        target?.ok_or_else(|| Fault::NotLink.at(path))
    }

    fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>> {
        let fail = |cause| failure(path, cause);
        // On Windows the entries are read by path, and only the open handle keeps the folder from being replaced.
        let folder = self.in_parent(path, enter, enter)?;
        let mut entries = Vec::new();
        for entry in folder.entries().map_err(fail)? {
            let entry = entry.map_err(fail)?;
            let mut found = entry.file_type().map_err(fail)?;
            if found == FileType::unknown() {
                found = match entry.metadata() {
                    Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                    metadata => metadata.map_err(fail)?.file_type(),
                };
            }
            if entries.len() == MAX_ENTRIES {
                let message = format!("`{path}` has over {MAX_ENTRIES} entries; name the files that you need");
                return Err(Error::new("fs.too_large", message));
            }
            entries.push(Entry::new(entry.file_name(), kind_of(found)));
        }
        Ok(entries)
    }

    fn open(&self, path: &WorkspacePath) -> Result<Box<dyn Read + Send>> {
        let (file, kind) = self.open_any(path, os::without_waiting())?;
        Fault::unless_file(kind, path)?;
        Ok(Box::new(file.into_std()))
    }

    fn write(&self, path: &WorkspacePath, content: &[u8]) -> Result<()> {
        self.write_from(path, content)
    }

    fn remove(&self, path: &WorkspacePath) -> Result<()> {
        let kind = self.kind(path)?.ok_or_else(|| Fault::NotFound.at(path))?;
        if kind != Kind::Folder {
            Fault::unless_file(kind, path)?;
        }
        self.in_parent(path, enter, |folder, name| {
            let removed = if kind == Kind::Folder { folder.remove_dir(name) } else { folder.remove_file(name) };
            removed.map(|()| sync_folder(folder))
        })
    }

    fn changed_at(&self, path: &WorkspacePath) -> Option<SystemTime> {
        os::changed_at(&self.metadata(path).ok()?)
    }

    fn on_disk(&self) -> Option<&LocalFileSystem> {
        Some(self)
    }
}

/// Opens the folder `name`, unless it is a link.
fn enter(parent: &Dir, name: &OsStr) -> io::Result<Dir> {
    parent.open_dir_nofollow(name).map_err(|cause| {
        // A link is reported as if it were a file. If a folder is there by now, the link was just swapped for it.
        let was_link = cause.kind() == ErrorKind::NotADirectory
            && parent.symlink_metadata(name).is_ok_and(|found| found.is_symlink() || found.is_dir());
        if was_link { io::Error::from_raw_os_error(os::MET_A_LINK) } else { cause }
    })
}

fn enter_or_create(parent: &Dir, name: &OsStr) -> io::Result<Dir> {
    match enter(parent, name) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {}
        found => return found,
    }
    match parent.create_dir(name) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
        _ => sync_folder(parent),
    }
    enter(parent, name)
}

/// Writes a draft, and renames it to `name`. The draft takes the owner and the mode of `old`.
fn replace(folder: &Dir, name: &OsStr, content: impl Read, old: Option<&Metadata>) -> io::Result<()> {
    let draft = format!(".keelwork-{}.tmp", Unique::random());
    let mut options = OpenOptions::new();
    // Until it has the mode of `old`, nobody else may open it.
    #[cfg(unix)]
    cap_fs_ext::OpenOptionsExt::mode(&mut options, if old.is_some() { 0o600 } else { 0o666 });
    let file = folder.open_with(&draft, options.write(true).create_new(true))?;
    let placed = fill(file, content, old).and_then(|()| folder.rename(&draft, folder, name));
    match placed {
        Ok(()) => sync_folder(folder),
        Err(_) => drop(folder.remove_file(&draft)),
    }
    placed
}

fn fill(mut file: File, mut content: impl Read, old: Option<&Metadata>) -> io::Result<()> {
    io::copy(&mut content, &mut file)?;
    if let Some(old) = old {
        os::copy_permissions(old, &file)?;
    }
    file.sync_all()
}

/// The change is made by now, and some systems cannot sync a folder, so a failure is not reported.
fn sync_folder(folder: &Dir) {
    // On Linux, the handle of a `Dir` cannot itself be synced.
    let _ = folder.open(".").and_then(|opened| opened.sync_all());
}

fn kind_of(found: FileType) -> Kind {
    match found {
        _ if found.is_symlink() => Kind::Link,
        _ if found.is_dir() => Kind::Folder,
        _ if found.is_file() => Kind::File,
        _ => Kind::Special,
    }
}

fn failure(path: &WorkspacePath, cause: io::Error) -> Error {
    let fault = match (cause.kind(), cause.raw_os_error()) {
        (ErrorKind::NotFound, _) => Fault::NotFound,
        (ErrorKind::IsADirectory, _) => Fault::IsFolder,
        (ErrorKind::NotADirectory, _) => Fault::NotFolder,
        (ErrorKind::DirectoryNotEmpty, _) => Fault::NotEmpty,
        (ErrorKind::PermissionDenied, _) => Fault::Denied,
        (_, Some(os::MET_A_LINK)) => Fault::Link,
        (_, Some(code)) if os::MET_A_SPECIAL_FILE.contains(&code) => Fault::Special,
        _ => return io_error(path, cause),
    };
    fault.at(path).with_source(cause)
}
