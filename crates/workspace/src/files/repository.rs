//! Where the Git repository of a folder on disk is.

use std::path::Path;
#[cfg(target_os = "linux")]
use std::path::PathBuf;

use super::policy::GIT;

/// Whether `folder` is the top of a working tree. An empty `.git`, such as the sandbox's placeholder, makes none.
pub(crate) fn is_top(folder: &Path) -> bool {
    let git = folder.join(GIT);
    git.is_file() || git.join("HEAD").exists()
}

/// The folders in which Git keeps a working tree's repository. Both are real paths.
#[cfg(target_os = "linux")]
pub(crate) struct GitFolders {
    /// Holds this working tree's `HEAD` and index.
    pub(crate) own: PathBuf,
    /// Holds the objects and the configuration. It differs from `own` for a linked worktree.
    pub(crate) shared: PathBuf,
}

#[cfg(target_os = "linux")]
impl GitFolders {
    /// The folders that the `.git` in `top` is or points to.
    pub(crate) fn of(top: &Path) -> Option<Self> {
        let git = top.join(GIT);
        let own = if git.is_dir() { git } else { top.join(small_text(&git)?.strip_prefix("gitdir: ")?) };
        let own = own.canonicalize().ok()?;
        let shared = own.join(small_text(&own.join("commondir")).unwrap_or_default()).canonicalize().ok()?;
        Some(Self { own, shared })
    }

    /// Whether the repository has `top` as a linked worktree. Anyone can write a `gitdir:` pointer into an archive, so
    /// one counts only if the repository points back.
    pub(crate) fn has_worktree(&self, top: &Path) -> bool {
        let named = small_text(&self.own.join("gitdir")).and_then(|git| self.own.join(git).canonicalize().ok());
        named == Some(top.join(GIT)) && self.own.parent() == Some(&self.shared.join("worktrees"))
    }

    /// Whether `top` is a submodule, whose repository points back at it.
    pub(crate) fn has_submodule(&self, top: &Path) -> bool {
        let config = small_text(&self.own.join("config")).unwrap_or_default();
        let mut named = config.lines().filter_map(|line| line.trim().strip_prefix("worktree = "));
        named.any(|path| self.own.join(path.trim_matches('"')).canonicalize().is_ok_and(|path| path == top))
    }
}

#[cfg(target_os = "linux")]
fn small_text(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|file| file.is_file() && file.len() <= 1 << 20)?;
    Some(std::fs::read_to_string(path).ok()?.trim_end().to_owned())
}
