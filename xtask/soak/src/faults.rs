//! Breaking the servers and the database.

use std::time::Duration;

use keelwork::Timestamp;
use rustix::process::Signal;
use tokio::{task::block_in_place, time::sleep};
use xtask::{Cluster, Halt};

use crate::fleet::{Fleet, SERVERS};
use crate::{Result, client::Traffic, server::LEASE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Kill,
    Pause,
    Restart,
    Crash,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [Self::Kill, Self::Pause, Self::Restart, Self::Crash];
    /// The order in which they come, again and again.
    pub(crate) const ROUND: [Self; 6] = [Self::Kill, Self::Pause, Self::Crash, Self::Kill, Self::Restart, Self::Pause];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kill => "server killed",
            Self::Pause => "server paused past its lease",
            Self::Restart => "database restarted",
            Self::Crash => "database crashed, down past the lease",
        }
    }
}

/// A fault that was done.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    /// When the server or the database had stopped.
    pub(crate) at: Timestamp,
    /// The turns that the clients then believed to be running on what had stopped.
    pub(crate) aimed_at: Vec<String>,
}

/// Does one fault, to the busiest server or to the database, and mends it.
pub(crate) async fn inflict(kind: Kind, fleet: &mut Fleet, cluster: &Cluster, traffic: &Traffic) -> Result<Fault> {
    let victim = (0..SERVERS).max_by_key(|server| traffic.running_on(*server).len()).unwrap_or(0);
    let past_the_lease = LEASE + Duration::from_millis(1000);
    match kind {
        Kind::Kill => fleet.kill(victim).await?,
        Kind::Pause => fleet.signal(victim, Signal::STOP)?,
        Kind::Restart => block_in_place(|| cluster.stop(Halt::Orderly))?,
        Kind::Crash => block_in_place(|| cluster.stop(Halt::Crash))?,
    }
    let stopped = if matches!(kind, Kind::Kill | Kind::Pause) { victim..victim + 1 } else { 0..SERVERS };
    let aimed_at = stopped.flat_map(|server| traffic.running_on(server)).collect();
    let fault = Fault { kind, at: Timestamp::now(), aimed_at };
    if matches!(kind, Kind::Pause | Kind::Crash) {
        sleep(past_the_lease).await;
    }
    match kind {
        Kind::Kill => fleet.replace(victim).await?,
        Kind::Pause => fleet.signal(victim, Signal::CONT)?,
        Kind::Restart | Kind::Crash => block_in_place(|| cluster.start())?,
    }
    // A turn that still waits to be taken over must not count as a hit of the next fault.
    traffic.turns.lock().values_mut().for_each(|sent| sent.running_on = None);
    Ok(fault)
}
