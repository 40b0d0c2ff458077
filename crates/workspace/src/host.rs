//! The host's environment, and the places that it and the options name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fmt, sync::Arc};

use keelwork_core::Secret;
use keelwork_support::secrets;

use crate::WorkspaceOptions;
use crate::files::patterns::is_glob;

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

    /// The secrets among the variables that `pass_env` names. A command needs them, and the model does not.
    pub(crate) fn secrets(&self, pass_env: &[String]) -> Vec<Secret> {
        let mut found = Vec::new();
        for (name, value) in self.variables().filter_map(|(name, value)| name.to_str().zip(value.to_str())) {
            let mut prefixes = pass_env.iter().filter_map(|entry| entry.strip_suffix('*'));
            if pass_env.iter().any(|entry| entry == name) {
                found.extend(secrets::presume(name, value));
            } else if prefixes.any(|prefix| name.starts_with(prefix)) {
                found.extend(secrets::guess(name, value));
            }
        }
        found
    }

    /// `options` with an absolute root and home, so that they do not move with the process's current folder.
    pub(crate) fn resolve_paths(&self, mut options: WorkspaceOptions) -> WorkspaceOptions {
        let home = options.home.or_else(|| self.get("KEELWORK_HOME").map(PathBuf::from));
        options.home = home.map(|home| absolute(self.expand(&home)));
        options.root = absolute(self.expand(&options.root));
        options
    }

    /// The user's home folder.
    pub(crate) fn user_home(&self) -> Option<PathBuf> {
        let variable = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
        self.get(variable).map(PathBuf::from).or_else(std::env::home_dir).filter(|home| home.is_absolute())
    }

    /// `path` with a leading `~` replaced.
    pub(crate) fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").ok().zip(self.user_home()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
    }

    /// The Keelwork home in use, given resolved `options`. `None` if the user has no home folder to hold one.
    pub(crate) fn keelwork_home(&self, options: &WorkspaceOptions) -> Option<PathBuf> {
        options.home.clone().or_else(|| Some(self.user_home()?.join(".keelwork")))
    }

    /// The Keelwork homes. The default ones count even when another is in use, since they may hold credentials too.
    pub(crate) fn homes(&self, options: &WorkspaceOptions) -> Vec<PathBuf> {
        let homes = [options.home.clone(), self.get("KEELWORK_HOME").map(PathBuf::from), Some("~/.keelwork".into())];
        homes.into_iter().flatten().map(|home| absolute(self.expand(&home))).collect()
    }

    /// The absolute paths that nothing may read.
    pub(crate) fn hidden(&self, options: &WorkspaceOptions, root: &Path) -> Vec<PathBuf> {
        [self.homes(options), self.paths(&options.hide, root)].concat()
    }

    /// Those of `entries` that name one path, made absolute. A name such as `[id]` is no wildcard if it exists.
    pub(crate) fn paths(&self, entries: &[PathBuf], root: &Path) -> Vec<PathBuf> {
        let paths = entries.iter().map(|entry| (entry, root.join(self.expand(entry))));
        paths.filter(|(entry, path)| !is_glob(entry) || path.exists()).map(|(_, path)| path).collect()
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
