//! Recognising a store, and bringing it to the latest format.
//!
//! The version is kept in a table, because in a host's database `user_version` is the host's.

use rusqlite::{Connection, OptionalExtension};

use super::Transaction;
use crate::fault::{Fault, Faulty};

/// At index `n`, the script that takes format `n` to the next. A released script is never edited.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

pub(crate) const LATEST: usize = MIGRATIONS.len();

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
    fn version(self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Store { version, .. } => version,
        }
    }

    pub(crate) fn is_behind(self) -> bool {
        self.version() < LATEST
    }
}

/// Looks without writing. It refuses a newer format and, unless we come as a guest, another program's database.
pub(crate) fn inspect(db: &Connection, coming_as: Tenancy) -> Faulty<Contents> {
    let _transaction = Transaction::reading(db)?;
    contents(db, coming_as)
}

/// Applies the missing migrations, all or none.
pub(crate) fn migrate(db: &Connection, coming_as: Tenancy) -> Faulty<()> {
    apply(db, coming_as, MIGRATIONS)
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

fn apply(db: &Connection, coming_as: Tenancy, migrations: &[&str]) -> Faulty<()> {
    let transaction = Transaction::writing(db)?;
    // Another process may have got here first.
    let from = contents(db, coming_as)?.version();
    if from == migrations.len() {
        return Ok(());
    }
    migrations[from..].iter().try_for_each(|script| db.execute_batch(script))?;
    db.execute("UPDATE keelwork_format SET version = ?", [migrations.len() as i64])?;
    if from == 0 && coming_as == Tenancy::Owner {
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_migrations_apply_in_order_and_all_or_none() {
        let db = Connection::open_in_memory().unwrap();
        migrate(&db, Tenancy::Owner).unwrap();
        let create = "CREATE TABLE keelwork_later (n)";

        assert!(apply(&db, Tenancy::Owner, &[MIGRATIONS, &[create, "not SQL"]].concat()).is_err());
        assert_eq!(version(&db).unwrap(), LATEST);
        assert!(db.prepare("SELECT n FROM keelwork_later").is_err());

        apply(&db, Tenancy::Owner, &[MIGRATIONS, &[create, "INSERT INTO keelwork_later VALUES (7)"]].concat()).unwrap();
        assert_eq!(db.query_row("SELECT n FROM keelwork_later", [], |row| row.get(0)), Ok(7));
        assert!(matches!(version(&db), Err(Fault::Newer(found)) if found == LATEST as i64 + 2));
    }
}
