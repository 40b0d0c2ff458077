//! `cargo xtask simulate`: builds the simulation and runs it.

use std::ffi::OsString;

use crate::{Result, process};

pub(crate) fn run(args: &[OsString]) -> Result {
    let mut build = process::cargo("build --release --package keelwork-simulation");
    let simulation = process::executable(&mut build, "keelwork-simulation")?;
    process::run(process::command(simulation).args(args))
}
