//! Recognising a store, and bringing it to the latest format.
//!
//! The version is kept in a table, because in a host's database `user_version` is the host's.

use rusqlite::{Connection, OptionalExtension};

use super::write::{Change, Effects};
use super::{Transaction, format_1, heads::Heads};
use crate::fault::{Fault, Faulty};

pub(crate) const LATEST: usize = 2;
const TABLES: &str = include_str!("format-2.sql");

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"KEEL");

/// Whose file the store is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenancy {
    /// Its own.
    Owner,
    /// A host's, whose tables, settings and application id are left alone.
    Guest,
}

/// What a database holds of a store.
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    Nothing,
    Store { version: usize, tenancy: Tenancy },
}

impl Contents {
    pub(crate) fn is_behind(self) -> bool {
        !matches!(self, Self::Store { version: LATEST, .. })
    }
}

/// Looks without writing. It refuses a newer format and, unless we come as a guest, another program's database.
pub(crate) fn inspect(db: &Connection, coming_as: Tenancy) -> Faulty<Contents> {
    let _transaction = Transaction::reading(db)?;
    contents(db, coming_as)
}

/// Makes the latest format's tables, and moves an older store into them. It does all of that or none.
pub(crate) fn migrate(db: &Connection, coming_as: Tenancy) -> Faulty<()> {
    let transaction = Transaction::writing(db)?;
    match contents(db, coming_as)? {
        // Another process got here first.
        Contents::Store { version: LATEST, .. } => return Ok(()),
        Contents::Store { .. } => format_1::migrate(db, TABLES)?,
        Contents::Nothing => {
            db.execute_batch(TABLES)?;
            if coming_as == Tenancy::Owner {
                db.pragma_update(None, "application_id", APPLICATION_ID)?;
            }
        }
    }
    transaction.commit()
}

/// The stored version, unless it is newer than ours. Each transaction asks, since another process may have migrated.
pub(crate) fn version(db: &Connection) -> Faulty<usize> {
    let mut select = db.prepare_cached("SELECT version FROM keelwork_format")?;
    match select.query_row([], |row| row.get::<_, i64>(0)).optional()? {
        Some(version) if version > LATEST as i64 => Err(Fault::Newer(version)),
        Some(version @ 1..) => Ok(version as usize),
        _ => Err(Fault::Damaged("its format version".into())),
    }
}

/// Whether the sessions' contents are of the latest format too.
pub(crate) fn is_converted(db: &Connection) -> Faulty<bool> {
    Ok(db.query_row("SELECT is_converted FROM keelwork_format", [], |row| row.get(0))?)
}

/// Notes that they are.
pub(crate) struct NoteConversion;

impl Change for NoteConversion {
    type Outcome = ();

    fn apply(&self, db: &Connection, _: &mut Heads, _: &mut Effects) -> Faulty<()> {
        Ok(db.execute_batch("UPDATE keelwork_format SET is_converted = 1")?)
    }
}

/// Makes the open transaction write a page, and changes no meaning.
pub(crate) fn touch(db: &Connection) -> Faulty<()> {
    // SQLite skips an update that changes no byte, so the row is moved.
    Ok(db.execute_batch("UPDATE keelwork_format SET rowid = -rowid")?)
}

fn contents(db: &Connection, coming_as: Tenancy) -> Faulty<Contents> {
    let census = "SELECT count(*), count(*) FILTER (WHERE name = 'keelwork_format') FROM sqlite_schema";
    let (objects, has_store): (i64, bool) = db.query_row(census, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let application: i32 = db.pragma_query_value(None, "application_id", |row| row.get(0))?;
    if has_store {
        let tenancy = if application == APPLICATION_ID { Tenancy::Owner } else { Tenancy::Guest };
        return Ok(Contents::Store { version: version(db)?, tenancy });
    }
    if application == APPLICATION_ID {
        return Err(Fault::Damaged("its list of tables".into()));
    }
    let encoding: String = db.pragma_query_value(None, "encoding", |row| row.get(0))?;
    if coming_as == Tenancy::Owner && (objects, application, encoding.as_str()) != (0, 0, "UTF-8") {
        return Err(Fault::Refused(
            "belongs to another program; choose another path, or share it through `SqliteLog::from_connection`",
        ));
    }
    Ok(Contents::Nothing)
}
