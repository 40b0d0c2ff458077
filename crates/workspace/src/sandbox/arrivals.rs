//! Finding the private files that appear while a command runs, and so have no mount.
//!
//! Nothing tells whether the user saved such a file or the command made it, as test suites and generators do. So the
//! command goes on, but its output is withheld, and what the file holds becomes an [exposed secret](crate::exposed).

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use keelwork_core::Cancellation;
use keelwork_support::secrets;

use super::search::{Listed, search};
use crate::exposed::{ExposedSecrets, MAX_TEXTS};
use crate::files::{Files, credentials::SEARCHED_BYTES};
use crate::fs::{Kind, WorkspacePath};
use crate::{shell::Command, snapshot::store::Stamp};

/// The most entries of new hidden folders that one look reads.
const MAX_ENTRIES: usize = 10_000;
/// Looking may take one part in this many of a command's time.
const EFFORT: u32 = 20;

/// A tree that the command sees, as it was last searched.
pub(super) struct SearchedTree {
    pub(super) files: Files,
    pub(super) except: Option<WorkspacePath>,
    pub(super) listed: Listed,
    /// The index of each repository in it, with its stamp from before the command.
    pub(super) indexes: Vec<(PathBuf, Option<Stamp>)>,
}

/// What a command could read that it should not have.
#[derive(Clone, Default)]
pub(super) struct Exposure {
    /// A private file that had no mount. It is the first, if there are several.
    pub(super) file: Option<PathBuf>,
    /// Whether some private text could not be made a known secret.
    pub(super) is_incomplete: bool,
}

impl Exposure {
    pub(super) fn withholds_output(&self) -> bool {
        self.file.is_some() || self.is_incomplete
    }
}

/// What has appeared during one command.
pub(super) struct Arrivals {
    trees: Vec<SearchedTree>,
    /// The places where the command does not see the host's files.
    covered: HashSet<PathBuf>,
    /// The command's script and input, which the model has written itself.
    given: String,
    started: SystemTime,
    exposed: ExposedSecrets,
    stored: BTreeSet<String>,
    exposure: Exposure,
    next_look: Instant,
}

/// One look at one tree.
struct Look<'a> {
    files: &'a Files,
    given: &'a str,
    started: SystemTime,
    texts: &'a mut BTreeSet<String>,
    exposure: &'a mut Exposure,
}

impl Arrivals {
    pub(super) fn new(
        trees: Vec<SearchedTree>,
        covered: HashSet<PathBuf>,
        command: &Command,
        exposed: ExposedSecrets,
    ) -> Self {
        Self {
            trees,
            covered,
            given: format!("{}\n{}", command.script, String::from_utf8_lossy(&command.stdin)),
            started: SystemTime::now(),
            exposed,
            stored: BTreeSet::new(),
            exposure: Exposure::default(),
            next_look: Instant::now(),
        }
    }

    /// Learns that `place` has lost its mount.
    pub(super) fn uncover(&mut self, place: &Path) {
        self.covered.remove(place);
        self.exposure.file.get_or_insert_with(|| place.to_owned());
    }

    pub(super) fn exposure(&self) -> Exposure {
        self.exposure.clone()
    }

    /// Looks, unless looking has had its share of the time. `true` if it did, and what was printed before may be shown.
    pub(super) fn clears_output(&mut self) -> bool {
        let started = Instant::now();
        if started < self.next_look {
            return false;
        }
        self.look();
        self.next_look = started + started.elapsed() * EFFORT;
        !self.exposure.withholds_output()
    }

    /// Notes what has been exposed, and stores its secrets.
    pub(super) fn look(&mut self) {
        let mut texts = BTreeSet::new();
        for tree in &mut self.trees {
            let mut look = Look {
                files: &tree.files,
                given: &self.given,
                started: self.started,
                texts: &mut texts,
                exposure: &mut self.exposure,
            };
            let Ok(found) = search(&tree.files, tree.except.as_ref(), &mut tree.listed, &Cancellation::new()) else {
                look.exposure.is_incomplete = true;
                continue;
            };
            let root = tree.files.fs.root();
            let is_open =
                |path: &WorkspacePath| !root.join(path.as_path()).ancestors().any(|it| self.covered.contains(it));
            for (path, clean) in found.git_configs.iter().filter(|(path, _)| is_open(path)) {
                look.add_text(path, &tree.files.start_of(path), clean);
            }

            let mut hidden = tree.files.policy.hidden.clone();
            hidden.extend(found.hidden.into_iter().map(|(path, _)| path));
            let behind_links = found.behind_links.iter().filter_map(|target| target.strip_prefix(root).ok());
            hidden.extend(behind_links.filter_map(|path| WorkspacePath::new(path).ok()));
            hidden.retain(|path| !path.is_root());
            let (open, covered): (Vec<_>, Vec<_>) = hidden.into_iter().partition(is_open);
            for file in look.files_in(open, is_open) {
                look.add_arrival(&file);
            }
            for file in look.files_in(staged(&tree.indexes, covered), |_| true) {
                look.add_staged(&file);
            }
        }
        self.store(&texts);
    }

    fn store(&mut self, texts: &BTreeSet<String>) {
        let mut new: Vec<_> = texts.difference(&self.stored).cloned().collect();
        let room = MAX_TEXTS - self.stored.len();
        self.exposure.is_incomplete |= new.len() > room;
        new.truncate(room);
        if !new.is_empty() {
            self.exposure.is_incomplete |= self.exposed.add(&new).is_err();
            self.stored.extend(new);
        }
    }
}

impl Look<'_> {
    /// The regular files that `waiting` are or hold, as far as they are `wanted`.
    fn files_in(
        &mut self,
        mut waiting: Vec<WorkspacePath>,
        wanted: impl Fn(&WorkspacePath) -> bool,
    ) -> Vec<WorkspacePath> {
        let mut files = Vec::new();
        for _ in 0..MAX_ENTRIES {
            let Some(path) = waiting.pop() else { return files };
            match self.files.fs.kind(&path).ok().flatten() {
                Some(Kind::Folder) => {
                    let entries = self.files.fs.list(&path).unwrap_or_default().into_iter();
                    waiting.extend(entries.map(|entry| path.child(entry.name)).filter(&wanted));
                }
                Some(Kind::File) => files.push(path),
                Some(Kind::Link | Kind::Special) | None => {}
            }
        }
        self.exposure.is_incomplete = true;
        files
    }

    fn add_arrival(&mut self, path: &WorkspacePath) {
        let text = self.files.start_of(path);
        let is_binary = text.contains('\0');
        let size = self.place(path).metadata().map_or(0, |found| found.len());
        if is_binary || size > SEARCHED_BYTES as u64 {
            self.expose(path);
            self.exposure.is_incomplete = true;
        } else {
            self.add_text(path, &text, &self.examples_of(path));
        }
    }

    /// Takes the lines of `text` that are neither `public` nor part of the command.
    fn add_text(&mut self, path: &WorkspacePath, text: &str, public: &str) {
        let is_known = |text: &str| public.contains(text) || self.given.contains(text);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !is_known(line)).collect();
        let secrets = lines.iter().flat_map(|line| self.secrets_in(path, line));
        let secrets: Vec<_> = secrets.filter(|secret| !is_known(secret)).collect();
        self.texts.extend(secrets);
        if !lines.is_empty() {
            self.expose(path);
        }
    }

    /// Git prints a file's lines as they are, so redaction is enough, and the output can stay.
    fn add_staged(&mut self, path: &WorkspacePath) {
        let text = self.files.start_of(path);
        if !text.contains('\0') {
            let secrets: Vec<_> = text.lines().flat_map(|line| self.secrets_in(path, line.trim())).collect();
            self.texts.extend(secrets);
        }
    }

    fn expose(&mut self, path: &WorkspacePath) {
        let place = self.place(path);
        self.exposure.file.get_or_insert(place);
    }

    fn place(&self, path: &WorkspacePath) -> PathBuf {
        self.files.fs.root().join(path.as_path())
    }

    /// The text of the visible files that `path` may be a copy of, as `.env` is of `.env.example`. One that is newer
    /// than the command or than `path` may be the copy instead.
    fn examples_of(&self, path: &WorkspacePath) -> String {
        let Some((folder, name)) = path.split() else { return String::new() };
        let name = name.to_string_lossy();
        let Some(word) = name.split('.').find(|word| !word.is_empty()) else { return String::new() };
        let before = self.files.fs.changed_at(path).map_or(self.started, |changed| changed.min(self.started));
        let entries = self.files.fs.list(&folder).unwrap_or_default().into_iter();
        let alike = entries.filter(|entry| entry.kind == Kind::File && entry.name.to_string_lossy().contains(word));
        let is_example = |other: &WorkspacePath| {
            !self.files.hides(other, Kind::File) && self.files.fs.changed_at(other).is_some_and(|at| at < before)
        };
        alike.map(|entry| folder.child(entry.name)).filter(is_example).map(|it| self.files.start_of(&it)).collect()
    }

    /// What to redact of `line` from now on: its values that look like secrets, and all of it if it speaks of one. In a
    /// file that the host hides, every line counts. Other lines, such as `"version": 4,`, would garble ordinary files.
    fn secrets_in(&self, path: &WorkspacePath, line: &str) -> Vec<String> {
        let (name, value) = line.split_once(['=', ':']).unwrap_or(("", line));
        let named = secrets::presume(name, value.trim_matches([' ', '"', '\'', ',']));
        let words = value.split([' ', '\t', '"', '\'', ',']).flat_map(|word| secrets::presume("", word));
        let mut found: Vec<_> = named.into_iter().chain(words).map(|secret| secret.expose().to_owned()).collect();

        let policy = &self.files.policy;
        let is_hidden_by_host = policy.hides(path, false) || path.folders().iter().any(|it| policy.hides(it, true));
        let speaks_of_secret = !line.starts_with('#') && is_secret_name(if name.is_empty() { line } else { name });
        if (is_hidden_by_host || speaks_of_secret) && !secrets::is_ordinary(line) {
            found.push(line.to_owned());
        }
        found
    }
}

fn is_secret_name(name: &str) -> bool {
    !secrets::guess(name, "any-value-0").is_empty()
}

/// The stamp of a repository's index, if it has one.
pub(super) fn stamp_of(index: &Path) -> Option<Stamp> {
    index.metadata().ok().map(|found| Stamp::of(&found))
}

/// Those of `hidden` that the user may have staged since the command began. Git could then show them from its objects.
fn staged(indexes: &[(PathBuf, Option<Stamp>)], mut hidden: Vec<WorkspacePath>) -> Vec<WorkspacePath> {
    let changed = indexes.iter().filter(|(index, first)| !hidden.is_empty() && stamp_of(index) != *first);
    let changed: Vec<_> = changed.filter_map(|(index, _)| std::fs::read(index).ok()).collect();
    // Version 4 leaves out what a path shares with the one before it.
    let may_name = |index: &[u8], name: &[u8]| index.get(7) == Some(&4) || memchr::memmem::find(index, name).is_some();
    hidden.retain(|path| {
        let name = path.as_path().file_name().unwrap_or_default().as_encoded_bytes();
        changed.iter().any(|index| may_name(index, name))
    });
    hidden
}
