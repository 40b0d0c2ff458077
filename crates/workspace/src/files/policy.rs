//! Which paths of a workspace cannot be written, and which cannot be seen.

use std::path::{Path, PathBuf};

use keelwork_core::{Error, Result};

use super::paths::{fold, is_within, real, route};
use super::{credentials::KnownPlaces, patterns::Patterns};
use crate::{WorkspaceOptions, fs::WorkspacePath, host::Environment};

pub(crate) const GIT: &str = ".git";
/// The name of the command's configuration file, which tools cannot write.
pub const CONFIG_FILE: &str = "keelwork.toml";
#[cfg(target_os = "linux")]
pub(crate) const AGENTS: &str = ".agents";
pub(crate) const SKILLS: &str = ".agents/skills";
/// Where a folder keeps skills.
pub(crate) const SKILL_FOLDERS: [&str; 2] = [SKILLS, ".claude/skills"];

/// The rules of one workspace.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// The Keelwork homes, which are among `hidden` too.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) homes: Vec<WorkspacePath>,
    /// Neither read nor written.
    pub(crate) hidden: Vec<WorkspacePath>,
    /// Read but not written.
    pub(crate) protected: Vec<WorkspacePath>,
    /// What else is hidden.
    pub(crate) hide: Patterns,
    /// What else is protected.
    pub(crate) protect: Patterns,
    /// What is hidden by default.
    pub(crate) credentials: KnownPlaces,
    /// What is not hidden merely for being a well-known place of credentials.
    pub(crate) show: Patterns,
    /// The root as the host spelt it, if that leads to the real one through a link.
    pub(crate) alias: Option<PathBuf>,
}

impl Policy {
    /// The rules of `options` for the tree whose real path is `root`.
    pub(crate) fn new(options: &WorkspaceOptions, host: &Environment, root: &Path) -> Result<Self> {
        let inside = |paths: Vec<PathBuf>| -> Vec<WorkspacePath> {
            // Each link on the way is covered as well as the target, so that it cannot be pointed elsewhere.
            let steps = paths.iter().flat_map(|path| route(path));
            let mut found: Vec<_> =
                steps.filter_map(|path| WorkspacePath::new(path.strip_prefix(root).ok()?).ok()).collect();
            found.sort();
            found.dedup();
            found
        };
        let patterns = |entries: &[PathBuf]| {
            Patterns::new(root, &entries.iter().map(|entry| host.expand(entry)).collect::<Vec<_>>())
        };
        let hidden = inside(host.hidden(options, root));
        if hidden.iter().any(WorkspacePath::is_root) {
            let root = root.display();
            let message = format!(
                "the workspace `{root}` is the Keelwork home, or is hidden; choose another folder as the workspace"
            );
            return Err(Error::new("workspace.hidden", message));
        }
        let mut protected = inside(host.paths(&options.protect, root));
        protected.extend([GIT, CONFIG_FILE, SKILLS].map(|name| WorkspacePath::default().child(name)));
        let shown = inside(host.paths(&options.show, root)).into_iter();
        let mut show = patterns(&options.show)?;
        show.anchored.extend(shown.filter(|path| !path.is_root()));
        Ok(Self {
            homes: inside(host.homes(options)),
            hidden,
            protected,
            hide: patterns(&options.hide)?,
            protect: patterns(&options.protect)?,
            credentials: KnownPlaces::new(root),
            show,
            alias: Some(options.root.clone()).filter(|spelt| spelt != root && real(spelt) == root),
        })
    }

    /// Whether the host has hidden `path`. For patterns, the folders above it are the caller's to ask about.
    pub(crate) fn hides(&self, path: &WorkspacePath, is_folder: bool) -> bool {
        self.hidden.iter().any(|hidden| is_within(path, hidden)) || self.hide.matches(path, is_folder)
    }
}

/// Whether `path` is or lies in a `.git`, a `keelwork.toml` or a folder of skills, at any depth.
pub(crate) fn has_protected_name(path: &WorkspacePath) -> bool {
    let names: Vec<_> = path.as_path().iter().map(fold).collect();
    names.iter().any(|name| name == GIT || name == CONFIG_FILE)
        || names.windows(2).any(|pair| SKILL_FOLDERS.contains(&pair.join("/").as_str()))
}

/// Whether Git would take a folder with these entries for a repository's own, whatever it is called. That covers
/// bare repositories and the targets of `gitdir:` pointers.
pub(crate) fn is_git_folder(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
