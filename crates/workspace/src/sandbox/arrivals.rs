//! Finding the private files that appear while a command runs, and so have no mount.
//!
//! Nothing tells whether the user saved such a file or the command made it, as test suites do. So the command goes on,
//! and what the file holds is taken out of its output.

use std::collections::{BTreeSet, HashSet};
use std::{path::PathBuf, time::Instant};

use keelwork_core::{Cancellation, Secret};
use keelwork_support::secrets;

use super::search::{Listed, search};
use crate::files::{Files, credentials::SEARCHED_BYTES};
use crate::fs::{Kind, WorkspacePath};

/// The most lines and values that are taken out of one command's output.
const MAX_SECRETS: usize = 10_000;
/// The most entries of new hidden folders that one look reads.
const MAX_ENTRIES: usize = 10_000;
/// Looking may take one part in this many of a command's time.
const EFFORT: u32 = 20;

/// A tree that the command sees, as it was last searched.
pub(super) struct SearchedTree {
    pub(super) files: Files,
    pub(super) except: Option<WorkspacePath>,
    pub(super) listed: Listed,
}

/// What has appeared during one command.
pub(super) struct Arrivals {
    trees: Vec<SearchedTree>,
    /// The places where the command does not see the host's files.
    covered: HashSet<PathBuf>,
    /// `None` once there is more than can be taken out.
    secrets: Option<BTreeSet<String>>,
    next_look: Instant,
}

impl Arrivals {
    pub(super) fn new(trees: Vec<SearchedTree>, covered: HashSet<PathBuf>) -> Self {
        Self { trees, covered, secrets: Some(BTreeSet::new()), next_look: Instant::now() }
    }

    /// Looks while the command runs, for the sake of files that will be gone or changed by its end.
    pub(super) fn look_if_due(&mut self) {
        let started = Instant::now();
        if started >= self.next_look {
            self.look();
            self.next_look = started + started.elapsed() * EFFORT;
        }
    }

    /// Looks once more, and returns all that must not be shown. `None` if that is not known in full.
    pub(super) fn finish(&mut self) -> Option<Vec<Secret>> {
        self.look();
        Some(self.secrets.take()?.into_iter().map(Secret::from).collect())
    }

    fn look(&mut self) {
        for tree in &mut self.trees {
            self.secrets = self.secrets.take().and_then(|secrets| tree.add_new(&self.covered, secrets));
        }
    }
}

impl SearchedTree {
    /// `secrets`, with those of the private files that are not `covered`.
    fn add_new(&mut self, covered: &HashSet<PathBuf>, mut secrets: BTreeSet<String>) -> Option<BTreeSet<String>> {
        let files = &self.files;
        let root = files.fs.root();
        let found = search(files, self.except.as_ref(), &mut self.listed, &Cancellation::new()).ok()?;
        let is_open = |path: &WorkspacePath| !root.join(path.as_path()).ancestors().any(|it| covered.contains(it));
        for (path, clean) in found.git_configs.iter().filter(|(path, _)| is_open(path)) {
            secrets.extend(files.start_of(path).lines().filter(|line| !clean.contains(line)).flat_map(secrets_in));
        }

        let mut waiting = files.policy.hidden.clone();
        waiting.extend(found.hidden.into_iter().map(|(path, _)| path));
        waiting.extend(found.behind_links.iter().filter_map(|it| WorkspacePath::new(it.strip_prefix(root).ok()?).ok()));
        waiting.retain(|path| !path.is_root() && is_open(path));
        for _ in 0..MAX_ENTRIES {
            let Some(path) = waiting.pop() else { return Some(secrets).filter(|all| all.len() <= MAX_SECRETS) };
            match files.fs.kind(&path).ok().flatten() {
                Some(Kind::Folder) => {
                    let entries = files.fs.list(&path).unwrap_or_default().into_iter();
                    waiting.extend(entries.map(|entry| path.child(entry.name)).filter(is_open));
                }
                Some(Kind::File) => {
                    let text = files.start_of(&path);
                    // Tests make large databases, and commands do not print those as they are.
                    if text.contains('\0') {
                        continue;
                    }
                    secrets.extend(text.lines().flat_map(secrets_in));
                    let size = root.join(path.as_path()).metadata().map_or(0, |found| found.len());
                    if size > SEARCHED_BYTES as u64 || secrets.len() > MAX_SECRETS {
                        return None;
                    }
                }
                Some(Kind::Link | Kind::Special) | None => {}
            }
        }
        None
    }
}

/// `line` itself, and the values in it that a program might print alone. Plain words and paths are left out.
fn secrets_in(line: &str) -> Vec<String> {
    let line = line.trim();
    let (name, value) = line.split_once(['=', ':']).unwrap_or(("", line));
    let named = secrets::presume(name, value.trim_matches([' ', '"', '\'', ',']));
    let words = value.split([' ', '\t', '"', '\'', ',']).flat_map(|word| secrets::presume("", word));
    let values = named.into_iter().chain(words).map(|secret| secret.expose().to_owned());
    values.chain((!secrets::is_ordinary(line)).then(|| line.to_owned())).collect()
}
