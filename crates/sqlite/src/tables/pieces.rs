//! A session's records and its head, stored so that deleting them leaves no copy.
//!
//! Each is one value: a checksum in 8 hex digits, a line of JSON, and a body that is kept verbatim. A short value is cut
//! into rows of one size, and a long one lies in overflow pages. The [parent module](super) says why.

use keelwork_core::{Bytes, Seq};
use rusqlite::{Connection, OptionalExtension};
use serde::{Serialize, de::DeserializeOwned};

use super::{Number, checksum, page_bytes};
use crate::fault::Faulty;

/// With its other columns, a piece fills a sixteenth of a page.
const PIECE_BYTES: usize = 228;
/// Past this, a page of padding costs less than the rows would.
const MAX_SHORT_BYTES: usize = 16 << 10;
/// Added to a piece's length, so that SQLite stores every length in two bytes.
const USED_OFFSET: u16 = 256;
/// Added to a slot, so that SQLite stores every slot in six bytes.
const SLOT_OFFSET: i64 = 1 << 46;
/// How many slots a value has for its pieces.
const SLOTS: i64 = 256;
/// How many spare rows a session gets at a time. See [`append`].
const SPARES: i64 = 16;
const SUM_DIGITS: usize = 8;

const INSERT: &str = "INSERT INTO keelwork_pieces VALUES (?, ?, ?, ?)";
const DELETE: &str = "DELETE FROM keelwork_pieces WHERE session = ? AND slot >= ? AND slot < ?";

/// Where the head is kept. It follows the last record, so that a commit finds both in one page.
pub(super) const HEAD: Seq = Seq(1 << 32);

/// A record or a head, ready to be stored.
pub(super) struct Value {
    session: i64,
    slot: i64,
    bytes: Vec<u8>,
}

fn slot(seq: Seq) -> i64 {
    SLOT_OFFSET + seq.0 as i64 * SLOTS
}

/// The place is summed too, so a missing value is caught like a changed one.
fn sum(session: i64, slot: i64, bytes: &[u8]) -> String {
    format!("{:08x}", checksum(&[session, slot], &[bytes]))
}

impl Value {
    pub(super) fn new(number: Number, seq: Seq, fields: &impl Serialize, body: &[u8]) -> Faulty<Self> {
        let mut value = Self { session: number.wide(), slot: slot(seq), bytes: Vec::with_capacity(body.len() + 256) };
        value.bytes.resize(SUM_DIGITS, 0);
        serde_json::to_writer(&mut value.bytes, fields).map_err(std::io::Error::from)?;
        value.bytes.push(b'\n');
        value.bytes.extend_from_slice(body);
        let (digits, rest) = value.bytes.split_at_mut(SUM_DIGITS);
        digits.copy_from_slice(sum(value.session, value.slot, rest).as_bytes());
        Ok(value)
    }

    /// Makes it fail its checksum, so that damage is carried over and not hidden.
    pub(super) fn mark_damaged(&mut self) {
        self.bytes[..SUM_DIGITS].copy_from_slice(b"damaged!");
    }

    fn pieces(&self) -> usize {
        if self.bytes.len() > MAX_SHORT_BYTES { 1 } else { self.bytes.len().div_ceil(PIECE_BYTES) }
    }

    pub(super) fn insert(&self, db: &Connection) -> Faulty<()> {
        self.write(db, INSERT)
    }

    /// Stores it in place of the value that is there.
    pub(super) fn replace(&self, db: &Connection) -> Faulty<()> {
        db.prepare_cached("DELETE FROM keelwork_long_values WHERE session = ? AND slot = ?")?
            .execute([self.session, self.slot])?;
        self.write(db, "INSERT OR REPLACE INTO keelwork_pieces VALUES (?, ?, ?, ?)")?;
        db.prepare_cached(DELETE)?.execute([self.session, self.slot + self.pieces() as i64, self.slot + SLOTS])?;
        Ok(())
    }

    fn write(&self, db: &Connection, insert: &str) -> Faulty<()> {
        let mut insert = db.prepare_cached(insert)?;
        if self.bytes.len() > MAX_SHORT_BYTES {
            insert.execute((self.session, self.slot, USED_OFFSET, [0; PIECE_BYTES]))?;
            let row = (self.session, self.slot, page_bytes(db)?, &self.bytes);
            db.prepare_cached("INSERT INTO keelwork_long_values VALUES (?, ?, zeroblob(?), ?)")?.execute(row)?;
            return Ok(());
        }
        for (used, slot) in self.bytes.chunks(PIECE_BYTES).zip(self.slot..) {
            let mut piece = [0; PIECE_BYTES];
            piece[..used.len()].copy_from_slice(used);
            insert.execute((self.session, slot, USED_OFFSET + used.len() as u16, piece))?;
        }
        Ok(())
    }

    /// The fields and the body, or `None` if they are not what was written.
    fn decode<T: DeserializeOwned>(self) -> Option<(T, Bytes)> {
        let (digits, rest) = self.bytes.split_at_checked(SUM_DIGITS)?;
        if digits != sum(self.session, self.slot, rest).as_bytes() {
            return None;
        }
        let line = rest.iter().position(|byte| *byte == b'\n')?;
        let fields = serde_json::from_slice(&rest[..line]).ok()?;
        Some((fields, Bytes::from(self.bytes).slice(SUM_DIGITS + line + 1..)))
    }
}

/// Adds a commit's records to a session that will have many more.
///
/// A row that finds its page full makes SQLite rewrite the pages on both sides too, and would at almost every commit. So
/// empty rows are added after the last record, several at a time, and each new piece takes the room of one.
pub(super) fn append(db: &Connection, number: Number, records: &[Value]) -> Faulty<()> {
    let needed = records.iter().map(Value::pieces).sum::<usize>() as i64;
    if (1..=SPARES / 2).contains(&needed) {
        let spares = slot(HEAD) - SPARES..slot(HEAD);
        // As a subquery of the deletion, this would make SQLite build a temporary table.
        let mut first = db.prepare_cached("SELECT min(slot) FROM keelwork_pieces WHERE session = ? AND slot >= ?")?;
        let first: Option<i64> = first.query_row([number.wide(), spares.start], |row| row.get(0))?;
        let first = first.unwrap_or(spares.end);
        db.prepare_cached(DELETE)?.execute([number.wide(), first, spares.end.min(first + needed)])?;
        if first + needed > spares.end {
            let mut insert = db.prepare_cached(INSERT)?;
            for slot in spares {
                insert.execute((number.wide(), slot, USED_OFFSET, [0; PIECE_BYTES]))?;
            }
        }
    }
    records.iter().try_for_each(|record| record.insert(db))
}

/// Gives `each` the values from `first` on, until it returns `false`. One that is missing or damaged is `None`.
pub(super) fn read_from<T: DeserializeOwned>(
    db: &Connection,
    number: Number,
    first: Seq,
    mut each: impl FnMut(Seq, Option<(T, Bytes)>) -> Faulty<bool>,
) -> Faulty<()> {
    let session = number.wide();
    let mut select = db.prepare_cached(
        "SELECT slot, used, bytes FROM keelwork_pieces WHERE session = ? AND slot >= ? ORDER BY slot",
    )?;
    let mut pieces = select.query([session, slot(first)])?;
    let mut next = pieces.next()?;
    for seq in (first.0..).map(Seq) {
        let mut value = Value { session, slot: slot(seq), bytes: Vec::new() };
        while let Some(piece) = next
            && piece.get::<_, i64>(0)? < value.slot + SLOTS
        {
            let used = piece.get::<_, u16>(1)?.saturating_sub(USED_OFFSET);
            value.bytes.extend_from_slice(piece.get_ref(2)?.as_bytes()?.get(..used.into()).unwrap_or_default());
            next = pieces.next()?;
        }
        if value.bytes.is_empty() {
            let mut long =
                db.prepare_cached("SELECT bytes FROM keelwork_long_values WHERE session = ? AND slot = ?")?;
            value.bytes = long.query_row([session, value.slot], |row| row.get(0)).optional()?.unwrap_or_default();
        }
        if !each(seq, value.decode())? {
            break;
        }
    }
    Ok(())
}

/// Deletes some of a session's values. Returns about how many bytes that freed: 0 once there are none.
pub(super) fn delete_some(db: &Connection, number: Number) -> Faulty<usize> {
    let mut select = db.prepare_cached("SELECT rowid, length(bytes) FROM keelwork_long_values WHERE session = ?")?;
    if let Some((row, bytes)) = select.query_row([number.wide()], |row| <(i64, u32)>::try_from(row)).optional()? {
        db.prepare_cached("DELETE FROM keelwork_long_values WHERE rowid = ?")?.execute([row])?;
        return Ok(MAX_SHORT_BYTES.max(bytes as usize));
    }
    let mut delete = db.prepare_cached(
        "DELETE FROM keelwork_pieces WHERE session = ?1
         AND slot IN (SELECT slot FROM keelwork_pieces WHERE session = ?1 ORDER BY slot LIMIT 1024)",
    )?;
    Ok(delete.execute([number.wide()])? * PIECE_BYTES)
}
