//! Breaking the servers, the database, the network and the provider.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use tokio::{task::block_in_place, time::sleep};
use xtask::{Cluster, Halt};

use crate::fleet::{Fleet, LEASE, Peers, SERVERS};
use crate::{Result, event::timestamp, run::comes_to_hold};

/// How many calls to the bank a fault waits for, on one server.
const TARGETS: usize = 2;
/// The fewest failed requests in an outage. That is more than enough to spend some turns' retries.
const REFUSALS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Kill,
    Outage,
    Pause,
    Crash,
    Partition,
    Restart,
}

impl Kind {
    /// In the order in which they come.
    pub(crate) const ALL: [Self; 6] =
        [Self::Kill, Self::Outage, Self::Pause, Self::Crash, Self::Partition, Self::Restart];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kill => "server killed",
            Self::Outage => "provider down",
            Self::Pause => "server paused past its lease",
            Self::Crash => "database crashed, down past the lease",
            Self::Partition => "server cut off from the database past its lease",
            Self::Restart => "database restarted",
        }
    }
}

/// A fault that was done.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    /// When it began.
    pub(crate) at: String,
    /// The jobs that had a call open on what was broken.
    pub(crate) aimed_at: BTreeSet<String>,
}

/// How long a fault lasts at least. In every other round it also outlasts `postgres.timeout_seconds`.
fn length(round: usize) -> Duration {
    LEASE + Duration::from_secs([1, 5][round % 2])
}

/// Does one fault while jobs are in flight, and mends it. A server's fault goes to the one with most calls at the bank.
pub(crate) async fn inflict(
    kind: Kind,
    round: usize,
    fleet: &mut Fleet,
    cluster: &Cluster,
    peers: &Peers,
) -> Result<Fault> {
    let Peers { model, bank, .. } = peers;
    bank.calls.hold();
    comes_to_hold(|| bank.calls.open_on(bank.calls.busiest()).len() >= TARGETS).await;
    let victim = bank.calls.busiest();
    let broken = match kind {
        Kind::Kill | Kind::Pause | Kind::Partition => victim..victim + 1,
        Kind::Crash | Kind::Restart => 0..SERVERS,
        Kind::Outage => 0..0,
    };
    let aimed_at = broken.flat_map(|server| [bank.calls.open_on(server), model.calls.open_on(server)]).flatten();
    let mut fault = Fault { kind, at: timestamp(SystemTime::now()), aimed_at: aimed_at.collect() };
    let calls_before = model.calls.count();
    match kind {
        Kind::Kill => fleet.kill(victim).await?,
        Kind::Outage => model.begin_outage(),
        Kind::Pause => fleet.signal(victim, Signal::STOP)?,
        Kind::Crash => block_in_place(|| cluster.stop(Halt::Crash))?,
        Kind::Partition => fleet.relay(victim).cut(),
        Kind::Restart => block_in_place(|| cluster.stop(Halt::Orderly))?,
    }
    bank.calls.release();

    if !matches!(kind, Kind::Kill | Kind::Restart) {
        sleep(length(round)).await;
    }
    if matches!(kind, Kind::Pause | Kind::Partition) {
        // The victim comes back only once another server has taken over some of its work.
        let calls = || model.calls.after(calls_before);
        comes_to_hold(|| calls().iter().any(|call| call.server != victim && fault.aimed_at.contains(&call.key))).await;
    }
    match kind {
        Kind::Kill => fleet.replace(victim).await?,
        Kind::Outage => {
            comes_to_hold(|| model.refused().len() >= REFUSALS).await;
            model.end_outage();
            fault.aimed_at.extend(model.refused());
        }
        Kind::Pause => fleet.signal(victim, Signal::CONT)?,
        Kind::Partition => fleet.relay(victim).heal(),
        Kind::Crash | Kind::Restart => block_in_place(|| cluster.start())?,
    }
    Ok(fault)
}
