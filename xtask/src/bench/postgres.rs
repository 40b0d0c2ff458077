//! `cargo xtask bench postgres`: turns a second on a throwaway PostgreSQL, with one worker and with two.

use std::{thread, time::Instant};

use xtask::Cluster;

use super::server::ModelServer;
use crate::{Result, process};

/// In each run, shared among its workers.
const SESSIONS: usize = 1000;
const AT_ONCE: usize = 100;
const TURNS: usize = 2;
const REPEATS: usize = 3;
/// Each turn's answer.
const TEXT_BYTES: usize = 20 * "word ".len();

pub(super) fn run() -> Result {
    let driver =
        process::executable(super::release_build("keelwork-bench")?.arg("--features=postgres"), "keelwork-bench")?;
    let (server, cluster) = (ModelServer::start()?, Cluster::new()?);

    let work = |workers: usize| -> Result {
        let (sessions, at_once) = (SESSIONS / workers, AT_ONCE / workers);
        let flags =
            format!("--model steps-3 --sessions {sessions} --concurrency {at_once} --turns {TURNS} --first-turn 0");
        let mut worker = process::command(&driver);
        worker
            .args(["--url", &server.url, "--store", "postgres", "--dir", "."])
            .args(flags.split(' '))
            .env("DATABASE_URL", cluster.url());
        let (report, expected) = (process::read(&mut worker)?, sessions * TURNS * TEXT_BYTES);
        match report.trim() == format!(r#"{{"text_bytes":{expected}}}"#) {
            true => Ok(()),
            false => Err(format!("a worker printed {report:?}, not {expected} bytes of text").into()),
        }
    };
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..REPEATS {
        for (workers, rates) in (1..).zip(&mut rates) {
            let started = Instant::now();
            thread::scope(|scope| {
                let running: Vec<_> = (0..workers).map(|_| scope.spawn(move || work(workers))).collect();
                running.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a thread panicked")?)
            })?;
            rates.push((SESSIONS * TURNS) as f64 / started.elapsed().as_secs_f64());
        }
    }
    println!("| workers | turns a second | range |\n|--:|--:|--:|");
    for (workers, mut rates) in (1..).zip(rates) {
        rates.sort_by(f64::total_cmp);
        println!("| {workers} | {:.0} | {:.0} to {:.0} |", rates[REPEATS / 2], rates[0], rates[REPEATS - 1]);
    }
    Ok(())
}
