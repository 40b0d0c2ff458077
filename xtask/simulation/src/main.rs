//! Deterministic simulation of Keelwork's engine. `README.md` says what is simulated and what is checked.

mod audit;
mod bank;
mod campaign;
mod client;
mod cluster;
mod entropy;
mod family;
mod faults;
mod host;
mod model;
mod planted;
mod process;
mod release;
mod report;
mod run;
mod store;
mod tools;
mod world;

use std::process::{ExitCode, exit};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use campaign::Campaign;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
Usage: cargo xtask simulate [--turns N] [--from SEED] [--jobs N]
       cargo xtask simulate --seed SEED [--trace | --json]
       cargo xtask simulate --planted [--turns N] [--jobs N]

  --turns N    Run seeds in order until N turns have begun. The default is a million.
  --from SEED  Begin at this seed. The default is 1.
  --jobs N     Run N seeds at a time. The default is one for each core.
  --seed SEED  Run one seed.
  --trace      Print each of its faults, requests, commits and effects.
  --json       Print its report as JSON.
  --planted    Plant bugs in a copy of the engine, and find the first seed that catches each.";

/// How long one seed may take in real time. Simulated time cannot end a loop that never waits.
const WATCHDOG: Duration = Duration::from_secs(300);

struct Options {
    turns: u64,
    first_seed: u64,
    jobs: usize,
    seed: Option<u64>,
    is_traced: bool,
    as_json: bool,
    plants_bugs: bool,
    shows_help: bool,
}

impl Options {
    fn parse(mut args: impl Iterator<Item = String>) -> Result<Self> {
        let mut options = Self {
            turns: 1_000_000,
            first_seed: 1,
            jobs: thread::available_parallelism().map_or(1, usize::from),
            seed: None,
            is_traced: false,
            as_json: false,
            plants_bugs: false,
            shows_help: false,
        };
        while let Some(flag) = args.next() {
            let mut number = || {
                let number = args.next().and_then(|text| text.parse::<u64>().ok()).filter(|number| *number > 0);
                number.ok_or_else(|| format!("{flag} needs a number above 0"))
            };
            match flag.as_str() {
                "--turns" => options.turns = number()?,
                "--from" => options.first_seed = number()?,
                "--jobs" => options.jobs = number()?.try_into()?,
                "--seed" => options.seed = Some(number()?),
                "--trace" => options.is_traced = true,
                "--json" => options.as_json = true,
                "--planted" => options.plants_bugs = true,
                "--help" | "-h" => options.shows_help = true,
                _ => return Err(format!("unknown argument `{flag}`\n{USAGE}").into()),
            }
        }
        if options.seed.is_none() && (options.is_traced || options.as_json) {
            return Err("--trace and --json are for one seed; add --seed".into());
        }
        Ok(options)
    }
}

fn main() -> ExitCode {
    let outcome = Options::parse(env::args().skip(1)).and_then(|options| match options.seed {
        _ if options.shows_help => {
            println!("{USAGE}");
            Ok(())
        }
        Some(seed) => one_seed(seed, &options),
        None if options.plants_bugs => planted::hunt(options.turns, options.jobs),
        None => many_seeds(&options),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn one_seed(seed: u64, options: &Options) -> Result {
    entropy::seed(seed)?;
    // The engine catches panics, and nothing here panics on purpose.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        exit(101);
    }));
    thread::spawn(|| {
        thread::sleep(WATCHDOG);
        panic!("the run has not ended after {WATCHDOG:?} of real time");
    });
    let report = run::run(seed, options.is_traced);
    if options.as_json {
        println!("{}", serde_json::to_string(&report)?);
    } else {
        println!("{report}seed {seed}: {} turns, digest {:016x}", report.turns, report.digest);
        report.broken.iter().for_each(|(promise, seen)| println!("broken promise: {promise}; seen: {seen}"));
    }
    if report.broken.is_empty() { Ok(()) } else { Err(format!("seed {seed} failed").into()) }
}

fn many_seeds(options: &Options) -> Result {
    let Options { turns, first_seed, jobs, .. } = *options;
    let began = Instant::now();
    let results =
        Campaign { program: &env::current_exe()?, bug: None, first_seed, turns, max_failures: 40, jobs }.run();
    print!("{}", results.total);
    for (seed, (promise, seen)) in &results.failures {
        println!("seed {seed}: broken promise: {promise}; seen: {seen}");
    }
    let failed = results.failures.len();
    println!("{} turns from {} seeds in {:.0?}; {failed} failed", results.total.turns, results.seeds, began.elapsed());
    match results.failures.keys().next() {
        Some(seed) => Err(format!("repeat the first with `cargo xtask simulate --seed {seed} --trace`").into()),
        None => Ok(()),
    }
}
