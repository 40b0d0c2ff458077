//! Running cargo and other programs.

use std::process::{Command, ExitStatus, Stdio};
use std::{env, ffi::OsStr, path::Path};

use serde_json::Value;

use crate::Result;

/// The root of the repository.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}

/// A command without the variables that `cargo run` set to describe xtask.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // Some build scripts watch these, and would run again whenever xtask and plain cargo take turns.
    let describes_xtask = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_xtask)) {
        command.env_remove(name);
    }
    command
}

/// Cargo at the root of the repository, with `words` split at spaces as its arguments.
pub(crate) fn cargo(words: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root()).args(words.split_whitespace());
    cargo
}

pub(crate) fn run(command: &mut Command) -> Result {
    let status = command.status();
    succeeded(command, status)
}

/// Runs `command` and gives its standard output.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let (status, text) = output.map_or_else(|error| (Err(error), Vec::new()), |done| (Ok(done.status), done.stdout));
    succeeded(command, status)?;
    Ok(String::from_utf8(text)?)
}

/// Runs `build`, a `cargo build`, and gives the path of the binary called `name`.
pub(crate) fn executable(build: &mut Command, name: &str) -> Result<String> {
    let messages = read(build.arg("--message-format=json-render-diagnostics"))?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let built = messages.filter(|message| message["target"]["name"] == name && message["profile"]["test"] == false);
    let path = built.filter_map(|message| message["executable"].as_str().map(str::to_owned)).next_back();
    Ok(path.ok_or(format!("cargo built no binary called `{name}`"))?)
}

fn succeeded(command: &Command, status: std::io::Result<ExitStatus>) -> Result {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let line = [program].into_iter().chain(command.get_args()).collect::<Vec<_>>().join(OsStr::new(" "));
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`{}` failed with {status}", line.display()).into()),
        Err(error) => Err(format!("cannot run `{}`: {error}; is it installed?", program.display()).into()),
    }
}
