//! The stored format, and the port's operations as blocking functions of a connection.
//!
//! | Table | A row is |
//! | --- | --- |
//! | `keelwork_format` | The format's version. |
//! | `keelwork_sessions` | A session's number, header, state document and wake time. |
//! | `keelwork_commits` | A commit's id and receipt, at `place = number << 32 \| revision`. A session's last is its head. |
//! | `keelwork_records` | An event, at `place = number << 32 \| seq`. |
//! | `keelwork_blobs` | One owner's blob. |
//! | `keelwork_references` | A session's use of a blob. |
//!
//! Times are milliseconds since 1970. A commit that leaves the state and the wake time as they were only appends to two
//! tables, and touches no index. A file of the store's own has the application id `0x4B45454C` (`KEEL`).

mod blobs;
pub(crate) mod format;
pub(crate) mod heads;
pub(crate) mod read;
mod rows;
pub(crate) mod write;

use rusqlite::Connection;

pub(crate) use self::blobs::get as blob;
use crate::fault::Faulty;

/// Rolls back when dropped. Unlike rusqlite's, it does not parse `BEGIN` and `COMMIT` anew each time.
pub(crate) struct Transaction<'a>(&'a Connection);

impl<'a> Transaction<'a> {
    /// Sees one state of the database throughout.
    pub(crate) fn reading(db: &'a Connection) -> Faulty<Self> {
        run(db, "BEGIN").map(|()| Self(db))
    }

    /// Holds the write lock from the start, so that what it reads stays true.
    pub(crate) fn writing(db: &'a Connection) -> Faulty<Self> {
        run(db, "BEGIN IMMEDIATE").map(|()| Self(db))
    }

    pub(crate) fn commit(self) -> Faulty<()> {
        run(self.0, "COMMIT")
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // If even this fails, every later `BEGIN` fails too, so nothing half-written is ever read or committed.
        if !self.0.is_autocommit() {
            let _ = run(self.0, "ROLLBACK");
        }
    }
}

/// Runs `read` on one state of a database whose format is still ours.
pub(crate) fn snapshot<T>(db: &Connection, read: impl FnOnce(&Connection) -> Faulty<T>) -> Faulty<T> {
    let _transaction = Transaction::reading(db)?;
    format::version(db)?;
    read(db)
}

fn run(db: &Connection, sql: &str) -> Faulty<()> {
    db.prepare_cached(sql)?.execute([])?;
    Ok(())
}
