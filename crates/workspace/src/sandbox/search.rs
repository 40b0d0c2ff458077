//! Finding what needs a mount in a tree. Ignore files are not heeded, since a command can write them.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use keelwork_core::{Cancellation, Error, Result};

use super::{sockets, unavailable};
use crate::files::Files;
use crate::files::credentials::{self, Suspicion};
use crate::files::policy::{self, AGENTS, CONFIG_FILE, GIT, SKILL_FOLDERS};
use crate::fs::{Entry, Fault, Kind, WorkspacePath};
use crate::snapshot::store::Stamp;

/// The most folders that are searched.
const MAX_FOLDERS: usize = 500_000;

/// The folders that have been searched, each with its stamp from just before. `None` if the stamp would not show every
/// change that matters.
pub(super) type Listed = HashMap<WorkspacePath, Option<Stamp>>;

/// What a search found.
#[derive(Default)]
pub(super) struct Found {
    /// Repositories, configuration files, skill folders and what `protect` matches.
    pub(super) read_only: Vec<WorkspacePath>,
    /// What `hide` matches, credentials, and the sockets of the host's programs.
    pub(super) hidden: Vec<(WorkspacePath, Kind)>,
    /// The real paths of what hidden links lead to.
    pub(super) behind_links: Vec<PathBuf>,
    /// Git's configuration files that hold a credential, each with its text less that.
    pub(super) git_configs: BTreeMap<WorkspacePath, String>,
    /// The folders that have a `.git`.
    pub(super) working_trees: Vec<WorkspacePath>,
    /// How many entries are hidden, or would be with other content.
    suspects: usize,
}

/// Searches all of `files` but the folder `except`, and those that are unchanged since they were `listed`.
pub(super) fn search(
    files: &Files,
    except: Option<&WorkspacePath>,
    listed: &mut Listed,
    stop: &Cancellation,
) -> Result<Found> {
    let mut found = Found::default();
    let existing = |path: &WorkspacePath| Some((path.clone(), files.fs.kind(path).ok()??));
    for (path, kind) in files.policy.hide.anchored.iter().filter_map(existing) {
        found.hide(files, path, kind);
    }
    found.read_only.extend(files.policy.protect.anchored.iter().filter_map(existing).map(|(path, _)| path));

    let stamp_of = |folder: &WorkspacePath| {
        files.fs.root().join(folder.as_path()).symlink_metadata().ok().map(|it| Stamp::of(&it))
    };
    let changed = listed.extract_if(|folder, stamp| stamp.is_none() || *stamp != stamp_of(folder));
    let mut waiting: Vec<_> = changed.map(|(folder, _)| folder).chain([WorkspacePath::default()]).collect();
    while listed.len() < MAX_FOLDERS {
        let Some(folder) = waiting.pop() else { return Ok(found) };
        if listed.contains_key(&folder) {
            continue;
        }
        if stop.is_cancelled() {
            return Err(Error::new("workspace.cancelled", "the command was cancelled before it started"));
        }
        let is_gone =
            |error: &Error| [Fault::NotFound, Fault::NotFolder, Fault::Link].map(Fault::code).contains(&error.code());
        let stamp = stamp_of(&folder).filter(|stamp| !stamp.is_recent());
        match files.fs.list(&folder) {
            Ok(entries) => {
                let suspects = found.suspects;
                waiting.extend(found.sort(files, folder.clone(), entries).into_iter().filter(|it| Some(it) != except));
                // Writing to a file leaves its folder's stamp as it was.
                listed.insert(folder, stamp.filter(|_| found.suspects == suspects));
            }
            Err(error) if is_gone(&error) => {}
            // A folder that cannot be searched may hold anything, and a command could open it up again.
            Err(_) => found.read_only.push(folder),
        }
    }
    let cause = format_args!("`{}` has over {MAX_FOLDERS} folders to search", files.fs.root().display());
    let remedy =
        "Choose a smaller workspace, with `sandbox.enclosing_repository = false` if it is part of a repository";
    Err(unavailable(cause, remedy))
}

impl Found {
    /// Sorts the entries of `folder`, and returns the folders to search next.
    fn sort(&mut self, files: &Files, folder: WorkspacePath, entries: Vec<Entry>) -> Vec<WorkspacePath> {
        let is_repository = policy::is_git_folder(|name| entries.iter().any(|entry| entry.name == name));
        let has_patterns = files.policy.hide.need_search() || files.policy.protect.need_search();
        let mut below = Vec::new();
        for Entry { name, kind } in entries {
            let is_protected = [GIT, CONFIG_FILE, AGENTS].iter().any(|protected| name.eq_ignore_ascii_case(protected))
                || kind == Kind::Folder
                    && SKILL_FOLDERS.iter().any(|skills| folder.as_path().join(&name).ends_with(skills));
            let suspicion = files.policy.credentials.suspicion(folder.as_path(), &name, false);
            // Nearly every entry ends here, before a path is made for it.
            if kind == Kind::File && !is_protected && !has_patterns && matches!(suspicion, Suspicion::None) {
                continue;
            }
            let path = folder.child(&name);
            let is_hidden = files.hides(&path, kind);
            self.suspects += usize::from(is_hidden || !matches!(suspicion, Suspicion::None));
            if is_hidden {
                if matches!(suspicion, Suspicion::GitConfig) && !files.policy.hides(&path, false) {
                    self.git_configs.insert(path.clone(), credentials::without_git_credentials(&files.start_of(&path)));
                } else {
                    self.hide(files, path, kind);
                }
                continue;
            }
            if name == GIT {
                self.working_trees.push(folder.clone());
            }
            let is_folder = kind == Kind::Folder;
            if (is_folder || kind == Kind::File) && (is_protected || files.policy.protect.matches(&path, is_folder)) {
                self.read_only.push(path.clone());
            }
            if kind == Kind::Special && sockets::is_in_use(&files.fs.root().join(path.as_path())) {
                self.hidden.push((path, kind));
            } else if is_folder && (!is_repository || name == "modules" || name == "worktrees") {
                below.push(path);
            }
        }
        self.read_only.extend(is_repository.then_some(folder));
        below
    }

    /// A mount cannot cover a link, so it covers the target.
    fn hide(&mut self, files: &Files, path: WorkspacePath, kind: Kind) {
        match kind {
            Kind::Link => self.behind_links.extend(files.fs.root().join(path.as_path()).canonicalize()),
            Kind::File | Kind::Folder | Kind::Special => self.hidden.push((path, kind)),
        }
    }
}
