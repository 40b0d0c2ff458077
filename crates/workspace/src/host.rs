//! The host's environment, and the places that it and the options name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fmt, sync::Arc};

use keelwork_core::Result;

use crate::WorkspaceOptions;
use crate::files::policy::Policy;

/// The host's environment variables. They may hold secrets, so they are never printed.
#[derive(Clone)]
pub(crate) struct Environment(Arc<BTreeMap<OsString, OsString>>);

impl Environment {
    pub(crate) fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self(Arc::new(variables.into_iter().collect()))
    }

    /// A variable that is set and not empty.
    pub(crate) fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// `options` with an absolute root and home, so that they do not move with the process's current folder.
    pub(crate) fn settle(&self, mut options: WorkspaceOptions) -> WorkspaceOptions {
        let home = options.home.or_else(|| self.get("KEELWORK_HOME").map(PathBuf::from));
        options.home = home.map(|home| absolute(self.expand(&home)));
        options.root = absolute(self.expand(&options.root));
        options
    }

    /// The user's home folder.
    pub(crate) fn user_home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir).filter(|home| home.is_absolute())
    }

    /// `path` with a leading `~` replaced.
    pub(crate) fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").ok().zip(self.user_home()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
    }

    /// The absolute paths that nothing may read. The default homes are among them even when another is in use, since
    /// they may hold credentials all the same.
    pub(crate) fn hidden(&self, options: &WorkspaceOptions, root: &Path) -> Vec<PathBuf> {
        let homes = [options.home.clone(), self.get("KEELWORK_HOME").map(PathBuf::from), Some("~/.keelwork".into())];
        let homes = homes.into_iter().flatten().map(|home| absolute(self.expand(&home)));
        homes.chain(options.hide.iter().map(|path| root.join(self.expand(path)))).collect()
    }

    /// The rules for the workspace whose real path is `root`.
    pub(crate) fn policy(&self, options: &WorkspaceOptions, root: &Path) -> Result<Policy> {
        let protected: Vec<_> = options.protect.iter().map(|path| root.join(self.expand(path))).collect();
        Policy::new(root, options.root.clone(), &self.hidden(options, root), &protected)
    }
}

fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(Path::new(".").join(&path)).unwrap_or(path)
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
