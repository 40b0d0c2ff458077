//! Paths that cannot name anything above the root.

use std::path::{Component, Path, PathBuf};
use std::{ffi::OsStr, fmt};

use keelwork_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// A path below a workspace's root: names only, with no `..` and no leading `/`. The default is the root itself.
///
/// It prints with `/` on every system, and with control characters escaped, so that a name cannot pass for two lines of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct WorkspacePath(PathBuf);

impl WorkspacePath {
    /// Drops each `.` from `path`.
    ///
    /// # Errors
    ///
    /// `fs.invalid_path` for an absolute path, a `..` or a NUL.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let names = path.components().filter(|part| *part != Component::CurDir).map(|part| match part {
            Component::Normal(name) if !name.as_encoded_bytes().contains(&0) => Ok(name),
            _ => Err(Error::new("fs.invalid_path", format!("{path:?} must be relative, with no `..` and no NUL"))),
        });
        names.collect::<Result<_>>().map(Self)
    }

    /// The relative path, which is empty for the root.
    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// The folder that holds it, and its name there. `None` for the root.
    pub fn split(&self) -> Option<(Self, &OsStr)> {
        Some((Self(self.0.parent()?.into()), self.0.file_name()?))
    }

    /// The path of `names` below this one. They come from a listing or a constant, so they are not checked again.
    pub(crate) fn child(&self, names: impl AsRef<Path>) -> Self {
        Self(self.0.join(names))
    }

    /// The folders above it, from the root down.
    pub(crate) fn folders(&self) -> Vec<Self> {
        let mut folders: Vec<_> = self.0.ancestors().skip(1).map(|folder| Self(folder.into())).collect();
        folders.reverse();
        folders
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.as_os_str().is_empty()
    }
}

impl TryFrom<PathBuf> for WorkspacePath {
    type Error = Error;

    fn try_from(path: PathBuf) -> Result<Self> {
        Self::new(path)
    }
}

impl fmt::Display for WorkspacePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return f.write_str(".");
        }
        let escaped = |c: char| match c {
            std::path::MAIN_SEPARATOR => f.write_str("/"),
            _ if c.is_control() => write!(f, "{}", c.escape_default()),
            _ => write!(f, "{c}"),
        };
        self.0.to_string_lossy().chars().try_for_each(escaped)
    }
}
