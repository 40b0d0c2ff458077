//! From a path as a model wrote it to one that may be read or written.

pub(crate) mod credentials;
pub(crate) mod ignoring;
mod nearest;
pub(crate) mod paths;
pub(crate) mod patterns;
pub(crate) mod policy;
pub(crate) mod repository;
pub(crate) mod walk;

use std::path::{Component, Path, PathBuf};
use std::{io::Read, sync::Arc};

use credentials::Suspicion;
use keelwork_core::{Error, Result};
use parking_lot::Mutex;
use policy::Policy;

use crate::fs::{Fault, FileSystem, Kind, WorkspacePath};

/// The most links followed for one path, as on Linux.
const MAX_LINKS: usize = 40;
/// The longest path that a model may give.
const MAX_PATH_BYTES: usize = 4096;

/// A file system with the rules for using it.
pub(crate) struct Files {
    pub(crate) fs: Arc<dyn FileSystem>,
    pub(crate) policy: Policy,
    /// Held from the last look at a file to its replacement, so that one session cannot overwrite another's change.
    pub(crate) writing: Mutex<()>,
}

/// Where a path leads.
pub(crate) struct Resolved {
    /// The path with no link in it.
    pub(crate) path: WorkspacePath,
    /// The links that were followed on the way.
    pub(crate) links: Vec<WorkspacePath>,
}

impl Files {
    pub(crate) fn new(fs: Arc<dyn FileSystem>, policy: Policy) -> Self {
        Self { fs, policy, writing: Mutex::new(()) }
    }

    /// Whether `path` may be neither read nor written. The folders above it are the caller's to ask about.
    pub(crate) fn hides(&self, path: &WorkspacePath, kind: Kind) -> bool {
        self.policy.hides(path, kind == Kind::Folder) || self.holds_credentials(path, kind)
    }

    /// Whether `path` is a well-known place of credentials that the host has not chosen to show.
    pub(crate) fn holds_credentials(&self, path: &WorkspacePath, kind: Kind) -> bool {
        let (Some(folder), Some(name)) = (path.as_path().parent(), path.as_path().file_name()) else { return false };
        let is_folder = kind == Kind::Folder;
        let known = &self.policy.credentials;
        let holds = match known.suspicion(folder, name, is_folder) {
            // A link may stand for a folder.
            Suspicion::None => kind == Kind::Link && matches!(known.suspicion(folder, name, true), Suspicion::Certain),
            Suspicion::Certain => true,
            Suspicion::IfItHas(words) => credentials::has_any(&self.start_of(path), words),
            Suspicion::GitConfig => {
                let config = self.start_of(path);
                credentials::without_git_credentials(&config) != config
            }
        };
        holds && !self.policy.show.covers(path, is_folder)
    }

    /// As much of a file as is searched for credentials. It is empty if the file cannot be read.
    pub(crate) fn start_of(&self, path: &WorkspacePath) -> String {
        let mut start = Vec::new();
        if let Ok(file) = self.fs.open(path) {
            let _ = file.take(credentials::SEARCHED_BYTES as u64).read_to_end(&mut start);
        }
        crate::text::shown(&start)
    }

    /// The error for a `path` that does not exist, with the name that was likely meant.
    pub(crate) fn not_found(&self, path: &WorkspacePath) -> Error {
        match nearest::to(self, path) {
            Some(near) => {
                Error::new(Fault::NotFound.code(), format!("`{path}` does not exist; did you mean `{near}`?"))
            }
            None => Fault::NotFound.at(path),
        }
    }

    /// What `given` names, which must exist and be readable. It is never a link.
    pub(crate) fn existing(&self, given: &str) -> Result<(WorkspacePath, Kind)> {
        let Resolved { path, .. } = self.resolve(given.as_ref())?;
        match self.fs.kind(&path)?.ok_or_else(|| self.not_found(&path))? {
            Kind::Folder => Ok((path, Kind::Folder)),
            other => Fault::unless_file(other, &path).map(|()| (path, other)),
        }
    }

    /// What `given` names, which need not exist, if it may be written.
    pub(crate) fn writable(&self, given: &str) -> Result<WorkspacePath> {
        let Resolved { path, links } = self.resolve(given.as_ref())?;
        if given.ends_with(std::path::is_separator) {
            return Err(Fault::IsFolder.at(&path));
        }
        let guarded = self.guarded_targets();
        let is_protected = |path| policy::has_protected_name(path) || self.policy.protect.covers(path, false);
        let protected = links.iter().chain([&path]).any(is_protected)
            || guarded.iter().any(|guarded| paths::is_within(&path, guarded))
            || path.folders().iter().any(|folder| self.would_be_git_folder(folder, &path));
        if protected {
            let message = format!("`{path}` is protected and cannot be written; ask the user to change it");
            return Err(Error::new("workspace.protected", message));
        }
        Ok(path)
    }

    /// Where the protected paths really are, since any of them, and each skill, may be a link.
    pub(crate) fn guarded_targets(&self) -> Vec<WorkspacePath> {
        let target = |path: &WorkspacePath| self.resolve(path.as_path()).ok().map(|resolved| resolved.path);
        let skills = target(&WorkspacePath::default().child(policy::SKILLS));
        let linked_skills = skills.iter().flat_map(|skills| {
            let entries = self.fs.list(skills).unwrap_or_default().into_iter();
            entries.filter(|entry| entry.kind == Kind::Link).map(|entry| skills.child(entry.name))
        });
        self.policy.protected.iter().cloned().chain(linked_skills).filter_map(|path| target(&path)).collect()
    }

    /// Whether Git would take `folder` for a repository once `written` exists.
    fn would_be_git_folder(&self, folder: &WorkspacePath, written: &WorkspacePath) -> bool {
        policy::is_git_folder(|name| {
            let part = folder.child(name);
            paths::is_within(written, &part) || matches!(self.fs.kind(&part), Ok(Some(_)))
        })
    }

    /// Follows `given` as the kernel would, but looks at nothing outside the workspace or in a hidden place.
    ///
    /// The answer can be stale at once. That is safe: a backend follows no link, so it acts on the path that was
    /// judged or fails.
    pub(crate) fn resolve(&self, given: &Path) -> Result<Resolved> {
        let refuse = |code, cause: &str| Error::new(code, format!("{given:?} {cause}"));
        if given.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::new("fs.invalid_path", format!("the path is over {MAX_PATH_BYTES} bytes; shorten it")));
        }
        let root = self.fs.root();
        let mut here = root.to_owned();
        let mut rest = given.to_owned();
        let mut links = Vec::new();
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { break };
            let mut after: PathBuf = parts.collect();
            match part {
                Component::ParentDir => drop(here.pop()),
                Component::CurDir => {}
                _ => here.push(part),
            }
            if self.policy.alias.as_ref() == Some(&here) {
                here = root.to_owned();
            }
            if let Ok(inside) = here.strip_prefix(root) {
                let path = WorkspacePath::new(inside)?;
                let kind = self.fs.kind(&path)?;
                let is_on_the_way = after.components().next().is_some();
                let judged_as = kind.unwrap_or(if is_on_the_way { Kind::Folder } else { Kind::File });
                if self.policy.hides(&path, judged_as != Kind::File) {
                    return Err(refuse("workspace.hidden", "is private to the host and cannot be read or written"));
                }
                if self.holds_credentials(&path, judged_as) {
                    let cause = "is hidden, because such files hold credentials. To let you use it, the user can \
                        list it under `show` in the `[workspace]` options";
                    return Err(refuse("workspace.hidden", cause));
                }
                if kind == Some(Kind::Link) {
                    if links.len() == MAX_LINKS {
                        return Err(refuse("fs.link", "leads through too many links; check whether they form a loop"));
                    }
                    after = self.fs.read_link(&path)?.join(after);
                    here.pop();
                    links.push(path);
                }
            }
            rest = after;
        }
        let outside = |_| refuse("workspace.outside", "is outside the workspace; use a relative path, such as \".\"");
        Ok(Resolved { path: WorkspacePath::new(here.strip_prefix(root).map_err(outside)?)?, links })
    }
}
