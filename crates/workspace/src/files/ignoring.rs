//! The rules of ignore files, in the workspace and above it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Files, policy::GIT};
use crate::fs::{FileSystem, Kind, LocalFileSystem, WorkspacePath, read_whole};
use crate::text;

/// A larger ignore file is passed over.
const MAX_RULES_BYTES: usize = 1 << 20;

/// The entries of a folder that bring rules, each with its file. A later one overrides an earlier one, as in ripgrep.
pub(crate) const SOURCES: [(&str, &str); 3] =
    [(GIT, ".git/info/exclude"), (".gitignore", ".gitignore"), (".ignore", ".ignore")];

/// The folder that some rules belong to.
#[derive(Clone)]
enum Place {
    /// This many folders below the root.
    Inside(usize),
    /// Above the root, which has this path from there.
    Above(Arc<Path>),
}

/// The ignore rules of a folder and of those above it, outermost first.
#[derive(Clone, Default)]
pub(crate) struct Rules(Vec<(Place, Arc<Gitignore>)>);

impl Rules {
    /// The rules that reach `root` from the folders above it, up to the top of its repository. `None` if they ignore
    /// the root itself, which then is no part of what they describe.
    pub(crate) fn above(root: &Path) -> Option<Self> {
        let mut rules = Vec::new();
        for (below, folder) in root.ancestors().zip(root.ancestors().skip(1)) {
            if super::repository::is_top(below) {
                break;
            }
            let Ok(fs) = LocalFileSystem::new(folder) else { continue };
            let Some(found) = read(&fs, &WorkspacePath::default(), |_| true) else { continue };
            rules.push((PathBuf::from(root.strip_prefix(folder).ok()?), found));
        }
        let verdicts = rules.iter().map(|(way, found)| found.matched_path_or_any_parents(way, true));
        if verdicts.into_iter().find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
            return None;
        }
        Some(Self(rules.into_iter().rev().map(|(way, found)| (Place::Above(way.into()), found)).collect()))
    }

    /// These rules and those of `folder`, which `has` some entries.
    pub(crate) fn entering(mut self, files: &Files, folder: &WorkspacePath, has: impl Fn(&str) -> bool) -> Self {
        let place = Place::Inside(folder.as_path().iter().count());
        self.0.extend(read(&*files.fs, folder, has).map(|found| (place, found)));
        self
    }

    pub(crate) fn ignore(&self, path: &WorkspacePath, kind: Kind) -> bool {
        let is_folder = kind == Kind::Folder;
        let mut verdicts = self.0.iter().rev().map(|(place, rules)| match place {
            Place::Inside(depth) => {
                let mut below = path.as_path().iter();
                below.by_ref().take(*depth).for_each(drop);
                rules.matched(below.as_path(), is_folder)
            }
            Place::Above(way) => rules.matched(way.join(path.as_path()), is_folder),
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Whether they ignore whatever is put in `folder`, as `*` and `build/**` do.
    pub(crate) fn ignore_all_in(&self, folder: &WorkspacePath) -> bool {
        let unnamed = folder.child("\0\0\0\0");
        self.ignore(&unnamed, Kind::File) && self.ignore(&unnamed, Kind::Folder)
    }
}

fn read(fs: &dyn FileSystem, folder: &WorkspacePath, has: impl Fn(&str) -> bool) -> Option<Arc<Gitignore>> {
    let mut builder = GitignoreBuilder::new(".");
    let mut any = false;
    for (_, source) in SOURCES.into_iter().filter(|(entry, _)| has(entry)) {
        let Ok(content) = read_whole(fs, &folder.child(source), MAX_RULES_BYTES) else { continue };
        for line in text::shown(&content).lines() {
            // Git passes over a pattern that it cannot read, too.
            any |= builder.add_line(None, line).is_ok();
        }
    }
    any.then(|| builder.build().ok()).flatten().map(Arc::new)
}
