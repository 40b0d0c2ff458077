//! The command that starts a child, and its environment.

use std::ffi::OsString;
use std::{collections::BTreeMap, env, fmt, io, path::PathBuf, process::Stdio, time::Duration};

use tokio::process::Command;

use crate::Folders;

/// What a program needs to run, and nothing that says who the user is.
const ALLOWED: [&str; 10] =
    ["PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "SystemRoot", "TEMP", "TMP"];

/// How each child is started.
///
/// Of the host's variables, a child gets `PATH`, `LANG`, `LC_ALL`, `TZ`, `TMPDIR`, `SSL_CERT_FILE`, `SSL_CERT_DIR`,
/// `SystemRoot`, `TEMP` and `TMP`. Its `HOME` and `USERPROFILE` are [`Folders::user`]. It logs to the host's stderr.
#[derive(Clone)]
#[must_use]
pub struct Launch {
    pub(crate) program: PathBuf,
    pub(crate) accounts: PathBuf,
    pub(crate) start_timeout: Duration,
    pub(crate) stop_timeout: Duration,
    arguments: Vec<OsString>,
    variables: BTreeMap<OsString, OsString>,
}

impl Launch {
    /// Runs the `keelwork` command at `program`, and keeps every account's folders under `accounts`.
    pub fn new(program: impl Into<PathBuf>, accounts: impl Into<PathBuf>) -> Self {
        let launch = Self {
            program: program.into(),
            accounts: accounts.into(),
            start_timeout: Duration::from_secs(60),
            stop_timeout: Duration::from_secs(30),
            arguments: Vec::new(),
            variables: BTreeMap::new(),
        };
        ALLOWED.into_iter().fold(launch, |launch, name| launch.pass_env(name))
    }

    /// Adds flags of `keelwork serve`, such as `--model`. A relative path starts at the account's workspace.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Gives every account's child the value that the host's variable `name` has now, if it has one.
    pub fn pass_env(self, name: impl Into<OsString>) -> Self {
        let name = name.into();
        match env::var_os(&name) {
            Some(value) => self.env(name, value),
            None => self,
        }
    }

    /// Sets a variable for every account's child. One account's own key belongs in its home.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Sets how long a child has to become ready. The default is 60 seconds.
    pub fn start_timeout(self, start_timeout: Duration) -> Self {
        Self { start_timeout, ..self }
    }

    /// Sets how long a child has to drain before it is killed. The default is 30 seconds. Keep it above the server's
    /// `drain_seconds`.
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self { stop_timeout, ..self }
    }

    pub(crate) fn command(&self, folders: &Folders) -> io::Result<Command> {
        // A bare name is looked for in `PATH`. Any other must not be taken to start at the child's folder.
        let is_bare = self.program.components().count() == 1;
        let program = if is_bare { self.program.clone() } else { std::path::absolute(&self.program)? };
        let mut command = Command::new(program);
        command.args(["serve", "--managed", "--json", "--home"]).arg(&folders.home).args(&self.arguments);
        command.env_clear().env("HOME", &folders.user).env("USERPROFILE", &folders.user).envs(&self.variables);
        command.current_dir(&folders.workspace).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(command)
    }
}

impl fmt::Debug for Launch {
    // The variables' values may be keys.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("program", &self.program)
            .field("accounts", &self.accounts)
            .field("variables", &self.variables.keys())
            .finish_non_exhaustive()
    }
}
