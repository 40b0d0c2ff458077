//! Which faults a run has, and what each does. A run has only some kinds, so that no kind always hides another.

use std::time::Duration;

use crate::cluster::Cluster;
use crate::host::Stop;
use crate::release::{LEASE_SECONDS, Release};
use crate::world::{Conditions, World};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// Every process is killed again and again, soon after it next writes, so recovery itself is cut off.
    CrashLoop,
    Pause,
    Partition,
    StoreOutage,
    FullStore,
    ClockJump,
    ProviderOutage,
    Deploy,
}

const WEIGHTED: [(u32, Fault); 9] = [
    (8, Fault::Kill),
    (1, Fault::CrashLoop),
    (5, Fault::Pause),
    (2, Fault::Partition),
    (1, Fault::StoreOutage),
    (1, Fault::FullStore),
    (2, Fault::ClockJump),
    (2, Fault::ProviderOutage),
    (4, Fault::Deploy),
];

pub(crate) struct Faults {
    kinds: Vec<(u32, Fault)>,
    /// One comes with every so many requests, on average.
    interval: u32,
    /// How many more kills the present crash loop has.
    kills_left: u32,
}

impl Faults {
    /// Also sets the rates of the faults that strike single calls.
    pub(crate) fn begin(world: &World) -> Self {
        let rate = |most| if world.one_in(2) { world.number(1..=most) } else { 0 };
        *world.conditions.lock() = Conditions {
            failed_calls: rate(30),
            slow_calls: rate(10),
            lost_acknowledgements: rate(50),
            late_commits: rate(20),
            model_errors: rate(40),
            bank_errors: rate(300),
            ..Conditions::default()
        };
        let kinds = WEIGHTED.into_iter().filter(|_| !world.one_in(3)).collect();
        Self { kinds, interval: world.number(5..=40), kills_left: 0 }
    }

    /// Perhaps injects one.
    pub(crate) fn step(&mut self, cluster: &mut Cluster) {
        let world = cluster.world.clone();
        for process in &cluster.processes {
            let mut state = process.host.state.lock();
            if self.kills_left > 0 && state.planned.is_none() {
                self.kills_left -= 1;
                state.planned = Some((world.number(1..=8), Stop::Kill));
            }
        }
        if !self.kinds.is_empty() && world.one_in(self.interval) {
            self.inject(world.weighted(&self.kinds), &world, cluster);
        }
    }

    fn inject(&mut self, fault: Fault, world: &World, cluster: &mut Cluster) {
        let length = world.millis(if world.one_in(3) { 1..=2500 * LEASE_SECONDS } else { 1..=2000 });
        let until = world.now() + length;
        world.trace(|| format!("{fault:?} for {length:?}"));
        let name = match fault {
            Fault::Kill => return plan(cluster, Stop::Kill),
            Fault::Pause => return plan(cluster, Stop::Pause { length, clock_runs: !world.one_in(3) }),
            Fault::CrashLoop => {
                self.kills_left = world.number(4..=16);
                "crash loop"
            }
            Fault::Partition => {
                cluster.any_process().host.state.lock().cut_off_until = until;
                "partition"
            }
            Fault::StoreOutage => {
                world.conditions.lock().store_down_until = until;
                "store outage"
            }
            Fault::FullStore => {
                world.conditions.lock().store_full_until = until;
                "full store"
            }
            Fault::ClockJump => {
                world.store.advance(length * world.weighted(&[(10, 1), (2, 4), (1, 10_000)]));
                "clock jump"
            }
            Fault::ProviderOutage => {
                world.conditions.lock().provider_down_until = until;
                "provider outage"
            }
            Fault::Deploy => {
                cluster.release = world.weighted(&[(1, Release::Old), (2, Release::Renamed), (2, Release::Careless)]);
                let process = cluster.any_process();
                if !process.is_shutting_down {
                    process.shut_down(world.millis(0..=300));
                }
                "deploy"
            }
        };
        world.count("fault", name);
    }

    /// Ends all faults, and deploys the release that knows every name.
    pub(crate) fn end(self, cluster: &mut Cluster) {
        *cluster.world.conditions.lock() = Conditions::default();
        cluster.release = Release::Renamed;
        for process in &mut cluster.processes {
            process.host.state.lock().planned = None;
            process.host.state.lock().cut_off_until = Duration::ZERO;
            if process.release != Release::Renamed && !process.is_shutting_down {
                process.shut_down(Duration::from_secs(1));
            }
        }
    }
}

/// Stops a process now, or just before or after one of its next writes or effects.
fn plan(cluster: &mut Cluster, stop: Stop) {
    let host = cluster.any_process().host.clone();
    if host.world.one_in(4) {
        host.stop(stop);
    } else {
        host.state.lock().planned = Some((host.world.number(0..=20), stop));
    }
}
