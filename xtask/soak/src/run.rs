//! The driver: it starts everything, paces turns and faults, and gathers the evidence.

use std::{fs, sync::Arc, time::Duration};

use keelwork::log::{Read, SessionLog};
use keelwork::{Event, Key, Seq, SessionKey};
use keelwork_postgres::PostgresLog;
use tempfile::NamedTempFile;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, sleep, timeout};
use xtask::{Cluster, Halt};

use crate::client::{Feed, PATIENCE, Traffic, session_id};
use crate::faults::{self, Fault, Kind};
use crate::fleet::{Fleet, SERVERS};
use crate::judge::Evidence;
use crate::server::{LEASE, OWNER, Orders};
use crate::{Flaw, Result, Size, http::Frame};

/// The most breaches that are printed.
const MAX_SHOWN: usize = 20;

pub(crate) async fn run(size: Size, flaw: Option<Flaw>) -> Result {
    let (began, cluster, effects) = (Instant::now(), block_in_place(Cluster::new)?, NamedTempFile::new()?);
    if flaw == Some(Flaw::Store) {
        cluster.configure("synchronous_commit = off\nwal_writer_delay = 10s")?;
        block_in_place(|| cluster.stop(Halt::Orderly).and_then(|()| cluster.start()))?;
    }
    let traffic = Arc::new(Traffic {
        ports: Arc::default(),
        token: Key::random().to_string(),
        allowance: Semaphore::new(0),
        turns: Default::default(),
        feeds: (0..size.sessions).map(|_| Feed::default()).collect(),
        feed_connections: Default::default(),
    });
    let orders = Orders { database: cluster.url(), token: traffic.token.clone(), effects: effects.path().into(), flaw };
    let work = timeout(size.time_limit, soak(size, orders, &cluster, &traffic)).await;
    let (faults, journals) = work.map_err(|_| format!("the soak had not ended after {:?}", size.time_limit))??;

    let evidence = Evidence {
        planned: size.turns,
        turns: traffic.turns.lock().clone(),
        feeds: traffic.feeds.iter().map(|feed| feed.borrow().clone()).collect(),
        effects: fs::read_to_string(effects.path())?.lines().map(str::to_owned).collect(),
        journals,
        faults,
    };
    println!("{}", evidence.figures());
    println!("feed connections: {:?}\nseconds: {}", traffic.feed_connections, began.elapsed().as_secs());
    let breaches = evidence.breaches();
    breaches.iter().take(MAX_SHOWN).for_each(|breach| println!("BREACH: {breach}"));
    if !breaches.is_empty() {
        return Err(format!("the soak found {} breaches", breaches.len()).into());
    }
    println!("No acknowledged turn was lost, no effect was repeated, and every feed equals its journal.");
    Ok(())
}

/// Gives the faults that were done, and each session's journal.
async fn soak(
    size: Size,
    orders: Orders,
    cluster: &Cluster,
    traffic: &Arc<Traffic>,
) -> Result<(Vec<Fault>, Vec<Vec<Frame>>)> {
    let mut fleet = Fleet::start(orders, traffic.ports.clone()).await?;
    let (mut clients, mut followers, mut faults) = (JoinSet::new(), JoinSet::new(), Vec::new());
    for session in 0..size.sessions {
        traffic.create(session).await?;
        followers.spawn(traffic.clone().follow(session));
        clients.spawn(traffic.clone().converse(session));
    }

    // Each fault has its share of the turns, and comes when a third of those have begun and some are running.
    let (mut allowed, begun) = (0, || traffic.turns.lock().len());
    let is_busy = || (0..SERVERS).any(|server| traffic.running_on(server).len() >= 3);
    for (kind, count) in Kind::ROUND.into_iter().cycle().zip(1..=size.faults) {
        let share = size.turns * count / size.faults - allowed;
        traffic.allowance.add_permits(share);
        let is_time = || begun() >= allowed + share || (begun() >= allowed + share / 3 && is_busy());
        if !comes_to_hold(is_time).await {
            break;
        }
        eprintln!("fault {count} of {}, after {} turns: {}", size.faults, begun(), kind.name());
        faults.push(faults::inflict(kind, &mut fleet, cluster, traffic).await?);
        allowed += share;
    }
    comes_to_hold(|| begun() >= allowed).await;
    traffic.allowance.close();
    clients.join_all().await;

    // A holder that was overtaken may still be in its tool, and must have its chance to do harm.
    sleep(LEASE).await;
    let (log, mut journals) = (PostgresLog::connect(cluster.url()).await?, Vec::new());
    for session in 0..size.sessions {
        journals.push(journal(&log, session).await?);
    }
    let pairs = traffic.feeds.iter().zip(&journals);
    comes_to_hold(|| pairs.clone().all(|(feed, journal)| feed.borrow().len() >= journal.len())).await;
    fleet.check()?;
    Ok((faults, journals))
}

/// Whether `condition` holds before patience runs out. If it does not, the evidence shows why.
async fn comes_to_hold(condition: impl Fn() -> bool) -> bool {
    let waiting = async {
        while !condition() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(PATIENCE, waiting).await.is_ok()
}

/// A session's events, read from the store with no server in between.
async fn journal(log: &PostgresLog, session: usize) -> Result<Vec<Frame>> {
    let (key, mut frames) = (SessionKey::new(OWNER, session_id(session))?, Vec::new());
    let Some(head) = log.head(&key).await? else { return Ok(frames) };
    while (frames.len() as u64) < head.last_seq.0 {
        for record in log.read(Read::new(key.clone(), Seq(frames.len() as u64))).await? {
            frames.push(Frame::of(serde_json::to_value(Event::decode(&key.id, &record)?)?)?);
        }
    }
    Ok(frames)
}
