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
const SUM_DIGITS: usize = 8;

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

    pub(super) fn insert(&self, db: &Connection) -> Faulty<()> {
        self.write(db, "INSERT INTO keelwork_pieces VALUES (?, ?, ?, ?)").map(drop)
    }

    /// Stores it in place of the value that is there.
    pub(super) fn replace(&self, db: &Connection) -> Faulty<()> {
        db.prepare_cached("DELETE FROM keelwork_long_values WHERE session = ? AND slot = ?")?
            .execute([self.session, self.slot])?;
        let end = self.write(db, "INSERT OR REPLACE INTO keelwork_pieces VALUES (?, ?, ?, ?)")?;
        db.prepare_cached("DELETE FROM keelwork_pieces WHERE session = ? AND slot >= ? AND slot < ?")?.execute([
            self.session,
            end,
            self.slot + SLOTS,
        ])?;
        Ok(())
    }

    /// Returns the slot after the last that it filled.
    fn write(&self, db: &Connection, insert: &str) -> Faulty<i64> {
        let mut insert = db.prepare_cached(insert)?;
        if self.bytes.len() > MAX_SHORT_BYTES {
            insert.execute((self.session, self.slot, USED_OFFSET, [0; PIECE_BYTES]))?;
            let row = (self.session, self.slot, page_bytes(db)?, &self.bytes);
            db.prepare_cached("INSERT INTO keelwork_long_values VALUES (?, ?, zeroblob(?), ?)")?.execute(row)?;
            return Ok(self.slot + 1);
        }
        let mut slot = self.slot;
        for used in self.bytes.chunks(PIECE_BYTES) {
            let mut piece = [0; PIECE_BYTES];
            piece[..used.len()].copy_from_slice(used);
            insert.execute((self.session, slot, USED_OFFSET + used.len() as u16, piece))?;
            slot += 1;
        }
        Ok(slot)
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

/// The fields and body of the value at `seq`, or `None` if it is missing or damaged.
pub(super) fn read<T: DeserializeOwned>(db: &Connection, number: Number, seq: Seq) -> Faulty<Option<(T, Bytes)>> {
    let mut value = Value { session: number.wide(), slot: slot(seq), bytes: Vec::new() };
    let mut select = db.prepare_cached(
        "SELECT used, bytes FROM keelwork_pieces WHERE session = ? AND slot >= ? AND slot < ? ORDER BY slot",
    )?;
    let mut pieces = select.query([value.session, value.slot, value.slot + SLOTS])?;
    while let Some(piece) = pieces.next()? {
        let used = piece.get::<_, u16>(0)?.saturating_sub(USED_OFFSET);
        value.bytes.extend_from_slice(piece.get_ref(1)?.as_bytes()?.get(..used.into()).unwrap_or_default());
    }
    if value.bytes.is_empty() {
        let mut select = db.prepare_cached("SELECT bytes FROM keelwork_long_values WHERE session = ? AND slot = ?")?;
        value.bytes = select.query_row([value.session, value.slot], |row| row.get(0)).optional()?.unwrap_or_default();
    }
    Ok(value.decode())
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
