//! A process as its own tasks see it: the one way to the shared world.
//!
//! A process runs ahead on its own clock until a task needs the store, the bank or the model. That task then waits for
//! every other process to catch up, so all such calls happen in the order of simulated time.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::world::World;

/// Why a process stops running.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    Kill,
    /// It has shut down.
    Exit,
    /// A stopped process finds that its clock has moved on. A suspended machine does not.
    Pause {
        length: Duration,
        clock_runs: bool,
    },
}

pub(crate) struct Host {
    pub(crate) id: u32,
    pub(crate) world: Arc<World>,
    pub(crate) state: Mutex<HostState>,
    /// Returns control to the scheduler.
    pub(crate) yielded: Notify,
    pub(crate) resumed: Notify,
}

pub(crate) struct HostState {
    /// A simulated time, and what the process's clock showed at it.
    pub(crate) origin: (Duration, Instant),
    /// No other process can act before this time.
    pub(crate) leads_until: Duration,
    /// A stop that comes after so many more [fault points](Host::fault_point).
    pub(crate) planned: Option<(u32, Stop)>,
    pub(crate) stop: Option<Stop>,
    /// It cannot reach the store before this time.
    pub(crate) cut_off_until: Duration,
}

impl HostState {
    /// The simulated time that the process has reached. It must be called in the process's runtime.
    pub(crate) fn now(&self) -> Duration {
        self.origin.0 + self.origin.1.elapsed()
    }
}

impl Host {
    /// It must be called in the process's runtime.
    pub(crate) fn new(id: u32, world: Arc<World>) -> Self {
        let state = HostState {
            origin: (world.now(), Instant::now()),
            leads_until: Duration::ZERO,
            planned: None,
            stop: None,
            cut_off_until: Duration::ZERO,
        };
        Self { id, world, state: Mutex::new(state), yielded: Notify::new(), resumed: Notify::new() }
    }

    /// Lets `delay` pass, and then waits until this process may act on the world.
    pub(crate) async fn after(&self, delay: Duration) {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        loop {
            let resumed = self.resumed.notified();
            if self.is_in_the_lead() {
                return;
            }
            self.yielded.notify_one();
            resumed.await;
        }
    }

    /// A place just before or after a write or an effect, where a planned stop may come.
    pub(crate) async fn fault_point(&self) {
        let planned = self.state.lock().planned.take();
        match planned {
            Some((0, stop)) => {
                self.stop(stop);
                self.after(Duration::ZERO).await;
            }
            Some((left, stop)) => self.state.lock().planned = Some((left - 1, stop)),
            None => {}
        }
    }

    pub(crate) fn stop(&self, stop: Stop) {
        self.state.lock().stop = Some(stop);
        self.yielded.notify_one();
    }

    fn is_in_the_lead(&self) -> bool {
        let state = self.state.lock();
        let now = state.now();
        let leads = state.stop.is_none() && now <= state.leads_until;
        if leads {
            self.world.advance_to(now);
        }
        leads
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "p{}", self.id)
    }
}
