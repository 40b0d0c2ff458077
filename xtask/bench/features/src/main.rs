//! Times each feature through the library, HTTP and the command, at a usual size and at ten times it.
//!
//! `cargo xtask bench features` runs it. The method is in `xtask/bench/README.md`.

mod case;
mod cases;
mod command;
mod cpu;
mod home;
mod host;
#[path = "../../../soak/src/listen.rs"]
mod listen;
mod peers;
mod script;
mod seed;
mod served;
mod site;
mod turn;

use std::path::{Path, PathBuf};
use std::{env, process::ExitCode, time::Duration};

use case::{Bench, Case};
use site::Interface;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "\
Usage: cargo xtask bench features [--keelwork PATH] [--repeats N] [NAME]...

  NAME             Run only these rows.
  --keelwork PATH  Time this build of the command, and build none.
  --repeats N      Report the median of N runs of each cell. The default is 3.";

struct Options {
    keelwork: PathBuf,
    repeats: usize,
    cases: Vec<&'static Case>,
}

impl Options {
    fn parse(args: &[String]) -> Result<Self> {
        let mut keelwork = None;
        let mut repeats = 3;
        let mut cases = Vec::new();
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "--keelwork" => keelwork = args.next(),
                "--repeats" => repeats = args.next().and_then(|count| count.parse().ok()).unwrap_or(0),
                name => cases.push(cases::named(name)?),
            }
        }
        require(repeats > 0, "--repeats takes a number from 1")?;
        if cases.is_empty() {
            cases.extend(cases::ALL);
        }
        let keelwork = keelwork.ok_or("--keelwork takes the path of the command")?;
        let keelwork = Path::new(keelwork).canonicalize().map_err(|error| format!("{keelwork}: {error}"))?;
        Ok(Self { keelwork, repeats, cases })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    if args.iter().any(|arg| arg == "--help" || arg == "-h") {
        println!("{USAGE}\n\nRows: {}", cases::names());
        return ExitCode::SUCCESS;
    }
    let outcome = match &args[..] {
        [flag, folder] if flag == host::SERVE_FLAG => host::serve(Path::new(folder)).await,
        _ => print_table(&args).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A cell that fails does not stop the others, so that one run shows every fault.
async fn print_table(args: &[String]) -> Result {
    let options = Options::parse(args)?;
    let mut bench = Bench::start(options.keelwork, options.repeats)?;
    let mut faults = Vec::new();
    println!("| Feature | Usual size | Library | HTTP | Command |");
    println!("| --- | --- | --: | --: | --: |");
    for case in options.cases {
        let mut cells = Vec::new();
        for interface in Interface::ALL {
            if !case.interfaces.contains(&interface) {
                cells.push("–".to_owned());
                continue;
            }
            cells.push(cell(&mut bench, case, interface).await.unwrap_or_else(|error| {
                faults.push(format!("{} through {interface:?}: {error}", case.name));
                "FAILED".to_owned()
            }));
        }
        println!("| `{}`: {} | {} {} | {} |", case.name, case.job, case.size, case.unit, cells.join(" | "));
    }
    require(faults.is_empty(), faults.join("\nerror: "))
}

async fn cell(bench: &mut Bench, case: &Case, interface: Interface) -> Result<String> {
    let usual = bench.median(case, interface, case.size).await?;
    let large = bench.median(case, interface, 10 * case.size).await?;
    Ok(format!("{} ×{:.1}", milliseconds(usual), large.div_duration_f64(usual)))
}

fn milliseconds(time: Duration) -> String {
    let count = time.as_secs_f64() * 1e3;
    let decimals = usize::from(count < 10.0);
    format!("{count:.decimals$} ms")
}

/// Fails with `fault` unless `holds`.
fn require(holds: bool, fault: impl Into<String>) -> Result {
    if holds { Ok(()) } else { Err(fault.into().into()) }
}

/// Fails unless `found` is `expected`.
fn require_eq<T: PartialEq + std::fmt::Debug>(what: &str, found: T, expected: T) -> Result {
    if found == expected {
        return Ok(());
    }
    Err(format!("{what}: expected {:.300}, and found {:.300}", format!("{expected:?}"), format!("{found:?}")).into())
}
