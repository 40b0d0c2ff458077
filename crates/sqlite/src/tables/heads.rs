//! Where the writing connection left the sessions that it committed to, so that their next commits read nothing.

use std::collections::HashMap;

use keelwork_core::log::Receipt;
use keelwork_core::{Revision, SessionKey};
use rusqlite::Connection;

use super::format;
use super::rows::{Session, Standing};
use crate::fault::Faulty;

/// It starts afresh when it has this many.
const MAX_SESSIONS: usize = 4096;
/// A session with a larger state document is read each time.
const MAX_STATE_BYTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Heads {
    /// SQLite changes it whenever another connection commits.
    data_version: Option<i64>,
    known: HashMap<SessionKey, (Standing, Receipt)>,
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

    pub(super) fn forget(&mut self, key: &SessionKey) {
        self.known.remove(key);
    }

    /// The session and its last commit, if that is known to have made `revision`.
    pub(super) fn at<'a>(&self, key: &'a SessionKey, revision: Revision) -> Option<(Session<'a>, Receipt)> {
        let (standing, latest) = self.known.get(key).filter(|(_, latest)| latest.revision == revision)?;
        Some((Session::standing(key, standing.clone()), *latest))
    }

    pub(super) fn keep(&mut self, session: Session<'_>, latest: Receipt) {
        let key = session.key;
        if session.state.len() > MAX_STATE_BYTES {
            return self.forget(key);
        }
        if self.known.len() >= MAX_SESSIONS {
            self.known.clear();
        }
        self.known.insert(key.clone(), (session.into_standing(), latest));
    }
}

pub(crate) fn data_version(db: &Connection) -> Faulty<i64> {
    Ok(db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
}
