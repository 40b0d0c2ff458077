//! `cargo xtask soak`: builds the command and the soak, and runs the soak.

use std::ffi::OsString;

use crate::{Result, process};

pub(crate) fn run(args: &[OsString]) -> Result {
    // The short form follows the tests. Asking for the same packages and features reuses all that they built.
    let is_short = args.iter().any(|arg| arg == "--short");
    let build = if is_short {
        "build --workspace --all-features --bins --tests"
    } else {
        "build --package keelwork-soak --package keelwork-cli"
    };
    let mut soak = process::command(process::executable(&mut process::cargo(build), "keelwork-soak")?);
    if !args.iter().any(|arg| arg == "--command") {
        soak.arg("--command").arg(process::executable(&mut process::cargo(build), "keelwork")?);
    }
    process::run(soak.args(args))
}
