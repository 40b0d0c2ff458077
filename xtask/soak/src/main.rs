//! The soak: three servers on one PostgreSQL run keyed turns while they and the database are broken.
//!
//! `xtask/soak/README.md` describes the method. The same program is the driver and, given `serve`, each server.

mod client;
mod faults;
mod fleet;
mod http;
mod judge;
mod run;
mod server;

use std::{env, process::ExitCode, time::Duration};

use serde::{Deserialize, Serialize};
use xtask::Result;

const USAGE: &str = "\
Usage: cargo xtask soak [--short] [--flaw tool|store]

  --short        240 turns and 6 faults, in place of 2,000 and 24.
  --flaw tool    Declare the tool idempotent, though it is not. The soak must then fail.
  --flaw store   Have the database acknowledge commits that it has not written. The soak must then fail.";

/// How much is done.
#[derive(Clone, Copy)]
struct Size {
    turns: usize,
    /// Each has one client and one follower.
    sessions: usize,
    faults: usize,
    time_limit: Duration,
}

const FULL: Size = Size { turns: 2000, sessions: 24, faults: 24, time_limit: Duration::from_secs(900) };
const SHORT: Size = Size { turns: 240, sessions: 12, faults: 6, time_limit: Duration::from_secs(180) };

/// A mistake that is made on purpose, to show that the soak can fail.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Flaw {
    Tool,
    Store,
}

fn parse(mut args: &[&str]) -> Option<(Size, Option<Flaw>)> {
    let (mut size, mut flaw) = (FULL, None);
    loop {
        (size, flaw, args) = match args {
            [] => return Some((size, flaw)),
            ["--short", rest @ ..] => (SHORT, flaw, rest),
            ["--flaw", "tool", rest @ ..] => (size, Some(Flaw::Tool), rest),
            ["--flaw", "store", rest @ ..] => (size, Some(Flaw::Store), rest),
            _ => return None,
        };
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome: Result = match (&args[..], parse(&args)) {
        (["serve"], _) => server::serve().await,
        (["--help" | "-h"], _) => {
            println!("{USAGE}");
            Ok(())
        }
        (_, Some((size, flaw))) => run::run(size, flaw).await,
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
