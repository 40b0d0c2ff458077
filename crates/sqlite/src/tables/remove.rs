//! Removal, in two stages, so that no transaction is long however large the session.
//!
//! A change *unlinks* the session: it deletes its row and its keys, and notes its number. Nothing can find it then.
//! Further transactions *purge* what is stored under that number. After a crash, the next opening finishes that.

use keelwork_core::log::{Remove, RemoveOutcome};
use keelwork_core::{Owner, SessionKey};
use rusqlite::Connection;

use super::rows::Session;
use super::write::{Change, Effects};
use super::{MAX_COUNT, Number, Transaction, blobs, format, heads::Heads, index, keys, pieces, read};
use crate::fault::Faulty;
use crate::watchers::Position;

/// How many of an owner's sessions one change unlinks.
const SESSIONS_AT_ONCE: usize = 256;
/// One transaction purges no more once it has freed this much.
const PURGE_BYTES: usize = 2 << 20;
const COMMIT_BYTES: usize = 50;

impl Change for Remove {
    type Outcome = RemoveOutcome;

    fn apply(&self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<RemoveOutcome> {
        if let Some(session) = Session::find(db, &self.session)?
            && session.incarnation == self.incarnation
        {
            if session.latest(db)?.revision != self.expected {
                return Ok(RemoveOutcome::Conflict);
            }
            unlink(db, &self.session, heads, effects)?;
        }
        Ok(RemoveOutcome::Removed)
    }
}

/// The removal of a session whose head cannot be read.
pub(crate) struct RemoveDamaged(pub(crate) SessionKey);

impl Change for RemoveDamaged {
    type Outcome = RemoveOutcome;

    fn apply(&self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<RemoveOutcome> {
        match read::head(db, &self.0) {
            Ok(Some(_)) => Ok(RemoveOutcome::Conflict),
            Err(fault) if !fault.is_damage() => Err(fault),
            Ok(None) | Err(_) => unlink(db, &self.0, heads, effects).map(|()| RemoveOutcome::Removed),
        }
    }
}

/// The removal of some of an owner's sessions.
pub(crate) struct RemoveSomeOf(pub(crate) Owner);

impl Change for RemoveSomeOf {
    /// Whether the owner has more.
    type Outcome = bool;

    fn apply(&self, db: &Connection, heads: &mut Heads, effects: &mut Effects) -> Faulty<bool> {
        let page = index::sessions_of(db, &self.0, SESSIONS_AT_ONCE)?;
        page.items.iter().try_for_each(|key| unlink(db, key, heads, effects))?;
        Ok(page.has_more)
    }
}

fn unlink(db: &Connection, key: &SessionKey, heads: &mut Heads, effects: &mut Effects) -> Faulty<()> {
    let Some(number) = keys::get(db, &index::name_key(key))? else { return Ok(()) };
    let known = match read::head(db, key) {
        Ok(head) => head.as_ref().map(index::all_keys),
        Err(fault) if fault.is_damage() => None,
        Err(fault) => return Err(fault),
    };
    let mut has_found_all = known.is_some();
    for key in known.iter().flatten() {
        has_found_all &= keys::remove(db, key)?;
    }
    if !has_found_all {
        keys::remove_by_target(db, index::SESSION_TAGS, number)?;
    }
    blobs::unlink(db, number)?;
    db.prepare_cached("DELETE FROM keelwork_sessions WHERE number = ?")?.execute([number.0])?;
    db.prepare_cached("INSERT OR IGNORE INTO keelwork_removed VALUES (?)")?.execute([number.0])?;
    heads.take(key);
    effects.moves.push((key.clone(), Position::Unknown));
    effects.unlinked.push(number);
    Ok(())
}

/// The sessions that are unlinked and not yet purged.
pub(crate) fn unlinked(db: &Connection) -> Faulty<Vec<Number>> {
    let mut select = db.prepare("SELECT number FROM keelwork_removed")?;
    Ok(select.query_map([], |row| row.get(0).map(Number))?.collect::<Result<_, _>>()?)
}

/// Purges `sessions` from the first on, for one transaction. Returns how many it has finished.
pub(crate) fn purge_some(db: &Connection, sessions: &[Number]) -> Faulty<usize> {
    let transaction = Transaction::writing(db)?;
    format::version(db)?;
    let mut finished = 0;
    let mut freed = 0;
    while freed < PURGE_BYTES
        && let Some(&number) = sessions.get(finished)
    {
        // Another process may have finished it, and given its number to a new session.
        let is_unlinked = db.prepare_cached("SELECT 1 FROM keelwork_removed WHERE number = ?")?.exists([number.0])?;
        match if is_unlinked { delete_some(db, number)? } else { 0 } {
            0 => {
                db.prepare_cached("DELETE FROM keelwork_removed WHERE number = ?")?.execute([number.0])?;
                finished += 1;
            }
            bytes => freed += bytes,
        }
    }
    transaction.commit()?;
    Ok(finished)
}

/// Returns about how many bytes it freed: 0 once nothing is left.
fn delete_some(db: &Connection, number: Number) -> Faulty<usize> {
    let mut delete = db.prepare_cached(
        "DELETE FROM keelwork_commits
         WHERE place IN (SELECT place FROM keelwork_commits WHERE place BETWEEN ? AND ? LIMIT 1024)",
    )?;
    let commits = delete.execute([number.place(0), number.place(MAX_COUNT)])?;
    Ok(commits * COMMIT_BYTES + pieces::delete_some(db, number)? + blobs::delete_one(db, number)?)
}
