//! The entries of a tree in sorted order, less what is hidden or ignored.

use keelwork_core::{Cancellation, Result};

use super::{Files, ignoring::Rules, policy::GIT};
use crate::fs::{Entry, Kind, WorkspacePath};

/// The most ignored entries that a walk remembers.
const MAX_IGNORED: usize = 10_000;

/// What a listing or a walk left out.
#[derive(Default)]
pub(crate) struct Skipped {
    /// Left out by ignore files. An ignored folder stands for all that it holds.
    pub(crate) ignored: Vec<(WorkspacePath, Kind)>,
    pub(crate) hidden: usize,
    pub(crate) unreadable: usize,
}

/// One folder's entries.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) entries: std::vec::IntoIter<(WorkspacePath, Kind)>,
    pub(crate) skipped: Skipped,
    rules: Rules,
}

impl Listing {
    /// Lists `folder`. Being named frees it from rules that ignore it, a folder above it or all that it holds.
    pub(crate) fn of(files: &Files, folder: &WorkspacePath) -> Result<Self> {
        let reaching = |rules: Rules, step: &WorkspacePath| {
            if !step.is_root() && rules.ignore(step, Kind::Folder) { Rules::default() } else { rules }
        };
        let outside = Rules::above(files.fs.root()).unwrap_or_default();
        let above =
            folder.folders().iter().fold(outside, |rules, up| reaching(rules, up).entering(files, up, |_| true));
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
        let mut entries = Vec::new();
        let mut skipped = Skipped::default();
        for Entry { name, kind } in found.into_iter().filter(|entry| entry.name != GIT) {
            let path = folder.child(name);
            if files.hides(&path, kind) {
                skipped.hidden += 1;
            } else if rules.ignore(&path, kind) {
                skipped.ignored.push((path, kind));
            } else {
                entries.push((path, kind));
            }
        }
        Self { entries: entries.into_iter(), skipped, rules }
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
    /// What it has left out so far.
    pub(crate) skipped: Skipped,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(files: &'a Files, start: &WorkspacePath, kind: Kind, stop: &'a Cancellation) -> Result<Self> {
        let first = match kind {
            Kind::Folder => Listing::of(files, start)?,
            Kind::File | Kind::Link | Kind::Special => {
                Listing { entries: vec![(start.clone(), kind)].into_iter(), ..Listing::default() }
            }
        };
        let mut walk = Self { files, stop, open: Vec::new(), skipped: Skipped::default() };
        walk.enter(first);
        Ok(walk)
    }

    fn enter(&mut self, mut listing: Listing) {
        let room = MAX_IGNORED - self.skipped.ignored.len();
        self.skipped.ignored.extend(listing.skipped.ignored.drain(..).take(room));
        self.skipped.hidden += listing.skipped.hidden;
        self.open.push(listing);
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
                    Ok(below) => self.enter(below),
                    Err(_) => self.skipped.unreadable += 1,
                },
                other => return other,
            }
        }
        None
    }
}
