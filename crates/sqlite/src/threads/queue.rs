//! The work that waits for one connection.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::group::Member;

/// How many jobs each lane holds. Further callers wait their turn, and have begun nothing.
const LANE_JOBS: usize = 1024;
/// A group takes no more data once it has this many writes, or this many bytes, so that an urgent write is not kept
/// long.
const GROUP_WRITES: usize = 256;
const GROUP_BYTES: usize = 1 << 20;

pub(super) type Query = Box<dyn FnOnce(&Connection) + Send>;

pub(super) enum Job {
    Query(Query),
    Write(Box<dyn Member>),
    Urgent(Box<dyn Member>),
}

pub(super) struct Queue {
    lanes: Mutex<Lanes>,
    arrived: Condvar,
    query_room: Semaphore,
    write_room: Semaphore,
    urgent_room: Semaphore,
}

#[derive(Default)]
struct Lanes {
    queries: VecDeque<Query>,
    writes: VecDeque<Box<dyn Member>>,
    urgent: VecDeque<Box<dyn Member>>,
    closed: bool,
}

/// What a thread does before it looks at its queue again.
pub(super) struct Round {
    pub(super) group: Vec<Box<dyn Member>>,
    pub(super) query: Option<Query>,
}

impl Queue {
    pub(super) fn new() -> Arc<Self> {
        let [query_room, write_room, urgent_room] = [LANE_JOBS; 3].map(Semaphore::new);
        Arc::new(Self { lanes: Mutex::default(), arrived: Condvar::new(), query_room, write_room, urgent_room })
    }

    /// Waits for room. Returns `false` if the queue is closed, and the job will not run.
    pub(super) async fn push(&self, job: Job) -> bool {
        let room = match job {
            Job::Query(_) => &self.query_room,
            Job::Write(_) => &self.write_room,
            Job::Urgent(_) => &self.urgent_room,
        };
        let Ok(permit) = room.acquire().await else { return false };
        let mut lanes = self.lanes.lock();
        match job {
            _ if lanes.closed => return false,
            Job::Query(query) => lanes.queries.push_back(query),
            Job::Write(write) => lanes.writes.push_back(write),
            Job::Urgent(write) => lanes.urgent.push_back(write),
        }
        drop(lanes);
        permit.forget();
        self.arrived.notify_one();
        true
    }

    /// Blocks until there is work or `until` comes. Returns `None` once the queue is closed and empty.
    pub(super) fn next(&self, until: Option<Instant>) -> Option<Round> {
        let mut lanes = self.lanes.lock();
        if lanes.queries.is_empty() && lanes.writes.is_empty() && lanes.urgent.is_empty() {
            match until {
                _ if lanes.closed => return None,
                Some(until) => _ = self.arrived.wait_until(&mut lanes, until),
                None => self.arrived.wait(&mut lanes),
            }
        }
        let mut group: Vec<_> = lanes.urgent.drain(..).collect();
        let urgent = group.len();
        let mut bytes = 0;
        while group.len() - urgent < GROUP_WRITES
            && bytes < GROUP_BYTES
            && let Some(write) = lanes.writes.pop_front()
        {
            bytes += write.weight();
            group.push(write);
        }
        let query = lanes.queries.pop_front();
        drop(lanes);
        self.urgent_room.add_permits(urgent);
        self.write_room.add_permits(group.len() - urgent);
        self.query_room.add_permits(query.is_some().into());
        Some(Round { group, query })
    }

    /// Refuses further jobs. Those already here still run.
    pub(super) fn close(&self) {
        self.lanes.lock().closed = true;
        [&self.query_room, &self.write_room, &self.urgent_room].into_iter().for_each(Semaphore::close);
        self.arrived.notify_one();
    }

    /// Closes, and drops the jobs that are here, so that their callers do not wait for a thread that has ended.
    pub(super) fn abandon(&self) {
        self.close();
        let _jobs = std::mem::replace(&mut *self.lanes.lock(), Lanes { closed: true, ..Lanes::default() });
    }
}
