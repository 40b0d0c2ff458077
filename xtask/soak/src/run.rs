//! The driver: it starts everything, paces the faults, and gathers the evidence.

use std::sync::{Arc, atomic::Ordering};
use std::{fs, path::Path, time::Duration};

use serde_json::Value;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, sleep, timeout};
use xtask::{Cluster, Halt, Pooler};

use crate::api::{Api, pause};
use crate::client::{self, CLIENTS, Traffic};
use crate::cron::{self, Cron};
use crate::faults::{self, Fault, Kind};
use crate::fleet::{Fleet, LEASE, Peers, SERVERS};
use crate::judge::{self, CONCURRENCY};
use crate::{Flaw, Options, Result, Size, bank::Bank, evidence::Evidence, journal};

/// The most breaches that are printed.
const MAX_SHOWN: usize = 20;
/// How long the driver waits for something that should take a moment.
const PATIENCE: Duration = Duration::from_secs(45);
/// The three servers may open 33 connections, so they share these. By default PgBouncer would wait 15 s before it tried a
/// restarted database again.
const POOLER: &str = "default_pool_size = 12\nmax_client_conn = 500\nserver_login_retry = 1";

pub(crate) async fn run(options: &Options) -> Result {
    let began = Instant::now();
    let folder = tempfile::Builder::new().prefix("keelwork-soak-").tempdir()?;
    let limit = options.size.time_limit;
    let outcome = match timeout(limit, soak(options, folder.path())).await {
        Ok(evidence) => evidence.and_then(|evidence| report(&evidence, folder.path())),
        Err(_) => Err(format!("the soak had not ended after {limit:?}").into()),
    };
    println!("seconds: {}", began.elapsed().as_secs());
    outcome.map_err(|error| format!("{error}; its logs are in {}", folder.keep().display()).into())
}

fn report(evidence: &Evidence, folder: &Path) -> Result {
    println!("{}", evidence.figures());
    let breaches = judge::breaches(evidence);
    if breaches.is_empty() {
        println!("All acknowledged work ended, no effect was repeated, and every feed equals its journal.");
        return Ok(());
    }
    breaches.iter().take(MAX_SHOWN).for_each(|breach| println!("BREACH: {breach}"));
    let events: Vec<_> = evidence.stored().map(|event| event.0.to_string()).collect();
    fs::write(folder.join("journals.jsonl"), events.join("\n"))?;
    fs::write(folder.join("faults.txt"), format!("{:#?}", evidence.faults))?;
    fs::write(folder.join("breaches.txt"), breaches.join("\n"))?;
    Err(format!("the soak found {} breaches", breaches.len()).into())
}

async fn soak(options: &Options, folder: &Path) -> Result<Evidence> {
    let cluster = block_in_place(Cluster::new)?;
    if options.flaw == Some(Flaw::Store) {
        cluster.configure("synchronous_commit = off\nwal_writer_delay = 10s")?;
        block_in_place(|| cluster.stop(Halt::Orderly).and_then(|()| cluster.start()))?;
    }
    let pooler = block_in_place(|| Pooler::new(&cluster.url(), POOLER))?;
    let bank = Bank { claims_read_only: options.flaw == Some(Flaw::Tool), ..Bank::default() };
    let peers = Peers { api: Arc::new(Api::new()), model: Arc::default(), bank: Arc::new(bank) };
    let mut fleet = Fleet::start(options, folder, &pooler, &peers).await?;
    let cron = Cron::create(&peers.api).await?;

    let traffic = Arc::new(Traffic::default());
    let clients = burst(&traffic, &fleet, &peers).await;
    let faults = break_things(options.size, &traffic, &mut fleet, &cluster, &peers).await?;
    traffic.is_closed.store(true, Ordering::SeqCst);
    let cron_runs = cron.due();
    clients.join_all().await;

    // A holder that was overtaken must have its chance to do harm.
    sleep(LEASE).await;
    let evidence = gather(&traffic, &cluster, &peers, cron_runs).await?;
    fleet.check()?;
    let planned_faults = options.size.rounds * Kind::ALL.len();
    Ok(Evidence { faults, planned_faults, panics: fleet.panics()?, ..evidence })
}

/// Starts the clients. All their first turns go to one server, and the model answers none until that server runs many.
async fn burst(traffic: &Arc<Traffic>, fleet: &Fleet, peers: &Peers) -> JoinSet<()> {
    let calls = &peers.model.calls;
    calls.hold();
    peers.api.is_pinned.store(true, Ordering::SeqCst);
    // On a slow machine some leases run out, and the other servers would take those turns.
    (1..SERVERS).for_each(|server| fleet.relay(server).cut());
    let clients = (0..CLIENTS).map(|client| client::run(client, traffic.clone(), peers.clone())).collect();
    comes_to_hold(|| calls.peak() >= CONCURRENCY).await;
    (1..SERVERS).for_each(|server| fleet.relay(server).heal());
    peers.api.is_pinned.store(false, Ordering::SeqCst);
    calls.release();
    clients
}

async fn break_things(
    size: Size,
    traffic: &Traffic,
    fleet: &mut Fleet,
    cluster: &Cluster,
    peers: &Peers,
) -> Result<Vec<Fault>> {
    let began = Instant::now();
    let ended = || traffic.ended.load(Ordering::SeqCst);
    let mut faults = Vec::new();
    for round in 0..size.rounds {
        for kind in Kind::ALL {
            // One at a time, so that a slow machine is not taken for a stuck fleet.
            let before = ended();
            for count in 1..=size.jobs_between_faults {
                if !comes_to_hold(|| ended() >= before + count).await {
                    return Ok(faults);
                }
            }
            eprintln!("after {} s and {} jobs: {}", began.elapsed().as_secs(), ended(), kind.name());
            faults.push(faults::inflict(kind, round, fleet, cluster, peers).await?);
        }
    }
    Ok(faults)
}

async fn gather(traffic: &Traffic, cluster: &Cluster, peers: &Peers, cron_runs: Vec<String>) -> Result<Evidence> {
    let api = &peers.api;
    let feeds = traffic.feeds.lock().clone();
    let deadline = Instant::now() + PATIENCE;
    let mut tasks = loop {
        let tasks = list(api, &format!("/sessions/{}/tasks", cron::SESSION), "tasks").await?;
        if cron_runs.iter().all(|id| cron::completed_run(&tasks, id).is_some()) || Instant::now() > deadline {
            break tasks;
        }
        pause().await;
    };
    for feed in &feeds {
        tasks.extend(list(api, &format!("/sessions/{}/tasks", feed.session), "tasks").await?);
    }
    let journals = block_in_place(|| journal::read(cluster))?;
    let stored = |session: &str| journals.get(session).map_or(0, Vec::len);
    comes_to_hold(|| feeds.iter().all(|feed| feed.events.borrow().len() >= stored(&feed.session))).await;
    let followed = feeds.iter().map(|feed| (feed.session.clone(), feed.events.borrow().clone())).collect();
    let schedules = list(api, "/schedules?limit=1000", "schedules").await?;
    let pending = list(api, "/pending?limit=1000", "pending").await?;
    Ok(Evidence {
        jobs: traffic.jobs.lock().clone(),
        effects: peers.bank.ledger(),
        feeds: followed,
        feed_connections: feeds.iter().map(|feed| feed.connections.load(Ordering::Relaxed)).sum(),
        journals,
        tasks,
        schedules,
        pending,
        cron_runs,
        peak_turns: peers.model.calls.peak(),
        ..Evidence::default()
    })
}

/// Asks again after an error, since a server on a busy machine can be late.
async fn list(api: &Api, path: &str, field: &str) -> Result<Vec<Value>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match api.list(path, field).await {
            Err(_) if Instant::now() < deadline => pause().await,
            outcome => return outcome,
        }
    }
}

/// Whether `condition` holds before patience runs out. If it does not, the evidence shows why.
pub(crate) async fn comes_to_hold(condition: impl Fn() -> bool) -> bool {
    let waiting = async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.is_ok()
}
