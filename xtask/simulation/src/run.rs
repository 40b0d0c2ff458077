//! One seed's run: requests under faults, then calm until all work has ended, then the audit.

use std::{collections::HashSet, sync::Arc, time::Duration};

use keelwork::{SessionKey, log::Head};
use keelwork_core::label;

use crate::client::{Action, Request};
use crate::{audit, cluster::Cluster, faults::Faults, process::Process, report::Report, tools, world::World};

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
    let request =
        Request { key: format!("r{number}"), session: current.clone(), action, choice: world.number(0..=999) };
    if action == Action::Fork || world.one_in(30) {
        *current = session(owner, &request.key);
    }
    request
}

/// Runs until nothing is left to do. The engine gets help only where it says that it needs a person: what is unknown is
/// settled, and once nothing is due any more, the turns that failed with calls open are resumed.
fn finish(cluster: &mut Cluster) {
    let world = cluster.world.clone();
    let deadline = world.now() + PATIENCE;
    let mut rescued = HashSet::new();
    for round in 0.. {
        cluster.supervise();
        let unsent = cluster.unsent.iter().map(|(_, request)| request);
        let open: Vec<_> = cluster.processes.iter().flat_map(Process::open_requests).chain(unsent).cloned().collect();
        if world.now() >= deadline {
            let Some(Request { key, session, action, .. }) = open.first() else { return };
            return world.broken("every request is answered", format!("{action:?} {key} in session `{}`", session.id));
        }
        let heads = world.store.heads();
        let is_at_rest =
            open.is_empty() && !world.store.has_late_commits() && heads.iter().all(|head| head.wake_at.is_none());
        let mut help = Vec::new();
        for Head { header, revision, .. } in &heads {
            let has_failed = header.labels.get(label::STATUS).is_some_and(|status| status == "failed");
            if is_at_rest && has_failed && header.parent.is_none() && rescued.insert((header.incarnation, *revision)) {
                help.push((header.key.clone(), Action::Rescue));
            }
        }
        let pending = heads.iter().find(|head| head.header.labels.contains_key(label::PENDING));
        if open.iter().all(|request| request.action != Action::SettleAll) {
            help.extend(pending.map(|head| (head.header.key.clone(), Action::SettleAll)));
        }
        if is_at_rest && help.is_empty() {
            return;
        }
        for (session, action) in help {
            cluster.send(Request { key: format!("help-{round}"), session, action, choice: 0 });
        }
        cluster.run_until(world.now() + Duration::from_secs(3));
    }
}
