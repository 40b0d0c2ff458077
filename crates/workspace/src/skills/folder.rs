//! One reading of a folder. What is checked against trust is exactly what is then used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelwork_core::Digest;

use super::instructions::{self, Instructions};
use super::reader::{Bound, Digests, Reader, name_in, read_start};
use super::{FoundSkill, Problem, collect::collect};
use crate::files::policy::{CONFIG_FILE, SKILL_FOLDERS};

/// The name of a part of a folder that is trusted by itself.
pub(super) type Part = &'static str;

/// The part that holds the instruction files above a workspace in its repository.
pub(super) const INHERITED: Part = "inherited instructions";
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
/// | A `SKILL.md`, an instruction file or a workspace's `keelwork.toml` | 256 KiB |
/// | A skill's other file | 64 KiB. Of a larger one the model is told the path, and that is no fault |
/// | One folder's skills | 8 MiB and 10,000 entries |
///
/// A file that is faulty or past a limit is left out, and never hides another. `keelwork skills` names its file, line
/// and cause. Of two skills with one name the first is used, and an MCP server's before either; prefixes keep the two
/// folders' names apart. A link in the workspace is followed only if it stays inside.
///
/// # A skill's folder
///
/// `description` may have 1,024 characters. `name` may have 64 bytes and defaults to the folder's name; white space in
/// it becomes `-`. Every other text file in the folder is a reference for `read_skill_reference`, except hidden files,
/// `node_modules` and `__pycache__`. The model is told the skill's folder, and sandboxed commands can read and run what
/// is in it.
///
/// Giving a folder to the plugin `Skills` accepts it. To leave that choice to your user, pass it through
/// `Trust::filter` first.
#[derive(Clone, Debug, Default)]
pub struct Folder {
    pub(super) root: PathBuf,
    pub(super) config: Option<String>,
    pub(super) instructions: Vec<Instructions>,
    pub(super) skills: Vec<(Part, FoundSkill)>,
    /// The files of each part that the folder has, by that part's name.
    pub(super) parts: BTreeMap<&'static str, Digests>,
    pub(super) untrusted: Vec<&'static str>,
    pub(super) config_changed: bool,
    problems: Vec<Problem>,
}

impl Folder {
    /// Reads a folder that someone else may have written, and the instructions above it in its Git repository. A link
    /// that leads out of it is not followed.
    pub fn workspace(root: impl AsRef<Path>) -> Self {
        let mut folder = Self::at(root.as_ref());
        folder.read_inherited();
        let mut reader = Reader::new(folder.root.clone(), Bound(Some(folder.root.clone())));
        folder.config = reader.text(&folder.root.join(CONFIG_FILE));
        folder.close_part(CONFIG_FILE, &mut reader);
        folder.read_instructions(&mut reader);
        folder.read_skills(&mut reader);
        folder
    }

    /// Reads the Keelwork home, following links wherever they lead. Its `keelwork.toml` is left to the host.
    pub fn home(root: impl AsRef<Path>) -> Self {
        let mut folder = Self::at(root.as_ref());
        let mut reader = Reader::new(folder.root.clone(), Bound(None));
        folder.read_instructions(&mut reader);
        folder.read_skills(&mut reader);
        folder
    }

    /// Reads only the skills that a user shares among agents, given their home folder. It follows links.
    pub fn user(root: impl AsRef<Path>) -> Self {
        let mut folder = Self::at(root.as_ref());
        folder.read_skills(&mut Reader::new(folder.root.clone(), Bound(None)));
        folder
    }

    fn at(root: &Path) -> Self {
        Self { root: root.canonicalize().unwrap_or_else(|_| root.to_owned()), ..Self::default() }
    }

    fn read_inherited(&mut self) {
        let above = instructions::folders_above(&self.root);
        let mut reader = Reader::new(self.root.clone(), Bound(above.first().cloned()));
        for (index, folder) in above.iter().enumerate() {
            for file in instructions::FILES {
                let name = "../".repeat(above.len() - index) + file;
                let text = instructions::read(&mut reader, &folder.join(file), &self.instructions);
                self.instructions.extend(text.map(|text| Instructions { part: INHERITED, name, text }));
            }
        }
        self.close_part(INHERITED, &mut reader);
    }

    fn read_instructions(&mut self, reader: &mut Reader) {
        for part in instructions::FILES {
            let text = instructions::read(reader, &self.root.join(part), &self.instructions);
            self.instructions.extend(text.map(|text| Instructions { part, name: part.into(), text }));
            self.close_part(part, reader);
        }
    }

    fn read_skills(&mut self, reader: &mut Reader) {
        let mut seen = Vec::new();
        for part in SKILL_FOLDERS {
            let folder = self.root.join(part);
            // One is often a link to the other.
            let Some(real) = folder.canonicalize().ok().filter(|real| !seen.contains(real)) else { continue };
            seen.push(real);
            self.skills.extend(collect(reader, &folder).into_iter().map(|found| (part, found)));
            self.close_part(part, reader);
        }
    }

    /// Counts what `reader` has read since the last part as `part`.
    fn close_part(&mut self, part: Part, reader: &mut Reader) {
        self.problems.append(&mut reader.problems);
        if !reader.digests.is_empty() {
            self.parts.insert(part, std::mem::take(&mut reader.digests));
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

    /// The paths of the files that were read, relative to the root if they are in it.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.parts.values().flat_map(|files| files.keys()).map(String::as_str)
    }

    /// Which parts, such as `keelwork.toml`, `AGENTS.md` and `.agents/skills`, it has lost to [`Trust::filter`](super::Trust::filter).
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
