//! Installing the `keelwork` command, and seeing that it works.

use std::{fmt::Write, fs, net::TcpListener, path::Path, process::Command};

use super::{cargo_into, git};
use crate::Result;
use crate::process::{self, root};
use crate::workspace::Package;

/// Installs this commit through a `file://` URL.
pub(super) fn from_git(cli: &Package, target: &Path) -> Result {
    let mut install = cargo_into(target, "install --git");
    install.arg(file_url(root())).args(["--rev", &git::head()?, &cli.name]);
    and_run(install, cli, target)
}

/// Completes and runs `install`, a `cargo install` that names a source, and then runs what it installed.
pub(super) fn and_run(mut install: Command, cli: &Package, target: &Path) -> Result {
    let place = target.join("installed");
    if place.exists() {
        fs::remove_dir_all(&place)?;
    }
    let (home, workspace) = (place.join("home"), place.join("workspace"));
    fs::create_dir_all(&workspace)?;
    process::run(install.args(["--locked", "--debug", "--root"]).arg(&place))?;

    // Were the command to look for a model, it would find none of this machine's.
    let nobody = TcpListener::bind("127.0.0.1:0")?;
    let address = nobody.local_addr()?;
    let keelwork = |words: &str| {
        let mut keelwork = process::command(place.join("bin/keelwork"));
        keelwork.env_clear().env("HOME", &place).env("KEELWORK_HOME", &home).current_dir(&workspace);
        keelwork.env("OLLAMA_HOST", address.to_string()).env("LLAMA_ARG_PORT", address.port().to_string());
        keelwork.env("HF_HUB_OFFLINE", "1").args(words.split(' '));
        keelwork
    };
    let says = |words: &str, expected: &str| -> Result {
        let said = process::read(&mut keelwork(words))?;
        if !said.contains(expected) {
            return Err(format!("the installed `keelwork {words}` did not say `{expected}`, but:\n{said}").into());
        }
        eprintln!("keelwork {words}: ok");
        Ok(())
    };
    says("--version", &format!("keelwork {}", cli.version))?;
    says("completions bash", "_keelwork")?;
    says("check --json", "\"sqlite\"")?;
    // The tests are built with every feature, so only here is there a command without `local`.
    let refusal = keelwork("run hi --model local:maker/tiny").output()?;
    let (status, said) = (refusal.status, String::from_utf8_lossy(&refusal.stderr));
    if status.code() != Some(2) || !said.contains("--features local") {
        return Err(format!("the installed `keelwork` did not say how to get `local`, but ({status}):\n{said}").into());
    }
    // These two make a database, write to it and read it back, and need no model.
    says("tasks add --json --id probe --at 2999-01-01T00:00:00Z Hello", "probe")?;
    says("tasks list --json", "probe")
}

fn file_url(path: &Path) -> String {
    path.as_os_str().as_encoded_bytes().iter().fold("file://".to_owned(), |mut url, byte| {
        if byte.is_ascii_alphanumeric() || b"/-_.~".contains(byte) {
            url.push(char::from(*byte));
        } else {
            _ = write!(url, "%{byte:02X}");
        }
        url
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkout_may_have_any_path() {
        assert_eq!(file_url(Path::new("/my work/#1/é")), "file:///my%20work/%231/%C3%A9");
    }
}
