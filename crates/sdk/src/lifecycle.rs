//! Counting the turns in flight, and stopping them.

use std::{collections::HashMap, sync::Arc};

use keelwork_core::{CancelReason, Cancellation, Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// What an agent is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The turns that it is running or waiting for. A suspended turn is not one.
    pub turns: usize,
    /// Whether it has been shut down, and so refuses new turns.
    pub stopping: bool,
}

pub(crate) struct Lifecycle {
    max_turns: usize,
    flights: Mutex<Flights>,
    idle: Notify,
}

#[derive(Default)]
struct Flights {
    signals: HashMap<u64, Cancellation>,
    issued: u64,
    stopping: bool,
}

/// Counts as a turn in flight until it is dropped.
pub(crate) struct Ticket {
    id: u64,
    lifecycle: Arc<Lifecycle>,
}

impl Lifecycle {
    pub(crate) fn new(max_turns: usize) -> Arc<Self> {
        Arc::new(Self { max_turns, flights: Mutex::default(), idle: Notify::new() })
    }

    pub(crate) fn enter(self: &Arc<Self>, signal: Cancellation) -> Result<Ticket> {
        let mut flights = self.flights.lock();
        if flights.stopping {
            return Err(stopped());
        }
        if flights.signals.len() >= self.max_turns {
            let message = format!("{} turns are running; try again, or raise `agent.max_turns`", self.max_turns);
            return Err(Error::new("agent.overloaded", message).with_retryable(true));
        }
        flights.issued += 1;
        let id = flights.issued;
        flights.signals.insert(id, signal);
        Ok(Ticket { id, lifecycle: self.clone() })
    }

    pub(crate) fn activity(&self) -> Activity {
        let flights = self.flights.lock();
        Activity { turns: flights.signals.len(), stopping: flights.stopping }
    }

    pub(crate) async fn idle(&self) {
        loop {
            let idle = self.idle.notified();
            if self.activity().turns == 0 {
                return;
            }
            idle.await;
        }
    }

    pub(crate) fn close(&self) {
        self.flights.lock().stopping = true;
    }

    pub(crate) fn interrupt_all(&self) {
        self.flights.lock().signals.values().for_each(|signal| signal.cancel(CancelReason::Shutdown));
    }
}

impl Ticket {
    /// Passes the place to a turn that follows at once, so that the agent is not idle in between. `None` if the agent
    /// is stopping.
    pub(crate) fn pass_on(self, signal: Cancellation) -> Option<Self> {
        let mut flights = self.lifecycle.flights.lock();
        flights.signals.insert(self.id, signal);
        let stopping = flights.stopping;
        drop(flights);
        (!stopping).then_some(self)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut flights = self.lifecycle.flights.lock();
        flights.signals.remove(&self.id);
        if flights.signals.is_empty() {
            self.lifecycle.idle.notify_waiters();
        }
    }
}

pub(crate) fn stopped() -> Error {
    Error::new("agent.stopped", "the agent has been shut down; send the turn to another agent")
}
