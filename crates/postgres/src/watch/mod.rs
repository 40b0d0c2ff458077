//! Those who wait for a session to change.
//!
//! This handle's own writes wake them directly, and other handles' writes by a notification. Behind both there is one
//! poll, however many wait.

pub(crate) mod relay;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;

use keelwork_core::{Error, Incarnation, Result, Revision, SessionKey, Unique, log::Watch};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// The most sessions whose change waits to be told to other handles. Their polls find the rest.
const MAX_UNSENT: usize = 10_000;

/// The revision that a removal is announced with, as it is after every other.
pub(crate) const REMOVED: Revision = Revision(u64::MAX);

/// What is waited for. The incarnation leads, since a notification names nothing else.
type Place = (Unique, Revision, Option<SessionKey>);

fn place(watch: &Watch) -> Place {
    (watch.incarnation.0, watch.revision, Some(watch.session.clone()))
}

fn watch_of((incarnation, revision, session): &Place) -> Option<Watch> {
    Some(Watch::new(session.clone()?, Incarnation(*incarnation), *revision))
}

#[derive(Default)]
pub(crate) struct Watchers {
    registry: Mutex<Registry>,
    /// Tells the relay that it has something to do.
    work: Notify,
}

#[derive(Default)]
struct Registry {
    /// Dropping a sender wakes its watchers, with the error that it holds, if any.
    waiting: BTreeMap<Place, watch::Sender<Option<Error>>>,
    /// Those that have gained a watcher since they were last looked at.
    unchecked: BTreeSet<Place>,
    unsent: HashMap<Unique, Revision>,
    closed: Option<Error>,
}

/// Takes a watcher out of the registry when its future is dropped.
struct Waiter<'a> {
    watchers: &'a Watchers,
    place: Place,
    receiver: Option<watch::Receiver<Option<Error>>>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut registry = self.watchers.registry.lock();
        self.receiver = None;
        if registry.waiting.get(&self.place).is_none_or(watch::Sender::is_closed) {
            registry.waiting.remove(&self.place);
            registry.unchecked.remove(&self.place);
        }
    }
}

impl Watchers {
    pub(crate) async fn changed(&self, watch: &Watch) -> Result<()> {
        let mut waiter = Waiter { watchers: self, place: place(watch), receiver: None };
        let receiver = {
            let mut registry = self.registry.lock();
            registry.closed.clone().map_or(Ok(()), Err)?;
            registry.unchecked.insert(waiter.place.clone());
            waiter.receiver.insert(registry.waiting.entry(waiter.place.clone()).or_default().subscribe())
        };
        self.work.notify_one();
        let _ = receiver.changed().await;
        receiver.borrow().clone().map_or(Ok(()), Err)
    }

    /// Passes on that this handle has brought a session to `revision`.
    pub(crate) fn announce(&self, incarnation: Incarnation, revision: Revision) {
        self.wake_before(incarnation.0, revision);
        let unsent = &mut self.registry.lock().unsent;
        if unsent.len() < MAX_UNSENT {
            let known = unsent.entry(incarnation.0).or_default();
            *known = revision.max(*known);
        }
        self.work.notify_one();
    }

    /// Ends every wait, now and later, with `error`.
    pub(crate) fn close(&self, error: Error) {
        self.registry.lock().closed = Some(error.clone());
        self.dismiss(&error);
    }

    fn dismiss(&self, error: &Error) {
        for sender in take(&mut self.registry.lock().waiting).into_values() {
            sender.send_replace(Some(error.clone()));
        }
    }

    fn wake_before(&self, incarnation: Unique, revision: Revision) {
        let earlier = (incarnation, Revision(0), None)..(incarnation, revision, None);
        self.registry.lock().waiting.extract_if(earlier, |_, _| true).for_each(drop);
    }

    fn wake(&self, watch: &Watch) {
        self.registry.lock().waiting.remove(&place(watch));
    }

    /// What to look at: every watch, or only those that are new.
    fn take_watches(&self, all: bool) -> Vec<Watch> {
        let mut registry = self.registry.lock();
        let unchecked = take(&mut registry.unchecked);
        if all {
            registry.waiting.keys().filter_map(watch_of).collect()
        } else {
            unchecked.iter().filter_map(watch_of).collect()
        }
    }

    fn take_unsent(&self) -> Vec<(Unique, Revision)> {
        self.registry.lock().unsent.drain().collect()
    }

    fn is_idle(&self) -> bool {
        let registry = self.registry.lock();
        registry.waiting.is_empty() && registry.unsent.is_empty()
    }
}
