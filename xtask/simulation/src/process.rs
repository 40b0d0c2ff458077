//! A process as the scheduler sees it: an agent on a paused runtime of its own.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use keelwork::Agent;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::client::{self, Request};
use crate::host::{Host, Stop};
use crate::release::Release;
use crate::world::World;

pub(crate) struct Process {
    pub(crate) host: Arc<Host>,
    pub(crate) release: Release,
    /// The simulated time that it has reached, or at which its pause ends.
    pub(crate) at: Duration,
    pub(crate) is_shutting_down: bool,
    /// Its clock is to jump by this when it next runs.
    missed: Duration,
    /// Each task says whether its client must send the request again.
    requests: Vec<(Request, JoinHandle<bool>)>,
    agent: Shared<BoxFuture<'static, Agent>>,
    runtime: Runtime,
}

pub(crate) fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime without I/O can be built")
}

impl Process {
    pub(crate) fn start(id: u32, world: &Arc<World>, release: Release, has_presence: bool) -> Self {
        let runtime = paused_runtime();
        let host = runtime.block_on(async { Arc::new(Host::new(id, world.clone())) });
        let agent = release.build(host.clone(), has_presence).boxed().shared();
        runtime.spawn(agent.clone());
        world.trace(|| format!("p{id} starts with {release:?}"));
        let requests = Vec::new();
        Self {
            host,
            release,
            at: world.now(),
            is_shutting_down: false,
            missed: Duration::ZERO,
            requests,
            agent,
            runtime,
        }
    }

    /// Runs it up to `limit`, or until it needs the world later than `leads_until`, or until it stops.
    pub(crate) fn run(&mut self, leads_until: Duration, limit: Duration) {
        let host = &self.host;
        host.state.lock().leads_until = leads_until;
        let missed = std::mem::take(&mut self.missed);
        let length = limit.saturating_sub(self.at);
        self.at = self.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            host.resumed.notify_waiters();
            let _ = tokio::time::timeout(length, host.yielded.notified()).await;
            host.state.lock().now()
        });
    }

    pub(crate) fn pause(&mut self, length: Duration, clock_runs: bool) {
        self.at += length;
        if clock_runs {
            self.missed += length;
        } else {
            self.host.state.lock().origin.0 += length;
        }
    }

    pub(crate) fn send(&mut self, request: Request) {
        let agent = self.agent.clone();
        let host = self.host.clone();
        let sent = request.clone();
        let task = self.runtime.spawn(async move { client::perform(&host, &agent.await, &sent).await });
        self.requests.push((request, task));
    }

    pub(crate) fn shut_down(&mut self, deadline: Duration) {
        self.is_shutting_down = true;
        let agent = self.agent.clone();
        let host = self.host.clone();
        self.runtime.spawn(async move {
            if let Err(error) = agent.await.shutdown(deadline).await {
                host.world.broken("an agent shuts down cleanly", error.to_string());
            }
            host.stop(Stop::Exit);
        });
    }

    /// Forgets the requests that have ended, and returns those of them that must be sent again.
    pub(crate) fn take_failed_requests(&mut self) -> Vec<Request> {
        let ended = self.requests.extract_if(.., |(_, task)| task.is_finished());
        ended.filter_map(|(request, task)| task.now_or_never()?.ok()?.then_some(request)).collect()
    }

    pub(crate) fn open_requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().map(|(request, _)| request)
    }

    /// Ends it where it stands, and returns the requests that must be sent again. Its destructors run, and cannot reach the
    /// world, since that takes an `await`.
    pub(crate) fn end(mut self) -> Vec<Request> {
        self.host.world.ended.lock().push(self.host.id);
        let mut again = self.take_failed_requests();
        again.extend(self.open_requests().filter(|request| request.action.is_keyed()).cloned());
        let handle = self.runtime.handle().clone();
        let _context = handle.enter();
        drop(self.agent);
        drop(self.runtime);
        again
    }
}
