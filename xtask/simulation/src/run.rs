//! One seed's run: requests under faults, then calm until all work has ended, then the audit.

use std::{sync::Arc, time::Duration};

use keelwork::{SessionKey, log::SessionLog};

use crate::client::{Action, Request};
use crate::{audit, cluster::Cluster, faults::Faults, report::Report, tools, world::World};

const REQUESTS: u32 = 400;
/// How long the work that is left may take once the faults have stopped. The longest back-off is ten minutes.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

pub(crate) fn run(seed: u64, is_traced: bool) -> Report {
    let world = Arc::new(World::new(seed, is_traced));
    tools::RENAMES.into_iter().for_each(|(old, new)| world.monitor.rename(old, new));
    let mut cluster = Cluster::new(world.clone());
    let mut faults = Faults::begin(&world);
    let mut sessions: Vec<_> = (0..world.number(2..=6)).map(|owner| session(owner, &format!("s{owner}"))).collect();
    let longest_gap = world.number(40..=300);
    for number in 0..REQUESTS {
        cluster.supervise();
        faults.step(&mut cluster);
        let request = next_request(&world, &mut sessions, number);
        if request.action.is_keyed() && world.one_in(10) {
            world.count("action", "send twice at once");
            cluster.send(request.clone());
        }
        cluster.send(request);
        cluster.run_until(world.now() + world.millis(0..=longest_gap));
    }
    world.trace(|| "the faults stop".into());
    faults.end(&mut cluster);
    finish(&mut cluster);
    audit::check(&world);
    let report = std::mem::take(&mut *world.report.lock());
    // The program ends here, and stopping the agents in order would only take time.
    std::mem::forget(cluster);
    report
}

fn session(owner: u32, id: &str) -> SessionKey {
    SessionKey::new(format!("owner-{owner}"), id).expect("the names are valid")
}

/// Each owner talks in one of `sessions`, and now and then leaves it as it is for a new one or a fork.
fn next_request(world: &World, sessions: &mut [SessionKey], number: u32) -> Request {
    let owner = world.number(1..=sessions.len() as u32) - 1;
    let current = &mut sessions[owner as usize];
    let action = world.weighted(&Action::WEIGHTED);
    let request = Request { key: format!("r{number}"), session: current.clone(), action, choice: world.number(0..=999) };
    if action == Action::Fork || world.one_in(30) {
        *current = session(owner, &request.key);
    }
    request
}

/// Runs until nothing is left to do. The only help that the engine gets is the settling of what is unknown.
fn finish(cluster: &mut Cluster) {
    let world = cluster.world.clone();
    let deadline = world.now() + PATIENCE;
    for round in 0.. {
        cluster.supervise();
        let unsent = cluster.unsent.iter().map(|(_, request)| request);
        let open = cluster.processes.iter().flat_map(|process| process.open_requests()).chain(unsent).next().cloned();
        let is_due = world.store.call(world.store.log.queues()).is_ok_and(|queues| !queues.is_empty());
        let is_pending = audit::has_pending(&world);
        if open.is_none() && !is_due && !is_pending && !world.store.has_late_commits() {
            return;
        }
        if world.now() >= deadline {
            let Some(Request { key, session, action, .. }) = open else { return };
            return world.broken("every request is answered", format!("{action:?} {key} in session `{}`", session.id));
        }
        if is_pending && open.is_none_or(|open| open.action != Action::SettleAll) {
            let key = format!("settle-{round}");
            cluster.send(Request { session: session(0, &key), key, action: Action::SettleAll, choice: 0 });
        }
        cluster.run_until(world.now() + Duration::from_secs(3));
    }
}
