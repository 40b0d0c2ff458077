//! A row of the table, and how one of its cells is measured.

use std::{path::PathBuf, time::Duration};

use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use crate::seed::{Seed, Seeds};
use crate::site::{Interface, Site};
use crate::{Result, home::Home, peers::Peers};

/// A run that takes this long is taken to hang.
const DEADLINE: Duration = Duration::from_secs(600);

pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// What is timed.
    pub(crate) job: &'static str,
    pub(crate) size: usize,
    /// What the size counts.
    pub(crate) unit: &'static str,
    pub(crate) seed: Seed,
    pub(crate) interfaces: &'static [Interface],
    pub(crate) start: Start,
    /// Writes the files that the agent reads as it starts, and gives its further tables of options.
    pub(crate) prepare: fn(&Home, &Peers, usize) -> Result<Value>,
    /// Does the job, checks the answer, and gives the CPU time of the job alone.
    pub(crate) run: fn(&Site) -> LocalBoxFuture<'_, Result<Duration>>,
}

/// How the agent of a case comes to be running.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    /// It has started and run one turn before the clock starts.
    Warm,
    /// As `Warm`, with the tools and the guardrail that only a program can add.
    WarmWithCode,
    /// Its start is timed too, since the feature does work there.
    Timed,
}

impl Case {
    pub(crate) const fn new(
        name: &'static str,
        job: &'static str,
        (size, unit, seed): (usize, &'static str, Seed),
        run: fn(&Site) -> LocalBoxFuture<'_, Result<Duration>>,
    ) -> Self {
        let prepare = |_: &Home, _: &Peers, _| Ok(json!({}));
        Self { name, job, size, unit, seed, interfaces: &Interface::ALL, start: Start::Warm, prepare, run }
    }

    pub(crate) const fn only(self, interfaces: &'static [Interface]) -> Self {
        Self { interfaces, ..self }
    }

    pub(crate) const fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    pub(crate) const fn prepare(self, prepare: fn(&Home, &Peers, usize) -> Result<Value>) -> Self {
        Self { prepare, ..self }
    }
}

/// What all cells share.
pub(crate) struct Bench {
    keelwork: PathBuf,
    repeats: usize,
    peers: Peers,
    seeds: Seeds,
}

impl Bench {
    pub(crate) fn start(keelwork: PathBuf, repeats: usize) -> Result<Self> {
        Ok(Self { keelwork, repeats, peers: Peers::start()?, seeds: Seeds::default() })
    }

    pub(crate) async fn median(&mut self, case: &Case, interface: Interface, size: usize) -> Result<Duration> {
        let mut times = Vec::new();
        for _ in 0..self.repeats {
            let time = tokio::time::timeout(DEADLINE, self.measure(case, interface, size)).await?;
            times.push(time.map_err(|error| format!("at size {size}: {error}"))?);
        }
        times.sort();
        Ok(times[times.len() / 2])
    }

    async fn measure(&mut self, case: &Case, interface: Interface, size: usize) -> Result<Duration> {
        let folder = tempfile::tempdir()?;
        let home = Home::create(folder.path())?;
        self.seeds.copy(case.seed, size, &home, &self.peers).await?;
        home.configure(&self.peers, (case.prepare)(&home, &self.peers, size)?)?;
        let site = Site::open(interface, case.start, home, &self.keelwork, self.peers.clone(), size).await?;
        let time = (case.run)(&site).await;
        let closed = site.close().await;
        time.and_then(|time| closed.map(|()| time))
    }
}
