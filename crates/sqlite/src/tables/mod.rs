//! The stored format, and the port's operations as blocking functions of a connection.
//!
//! `format-2.sql` has the tables. Times are milliseconds since 1970. A commit that leaves the head as it was only adds
//! to two tables, and touches no index. A file of the store's own has the application id `0x4B45454C` (`KEEL`).
//!
//! # Why rows are padded
//!
//! A removed session must leave no byte behind. `secure_delete` zeroes a deleted row, but not the copies that SQLite has
//! made of it earlier: when the rows that move into a page do not fit its holes, SQLite packs the page afresh, and
//! leaves the old bytes in the unused middle. Short of a `VACUUM`, no statement reaches those.
//!
//! Two kinds of storage never come to that, and whatever a user wrote or named is in one of them:
//!
//! - A table whose rows all have one size, since every hole then fits every row.
//! - Overflow pages, which belong to one row and are zeroed with it.
//!
//! Other tables hold only numbers, times and random ids. So never add an ordinary column or index that holds text.

mod blobs;
pub(crate) mod format;
mod format_1;
pub(crate) mod heads;
pub(crate) mod index;
mod keys;
mod pieces;
pub(crate) mod read;
pub(crate) mod remove;
mod rows;
pub(crate) mod write;

use rusqlite::Connection;

pub(crate) use self::blobs::get as blob;
use crate::fault::{Fault, Faulty};

/// The last revision or seq that fits in a place.
const MAX_COUNT: u64 = u32::MAX as u64;

/// The row id of a session or a blob.
#[derive(Clone, Copy)]
pub(crate) struct Number(i32);

impl Number {
    const WIDE_OFFSET: i64 = 1 << 32;

    /// The key of this session's commit `revision`. Revisions past the last all give the last place.
    fn place(self, revision: u64) -> i64 {
        i64::from(self.0) << 32 | revision.min(MAX_COUNT) as i64
    }

    /// The form that SQLite stores in six bytes, whatever the number.
    fn wide(self) -> i64 {
        Self::WIDE_OFFSET + i64::from(self.0)
    }

    fn from_wide(wide: i64) -> Faulty<Self> {
        wide.wrapping_sub(Self::WIDE_OFFSET).try_into().map(Self).map_err(|_| Fault::Damaged("an index".into()))
    }
}

/// The CRC-32 (as in zlib) of each integer, then of each string after its length. Numbers are 8 bytes, big-endian.
fn checksum(integers: &[i64], strings: &[&[u8]]) -> i32 {
    let mut crc = crc32fast::Hasher::new();
    for integer in integers {
        crc.update(&integer.to_be_bytes());
    }
    for string in strings {
        crc.update(&(string.len() as u64).to_be_bytes());
        crc.update(string);
    }
    // Signed, it is stored in four bytes and not six.
    crc.finalize() as i32
}

/// The size of a page. Whatever follows this many bytes in a row lies in overflow pages.
fn page_bytes(db: &Connection) -> Faulty<u32> {
    Ok(db.prepare_cached("PRAGMA page_size")?.query_row([], |row| row.get(0))?)
}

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
