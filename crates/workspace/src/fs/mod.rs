//! The port for a workspace's files, and its two backends.

mod local;
mod memory;
mod path;
mod windows_names;

use std::path::{Path, PathBuf};
use std::{ffi::OsString, io::Read, time::SystemTime};

use keelwork_core::{Error, Result};
pub use local::LocalFileSystem;
pub use memory::MemoryFileSystem;
pub use path::WorkspacePath;

/// A tree of files under one root.
///
/// A backend knows nothing of protected paths. The tools resolve links themselves, judge the path that results, and
/// rely on the backend to act on exactly that path.
///
/// # What an implementer promises
///
/// - **No method follows a link**, in any component of a path, even one that appears in mid-call. Meeting one is
///   [`Fault::Link`].
/// - Only regular files are opened, replaced or removed, and nothing waits on a pipe or a device.
/// - A write is atomic. After an error the file is as it was.
/// - An error that a [`Fault`] describes has that fault's code.
///
/// # Methods block
///
/// A search makes thousands of calls, so they are plain functions. The tools call them on Tokio's blocking threads.
pub trait FileSystem: Send + Sync + 'static {
    /// The absolute path of the root, with no links in it. Approvals and undo tell workspaces apart by it.
    fn root(&self) -> &Path;

    /// What is at `path`, or `None` if nothing is.
    fn kind(&self, path: &WorkspacePath) -> Result<Option<Kind>>;

    /// The target of the link at `path`, as it was written.
    fn read_link(&self, path: &WorkspacePath) -> Result<PathBuf>;

    /// A folder's entries, in any order, without `.` and `..`.
    fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>>;

    /// Opens a regular file for reading.
    fn open(&self, path: &WorkspacePath) -> Result<Box<dyn Read + Send>>;

    /// Creates or replaces a regular file, and any folders above it that are missing. A file keeps its mode.
    fn write(&self, path: &WorkspacePath, content: &[u8]) -> Result<()>;

    /// Removes a regular file or an empty folder.
    fn remove(&self, path: &WorkspacePath) -> Result<()>;

    /// When a regular file last changed, if the backend knows. It tells `write` of a change made while it waited.
    fn changed_at(&self, _path: &WorkspacePath) -> Option<SystemTime> {
        None
    }

    /// This backend, if it is a folder on disk or wraps one. Only there can undo take back what a command did.
    fn on_disk(&self) -> Option<&LocalFileSystem> {
        None
    }
}

keelwork_core::port!(dyn FileSystem, "file-system");

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, socket or device.
    Special,
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The name alone.
    pub name: OsString,
    /// What it stands for.
    pub kind: Kind,
}

impl Entry {
    /// An entry called `name`.
    pub fn new(name: impl Into<OsString>, kind: Kind) -> Self {
        Self { name: name.into(), kind }
    }
}

/// The failures that every backend reports alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// `fs.not_found`: nothing is there.
    NotFound,
    /// `fs.link`: a component of the path is a link.
    Link,
    /// `fs.is_folder`: a file was expected.
    IsFolder,
    /// `fs.not_folder`: a folder was expected.
    NotFolder,
    /// `fs.not_link`: a link was expected.
    NotLink,
    /// `fs.not_empty`: the folder has entries.
    NotEmpty,
    /// `fs.special`: it is a pipe, socket or device.
    Special,
    /// `fs.denied`: its permissions forbid it.
    Denied,
}

impl Fault {
    /// The stable code.
    pub fn code(self) -> &'static str {
        self.describe().0
    }

    /// The error for this fault at `path`.
    pub fn at(self, path: &WorkspacePath) -> Error {
        let (code, cause) = self.describe();
        Error::new(code, format!("`{path}` {cause}"))
    }

    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::NotFound => ("fs.not_found", "does not exist; use ls or find to list the files"),
            Self::Link => ("fs.link", "changed during the call and now leads through a symbolic link; try again"),
            Self::IsFolder => ("fs.is_folder", "is a folder; name a file in it, or use ls"),
            Self::NotFolder => ("fs.not_folder", "has a file where a folder is needed; check the path"),
            Self::NotLink => ("fs.not_link", "is not a symbolic link; check the path and try again"),
            Self::NotEmpty => ("fs.not_empty", "is a folder with entries; remove them first"),
            Self::Special => ("fs.special", "is a pipe, socket or device; only regular files can be used"),
            Self::Denied => ("fs.denied", "has permissions that forbid this; ask the user to change them"),
        }
    }

    /// Whether something of `kind` may be treated as a regular file.
    pub(crate) fn unless_file(kind: Kind, path: &WorkspacePath) -> Result<()> {
        match kind {
            Kind::File => Ok(()),
            Kind::Folder => Err(Self::IsFolder.at(path)),
            Kind::Link => Err(Self::Link.at(path)),
            Kind::Special => Err(Self::Special.at(path)),
        }
    }
}

/// The error for a failure of the device that no [`Fault`] describes.
pub(crate) fn io_error(path: &WorkspacePath, cause: std::io::Error) -> Error {
    Error::new("fs.io", format!("`{path}` could not be used: {cause}")).with_source(cause)
}

/// The content of a file of at most `limit` bytes.
pub(crate) fn read_whole(fs: &dyn FileSystem, path: &WorkspacePath, limit: usize) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    fs.open(path)?.take(limit as u64 + 1).read_to_end(&mut content).map_err(|cause| io_error(path, cause))?;
    if content.len() > limit {
        let message = format!("`{path}` is over the limit of {} MiB; use the shell for it", limit >> 20);
        return Err(Error::new("fs.too_large", message));
    }
    Ok(content)
}

/// The largest file that is written, edited or restored.
pub(crate) const MAX_CHANGED_BYTES: usize = 16 << 20;

/// The content of a file that is about to be changed, or `None` if it does not exist.
pub(crate) fn read_to_change(fs: &dyn FileSystem, path: &WorkspacePath) -> Result<Option<Vec<u8>>> {
    // Even opening a device can have effects.
    fs.kind(path)?.map_or(Ok(()), |kind| Fault::unless_file(kind, path))?;
    match read_whole(fs, path, MAX_CHANGED_BYTES) {
        Err(error) if error.code() == Fault::NotFound.code() => Ok(None),
        content => content.map(Some),
    }
}
