//! Bringing the copy of a workspace up to date, by looking only at what may have changed.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::Path;

use keelwork_core::{Cancellation, Digest};

use super::store::{Content, Entry, Stamp, Store, copied_bytes};
use super::{Difference, Watcher, gap::Gap, room::Room};
use crate::files::ignoring::{Rules, SOURCES};
use crate::files::{Files, policy::GIT};
use crate::fs::{Kind, MAX_CHANGED_BYTES, WorkspacePath, read_whole};
use crate::redaction::{MARGIN, Redact, holds_secret};

/// The most files and folders in a copy.
const MAX_ENTRIES: usize = 1_000_000;
/// The most ignored ones that are listed. They are not copied, but undo can then say that one was lost.
const MAX_IGNORED: usize = 20_000;
/// How much of a large file is searched for secrets at a time.
const PIECE_BYTES: u64 = 1 << 20;
/// Ignored folders that tools fill, and can fill again. What changes in them is not worth reporting.
const GENERATED: [&str; 14] = [
    "node_modules",
    "target",
    "build",
    "dist",
    "out",
    "obj",
    "coverage",
    "venv",
    ".venv",
    "__pycache__",
    ".cache",
    ".next",
    ".gradle",
    ".tox",
];

/// A copy of a workspace, and what is known of changes since it was made.
pub(super) struct Tree {
    pub(super) store: Store,
    /// `None` if the next scan must look at everything.
    watcher: Option<Watcher>,
    /// The rules that hold in each folder that is listed. `None` in one that is ignored as a whole.
    rules: HashMap<WorkspacePath, Option<Rules>>,
    /// How many ignored entries there are, at most.
    ignored: usize,
    /// Files with several names. A change through one name brings no event for the others.
    linked: BTreeSet<WorkspacePath>,
    /// An ignore file changed while a command ran.
    has_new_rules: bool,
    scans: u64,
}

/// A folder to list, with the rules of the folder above it unless it is ignored.
type Folder = (WorkspacePath, Metadata, Option<Rules>);

/// What one scan works with.
pub(super) struct Scan<'a> {
    pub(super) files: &'a Files,
    pub(super) redact: Redact<'a>,
    pub(super) stop: &'a Cancellation,
    pub(super) room: Room,
    /// While a command runs, a path stays ignored or not whatever becomes of the ignore files. Otherwise removing a
    /// `.gitignore` would seem to create all that it had ignored.
    pub(super) keeps_verdicts: bool,
    pub(super) found: Vec<(WorkspacePath, Difference)>,
}

impl Tree {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            watcher: None,
            rules: HashMap::new(),
            ignored: 0,
            linked: BTreeSet::new(),
            has_new_rules: false,
            scans: 0,
        }
    }

    /// Updates the copy, and adds each path that differs to `scan.found`. After an error, drop the tree.
    pub(super) fn refresh(&mut self, scan: &mut Scan<'_>) -> io::Result<()> {
        self.scans += 1;
        let mut changed = self.watcher.as_mut().and_then(Watcher::changed);
        let is_ignore_file =
            |path: &WorkspacePath| SOURCES.iter().any(|(name, _)| *name != GIT && path.as_path().ends_with(name));
        if changed.as_ref().is_none_or(|paths| paths.iter().any(is_ignore_file)) {
            self.has_new_rules = true;
            changed = None;
        }
        if !scan.keeps_verdicts {
            if self.store.is_mostly_outdated() {
                self.store.clear()?;
                changed = None;
            }
            changed = changed.filter(|_| !self.has_new_rules);
            self.has_new_rules = false;
        }
        let Some(mut paths) = changed else { return self.scan_all(scan) };
        paths.extend(self.linked.iter().cloned());
        let mut done: Option<&WorkspacePath> = None;
        for path in &paths {
            if done.is_none_or(|folder| !path.as_path().starts_with(folder.as_path())) {
                self.scan_path(path, scan)?;
                done = Some(path);
            }
        }
        Ok(())
    }

    fn scan_all(&mut self, scan: &mut Scan<'_>) -> io::Result<()> {
        let root = scan.files.fs.root();
        self.watcher = None;
        self.watcher = Watcher::new(root);
        self.rules.clear();
        self.linked.clear();
        self.ignored =
            self.store.entries.values().filter(|entry| entry.content == Content::Missing(Gap::Ignored)).count();
        let rules = Some(Rules::above(root).unwrap_or_default());
        self.scan_folders((WorkspacePath::default(), root.metadata()?, rules), scan)?;
        self.drop_unvisited(&WorkspacePath::default(), scan)
    }

    fn scan_path(&mut self, path: &WorkspacePath, scan: &mut Scan<'_>) -> io::Result<()> {
        // A folder that was moved away or ignored may still send events.
        let Some(rules) = path.split().and_then(|(folder, _)| self.rules.get(&folder)).cloned() else { return Ok(()) };
        if let Ok(found) = scan.files.fs.root().join(path.as_path()).symlink_metadata()
            && let Some(folder) = self.visit(path, found, rules.as_ref(), scan)?
        {
            self.scan_folders(folder, scan)?;
        }
        self.drop_unvisited(path, scan)
    }

    /// Meets all that is below a folder.
    fn scan_folders(&mut self, first: Folder, scan: &mut Scan<'_>) -> io::Result<()> {
        let mut waiting = vec![first];
        while let Some((folder, found, above)) = waiting.pop() {
            let place = scan.files.fs.root().join(folder.as_path());
            // The watch comes first, so that nothing can change unnoticed after it was listed.
            self.watcher.take_if(|watcher| !watcher.add(&folder, &place, &found));
            let limit = if above.is_some() { MAX_ENTRIES } else { MAX_IGNORED };
            let entries = place.read_dir().into_iter().flatten().flatten().take(limit);
            let entries: Vec<_> = entries.map(|entry| (entry.file_name(), entry)).collect();
            let has = |source: &str| entries.iter().any(|(name, _)| name == source);
            let rules = above.map(|above| above.entering(scan.files, &folder, has));
            for (name, entry) in entries {
                if let Ok(found) = entry.metadata() {
                    waiting.extend(self.visit(&folder.child(name), found, rules.as_ref(), scan)?);
                }
            }
            self.rules.insert(folder, rules);
        }
        Ok(())
    }

    /// Updates the entry of something that exists, and returns it if it is a folder to list.
    fn visit(
        &mut self,
        path: &WorkspacePath,
        found: Metadata,
        rules: Option<&Rules>,
        scan: &mut Scan<'_>,
    ) -> io::Result<Option<Folder>> {
        scan.check_stop()?;
        let kind = kind_of(&found);
        if kind == Kind::Special || path.as_path().ends_with(GIT) || scan.files.hides(path, kind) {
            return Ok(None);
        }
        let known = self.store.entries.get_mut(path.as_path().as_os_str()).map(|entry| {
            entry.scan = self.scans;
            *entry
        });
        let was_ignored = known.map(|entry| entry.content == Content::Missing(Gap::Ignored));
        let is_ignored = was_ignored
            .filter(|_| scan.keeps_verdicts)
            .unwrap_or_else(|| rules.is_none_or(|rules| rules.ignore(path, kind)));
        if is_ignored && known.is_none() {
            if self.ignored >= MAX_IGNORED {
                return Ok(None);
            }
            self.ignored += 1;
        }
        if kind == Kind::File && crate::os::link_count(&found) > Some(1) && !is_ignored {
            self.linked.insert(path.clone());
        }
        let stamp = stamp_of(&found);
        // A later process may have more room, or other secrets.
        let deserves_retry = |entry: Entry| self.scans == 1 && entry.gap().is_some();
        let is_same = known.is_some_and(|entry| entry.stamp == stamp && !entry.is_recent && !deserves_retry(entry));
        if !is_same || was_ignored != Some(is_ignored) {
            if self.store.entries.len() >= MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "the workspace has over {MAX_ENTRIES} files that are not ignored"
                )));
            }
            let is_recent = kind != Kind::Folder && !is_ignored && stamp.is_recent();
            let content = match kind {
                _ if is_ignored => Content::Missing(Gap::Ignored),
                Kind::Folder => Content::Folder,
                Kind::File | Kind::Link | Kind::Special => self.copy(path, &found, known, scan)?,
            };
            let entry = Entry { stamp, content, is_recent, scan: self.scans };
            self.store.set(path.as_path().as_os_str(), Some(entry))?;
            let born = found.created().or_else(|_| found.modified()).ok();
            scan.report(path, Difference { before: known, after: Some(entry), born });
        }
        let is_listed =
            kind == Kind::Folder && !(is_ignored && is_generated(&scan.files.fs.root().join(path.as_path())));
        Ok(is_listed.then(|| (path.clone(), found, rules.filter(|_| !is_ignored).cloned())))
    }

    fn copy(
        &mut self,
        path: &WorkspacePath,
        found: &Metadata,
        known: Option<Entry>,
        scan: &mut Scan<'_>,
    ) -> io::Result<Content> {
        let others = self.store.live_bytes - known.as_ref().map_or(0, copied_bytes);
        if !scan.room.take(found.len(), others) {
            return Ok(Content::Missing(Gap::NoRoom));
        }
        if found.len() > MAX_CHANGED_BYTES as u64 {
            return self.copy_large(path, found.len(), scan);
        }
        let read = match found.is_symlink() {
            true => scan.files.fs.read_link(path).map(|target| target.into_os_string().into_encoded_bytes()),
            false => read_whole(&*scan.files.fs, path, MAX_CHANGED_BYTES),
        };
        let Ok(content) = read else { return Ok(Content::Missing(Gap::Unreadable)) };
        match known.and_then(|entry| entry.copy()) {
            Some(copy) if copy.digest == Digest::of(&content) => Ok(Content::Copied(copy)),
            _ if holds_secret(&content, scan.redact) => Ok(Content::Missing(Gap::Secret)),
            _ => self.store.copy(&content[..]).map(Content::Copied),
        }
    }

    /// Reads the file twice, a piece at a time, so that nothing is stored of one that holds a secret.
    fn copy_large(&mut self, path: &WorkspacePath, length: u64, scan: &Scan<'_>) -> io::Result<Content> {
        let (Ok(mut searched), Ok(copied)) = (scan.files.fs.open(path), scan.files.fs.open(path)) else {
            return Ok(Content::Missing(Gap::Unreadable));
        };
        let mut piece = Vec::new();
        for _ in 0..length.div_ceil(PIECE_BYTES) {
            scan.check_stop()?;
            // Pieces overlap, since a secret may lie across a cut.
            piece.drain(..piece.len().saturating_sub(MARGIN));
            if searched.by_ref().take(PIECE_BYTES).read_to_end(&mut piece).is_err() {
                return Ok(Content::Missing(Gap::Unreadable));
            }
            if holds_secret(&piece, scan.redact) {
                return Ok(Content::Missing(Gap::Secret));
            }
        }
        self.store.copy(copied.take(length)).map(Content::Copied)
    }

    /// Removes the entries at and below `path` that this scan has not met.
    fn drop_unvisited(&mut self, path: &WorkspacePath, scan: &mut Scan<'_>) -> io::Result<()> {
        let mut start = OsString::from(path.as_path());
        let itself = self.store.entries.get_key_value(&start);
        if !path.is_root() {
            start.push("/");
        }
        let is_below =
            |(below, _): &(&OsString, &Entry)| below.as_encoded_bytes().starts_with(start.as_encoded_bytes());
        let below = self.store.entries.range(start.clone()..).take_while(is_below);
        let unmet = itself.into_iter().chain(below).filter(|(_, entry)| entry.scan != self.scans);
        for name in unmet.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let before = self.store.set(&name, None)?;
            let Ok(gone) = WorkspacePath::new(Path::new(&name)) else { continue };
            self.rules.remove(&gone);
            self.linked.remove(&gone);
            scan.report(&gone, Difference { before, after: None, born: None });
        }
        Ok(())
    }
}

impl Scan<'_> {
    fn check_stop(&self) -> io::Result<()> {
        if self.stop.is_cancelled() { Err(io::Error::other("the call was stopped")) } else { Ok(()) }
    }

    /// With no command running, nobody needs to know.
    fn report(&mut self, path: &WorkspacePath, difference: Difference) {
        if self.keeps_verdicts {
            self.found.push((path.clone(), difference));
        }
    }
}

fn is_generated(folder: &Path) -> bool {
    GENERATED.iter().any(|name| folder.ends_with(name)) || folder.join("CACHEDIR.TAG").exists()
}

fn kind_of(found: &Metadata) -> Kind {
    match found.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::Link,
        _ => Kind::Special,
    }
}

/// A folder's size and time follow its entries, which have stamps of their own.
fn stamp_of(found: &Metadata) -> Stamp {
    let stamp = Stamp::of(found);
    if found.is_dir() { Stamp { size: 0, changed: 0, ..stamp } } else { stamp }
}
