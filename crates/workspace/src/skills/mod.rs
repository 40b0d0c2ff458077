//! What a folder says to an agent: its `keelwork.toml`, its instructions, such as `AGENTS.md`, and its skills.
//!
//! Whoever wrote the folder wrote these, so they are used only once the host has accepted them: by giving the
//! [`Folder`] to the [`Skills`] plugin, or by first passing it through a [`Trust`] store.
//!
//! ```
//! use keelwork_workspace::skills::{Folder, Skills, Trust};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let project = tempfile::tempdir()?;
//! # let home = tempfile::tempdir()?;
//! std::fs::write(project.path().join("AGENTS.md"), "Run the tests before you answer.")?;
//! let trust = Trust::in_home(home.path());
//! assert_eq!(trust.filter(Folder::workspace(project.path()))?.untrusted(), ["AGENTS.md"]);
//!
//! trust.accept(&Folder::workspace(project.path()))?;
//! let accepted = trust.filter(Folder::workspace(project.path()))?;
//! let builder = keelwork::standard().plugin(Skills::new().workspace(accepted));
//! # Ok(())
//! # }
//! ```

mod collect;
mod folder;
mod front_matter;
mod instructions;
mod plugin;
mod reader;
mod references;
mod trust;

use std::{fmt, path::PathBuf};

pub use folder::Folder;
use keelwork_core::tool::Skill;
pub(crate) use plugin::SkillFolder;
pub use plugin::{Skills, SkillsOptions};
pub use trust::Trust;

/// A skill, and the `SKILL.md` that it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FoundSkill {
    /// The skill.
    pub skill: Skill,
    /// Its file.
    pub file: PathBuf,
    /// Whether only a person may invoke it, as `disable-model-invocation` asks.
    pub is_manual: bool,
    /// The real path of its folder.
    pub folder: PathBuf,
    /// The real folder that commands must see to run its scripts. Skills use their neighbours' files, so it is the whole
    /// collection unless the skill is only linked from there.
    collection: PathBuf,
}

/// Why a file was left out. It never keeps another from being used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub file: PathBuf,
    /// The line, from 1, if the fault is in one.
    pub line: Option<usize>,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl Problem {
    fn new(file: impl Into<PathBuf>, line: Option<usize>, cause: impl Into<String>) -> Self {
        Self { file: file.into(), line, cause: cause.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file.display(), self.cause)
    }
}
