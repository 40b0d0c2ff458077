//! One repository in the Hugging Face cache, laid out and locked as Hugging Face's own tools do it.
//!
//! `refs/main` names a commit, `snapshots/COMMIT/FILE` links to `blobs/HASH`, and a blob is whole once it has that name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use keelwork_core::{Error, Result, Unique};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::options::{DEFAULT_COMMIT, DEFAULT_MODEL};

/// A commit's id or a file's hash: SHA-256 for a large file, and Git's SHA-1 for the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hash(String);

impl Hash {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_hash = [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then(|| Self(text.to_ascii_lowercase()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the file at `path` can be read and has this hash.
    pub(super) fn is_of(&self, path: &Path) -> bool {
        self.of_same_kind(path).is_ok_and(|found| found == self.0)
    }

    fn of_same_kind(&self, path: &Path) -> io::Result<String> {
        let mut file = File::open(path)?;
        let mut buffer = vec![0; 256 << 10];
        let mut digest = Context::new(if self.0.len() == 64 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
        if self.0.len() == 40 {
            digest.update(format!("blob {}\0", file.metadata()?.len()).as_bytes());
        }
        while let count @ 1.. = file.read(&mut buffer)? {
            digest.update(&buffer[..count]);
        }
        Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// Whether the file of a snapshot is there, and is what its link says. A copy in place of a link says nothing.
pub(super) fn is_sound(path: &Path) -> bool {
    let named = fs::read_link(path).ok().and_then(|blob| Hash::parse(blob.file_name()?.to_str()?));
    named.map_or_else(|| path.is_file(), |hash| hash.is_of(path))
}

#[derive(Clone)]
pub(super) struct Cache {
    pub(super) folder: PathBuf,
    locks: PathBuf,
    /// The only commit that may be used. `refs/main` is then left to other programs.
    pub(super) pinned: Option<Hash>,
}

impl Cache {
    pub(super) fn new(root: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        // The hub takes an id in any case.
        let pinned = id.eq_ignore_ascii_case(DEFAULT_MODEL).then(|| Hash(DEFAULT_COMMIT.into()));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name), pinned }
    }

    pub(super) fn snapshot(&self, commit: &Hash) -> PathBuf {
        self.folder.join("snapshots").join(&commit.0)
    }

    pub(super) fn blob(&self, hash: &Hash) -> PathBuf {
        self.folder.join("blobs").join(&hash.0)
    }

    pub(super) fn partial(&self, hash: &Hash) -> PathBuf {
        self.blob(hash).with_extension("incomplete")
    }

    /// The pinned commit, else the one that was last downloaded.
    pub(super) fn current(&self) -> Option<Hash> {
        self.pinned.clone().or_else(|| Hash::parse(fs::read_to_string(self.folder.join("refs/main")).ok()?.trim()))
    }

    pub(super) fn set_current(&self, commit: &Hash) -> Result<()> {
        if self.pinned.is_some() {
            return Ok(());
        }
        self.replace(&self.folder.join("refs/main"), |new| fs::write(new, &commit.0))
    }

    pub(super) fn link(&self, commit: &Hash, name: &str, hash: &Hash) -> Result<()> {
        #[cfg(unix)]
        let make = |new: &Path| std::os::unix::fs::symlink(Path::new("../../blobs").join(&hash.0), new);
        #[cfg(not(unix))]
        let make = |new: &Path| fs::hard_link(self.blob(hash), new);
        self.replace(&self.snapshot(commit).join(name), make)
    }

    /// The right to write a blob, until the file is dropped or the process ends. There is none while another has it.
    pub(super) fn try_lock(&self, hash: &Hash) -> Result<Option<File>> {
        let lock = || {
            fs::create_dir_all(&self.locks)?;
            fs::create_dir_all(self.folder.join("blobs"))?;
            // Windows cannot lock a file that is open only for appending.
            let file = File::options()
                .create(true)
                .read(true)
                .append(true)
                .open(self.locks.join(format!("{}.lock", hash.0)))?;
            match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(cause)) => Err(cause),
            }
        };
        lock().map_err(|cause| self.unwritable(cause))
    }

    /// Has `make` make a file, and puts that at `path` in one step.
    fn replace(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let new = path.with_file_name(format!(".{}", Unique::random()));
        let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(&new));
        made.and_then(|()| fs::rename(&new, path)).map_err(|cause| self.unwritable(cause))
    }

    pub(super) fn unwritable(&self, cause: io::Error) -> Error {
        let remedy = "make room there, or name another folder in HF_HUB_CACHE";
        Error::new("local.cache", format!("cannot write to {}: {cause}; {remedy}", self.folder.display()))
    }
}
