//! The project's own commands, run as `cargo xtask COMMAND`.

mod bench;
mod check;
mod layers;
mod npm;
mod process;
mod soak;
mod test;

use std::{env, ffi::OsString, process::ExitCode};

use xtask::Result;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  test [ARGS]    Run every test, with all features. ARGS go to the test runner, such as a name to filter by.
  check          Check the crate layers, formatting, clippy and rustdoc.
  soak [ARGS]    Run three servers on one PostgreSQL while breaking them. `cargo xtask soak --help` lists ARGS.
  bench [ARGS]   Measure Keelwork beside its peers. `cargo xtask bench --help` lists ARGS.
  bench build    Time a clean release build of the smallest agent, beside rig's.
  bench postgres Measure turns a second on PostgreSQL, with one worker and with two.
  bench syncs    See with strace that each dispatch is synced before its tool runs.";

fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    let outcome = match args.split_first().map(|(command, rest)| (command.to_str(), rest)) {
        Some((Some("test"), rest)) => test::run(rest),
        Some((Some("check"), [])) => check::run(),
        Some((Some("soak"), rest)) => soak::run(rest),
        Some((Some("bench"), rest)) => bench::run(rest),
        Some((Some("help" | "--help" | "-h"), [])) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
