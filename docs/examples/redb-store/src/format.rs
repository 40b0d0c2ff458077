//! The format's version, and the first step of the migration from format 1.

use keelwork_core::Error;
use keelwork_core::log::{KEPT_RECEIPTS, SessionKind};
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

use crate::fault::{Fallible, Fault};
use crate::tables::{BLOBS, HEADS, RECEIPTS, RECORDS, stored_key};
use crate::{indexes, rows};

const FORMAT: TableDefinition<(), u32> = TableDefinition::new("format");
/// Has a row from the migration of the tables until the sessions' contents are converted too.
const UNCONVERTED: TableDefinition<(), ()> = TableDefinition::new("unconverted");
const FORMAT_1_WAKES: TableDefinition<(&str, &str), u64> = TableDefinition::new("wakes");

/// Makes or migrates the tables, and refuses a later format. Returns whether the contents are still to be converted.
pub(crate) fn prepare(db: &Database) -> Fallible<bool> {
    let write = db.begin_write()?;
    let found = write.open_table(FORMAT)?.insert((), 2)?.map(|format| format.value());
    write.open_table(HEADS)?;
    write.open_table(RECORDS)?;
    write.open_table(BLOBS)?;
    indexes::create_tables(&write)?;
    match found {
        None | Some(2) => {}
        Some(1) => migrate(&write)?,
        Some(_) => return Err(Fault(Error::new("store.newer_format", "a later version wrote this database; upgrade"))),
    }
    let is_unconverted = write.open_table(UNCONVERTED)?.get(())?.is_some();
    write.commit()?;
    Ok(is_unconverted)
}

/// Heads of format 1 are read as they are, so only the indexes are new.
fn migrate(write: &WriteTransaction) -> Fallible<()> {
    for item in write.open_table(HEADS)?.iter()? {
        let (name, row) = item?;
        let (owner, id) = name.value();
        // A damaged head is in no list, and does not keep the others out.
        let Ok(head) = stored_key((owner, id)).and_then(|key| rows::head(key, row.value())) else { continue };
        indexes::update(write, None, Some(&head))?;
        if head.header.kind == SessionKind::Internal {
            let forgotten = (owner, id, 0)..(owner, id, head.revision.0.saturating_sub(KEPT_RECEIPTS));
            write.open_table(RECEIPTS)?.retain_in(forgotten, |_, _| false)?;
        }
    }
    write.delete_table(FORMAT_1_WAKES)?;
    write.open_table(UNCONVERTED)?.insert((), ())?;
    Ok(())
}

pub(crate) fn note_conversion(db: &Database) -> Fallible<()> {
    let write = db.begin_write()?;
    write.open_table(UNCONVERTED)?.remove(())?;
    Ok(write.commit()?)
}
