//! Those who wait for a session to change.
//!
//! This handle's own writes wake them directly. For other handles' writes there is one poll, however many wait: it
//! asks SQLite whether anything at all was committed, and only then looks at the watched sessions.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelwork_core::{Incarnation, Revision, SessionKey};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;

use crate::fault::Faulty;
use crate::tables::{self, write::Moves};

const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(750);
/// A pause is this many times as long as the poll before it, so that many watchers cost delay and not CPU.
const PAUSE_RATIO: u32 = 30;

/// Where a session was last seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Position {
    At(Incarnation, Revision),
    /// It is gone, unreadable or not yet looked at.
    Unknown,
}

impl Position {
    fn is_before(self, other: Self) -> bool {
        matches!((self, other), (Self::At(ours, earlier), Self::At(theirs, later)) if ours == theirs && earlier < later)
    }
}

#[derive(Default)]
pub(crate) struct Watchers(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    /// An entry outlives its last watcher until the next poll, so that watching again after a commit needs no read.
    sessions: HashMap<SessionKey, watch::Sender<Position>>,
    /// An announcement may arrive after a poll has seen something later, so each is checked by the next poll.
    announced: bool,
}

impl Watchers {
    pub(crate) fn subscribe(&self, key: &SessionKey) -> watch::Receiver<Position> {
        self.0.lock().sessions.entry(key.clone()).or_insert_with(|| watch::Sender::new(Position::Unknown)).subscribe()
    }

    /// Passes on what this handle has just committed.
    pub(crate) fn announce(&self, moves: Moves) {
        let Registry { sessions, announced } = &mut *self.0.lock();
        for (key, position) in moves {
            if let Some(sender) = sessions.get(&key) {
                sender.send_replace(position);
                *announced = true;
            }
        }
    }

    /// Reads where a session stands, and tells its watchers.
    pub(crate) fn refresh(&self, db: &Connection, key: &SessionKey) -> Faulty<Position> {
        let found = tables::read::revision(db, key).map(|at| at.map_or(Position::Unknown, |(i, r)| Position::At(i, r)));
        let position = *found.as_ref().unwrap_or(&Position::Unknown);
        let Registry { sessions, announced } = &*self.0.lock();
        if let Some(sender) = sessions.get(key) {
            sender.send_if_modified(|known| {
                // The writer may have announced a commit that this snapshot does not hold.
                let is_stale = *announced && position.is_before(*known);
                !is_stale && std::mem::replace(known, position) != position
            });
        }
        found
    }

    /// Wakes every watcher. Each asks again, and so learns of a fault or that the store is closed.
    pub(crate) fn dismiss(&self) {
        self.0.lock().sessions.clear();
    }
}

/// The reading thread's schedule for noticing other handles' writes.
#[derive(Default)]
pub(crate) struct Poll {
    next: Option<Instant>,
    data_version: Option<i64>,
}

impl Poll {
    /// Polls if it is time to. Returns when to call again, or `None` while nothing is watched.
    pub(crate) fn tick(&mut self, db: &Connection, watchers: &Watchers) -> Option<Instant> {
        if watchers.0.lock().sessions.is_empty() {
            self.next = None;
            return None;
        }
        let started = Instant::now();
        if started >= *self.next.get_or_insert(started + MIN_PAUSE) {
            if tables::snapshot(db, |db| self.look(db, watchers)).is_err() {
                watchers.dismiss();
            }
            self.next = Some(Instant::now() + (started.elapsed() * PAUSE_RATIO).clamp(MIN_PAUSE, MAX_PAUSE));
        }
        self.next
    }

    fn look(&mut self, db: &Connection, watchers: &Watchers) -> Faulty<()> {
        let version = tables::heads::data_version(db)?;
        let mut registry = watchers.0.lock();
        registry.sessions.retain(|_, sender| !sender.is_closed());
        let announced = std::mem::take(&mut registry.announced);
        if self.data_version.replace(version) == Some(version) && !announced {
            return Ok(());
        }
        let keys: Vec<_> = registry.sessions.keys().cloned().collect();
        drop(registry);
        for key in keys {
            // One session's fault is for its own watchers, who are woken and meet it when they read.
            let _ = watchers.refresh(db, &key);
        }
        Ok(())
    }
}
