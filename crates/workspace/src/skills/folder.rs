//! One reading of a folder. What is checked against trust is exactly what is then used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelwork_core::Digest;

use super::reader::{Digests, Reader, name_in, read_start};
use super::{FoundSkill, Problem, collect::collect};
use crate::files::policy::{CONFIG_FILE, SKILLS};

pub(super) const INSTRUCTIONS: &str = "AGENTS.md";
const MAX_INCLUDED_BYTES: usize = 4 << 20;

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
    pub(super) untrusted: Vec<&'static str>,
    pub(super) config_changed: bool,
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
        let mut reader = Reader::new(root.clone(), confined);
        let mut parts = BTreeMap::new();
        let mut close = |name, reader: &mut Reader| {
            parts.extend(Some((name, std::mem::take(&mut reader.digests))).filter(|(_, files)| !files.is_empty()));
        };
        let config = confined.then(|| reader.text(CONFIG_FILE)).flatten();
        close(CONFIG_FILE, &mut reader);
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
            untrusted: Vec::new(),
            config_changed: false,
            problems: reader.problems,
        }
    }

    /// Counts `file` as part of the configuration, which names it, so that trust in the one depends on the other.
    /// Its first 4 MiB count, so whoever reads it must refuse a larger one.
    pub fn include_in_config(&mut self, file: &Path) {
        // A file that is missing now must not be trusted when it appears. One past the limit is never used.
        let digest = Digest::of(&read_start(file, MAX_INCLUDED_BYTES).unwrap_or_default());
        self.parts.entry(CONFIG_FILE).or_default().insert(name_in(&self.root, file), digest);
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
    pub fn untrusted(&self) -> &[&'static str] {
        &self.untrusted
    }

    /// Whether [`Trust::filter`](super::Trust::filter) found that a configuration was accepted and has since changed or
    /// gone, or found a record that it cannot read. Work that began under the rules should not go on without them.
    pub fn config_changed(&self) -> bool {
        self.config_changed
    }

    /// The files that could not be used.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}
