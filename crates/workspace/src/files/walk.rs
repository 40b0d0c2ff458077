//! The entries of a tree in sorted order, less what is hidden or ignored.

use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use keelwork_core::{Cancellation, Result};

use super::{Files, policy::GIT};
use crate::fs::{Entry, Kind, WorkspacePath, read_whole};
use crate::text;

/// A larger ignore file is passed over.
const MAX_RULES_BYTES: usize = 1 << 20;

/// The ignore rules of a folder and of those above it, outermost first.
#[derive(Clone, Default)]
struct Rules(Vec<(usize, Arc<Gitignore>)>);

impl Rules {
    /// These rules and those of `folder`, which `has` some entries.
    fn entering(mut self, files: &Files, folder: &WorkspacePath, has: impl Fn(&str) -> bool) -> Self {
        // A later source overrides an earlier one, as in ripgrep.
        let sources = [(GIT, ".git/info/exclude"), (".gitignore", ".gitignore"), (".ignore", ".ignore")];
        let mut builder = GitignoreBuilder::new(".");
        let mut any = false;
        for (_, source) in sources.into_iter().filter(|(entry, _)| has(entry)) {
            let Ok(content) = read_whole(&*files.fs, &folder.child(source), MAX_RULES_BYTES) else { continue };
            for line in text::shown(&content).lines() {
                // Git passes over a pattern that it cannot read, too.
                any |= builder.add_line(None, line).is_ok();
            }
        }
        if let Some(rules) = any.then(|| builder.build().ok()).flatten() {
            self.0.push((folder.as_path().iter().count(), Arc::new(rules)));
        }
        self
    }

    fn ignore(&self, path: &WorkspacePath, kind: Kind) -> bool {
        let mut verdicts = self.0.iter().rev().map(|(depth, rules)| {
            let mut below = path.as_path().iter();
            below.by_ref().take(*depth).for_each(drop);
            rules.matched(below.as_path(), kind == Kind::Folder)
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Whether they ignore whatever is put in `folder`, as `*` and `build/**` do.
    fn ignore_all_in(&self, folder: &WorkspacePath) -> bool {
        let unnamed = folder.child("\0\0\0\0");
        self.ignore(&unnamed, Kind::File) && self.ignore(&unnamed, Kind::Folder)
    }
}

/// One folder's entries.
pub(crate) struct Listing {
    pub(crate) entries: std::vec::IntoIter<(WorkspacePath, Kind)>,
    /// How many the ignore files left out.
    pub(crate) ignored: usize,
    rules: Rules,
}

impl Listing {
    /// Lists `folder`. Being named frees it from rules that ignore it, a folder above it or all that it holds.
    pub(crate) fn of(files: &Files, folder: &WorkspacePath) -> Result<Self> {
        let reaching = |rules: Rules, step| if rules.ignore(step, Kind::Folder) { Rules::default() } else { rules };
        let folders = folder.folders();
        let above =
            folders.iter().fold(Rules::default(), |rules, up| reaching(rules, up).entering(files, up, |_| true));
        let listing = Self::under(files, folder, reaching(above, folder))?;
        // At the root, `*` with exceptions is a list of the project's files.
        let lists_project = folder.is_root() && !listing.entries.as_slice().is_empty();
        if listing.rules.ignore_all_in(folder) && !lists_project {
            return Ok(Self::new(files, folder, files.fs.list(folder)?, Rules::default()));
        }
        Ok(listing)
    }

    fn under(files: &Files, folder: &WorkspacePath, above: Rules) -> Result<Self> {
        let found = files.fs.list(folder)?;
        let rules = above.entering(files, folder, |name| found.iter().any(|entry| entry.name == name));
        Ok(Self::new(files, folder, found, rules))
    }

    fn new(files: &Files, folder: &WorkspacePath, mut found: Vec<Entry>, rules: Rules) -> Self {
        found.sort_unstable_by(|a, b| sort_key(a).cmp(sort_key(b)));
        let visible = found.into_iter().filter(|entry| entry.name != GIT).map(|e| (folder.child(e.name), e.kind));
        let mut entries: Vec<_> = visible.filter(|(path, _)| !files.policy.hides(path)).collect();
        let all = entries.len();
        entries.retain(|(path, kind)| !rules.ignore(path, *kind));
        Self { ignored: all - entries.len(), entries: entries.into_iter(), rules }
    }
}

/// A folder sorts as its name and a slash, so that a walk gives whole paths in byte order.
fn sort_key(entry: &Entry) -> impl Iterator<Item = &u8> {
    entry.name.as_encoded_bytes().iter().chain((entry.kind == Kind::Folder).then_some(&b'/'))
}

/// Everything but folders at or below a path. Links are given, not followed. It ends early once `stop` fires.
pub(crate) struct Walk<'a> {
    files: &'a Files,
    stop: &'a Cancellation,
    open: Vec<Listing>,
    /// How many folders could not be listed.
    pub(crate) unreadable: usize,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(files: &'a Files, start: &WorkspacePath, kind: Kind, stop: &'a Cancellation) -> Result<Self> {
        let first = match kind {
            Kind::Folder => Listing::of(files, start)?,
            _ => Listing { entries: vec![(start.clone(), kind)].into_iter(), ignored: 0, rules: Rules::default() },
        };
        Ok(Self { files, stop, open: vec![first], unreadable: 0 })
    }
}

impl Iterator for Walk<'_> {
    type Item = (WorkspacePath, Kind);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.stop.is_cancelled() {
            let listing = self.open.last_mut()?;
            match listing.entries.next() {
                None => drop(self.open.pop()),
                Some((folder, Kind::Folder)) => match Listing::under(self.files, &folder, listing.rules.clone()) {
                    Ok(below) => self.open.push(below),
                    Err(_) => self.unreadable += 1,
                },
                other => return other,
            }
        }
        None
    }
}
