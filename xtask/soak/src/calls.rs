//! The calls that the servers make to the model or to the bank. They show which server is working on which job.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use crate::fleet::SERVERS;

/// The most milliseconds that a call takes, unless it is held.
const LATENCY_MS: u64 = 200;

#[derive(Clone, PartialEq)]
pub(crate) struct Call {
    pub(crate) server: usize,
    pub(crate) key: String,
}

#[derive(Default)]
pub(crate) struct Calls {
    state: Mutex<State>,
    is_held: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    all: Vec<Call>,
    /// Places in `all`.
    open: Vec<usize>,
    peak: usize,
}

impl State {
    fn open_on(&self, server: usize) -> impl Iterator<Item = &Call> {
        self.open.iter().map(|place| &self.all[*place]).filter(move |call| call.server == server)
    }
}

/// Closes a call, also if its caller hangs up.
struct Open<'a> {
    calls: &'a Calls,
    place: usize,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.calls.state.lock().open.retain(|place| *place != self.place);
    }
}

impl Calls {
    /// Records a call, and returns when it is time to answer it.
    pub(crate) async fn serve(&self, server: usize, key: &str) {
        let _open = self.open(Call { server, key: key.to_owned() });
        sleep(Duration::from_millis(fastrand::u64(..LATENCY_MS))).await;
        let _ = self.is_held.subscribe().wait_for(|is_held| !is_held).await;
    }

    fn open(&self, call: Call) -> Open<'_> {
        let mut state = self.state.lock();
        let place = state.all.len();
        let on_its_server = state.open_on(call.server).count() + 1;
        state.all.push(call);
        state.open.push(place);
        state.peak = state.peak.max(on_its_server);
        Open { calls: self, place }
    }

    /// Answers no call until `release`, so that work is in flight however slow the machine is.
    pub(crate) fn hold(&self) {
        self.is_held.send_replace(true);
    }

    pub(crate) fn release(&self) {
        self.is_held.send_replace(false);
    }

    /// The keys of the calls that `server` is waiting on.
    pub(crate) fn open_on(&self, server: usize) -> Vec<String> {
        self.state.lock().open_on(server).map(|call| call.key.clone()).collect()
    }

    pub(crate) fn busiest(&self) -> usize {
        let state = self.state.lock();
        (0..SERVERS).max_by_key(|server| state.open_on(*server).count()).unwrap_or(0)
    }

    /// The most calls that one server has had open at once.
    pub(crate) fn peak(&self) -> usize {
        self.state.lock().peak
    }

    pub(crate) fn count(&self) -> usize {
        self.state.lock().all.len()
    }

    /// The calls after the first `count`.
    pub(crate) fn after(&self, count: usize) -> Vec<Call> {
        self.state.lock().all[count..].to_vec()
    }
}
