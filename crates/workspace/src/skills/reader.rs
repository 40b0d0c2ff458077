//! Reading the files of a folder that someone else may have written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use keelwork_core::Digest;
use rustix::fs::{Mode, OFlags};

use super::{Problem, front_matter::decode};
use crate::text::is_binary_file;

pub(super) const LEADS_OUTSIDE: &str = "it is a link that leads out of the workspace; copy what it points to";
/// The largest file that is read.
const MAX_FILE_BYTES: usize = 64 << 10;

/// Each file's path in the folder, with the digest of its content.
pub(super) type Digests = BTreeMap<String, Digest>;

/// Reads files, and notes their digests and their faults.
pub(super) struct Reader {
    root: PathBuf,
    confined: bool,
    pub(super) digests: Digests,
    pub(super) problems: Vec<Problem>,
}

/// Where links may lead.
pub(super) struct Bound(Option<PathBuf>);

impl Bound {
    pub(super) fn holds(&self, path: &Path) -> bool {
        self.0.as_ref().is_none_or(|root| path.canonicalize().is_ok_and(|real| real.starts_with(root)))
    }
}

impl Reader {
    /// A `confined` reader follows no link that leads out of `root`.
    pub(super) fn new(root: PathBuf, confined: bool) -> Self {
        Self { root, confined, digests: Digests::new(), problems: Vec::new() }
    }

    pub(super) fn bound(&self) -> Bound {
        Bound(self.confined.then(|| self.root.clone()))
    }

    pub(super) fn report(&mut self, file: &Path, line: Option<usize>, cause: impl Into<String>) {
        self.problems.push(Problem::new(file, line, cause));
    }

    /// The bytes that reading `file` would keep.
    pub(super) fn size(&self, file: &Path) -> usize {
        file.metadata().ok().map(|it| it.len() as usize).filter(|size| *size <= MAX_FILE_BYTES).unwrap_or(0)
    }

    pub(super) fn read(&mut self, file: &Path) -> Option<Vec<u8>> {
        let cause = match self.bound().holds(file).then(|| read_start(file, MAX_FILE_BYTES)) {
            None => LEADS_OUTSIDE.to_owned(),
            Some(Err(cause)) => format!("it cannot be read: {cause}"),
            // A large picture or font is of no use as a reference, and no fault either.
            Some(Ok(bytes)) if bytes.len() > MAX_FILE_BYTES && is_binary_file(&bytes) => return None,
            Some(Ok(bytes)) if bytes.len() > MAX_FILE_BYTES => "it is larger than 64 KiB; split it".to_owned(),
            Some(Ok(bytes)) => {
                self.digests.insert(name_in(&self.root, file), Digest::of(&bytes));
                return Some(bytes);
            }
        };
        self.report(file, None, cause);
        None
    }

    /// A folder of that name is no fault: the sandbox makes one as a mount point.
    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        let file = Some(self.root.join(name)).filter(|file| file.exists() && !file.is_dir())?;
        decode(&self.read(&file)?).map_err(|(line, cause)| self.report(&file, Some(line), cause)).ok()
    }
}

pub(super) fn name_in(root: &Path, file: &Path) -> String {
    file.strip_prefix(root).unwrap_or(file).to_string_lossy().into_owned()
}

/// One byte more than the limit, at most. A pipe or a device is refused without waiting for it.
pub(super) fn read_start(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}
