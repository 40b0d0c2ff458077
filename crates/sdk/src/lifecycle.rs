//! Counting the turns in flight, and stopping them.

use std::{collections::HashMap, sync::Arc};

use keelwork_core::{CancelReason, Cancellation, Error, Owner, Result};
use keelwork_support::slots::{NoSlot, OwnerLimit, Slots};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::plugin::AgentOptions;

/// Many programs have a single owner, so one may take most of the turns.
const USUAL_SHARE: OwnerLimit = OwnerLimit::TimesFree(9);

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
    flights: Mutex<Flights>,
    idle: Notify,
}

struct Flights {
    slots: Slots,
    signals: HashMap<u64, Cancellation>,
    issued: u64,
    stopping: bool,
}

/// Counts as a turn in flight until it is dropped.
pub(crate) struct Ticket {
    id: u64,
    owner: Owner,
    lifecycle: Arc<Lifecycle>,
}

impl Lifecycle {
    pub(crate) fn new(options: &AgentOptions) -> Arc<Self> {
        let slots = Slots::new(options.max_turns, options.max_turns_per_owner.map_or(USUAL_SHARE, OwnerLimit::AtMost));
        let flights = Flights { slots, signals: HashMap::new(), issued: 0, stopping: false };
        Arc::new(Self { flights: Mutex::new(flights), idle: Notify::new() })
    }

    pub(crate) fn enter(self: &Arc<Self>, owner: &Owner, signal: Cancellation) -> Result<Ticket> {
        let mut flights = self.flights.lock();
        if flights.stopping {
            return Err(stopped());
        }
        if let Err(refusal) = flights.slots.take(owner, 1) {
            let message = match refusal {
                NoSlot::Full => {
                    format!(
                        "{} turns are running, which is the limit; try again later, or raise `agent.max_turns`",
                        flights.slots.total()
                    )
                }
                NoSlot::OwnerHasShare { held } => format!(
                    "this owner has {held} turns running, which is the limit for one owner; try again later, or \
                     raise `agent.max_turns_per_owner`"
                ),
            };
            return Err(Error::new("agent.overloaded", message).with_retryable(true));
        }
        flights.issued += 1;
        let id = flights.issued;
        flights.signals.insert(id, signal);
        Ok(Ticket { id, owner: owner.clone(), lifecycle: self.clone() })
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
        flights.slots.release(&self.owner, 1);
        if flights.signals.is_empty() {
            self.lifecycle.idle.notify_waiters();
        }
    }
}

pub(crate) fn stopped() -> Error {
    Error::new("agent.stopped", "the agent has been shut down; send the turn to another agent")
}
