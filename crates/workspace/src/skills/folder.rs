//! One reading of a folder. What is checked against trust is exactly what is then used.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use keelwork_core::Digest;
use rustix::fs::{Mode, OFlags};

use super::{FoundSkill, Problem, collect::collect, front_matter::decode};
use crate::files::policy::{CONFIG, SKILLS};
use crate::text::is_binary_file;

pub(super) const INSTRUCTIONS: &str = "AGENTS.md";
pub(super) const LEADS_OUTSIDE: &str = "it is a link that leads out of the workspace; copy what it points to";
/// The largest file that is read.
const MAX_FILE_BYTES: usize = 64 << 10;
const MAX_INCLUDED_BYTES: usize = 4 << 20;

/// Each file's path in the folder, with the digest of its content.
pub(super) type Digests = BTreeMap<String, Digest>;

/// A folder's configuration, instructions and skills, as they were when it was read. Reading blocks, and never fails:
/// a file that cannot be used becomes a [`Problem`].
///
/// # Formats and limits
///
/// A `SKILL.md` may be UTF-8 or UTF-16, with a byte order mark, any line ends, an unquoted colon, and quoted or folded
/// text.
///
/// | Limit | |
/// | --- | --- |
/// | Skills | 200, the workspace's first |
/// | A `SKILL.md`, a reference, an `AGENTS.md` or a workspace's `keelwork.toml` | 64 KiB |
/// | One folder's skills | 8 MiB and 10,000 entries |
///
/// A file that is faulty or past a limit is left out, and never hides another. `keelwork skills` names its file, line
/// and cause. Of two skills with one name the first is used, and an MCP server's before either; prefixes keep the two
/// folders' names apart. A link in the workspace is followed only if it stays inside.
#[derive(Clone, Debug)]
pub struct Folder {
    pub(super) root: PathBuf,
    pub(super) config: Option<String>,
    pub(super) instructions: Option<String>,
    pub(super) skills: Vec<FoundSkill>,
    /// The files of each of the three parts that the folder has, by that part's name.
    pub(super) parts: BTreeMap<&'static str, Digests>,
    pub(super) passed_over: Vec<&'static str>,
    pub(super) config_lapsed: bool,
    problems: Vec<Problem>,
}

impl Folder {
    /// Reads a folder that someone else may have written. A link that leads out of it is not followed.
    pub fn workspace(root: impl AsRef<Path>) -> Self {
        Self::read(root.as_ref(), true)
    }

    /// Reads the user's own folder, following links wherever they lead. Its `keelwork.toml` is left to the host.
    pub fn home(root: impl AsRef<Path>) -> Self {
        Self::read(root.as_ref(), false)
    }

    fn read(root: &Path, confined: bool) -> Self {
        let root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
        let mut reader = Reader { root: root.clone(), confined, digests: Digests::new(), problems: Vec::new() };
        let mut parts = BTreeMap::new();
        let mut close = |name, reader: &mut Reader| {
            parts.extend(Some((name, std::mem::take(&mut reader.digests))).filter(|(_, files)| !files.is_empty()));
        };
        let config = confined.then(|| reader.text(CONFIG)).flatten();
        close(CONFIG, &mut reader);
        let instructions = reader.text(INSTRUCTIONS);
        close(INSTRUCTIONS, &mut reader);
        let skills = collect(&mut reader, &root.join(SKILLS));
        close(SKILLS, &mut reader);
        Self {
            root,
            config,
            instructions,
            skills,
            parts,
            passed_over: Vec::new(),
            config_lapsed: false,
            problems: reader.problems,
        }
    }

    /// Counts `file` as part of the configuration, which names it, so that trust in the one depends on the other.
    /// Its first 4 MiB count, so whoever reads it must refuse a larger one.
    pub fn include_in_config(&mut self, file: &Path) {
        // A file that is missing now must not be trusted when it appears. One past the limit is never used.
        let digest = Digest::of(&read_start(file, MAX_INCLUDED_BYTES).unwrap_or_default());
        self.parts.entry(CONFIG).or_default().insert(name_in(&self.root, file), digest);
    }

    /// Its real path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The text of its `keelwork.toml`.
    pub fn config(&self) -> Option<&str> {
        self.config.as_deref()
    }

    /// The paths of the files that were read, relative to the root.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.parts.values().flat_map(|files| files.keys()).map(String::as_str)
    }

    /// Which of `keelwork.toml`, `AGENTS.md` and `.agents/skills` it has lost to [`Trust::filter`](super::Trust::filter).
    pub fn passed_over(&self) -> &[&'static str] {
        &self.passed_over
    }

    /// Whether [`Trust::filter`](super::Trust::filter) found that a configuration was accepted and has since changed or
    /// gone, or found a record that it cannot read. Work that began under the rules should not go on without them.
    pub fn config_lapsed(&self) -> bool {
        self.config_lapsed
    }

    /// The files that could not be used.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

/// Reads files, and notes their digests and their faults.
pub(super) struct Reader {
    root: PathBuf,
    confined: bool,
    digests: Digests,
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
    fn text(&mut self, name: &str) -> Option<String> {
        let file = Some(self.root.join(name)).filter(|file| file.exists() && !file.is_dir())?;
        decode(&self.read(&file)?).map_err(|(line, cause)| self.report(&file, Some(line), cause)).ok()
    }
}

fn name_in(root: &Path, file: &Path) -> String {
    file.strip_prefix(root).unwrap_or(file).to_string_lossy().into_owned()
}

/// One byte more than the limit, at most. A pipe or a device is refused without waiting for it.
fn read_start(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}
