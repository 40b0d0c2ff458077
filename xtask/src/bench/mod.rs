//! `cargo xtask bench`: builds Keelwork's driver and hands it to the benchmark's runner.

mod build;
mod engines;
mod postgres;
mod server;
mod syncs;

use std::{ffi::OsString, fs, process::Command};

use crate::{Result, process};

/// What the peers are built with.
const STOCK_PROFILE: [&str; 4] = ["opt-level=3", "lto=false", "codegen-units=16", "panic='unwind'"];

pub(crate) fn run(args: &[OsString]) -> Result {
    match args {
        [only] if only == "build" => return build::run(),
        [first, rest @ ..] if first == "crashes" => return engines::crashes(rest),
        [first, rest @ ..] if first == "engines" => return engines::cost(rest),
        [first, rest @ ..] if first == "features" => return features(rest),
        [only] if only == "postgres" => return postgres::run(),
        [only] if only == "served" => return served(),
        [only] if only == "waiting" => return waiting(),
        [only] if only == "syncs" => return syncs::run(),
        _ => {}
    }
    // The runner keeps the caller's directory, so that relative paths in `args` mean what they seem to.
    let mut runner = process::command("python3");
    runner.arg(process::root().join("xtask/bench/run"));
    if !args.iter().any(|arg| arg == "--help" || arg == "-h") {
        runner.arg("--driver").arg(format!("keelwork={}", driver()?));
    }
    process::run(runner.args(args))
}

/// One build makes both programs, so that they share their dependencies.
fn features(args: &[OsString]) -> Result {
    let builds_command = !args.iter().any(|arg| arg == "--keelwork" || arg == "--help" || arg == "-h");
    let executable = |name| {
        let mut build = release_build("keelwork-timing")?;
        if builds_command {
            build.args(["--package", "keelwork-cli"]);
        }
        process::executable(&mut build, name)
    };
    let mut timing = process::command(executable("keelwork-timing")?);
    if builds_command {
        timing.arg("--keelwork").arg(executable("keelwork")?);
    }
    process::run(timing.args(args))
}

/// A usual size, and ten times it.
fn served() -> Result {
    let (program, model) = (example("served")?, server::ModelServer::start()?);
    let run = |sessions| {
        process::run(process::command(&program).args([model.url.as_str(), sessions]).current_dir(process::root()))
    };
    ["200", "2000"].into_iter().try_for_each(run)
}

fn waiting() -> Result {
    let program = example("waiting")?;
    ["1000", "100000"].into_iter().try_for_each(|sessions| process::run(process::command(&program).arg(sessions)))
}

fn example(name: &str) -> Result<String> {
    process::executable(release_build("keelwork-bench")?.args(["--example", name]), name)
}

/// Builds Keelwork's driver, and gives its path.
fn driver() -> Result<String> {
    process::executable(&mut release_build("keelwork-bench")?, "keelwork-bench")
}

/// Builds the one package alone, so that it gets no other package's features.
fn release_build(package: &str) -> Result<Command> {
    let mut build = process::cargo("build --release --locked --package");
    build.arg(package);
    if fs::read_to_string(process::root().join("Cargo.toml"))?.contains("[profile.release") {
        build.args(STOCK_PROFILE.map(|setting| format!("--config=profile.release.{setting}")));
    }
    Ok(build)
}
