//! What a workspace needs of the larger repository that it is a part of.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::ignoring::Rules;
use crate::files::repository::{GitFolders, is_top};

/// The top of the repository of which `root` is a folder or a submodule.
///
/// A repository that ignores the folder does not count. Nor does one of dotfiles, which holds the user's `home`, or one
/// that another user may have put in a shared folder.
pub(super) fn repository(root: &Path, home: &Path) -> Option<PathBuf> {
    let owner = |folder: &Path| folder.metadata().ok().map(|found| found.uid());
    let outer = |inner: &&'_ Path| -> Option<usize> {
        let is_part = match is_top(inner) {
            true => GitFolders::of(inner)?.has_submodule(inner),
            false => Rules::above(inner).is_some(),
        };
        let (levels, top) = inner.ancestors().enumerate().skip(1).find(|(_, folder)| is_top(folder))?;
        (is_part && !home.starts_with(top) && owner(&top.join(".git")) == owner(root)).then_some(levels)
    };
    let tops = std::iter::successors(Some(root), |inner| inner.ancestors().nth(outer(inner)?));
    tops.skip(1).last().map(Path::to_owned)
}

/// If `top` is a linked worktree or a submodule, the folder outside it without which Git cannot read it.
pub(super) fn git_folder(top: &Path) -> Option<PathBuf> {
    let git = GitFolders::of(top).filter(|git| !git.own.starts_with(top))?;
    let points_back = git.has_worktree(top) || (git.has_submodule(top) && git.shared == git.own);
    points_back.then_some(git.shared)
}

/// The root of the Cargo workspace above `root` and within `top`, where Cargo wants to write.
pub(super) fn cargo_workspace<'a>(root: &'a Path, top: &Path) -> Option<&'a Path> {
    let declares_one = |folder: &&Path| {
        let manifest = Some(folder.join("Cargo.toml")).filter(|manifest| manifest.is_file());
        let text = manifest.and_then(|manifest| std::fs::read_to_string(manifest).ok()).unwrap_or_default();
        text.lines().any(|line| {
            line.trim_start_matches(['\u{feff}', ' ', '\t', '[']).starts_with("workspace") && line.contains(']')
        })
    };
    root.ancestors().take_while(|folder| folder.starts_with(top)).find(declares_one).filter(|folder| *folder != root)
}
