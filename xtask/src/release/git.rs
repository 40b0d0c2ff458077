//! What the repository says of a release.

use std::{path::Path, process::Command};

use crate::Result;
use crate::process::{self, root};

/// Git at the root of the repository, with `words` split at spaces as its arguments.
pub(super) fn git(words: &str) -> Command {
    let mut git = process::command("git");
    git.current_dir(root()).args(words.split_whitespace());
    git
}

pub(super) fn read(words: &str) -> Result<String> {
    Ok(process::read(&mut git(words))?.trim_end().to_owned())
}

pub(super) fn head() -> Result<String> {
    read("rev-parse HEAD")
}

/// The commit that has `tag`.
pub(super) fn tagged(tag: &str) -> Result<Option<String>> {
    if read(&format!("tag --list {tag}"))?.is_empty() {
        return Ok(None);
    }
    read(&format!("rev-parse refs/tags/{tag}^{{commit}}")).map(Some)
}

pub(super) fn ensure_clean() -> Result {
    ensure_clean_in(root())
}

fn ensure_clean_in(repository: &Path) -> Result {
    match process::read(git("status --porcelain --untracked-files=normal").current_dir(repository))?.trim_end() {
        "" => Ok(()),
        changes => Err(format!("the tree is not clean; commit or remove these:\n{changes}").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_staged_or_changed_file_makes_the_tree_dirty() {
        let folder = tempfile::tempdir().unwrap();
        let run = |words: &str| process::run(git(words).current_dir(&folder)).unwrap();
        let write = |text: &str| std::fs::write(folder.path().join("notes.md"), text).unwrap();
        let complaint = || ensure_clean_in(folder.path()).unwrap_err().to_string();
        run("init --quiet");
        write("one");
        assert!(complaint().ends_with("?? notes.md"));
        run("add notes.md");
        assert!(complaint().ends_with("A  notes.md"));
        run("-c user.name=test -c user.email=test@example.com commit --quiet --no-gpg-sign --no-verify --message=Add");
        ensure_clean_in(folder.path()).unwrap();
        write("another");
        assert!(complaint().ends_with(" M notes.md"));
    }
}
