//! Reading the files of a folder that someone else may have written.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::File;
use keelwork_core::Digest;

use super::{Problem, front_matter::decode};

pub(super) const LEADS_OUTSIDE: &str =
    "it is a link that leads out of the workspace; replace the link with a copy of its target";
/// The largest `SKILL.md`, instruction file or configuration.
pub(super) const MAX_FILE_BYTES: usize = 256 << 10;

/// Each file's path in the folder, with the digest of its content.
pub(super) type Digests = BTreeMap<String, Digest>;

/// Reads files, and notes their digests and their faults.
pub(super) struct Reader {
    root: PathBuf,
    pub(super) bound: Bound,
    pub(super) digests: Digests,
    pub(super) problems: Vec<Problem>,
}

/// Where links may lead.
#[derive(Clone)]
pub(super) struct Bound(pub(super) Option<PathBuf>);

impl Bound {
    pub(super) fn holds(&self, path: &Path) -> bool {
        self.0.as_ref().is_none_or(|root| path.canonicalize().is_ok_and(|real| real.starts_with(root)))
    }
}

impl Reader {
    /// A reader that names files by their paths from `root`, and follows no link out of `bound`.
    pub(super) fn new(root: PathBuf, bound: Bound) -> Self {
        Self { root, bound, digests: Digests::new(), problems: Vec::new() }
    }

    pub(super) fn report(&mut self, file: &Path, line: Option<usize>, cause: impl Into<String>) {
        self.problems.push(Problem::new(file, line, cause));
    }

    pub(super) fn read(&mut self, file: &Path) -> Option<Vec<u8>> {
        let cause = match self.bound.holds(file).then(|| read_start(file, MAX_FILE_BYTES)) {
            None => LEADS_OUTSIDE.to_owned(),
            Some(Err(cause)) => format!("it cannot be read: {cause}"),
            Some(Ok(bytes)) if bytes.len() > MAX_FILE_BYTES => "it is larger than 256 KiB; split it".to_owned(),
            Some(Ok(bytes)) => {
                self.digests.insert(name_in(&self.root, file), Digest::of(&bytes));
                return Some(bytes);
            }
        };
        self.report(file, None, cause);
        None
    }

    /// Takes back the digest of a file that was read and is not used.
    pub(super) fn forget(&mut self, file: &Path) {
        self.digests.remove(&name_in(&self.root, file));
    }

    /// A folder of that name is no fault: the sandbox makes one as a mount point.
    pub(super) fn text(&mut self, file: &Path) -> Option<String> {
        if !file.exists() || file.is_dir() {
            return None;
        }
        decode(&self.read(file)?).map_err(|(line, cause)| self.report(file, Some(line), cause)).ok()
    }
}

pub(super) fn name_in(root: &Path, file: &Path) -> String {
    file.strip_prefix(root).unwrap_or(file).to_string_lossy().into_owned()
}

/// One byte more than the limit, at most. A pipe or a device is refused without waiting for it.
pub(super) fn read_start(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = File::open_ambient_with(path, crate::os::without_waiting().read(true), cap_std::ambient_authority())?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}
