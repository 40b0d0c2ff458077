//! Copying a store of format 1 into the tables of format 2.
//!
//! A row that was damaged is copied as far as it can be read, and stays damaged. Its checksums were these:
//!
//! | Checksum | Integers | Strings |
//! | --- | --- | --- |
//! | session `state_sum` | `number`, `wake_at` or −1 | `owner`, `id`, `incarnation`, `state` |
//! | session `header_sum` | `number`, `created_at` | `kind`, `parent`, `metadata` |
//! | record `sum` | `place`, `at`, `turn` or −1, `version`, `critical` | `kind`, `blobs`, `payload` |

use keelwork_core::log::{Entry, Head, Header, SessionKind};
use keelwork_core::{BlobId, Incarnation, Owner, Seq, SessionId, SessionKey, TurnNumber, Unique};
use rusqlite::{Connection, Row};

use super::rows::{Session, timestamp};
use super::{MAX_COUNT, Number, blobs, checksum, index, page_bytes};
use crate::fault::Faulty;

const TABLES: [&str; 6] = ["format", "sessions", "commits", "records", "blobs", "references"];

/// Call it inside a transaction. `create` makes the new tables.
pub(super) fn migrate(db: &Connection, create: &str) -> Faulty<()> {
    // Otherwise a host's views would follow the tables to their new names.
    let was_legacy: bool = db.pragma_query_value(None, "legacy_alter_table", |row| row.get(0))?;
    db.pragma_update(None, "legacy_alter_table", true)?;
    let rename = TABLES.map(|table| format!("ALTER TABLE keelwork_{table} RENAME TO keelwork_old_{table};"));
    let renamed = db.execute_batch(&rename.concat());
    db.pragma_update(None, "legacy_alter_table", was_legacy)?;
    renamed?;
    db.execute_batch("DROP INDEX keelwork_referrers")?;
    db.execute_batch(create)?;
    db.execute_batch(
        "UPDATE keelwork_format SET is_converted = 0;
         INSERT INTO keelwork_commits
             SELECT place, CAST(ifnull(id, '') AS BLOB), CAST(ifnull(at, 0) AS INTEGER),
                 CAST(ifnull(last_seq, 0) AS INTEGER), CAST(ifnull(sum, 0) AS INTEGER) FROM keelwork_old_commits;
         INSERT OR IGNORE INTO keelwork_references
             SELECT CAST(session AS INTEGER), CAST(blob AS INTEGER) FROM keelwork_old_references",
    )?;
    // Format 1 found names through its indexes, so they are read from there.
    for_each(db, "SELECT number, owner, id FROM keelwork_old_sessions ORDER BY owner, id", |row| {
        copy_session(db, row)
    })?;
    for_each(db, "SELECT number, owner, digest, bytes FROM keelwork_old_blobs ORDER BY owner, digest", |row| {
        let id = BlobId::from_bytes(bytes(row, 2).try_into().unwrap_or_default());
        let key = index::blob_key(&owner(row, 1), id);
        blobs::insert(db, Some(row.get(0)?), &key, bytes(row, 3)).map(drop)
    })?;
    occupy_free_pages(db)?;
    let drop = TABLES.map(|table| format!("DROP TABLE keelwork_old_{table};"));
    Ok(db.execute_batch(&format!("{} DROP TABLE keelwork_old_free_pages", drop.concat()))?)
}

/// Release 0.1.0 left deleted rows in free pages. This puts those pages in a table, whose dropping zeroes them.
fn occupy_free_pages(db: &Connection) -> Faulty<()> {
    db.execute_batch("CREATE TABLE keelwork_old_free_pages (zeros)")?;
    while let pages @ 1.. = db.pragma_query_value(None, "freelist_count", |row| row.get::<_, u32>(0))? {
        db.execute("INSERT INTO keelwork_old_free_pages VALUES (zeroblob(?))", [pages.min(1024) * page_bytes(db)?])?;
    }
    Ok(())
}

fn for_each(db: &Connection, select: &str, mut each: impl FnMut(&Row<'_>) -> Faulty<()>) -> Faulty<()> {
    let mut select = db.prepare(select)?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        each(row)?;
    }
    Ok(())
}

/// A null, or a value of the wrong type, is empty. A checksum then tells the two apart.
fn bytes<'a>(row: &'a Row<'_>, column: usize) -> &'a [u8] {
    row.get_ref(column).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default()
}

fn text<'a>(row: &'a Row<'_>, column: usize) -> &'a str {
    str::from_utf8(bytes(row, column)).unwrap_or_default()
}

/// A null, or a value of the wrong type, is −1.
fn integer(row: &Row<'_>, column: usize) -> i64 {
    row.get(column).unwrap_or(-1)
}

fn owner(row: &Row<'_>, column: usize) -> Owner {
    Owner::new(text(row, column)).or_else(|_| Owner::new("damaged")).expect("that is a valid name")
}

fn copy_session(db: &Connection, names: &Row<'_>) -> Faulty<()> {
    let number = Number(names.get(0)?);
    // With a name, a damaged session is listed and can be removed.
    let owner = owner(names, 1);
    let key =
        SessionKey::new(&owner, text(names, 2)).or_else(|_| SessionKey::new(&owner, format!("damaged-{}", number.0)));
    let mut head = Head::new(Header::new(key.expect("those are valid names"), Incarnation::random()), timestamp(0));
    let mut select = db.prepare_cached(
        "SELECT incarnation, wake_at, state, state_sum, kind, parent, created_at, metadata, header_sum,
             (SELECT at FROM keelwork_commits WHERE place BETWEEN ?2 AND ?3 ORDER BY place DESC)
         FROM keelwork_old_sessions WHERE number = ?1",
    )?;
    let mut rows = select.query((number.0, number.place(0), number.place(MAX_COUNT)))?;
    let is_whole = rows.next()?.is_some_and(|row| read_head(row, number, &mut head));

    let session = Session::insert(db, number, &head)?;
    copy_records(db, &session)?;
    let mut value = session.head_value(&head)?;
    if !is_whole {
        value.mark_damaged();
    }
    value.insert(db)?;
    match session.latest(db) {
        Ok(latest) if head.header.kind == SessionKind::Internal => session.trim_commits(db, latest.revision),
        Err(fault) if !fault.is_damage() => Err(fault),
        Ok(_) | Err(_) => Ok(()),
    }
}

/// Fills in `head`. Returns whether the row is as it was written.
fn read_head(row: &Row<'_>, number: Number, head: &mut Head) -> bool {
    let SessionKey { owner, id, .. } = &head.header.key;
    let state = [owner.as_str().as_bytes(), id.as_str().as_bytes(), bytes(row, 0), bytes(row, 2)];
    let header = [bytes(row, 4), bytes(row, 5), bytes(row, 7)];
    let is_whole = integer(row, 3) == i64::from(checksum(&[number.0.into(), integer(row, 1)], &state))
        && integer(row, 8) == i64::from(checksum(&[number.0.into(), integer(row, 6)], &header));

    head.header.incarnation = Incarnation(Unique::from_bytes(bytes(row, 0).try_into().unwrap_or_default()));
    head.header.kind = if text(row, 4) == "internal" { SessionKind::Internal } else { SessionKind::Conversation };
    head.header.parent = SessionId::new(text(row, 5)).ok();
    head.header.labels = serde_json::from_slice(bytes(row, 7)).unwrap_or_default();
    head.state = bytes(row, 2).to_vec().into();
    // No worker could do anything for a damaged session.
    head.wake_at = row.get(1).ok().filter(|_| is_whole).map(timestamp);
    head.created_at = timestamp(integer(row, 6).max(0));
    head.active_at = timestamp(integer(row, 9).max(0));
    is_whole
}

fn copy_records(db: &Connection, session: &Session) -> Faulty<()> {
    let mut select = db.prepare_cached(
        "SELECT place, at, turn, version, critical, kind, blobs, payload, sum FROM keelwork_old_records
         WHERE place BETWEEN ? AND ?",
    )?;
    let mut rows = select.query([session.number.place(0), session.number.place(MAX_COUNT)])?;
    while let Some(row) = rows.next()? {
        let integers = [0, 1, 2, 3, 4].map(|column| integer(row, column));
        let [place, at, turn, version, critical] = integers;
        let mut entry = Entry::new(text(row, 5).to_owned(), bytes(row, 7).to_vec());
        entry.turn = (turn != -1).then_some(TurnNumber(turn as u64));
        entry.version = version as u16;
        entry.critical = critical != 0;
        entry.blobs = bytes(row, 6).as_chunks().0.iter().copied().map(BlobId::from_bytes).collect();
        let mut value = session.record_value(Seq(place as u64 & MAX_COUNT), timestamp(at), &entry)?;
        if integer(row, 8) != i64::from(checksum(&integers, &[5, 6, 7].map(|column| bytes(row, column)))) {
            value.mark_damaged();
        }
        value.insert(db)?;
    }
    Ok(())
}
