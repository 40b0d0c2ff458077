//! What a command is given of the host's environment, and where programs are found.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::{os::unix::fs::PermissionsExt, path::Path, path::PathBuf};

use keelwork_core::{Error, Result};

use crate::host::Environment;

/// Names of places and of the locale. Proxy settings are left out, since they can hold passwords.
const ALLOWED: &str = "PATH HOME USER LOGNAME TMPDIR TZ LANG LANGUAGE LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES \
    LC_NUMERIC LC_TIME CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT GOPATH JAVA_HOME NVM_DIR PYENV_ROOT \
    PYENV_VERSION VIRTUAL_ENV CONDA_PREFIX UV_PYTHON_INSTALL_DIR UV_TOOL_DIR PIPX_HOME VOLTA_HOME RBENV_ROOT \
    RBENV_VERSION ASDF_DATA_DIR MISE_DATA_DIR SDKMAN_DIR";

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Nobody is there to page, to type a password or to see colours.
const UNATTENDED: [(&str, &str); 5] =
    [("TERM", "dumb"), ("NO_COLOR", "1"), ("PAGER", "cat"), ("GIT_TERMINAL_PROMPT", "0"), ("PATH", DEFAULT_PATH)];

/// The variables for a command: the allowed ones of `host`, and those named in `also`.
pub(crate) fn allowed(host: &Environment, also: &[String]) -> BTreeMap<OsString, OsString> {
    let passes = |name: &OsStr| {
        let mut patterns = ALLOWED.split(' ').chain(also.iter().map(String::as_str));
        patterns.any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.as_encoded_bytes().starts_with(prefix.as_bytes()),
            None => name == pattern,
        })
    };
    let passed = host.variables().filter(|(name, _)| passes(name)).map(|(name, value)| (name.into(), value.into()));
    UNATTENDED.into_iter().map(|(name, value)| (name.into(), value.into())).chain(passed).collect()
}

/// The absolute folders of the host's `PATH`.
pub(crate) fn search_path(host: &Environment) -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(host.get("PATH").unwrap_or(DEFAULT_PATH.as_ref())).filter(|folder| folder.is_absolute())
}

/// The real path of the first program called `name` in `folders` that is `trusted`.
pub(crate) fn program(
    name: &str,
    folders: impl Iterator<Item = PathBuf>,
    trusted: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    folders.map(|folder| folder.join(name)).filter(runs).find(|path| trusted(path))?.canonicalize().ok()
}

/// The Bash to run: the system's, or else the first on the `PATH` that is `trusted`.
pub(crate) fn bash(host: &Environment, trusted: impl Fn(&Path) -> bool) -> Result<PathBuf> {
    program("bash", [PathBuf::from("/bin")].into_iter().chain(search_path(host)), trusted)
        .ok_or_else(|| Error::new("shell.unavailable", "there is no `bash` outside the workspace; install it"))
}
