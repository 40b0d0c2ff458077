//! Which jobs of one queue are running, and which go next. Nothing here does I/O.

use std::collections::{HashMap, VecDeque};

use hashlink::LinkedHashSet;
use keelwork_core::{Owner, SessionKey};
use tracing::Span;

use super::{Job, Limits};

/// How many jobs are remembered beyond those that may run: in all, and of one owner. A later search finds the rest.
const MAX_WAITING: usize = 4096;
const MAX_WAITING_PER_OWNER: usize = 256;

pub(super) struct Backlog {
    concurrency: usize,
    per_owner: usize,
    running: usize,
    jobs: HashMap<SessionKey, State>,
    owners: HashMap<Owner, OwnerJobs>,
    /// The owners who have a waiting job and room to run it, in the order of their turns.
    ready: LinkedHashSet<Owner>,
}

enum State {
    Waiting(Span),
    /// With the span of a hint that came meanwhile.
    Running(Option<Span>),
}

#[derive(Default)]
struct OwnerJobs {
    running: usize,
    waiting: VecDeque<SessionKey>,
}

impl Backlog {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            concurrency: limits.concurrency.max(1),
            per_owner: limits.per_owner.max(1),
            running: 0,
            jobs: HashMap::new(),
            owners: HashMap::new(),
            ready: LinkedHashSet::new(),
        }
    }

    /// Takes a session that a search found, if it is new and there is room.
    pub(super) fn offer(&mut self, session: SessionKey) {
        if !self.jobs.contains_key(&session) {
            self.add(session, Span::none());
        }
    }

    pub(super) fn hint(&mut self, session: SessionKey, span: Span) {
        match self.jobs.get_mut(&session) {
            Some(State::Waiting(origin)) => *origin = span,
            Some(State::Running(again)) => *again = Some(span),
            None => self.add(session, span),
        }
    }

    /// Whether it would take no job of any owner.
    pub(super) fn is_full(&self) -> bool {
        self.jobs.len() >= self.concurrency.saturating_add(2 * MAX_WAITING)
    }

    /// The job to start now, if any may.
    pub(super) fn start(&mut self) -> Option<Job> {
        if self.running >= self.concurrency {
            return None;
        }
        let owner = self.ready.pop_front()?;
        let jobs = self.owners.get_mut(&owner)?;
        let session = jobs.waiting.pop_front()?;
        jobs.running += 1;
        self.running += 1;
        self.review(&owner);
        let State::Waiting(origin) = self.jobs.insert(session.clone(), State::Running(None))? else { return None };
        Some(Job { session, origin })
    }

    /// Gives a running job's place to another. Its session is passed over until it is [finished](Self::finish).
    pub(super) fn release(&mut self, owner: &Owner) {
        if let Some(jobs) = self.owners.get_mut(owner) {
            jobs.running -= 1;
            self.running -= 1;
        }
        self.review(owner);
    }

    pub(super) fn finish(&mut self, session: SessionKey) {
        if let Some(State::Running(Some(span))) = self.jobs.remove(&session) {
            self.add(session, span);
        }
    }

    /// The last half of the room is kept for owners who have no job here, so that others' backlogs cannot shut them out.
    fn add(&mut self, session: SessionKey, origin: Span) {
        let owner = session.owner.clone();
        let has_room = match self.owners.get(&owner) {
            None => !self.is_full(),
            Some(jobs) => {
                self.jobs.len() < self.concurrency.saturating_add(MAX_WAITING)
                    && jobs.running + jobs.waiting.len() < self.per_owner.saturating_add(MAX_WAITING_PER_OWNER)
            }
        };
        if has_room {
            self.jobs.insert(session.clone(), State::Waiting(origin));
            self.owners.entry(owner.clone()).or_default().waiting.push_back(session);
            self.review(&owner);
        }
    }

    /// Gives the owner a turn if it can use one, and forgets it if it has no jobs.
    fn review(&mut self, owner: &Owner) {
        let Some(jobs) = self.owners.get(owner) else { return };
        if jobs.waiting.is_empty() && jobs.running == 0 {
            self.owners.remove(owner);
        } else if !jobs.waiting.is_empty() && jobs.running < self.per_owner {
            // Unlike `insert`, this leaves an owner who is already there in its place.
            self.ready.replace(owner.clone());
        }
    }
}
