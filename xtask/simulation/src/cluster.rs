//! The processes of a run, and the scheduler that takes them through simulated time on one thread.

use std::{sync::Arc, time::Duration};

use crate::client::Request;
use crate::host::Stop;
use crate::process::Process;
use crate::release::Release;
use crate::world::World;

pub(crate) struct Cluster {
    pub(crate) world: Arc<World>,
    pub(crate) processes: Vec<Process>,
    /// What a new process runs.
    pub(crate) release: Release,
    /// Requests that no process has, each with the time at which its client tries again.
    pub(crate) unsent: Vec<(Duration, Request)>,
    size: usize,
    has_presence: bool,
    started: u32,
}

impl Cluster {
    pub(crate) fn new(world: Arc<World>) -> Self {
        let size = world.number(2..=4) as usize;
        let has_presence = world.one_in(2);
        Self { world, processes: Vec::new(), release: Release::Old, unsent: Vec::new(), size, has_presence, started: 0 }
    }

    /// Replaces the processes that have gone, and sends again the requests whose time has come.
    pub(crate) fn supervise(&mut self) {
        while self.processes.iter().filter(|process| !process.is_shutting_down).count() < self.size {
            self.started += 1;
            self.processes.push(Process::start(self.started, &self.world, self.release, self.has_presence));
        }
        let failed: Vec<_> = self.processes.iter_mut().flat_map(Process::take_failed_requests).collect();
        self.retry_later(failed);
        let now = self.world.now();
        let due: Vec<_> = self.unsent.extract_if(.., |(at, _)| *at <= now).collect();
        for (_, request) in due {
            self.world.count("action", "send again");
            self.send(request);
        }
    }

    /// Gives `request` to any process, which may be paused or shutting down.
    pub(crate) fn send(&mut self, request: Request) {
        self.any_process().send(request);
    }

    pub(crate) fn any_process(&mut self) -> &mut Process {
        let place = self.world.number(1..=self.processes.len() as u32) - 1;
        &mut self.processes[place as usize]
    }

    /// Always runs the process that is furthest behind, until all have reached `time`.
    pub(crate) fn run_until(&mut self, time: Duration) {
        loop {
            self.carry_out_stops();
            self.world.store.deliver_late_commits(&self.world);
            let times = self.processes.iter().map(|process| process.at).enumerate();
            let Some((place, _)) = times.clone().filter(|(_, at)| *at < time).min_by_key(|(_, at)| *at) else { break };
            let others = times.filter(|(other, _)| *other != place).map(|(_, at)| at);
            let leads_until = others.fold(time, Duration::min);
            self.processes[place].run(leads_until, time);
        }
        self.world.advance_to(time);
    }

    fn carry_out_stops(&mut self) {
        for place in (0..self.processes.len()).rev() {
            let process = &mut self.processes[place];
            let Some(stop) = process.host.state.lock().stop else { continue };
            self.world.trace(|| format!("{} stops: {stop:?}", process.host));
            match stop {
                Stop::Pause { length, clock_runs } => {
                    self.world.count("fault", if clock_runs { "pause" } else { "pause with a stopped clock" });
                    process.host.state.lock().stop = None;
                    process.pause(length, clock_runs);
                }
                Stop::Kill | Stop::Exit => {
                    self.world.count("fault", if matches!(stop, Stop::Kill) { "kill" } else { "shutdown" });
                    let unanswered = self.processes.remove(place).end();
                    self.retry_later(unanswered);
                }
            }
        }
    }

    fn retry_later(&mut self, requests: Vec<Request>) {
        let world = &self.world;
        self.unsent.extend(requests.into_iter().map(|request| (world.now() + world.millis(0..=3000), request)));
    }
}
