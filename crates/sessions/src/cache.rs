//! The folds of recently used sessions, so that a turn does not read its history again.

use std::{collections::VecDeque, sync::Arc};

use hashlink::LinkedHashMap;
use keelwork_core::{Incarnation, Seq, SessionKey, state::SessionState};

/// How many sessions are kept that have not been used since their first turn.
const NEWCOMERS: usize = 16;

/// The fold of a session's first `last_seq` events.
#[derive(Clone, Debug)]
pub(crate) struct Folded {
    pub(crate) incarnation: Incarnation,
    pub(crate) last_seq: Seq,
    pub(crate) state: Arc<SessionState>,
    /// The size of those events, and of the images held with them.
    pub(crate) bytes: usize,
}

impl Folded {
    pub(crate) fn empty(incarnation: Incarnation) -> Self {
        Self { incarnation, last_seq: Seq(0), state: Arc::default(), bytes: 0 }
    }
}

/// Holds committed events only. Whoever uses an entry checks it against the session's head.
#[derive(Debug)]
pub(crate) struct Cache {
    /// The least recently used comes first.
    entries: LinkedHashMap<SessionKey, Folded>,
    /// Those of them that have not been used since their first turn, the oldest first.
    newcomers: VecDeque<SessionKey>,
    bytes: usize,
    max_sessions: usize,
    max_bytes: usize,
}

impl Cache {
    pub(crate) fn new(max_sessions: usize, max_bytes: usize) -> Self {
        Self { entries: LinkedHashMap::new(), newcomers: VecDeque::new(), bytes: 0, max_sessions, max_bytes }
    }

    /// Takes the entry out, so that it can be changed without being copied.
    pub(crate) fn take(&mut self, session: &SessionKey) -> Option<Folded> {
        self.newcomers.retain(|newcomer| newcomer != session);
        self.entries.remove(session).inspect(|folded| self.bytes -= folded.bytes)
    }

    pub(crate) fn get(&mut self, session: &SessionKey) -> Option<Folded> {
        self.newcomers.retain(|newcomer| newcomer != session);
        self.entries.to_back(session).cloned()
    }

    /// Keeps a session whose first turn has just finished. Many never have a second, so they push each other out, and not
    /// the conversations that go on.
    pub(crate) fn put_newcomer(&mut self, session: &SessionKey, folded: Folded) {
        if self.newcomers.len() == NEWCOMERS
            && let Some(oldest) = self.newcomers.pop_front()
        {
            self.take(&oldest);
        }
        self.put(session, folded);
        self.newcomers.push_back(session.clone());
    }

    pub(crate) fn put(&mut self, session: &SessionKey, folded: Folded) {
        let newer = |kept: &Folded| kept.incarnation == folded.incarnation && kept.last_seq > folded.last_seq;
        let folded = self.take(session).filter(newer).unwrap_or(folded);
        self.bytes += folded.bytes;
        self.entries.insert(session.clone(), folded);
        while self.entries.len() > self.max_sessions || (self.bytes > self.max_bytes && self.entries.len() > 1) {
            self.bytes -= self.entries.pop_front().map_or(0, |(_, oldest)| oldest.bytes);
        }
    }
}
