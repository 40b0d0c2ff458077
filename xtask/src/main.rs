//! The project's own commands, run as `cargo xtask COMMAND`.

mod bench;
mod check;
mod generate;
mod layers;
mod mcp_suite;
mod models;
mod npm;
mod process;
mod release;
mod simulate;
mod soak;
mod test;
mod workspace;

use std::{env, ffi::OsString, process::ExitCode};

use xtask::Result;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  test [ARGS]    Run every test, with all features. ARGS go to the test runner, such as a name to filter by.
  check          Check the crate layers, formatting, clippy, rustdoc and the reference pages.
  docs [--check] Generate the reference pages in docs/reference, or only see that they match the code.
  fixture FILE   Write a store with every kind of event, for later versions to open: NAME.db, or NAME.sql for PostgreSQL.
  models         Write the built-in table of models from the newest data. It needs pip, npm and tar.
  mcp-suite      Run the official MCP suite against our client. It needs Node 22 and bubblewrap.
  release [ARGS] Check that this commit can be released. `cargo xtask release --help` lists ARGS.
  simulate [ARGS] Break simulated processes from a seed. `cargo xtask simulate --help` lists ARGS.
  soak [ARGS]    Run `keelwork serve` on PostgreSQL while breaking both. `cargo xtask soak --help` lists ARGS.
  bench [ARGS]   Measure Keelwork beside its peers. `cargo xtask bench --help` lists ARGS.
  bench build    Time a clean release build of the smallest agent, beside rig's.
  bench crashes  Kill a refund agent at each point, on Keelwork and on other durable engines. It takes `--help`.
  bench engines  Measure a durable step beside DBOS, Restate, Temporal and everruns. It takes `--help`.
  bench features Time each feature through the library, HTTP and the command, at two sizes. It takes `--help`.
  bench postgres Measure turns a second on PostgreSQL, with one worker and with two.
  bench served   Measure a step over HTTP with SSE, and a turn after 500 and 5,000 others.
  bench waiting  Measure an idle worker beside 1,000 and 100,000 waiting sessions.
  bench syncs    See with strace that each dispatch is synced before its tool runs.";

/// Fails with every one of `faults`, if there is any.
fn none_of(faults: Vec<String>) -> Result {
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\nerror: ").into()) }
}

fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    let outcome = match args.split_first().map(|(command, rest)| (command.to_str(), rest)) {
        Some((Some("test"), rest)) => test::run(rest),
        Some((Some("check"), [])) => check::run(),
        Some((Some("docs"), [])) => generate::docs(),
        Some((Some("docs"), [flag])) if flag == "--check" => generate::check_docs(),
        Some((Some("fixture"), [name])) => generate::fixture(name),
        Some((Some("models"), [])) => models::run(),
        Some((Some("mcp-suite"), [])) => mcp_suite::run(),
        Some((Some("release"), rest)) => release::run(rest),
        Some((Some("simulate"), rest)) => simulate::run(rest),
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
