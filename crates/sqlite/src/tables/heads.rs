//! Where the writing connection left the sessions that it committed to, so that their next commits read nothing.

use std::collections::HashMap;

use keelwork_core::SessionKey;
use keelwork_core::log::Head;
use rusqlite::Connection;

use super::format;
use super::rows::Session;
use crate::fault::Faulty;

/// It starts afresh when it has this many.
const MAX_SESSIONS: usize = 4096;
/// A session with more than this in its state document and labels is read each time.
const MAX_HEAD_BYTES: usize = 2048;

#[derive(Default)]
pub(crate) struct Heads {
    /// SQLite changes it whenever another connection commits.
    data_version: Option<i64>,
    known: HashMap<SessionKey, (Session, Head)>,
}

impl Heads {
    /// Call it first in each transaction. If anyone else has written, it forgets all and checks the format again.
    pub(crate) fn verify(&mut self, db: &Connection) -> Faulty<()> {
        let version = data_version(db)?;
        if self.data_version != Some(version) {
            self.forget_all();
            format::version(db)?;
            self.data_version = Some(version);
        }
        Ok(())
    }

    /// Call it after a transaction that may not have committed.
    pub(crate) fn forget_all(&mut self) {
        self.data_version = None;
        self.known.clear();
    }

    pub(super) fn take(&mut self, key: &SessionKey) -> Option<(Session, Head)> {
        self.known.remove(key)
    }

    pub(super) fn take_or_read(&mut self, db: &Connection, key: &SessionKey) -> Faulty<Option<(Session, Head)>> {
        match self.take(key) {
            Some(known) => Ok(Some(known)),
            None => Session::find(db, key)?.map(|session| session.head(db).map(|head| (session, head))).transpose(),
        }
    }

    pub(super) fn insert(&mut self, session: Session, head: Head) {
        let labels: usize = head.header.labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        if head.state.len() + labels > MAX_HEAD_BYTES {
            return;
        }
        if self.known.len() >= MAX_SESSIONS {
            self.known.clear();
        }
        self.known.insert(session.key.clone(), (session, head));
    }
}

pub(crate) fn data_version(db: &Connection) -> Faulty<i64> {
    Ok(db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
}
