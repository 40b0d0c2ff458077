//! `cargo xtask soak`: builds the soak and runs it.

use std::ffi::OsString;

use crate::{Result, process};

pub(crate) fn run(args: &[OsString]) -> Result {
    // The short form follows the tests. Asking for the same packages and features reuses all that they built.
    let is_short = args.iter().any(|arg| arg == "--short");
    let build =
        if is_short { "build --workspace --all-features --bins --tests" } else { "build --package keelwork-soak" };
    let soak = process::executable(&mut process::cargo(build), "keelwork-soak")?;
    process::run(process::command(soak).args(args))
}
