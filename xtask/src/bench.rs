//! `cargo xtask bench`: builds Keelwork's driver and hands it to the benchmark's runner.

use std::{ffi::OsString, fs};

use crate::{Result, process};

/// What the peers are built with.
const STOCK_PROFILE: [&str; 4] = ["opt-level=3", "lto=false", "codegen-units=16", "panic='unwind'"];

pub(crate) fn run(args: &[OsString]) -> Result {
    // The runner keeps the caller's directory, so that relative paths in `args` mean what they seem to.
    let mut runner = process::command("python3");
    runner.arg(process::root().join("xtask/bench/run"));
    if !args.iter().any(|arg| arg == "--help" || arg == "-h") {
        runner.arg("--driver").arg(format!("keelwork={}", build_driver()?));
    }
    process::run(runner.args(args))
}

/// Gives the path of the executable.
fn build_driver() -> Result<String> {
    // The one package alone, so that it gets no other package's features.
    let mut build = process::cargo("build --release --package keelwork-bench");
    if fs::read_to_string(process::root().join("Cargo.toml"))?.contains("[profile.release") {
        build.args(STOCK_PROFILE.map(|setting| format!("--config=profile.release.{setting}")));
    }
    process::executable(&mut build, "keelwork-bench")
}
