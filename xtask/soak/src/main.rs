//! The soak: three `keelwork serve` processes on one PostgreSQL do every kind of work while they, the database, the
//! network and the provider are broken.
//!
//! `xtask/soak/README.md` describes the method. The soak links none of the product's crates.

mod api;
mod bank;
mod calls;
mod client;
mod cron;
mod event;
mod evidence;
mod faults;
mod feed;
mod fleet;
mod job;
mod journal;
mod judge;
mod listen;
mod model;
mod relay;
mod run;

use std::{env, path::PathBuf, process::ExitCode, time::Duration};

use xtask::Result;

const USAGE: &str = "\
Usage: cargo xtask soak [--short] [--command PATH] [--flaw tool|store|worker]

  --short         Each kind of fault once, in place of four times.
  --command PATH  The `keelwork` to run. The default is an unoptimised build of this checkout.

A flaw is a mistake that is made on purpose. The soak must then fail.

  --flaw tool     The bank declares its tools read-only, though they are not.
  --flaw store    The database acknowledges commits that it has not written.
  --flaw worker   The servers search the store for work only once an hour.";

/// How much is done.
#[derive(Clone, Copy)]
struct Size {
    /// How often each kind of fault comes.
    rounds: usize,
    /// How many jobs must end before each fault.
    jobs_between_faults: usize,
    time_limit: Duration,
}

const FULL: Size = Size { rounds: 4, jobs_between_faults: 40, time_limit: Duration::from_secs(1800) };
const SHORT: Size = Size { rounds: 1, jobs_between_faults: 8, time_limit: Duration::from_secs(300) };

/// A mistake that is made on purpose, to show that the soak can fail.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Tool,
    Store,
    Worker,
}

struct Options {
    command: PathBuf,
    size: Size,
    flaw: Option<Flaw>,
}

fn parse(args: &[String]) -> Option<Options> {
    let mut command = None;
    let mut size = FULL;
    let mut flaw = None;
    let mut args = args.iter().map(String::as_str);
    while let Some(flag) = args.next() {
        match flag {
            "--short" => size = SHORT,
            "--command" => command = Some(args.next()?.into()),
            "--flaw" => match args.next()? {
                "tool" => flaw = Some(Flaw::Tool),
                "store" => flaw = Some(Flaw::Store),
                "worker" => flaw = Some(Flaw::Worker),
                _ => return None,
            },
            _ => return None,
        }
    }
    Some(Options { command: command?, size, flaw })
}

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    if args.iter().any(|arg| arg == "--help" || arg == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let Some(options) = parse(&args) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match run::run(&options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
