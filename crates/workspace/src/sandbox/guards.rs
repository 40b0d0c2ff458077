//! The mounts that keep a command from the protected and hidden parts of a writable workspace.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc};

use keelwork_core::{Error, Result};
use tempfile::TempDir;

use super::absent::{self, AbsentPaths};
use super::layout::Layer;
use super::placeholder::{PlaceholderKind, Placeholders};
use super::{search::Found, unavailable};
use crate::files::Files;
use crate::files::policy::{AGENTS, GIT};
use crate::fs::{FileSystem, Kind, LocalFileSystem, WorkspacePath};

/// The most mounts of the workspace's own files and folders. Each takes two descriptors, and 1,024 is a common limit.
const MAX_MOUNTS: usize = 400;

/// What makes Git run a program, or look elsewhere for what does. A `commondir` of `.` means what its absence means.
const GIT_CONTROLS: [(&str, PlaceholderKind); 6] = [
    ("hooks", PlaceholderKind::Folder),
    ("config", PlaceholderKind::File("")),
    ("config.worktree", PlaceholderKind::File("")),
    ("commondir", PlaceholderKind::File(".\n")),
    ("modules", PlaceholderKind::Folder),
    ("worktrees", PlaceholderKind::Folder),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Guard {
    /// Writable, but a mount point, so that it cannot be moved away with what it holds.
    Pinned,
    ReadOnly,
    /// A Git configuration, shown without its credentials.
    Cleaned,
    Hidden,
}

/// What the mounts rely on until the command has ended.
pub(super) struct MountSources {
    pub(super) placeholders: Placeholders,
    pub(super) absent: AbsentPaths,
    folders: Vec<TempDir>,
}

impl MountSources {
    /// A folder that lasts as long, for a host whose Keelwork home cannot be written.
    pub(super) fn temporary_folder(&mut self) -> io::Result<PathBuf> {
        let folder = TempDir::with_prefix("keelwork-")?;
        let path = folder.path().to_owned();
        self.folders.push(folder);
        Ok(path)
    }
}

/// The workspace's mounts by path.
pub(super) fn layers(
    fs: &Arc<LocalFileSystem>,
    files: &Files,
    found: &Found,
    writable_git: bool,
) -> Result<(Vec<(WorkspacePath, Layer)>, MountSources)> {
    let mut layers = Vec::new();
    let mut held = MountSources {
        placeholders: Placeholders::default(),
        absent: AbsentPaths::new(fs.clone()),
        folders: Vec::new(),
    };
    let is_empty = absent::is_empty(fs);
    let mut opened = 0;
    let mut above: Option<(WorkspacePath, Guard)> = None;
    for (path, (guard, shape)) in wanted(files, found, writable_git) {
        let enclosing = above.as_ref().filter(|(folder, _)| path.as_path().starts_with(folder.as_path()));
        let enclosing = enclosing.map(|(_, guard)| *guard);
        if enclosing >= Some(guard) {
            continue;
        }
        // The host may create its home at any moment, and a command must not see into it then.
        let leads_to_home = files.policy.homes.iter().any(|home| home.as_path().starts_with(path.as_path()));
        let stays_vacant = is_empty && !leads_to_home && matches!(shape, PlaceholderKind::Folder) && !is_in_git(&path);
        let kind = match enclosing {
            None if stays_vacant && fs.kind(&path) == Ok(None) => {
                if guard == Guard::ReadOnly {
                    held.absent.paths.push(path);
                }
                continue;
            }
            None => held.placeholders.ensure(fs, &path, shape),
            Some(_) => fs.kind(&path),
        };
        let Some(kind) = kind.map_err(|error| cannot_guard(&path, &error))? else { continue };
        let layer = match (guard, kind) {
            (_, Kind::Link) if enclosing.is_some() => continue,
            (_, Kind::Link) => {
                let cause = format_args!("`{path}` is protected but is a link, which a command could replace");
                return Err(unavailable(cause, "Replace the link with the real file or folder"));
            }
            (Guard::Hidden, Kind::Folder) => Layer::HiddenFolder,
            (Guard::Hidden, _) => Layer::HiddenFile,
            (Guard::Cleaned, _) => Layer::read_only(found.git_configs.get(&path).map_or("", String::as_str)),
            (Guard::Pinned | Guard::ReadOnly, _) => {
                opened += 1;
                let handle = fs.pin(&path).map_err(|error| cannot_guard(&path, &error))?;
                Layer::Opened { handle, writable: guard == Guard::Pinned }
            }
        };
        if guard != Guard::Pinned && enclosing.is_none() {
            above = Some((path.clone(), guard));
        }
        if opened > MAX_MOUNTS {
            let cause = format_args!(
                "the workspace needs over {MAX_MOUNTS} mounts for its nested repositories and guarded files"
            );
            return Err(unavailable(
                cause,
                "Choose a smaller workspace, or list whole folders under `protect` instead of single files",
            ));
        }
        layers.push((path, layer));
    }
    Ok((layers, held))
}

fn is_in_git(path: &WorkspacePath) -> bool {
    path.as_path().parent().is_some_and(|folder| folder.starts_with(GIT))
}

fn cannot_guard(path: &WorkspacePath, error: &Error) -> Error {
    unavailable(format_args!("`{path}` cannot be protected: {}", error.message()), "Correct that")
}

/// Every path to guard, with what stands in for it if it is missing.
fn wanted(files: &Files, found: &Found, writable_git: bool) -> BTreeMap<WorkspacePath, (Guard, PlaceholderKind)> {
    let root = WorkspacePath::default();
    let git = root.child(GIT);
    let git_is_open = writable_git && files.fs.kind(&git.child("config")) == Ok(Some(Kind::File));
    let mut read_only = [found.read_only.clone(), files.guarded_targets(), files.policy.protected.clone()].concat();
    // All of it, since the skills folder in it may be a link.
    read_only.push(root.child(AGENTS));
    read_only.retain(|path| !git_is_open || *path != git);

    let controls = GIT_CONTROLS.iter().filter(|_| git_is_open).map(|(name, shape)| (git.child(name), *shape));
    let read_only = read_only.into_iter().map(|path| (path, PlaceholderKind::Folder)).chain(controls);
    let hidden = files
        .policy
        .hidden
        .iter()
        .chain(found.hidden.iter().map(|(path, _)| path))
        .map(|path| (path.clone(), (Guard::Hidden, PlaceholderKind::Folder)));
    let mut wanted: BTreeMap<_, _> = read_only.map(|(path, shape)| (path, (Guard::ReadOnly, shape))).collect();
    wanted.extend(found.git_configs.keys().map(|path| (path.clone(), (Guard::Cleaned, PlaceholderKind::File("")))));
    wanted.extend(hidden);
    for folder in wanted.keys().flat_map(WorkspacePath::folders).collect::<Vec<_>>() {
        wanted.entry(folder).or_insert((Guard::Pinned, PlaceholderKind::Folder));
    }
    wanted
}
