//! The mounts that keep a command from the protected and hidden parts of a writable workspace.

use std::collections::BTreeMap;

use keelwork_core::{Cancellation, Error, Result};
use rustix::fs::OFlags;

use super::layout::Layer;
use super::placeholder::{Placeholders, Shape};
use super::unavailable;
use crate::files::Files;
use crate::files::policy::{self, AGENTS, CONFIG, GIT};
use crate::fs::{Fault, FileSystem, Kind, LocalFileSystem, WorkspacePath};

/// The most folders that are searched for nested repositories.
const MAX_FOLDERS: usize = 500_000;
/// The most mounts in the workspace. Each takes two descriptors, and 1,024 is a common limit.
const MAX_MOUNTS: usize = 400;

/// What makes Git run a program, or look elsewhere for what does. A `commondir` of `.` means what its absence means.
const GIT_CONTROLS: [(&str, Shape); 6] = [
    ("hooks", Shape::Folder),
    ("config", Shape::File("")),
    ("config.worktree", Shape::File("")),
    ("commondir", Shape::File(".\n")),
    ("modules", Shape::Folder),
    ("worktrees", Shape::Folder),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Guard {
    /// Writable, but a mount point, so that it cannot be moved away with what it holds.
    Pinned,
    ReadOnly,
    Hidden,
}

/// The workspace's mounts by path, and the placeholders that were needed for them.
pub(super) fn layers(
    fs: &LocalFileSystem,
    files: &Files,
    writable_git: bool,
    stop: &Cancellation,
) -> Result<(Vec<(WorkspacePath, Layer)>, Placeholders)> {
    let (mut layers, mut placeholders) = (Vec::new(), Placeholders::default());
    let mut above: Option<(WorkspacePath, Guard)> = None;
    for (path, (guard, shape)) in wanted(files, writable_git, stop)? {
        let enclosing = above.as_ref().filter(|(folder, _)| path.as_path().starts_with(folder.as_path()));
        let enclosing = enclosing.map(|(_, guard)| *guard);
        if enclosing >= Some(guard) {
            continue;
        }
        let found = match enclosing {
            None => placeholders.ensure(fs, &path, shape),
            Some(_) => fs.kind(&path),
        };
        let Some(kind) = found.map_err(|error| cannot_guard(&path, &error))? else { continue };
        let layer = match (guard, kind) {
            (_, Kind::Link) if enclosing.is_some() => continue,
            (_, Kind::Link) => {
                let cause = format_args!("`{path}` is protected but is a link, which a command could replace");
                return Err(unavailable(cause, "Put the file or folder itself there"));
            }
            (Guard::Hidden, Kind::Folder) => Layer::HiddenFolder,
            (Guard::Hidden, _) => Layer::HiddenFile,
            _ => {
                let handle = fs.handle(&path, OFlags::PATH).map_err(|error| cannot_guard(&path, &error))?;
                Layer::Opened { handle, writable: guard == Guard::Pinned }
            }
        };
        if guard != Guard::Pinned && enclosing.is_none() {
            above = Some((path.clone(), guard));
        }
        if layers.len() == MAX_MOUNTS {
            let cause = format_args!("the workspace needs over {MAX_MOUNTS} mounts for its nested repositories");
            return Err(unavailable(cause, "Choose a smaller workspace"));
        }
        layers.push((path, layer));
    }
    Ok((layers, placeholders))
}

fn cannot_guard(path: &WorkspacePath, error: &Error) -> Error {
    unavailable(format_args!("`{path}` cannot be protected: {}", error.message()), "Correct that")
}

/// Every path to guard, with what stands in for it if it is missing.
fn wanted(files: &Files, writable_git: bool, stop: &Cancellation) -> Result<BTreeMap<WorkspacePath, (Guard, Shape)>> {
    let root = WorkspacePath::default();
    let git = root.child(GIT);
    let git_is_open = writable_git && files.fs.kind(&git.child("config")) == Ok(Some(Kind::File));
    let mut read_only = [search(files, stop)?, files.guarded_targets(), files.policy.protected.clone()].concat();
    // All of it, since the skills folder in it may be a link.
    read_only.push(root.child(AGENTS));
    read_only.retain(|path| !git_is_open || *path != git);

    let controls = GIT_CONTROLS.iter().filter(|_| git_is_open).map(|(name, shape)| (git.child(name), *shape));
    let read_only = read_only.into_iter().map(|path| (path, Shape::Folder)).chain(controls);
    let hidden = files.policy.hidden.iter().map(|path| (path.clone(), (Guard::Hidden, Shape::Folder)));
    let mut wanted: BTreeMap<_, _> = read_only.map(|(path, shape)| (path, (Guard::ReadOnly, shape))).collect();
    wanted.extend(hidden);
    for folder in wanted.keys().flat_map(WorkspacePath::folders).collect::<Vec<_>>() {
        wanted.entry(folder).or_insert((Guard::Pinned, Shape::Folder));
    }
    Ok(wanted)
}

/// The repositories, configuration files and skill folders at any depth. Ignore files are not heeded, since a command
/// can write them.
fn search(files: &Files, stop: &Cancellation) -> Result<Vec<WorkspacePath>> {
    let (mut found, mut waiting) = (Vec::new(), vec![WorkspacePath::default()]);
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = waiting.pop() else { return Ok(found) };
        if stop.is_cancelled() {
            return Err(Error::new("workspace.cancelled", "the command was cancelled before it started"));
        }
        let entries = match files.fs.list(&folder) {
            Ok(entries) if !policy::is_git_folder(|name| entries.iter().any(|entry| entry.name == name)) => entries,
            Err(error) if [Fault::NotFound, Fault::NotFolder, Fault::Link].map(Fault::code).contains(&error.code()) => {
                continue;
            }
            // A folder that cannot be searched may hold anything, and a command could open it up again.
            _ => {
                found.push(folder);
                continue;
            }
        };
        for entry in entries {
            let protected = [GIT, CONFIG, AGENTS].iter().any(|name| entry.name.eq_ignore_ascii_case(name));
            let list = match entry.kind {
                Kind::Folder | Kind::File if protected => &mut found,
                Kind::Folder => &mut waiting,
                _ => continue,
            };
            list.extend(Some(folder.child(entry.name)).filter(|path| !files.policy.hides(path)));
        }
    }
    let cause = format_args!("the workspace has over {MAX_FOLDERS} folders to search for repositories");
    Err(unavailable(cause, "Choose a smaller workspace"))
}
