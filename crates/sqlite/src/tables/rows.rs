//! The rows of sessions, commits and records: their keys, their checksums and their types in Rust.
//!
//! SQLite notices damage to its own structure but not to a value, so each row carries a CRC-32.
//!
//! A checksum is the CRC-32 (as in zlib, stored signed) of some integers and then some strings, each string after its
//! length. Integers and lengths are 8 bytes, big-endian. A null is −1 or the empty string.
//!
//! | Checksum | Integers | Strings |
//! | --- | --- | --- |
//! | session `state_sum` | `number`, `wake_at` | `owner`, `id`, `incarnation`, `state` |
//! | session `header_sum` | `number`, `created_at` | `kind`, `parent`, `metadata` |
//! | commit `sum` | `place`, `at`, `last_seq` | `id` |
//! | record `sum` | `place`, `at`, `turn`, `version`, `critical` | `kind`, `blobs`, `payload` |

use keelwork_core::log::{Entry, Head, Header, Receipt, Record, SessionKind};
use keelwork_core::{BlobId, Bytes, Incarnation, Revision, Seq, SessionId, SessionKey, Timestamp, TurnNumber, Unique};
use rusqlite::{Connection, Row, params};

use crate::fault::{Fault, Faulty};

/// The last revision or seq that fits in a place.
pub(super) const MAX_COUNT: u64 = u32::MAX as u64;

/// A session's row id, and the upper half of the keys of its commits and records.
#[derive(Clone, Copy)]
pub(super) struct Number(pub(super) i32);

impl Number {
    /// The key of this session's commit or record `count`. Counts past the last all give the last place.
    pub(super) fn place(self, count: u64) -> i64 {
        i64::from(self.0) << 32 | count.min(MAX_COUNT) as i64
    }

    /// The first and last of this session's keys.
    pub(super) fn places(self) -> [i64; 2] {
        [self.place(0), self.place(MAX_COUNT)]
    }
}

fn count_of(place: i64) -> u64 {
    place as u64 & MAX_COUNT
}

pub(super) fn millis(at: Timestamp) -> i64 {
    at.as_millis() as i64
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis as u64)
}

pub(super) fn kind_name(kind: SessionKind) -> &'static str {
    match kind {
        SessionKind::Conversation => "conversation",
        SessionKind::Internal => "internal",
    }
}

pub(super) fn damaged(part: impl std::fmt::Display, key: &SessionKey) -> Fault {
    Fault::Damaged(format!("{part} of session `{}`", key.id))
}

/// The CRC-32 of each integer, then of each string after its length. Numbers are 8 bytes, big-endian.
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

fn bytes<'a>(row: &'a Row<'_>, column: usize) -> Faulty<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes()?)
}

/// The part of a session's row that a commit needs.
pub(super) struct Session<'a> {
    pub(super) key: &'a SessionKey,
    pub(super) number: Number,
    pub(super) incarnation: Incarnation,
    pub(super) wake_at: Option<Timestamp>,
    pub(super) state: Bytes,
}

/// A [`Session`] without its key.
#[derive(Clone)]
pub(super) struct Standing(Number, Incarnation, Option<Timestamp>, Bytes);

impl<'a> Session<'a> {
    pub(super) fn standing(key: &'a SessionKey, Standing(number, incarnation, wake_at, state): Standing) -> Self {
        Self { key, number, incarnation, wake_at, state }
    }

    pub(super) fn into_standing(self) -> Standing {
        Standing(self.number, self.incarnation, self.wake_at, self.state)
    }

    pub(super) fn find(db: &Connection, key: &'a SessionKey) -> Faulty<Option<Self>> {
        let mut select = db.prepare_cached(
            "SELECT number, incarnation, wake_at, state, state_sum FROM keelwork_sessions WHERE owner = ? AND id = ?",
        )?;
        let mut rows = select.query([key.owner.as_str(), key.id.as_str()])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let session = Self {
            key,
            number: Number(row.get(0)?),
            incarnation: Incarnation(Unique::from_bytes(row.get(1)?)),
            wake_at: row.get::<_, Option<i64>>(2)?.map(timestamp),
            state: Bytes::copy_from_slice(bytes(row, 3)?),
        };
        if session.state_sum() != row.get::<_, i32>(4)? {
            return Err(damaged("the state", key));
        }
        Ok(Some(session))
    }

    /// Adds the row of a session with no state.
    pub(super) fn insert(db: &Connection, head: &'a Head) -> Faulty<Self> {
        let Header { key, incarnation, kind, parent, labels: metadata, .. } = &head.header;
        let mut last = db.prepare_cached("SELECT coalesce(max(number), 0) FROM keelwork_sessions")?;
        let number = last.query_row([], |row| row.get::<_, i32>(0))?.checked_add(1);
        let number = number.ok_or(Fault::Refused("has numbered 2,147,483,647 sessions; start another database"))?;
        let (wake_at, state) = (head.wake_at, Bytes::new());
        let session = Self { key, number: Number(number), incarnation: *incarnation, wake_at, state };

        let (kind, parent, created_at) = (kind_name(*kind), parent.as_ref().map(SessionId::as_str), millis(head.now));
        let metadata = serde_json::to_string(metadata).map_err(std::io::Error::from)?;
        db.prepare_cached("INSERT INTO keelwork_sessions VALUES (?, ?, ?, ?, ?, x'', ?, ?, ?, ?, ?, ?)")?.execute(
            params![
                number,
                key.owner.as_str(),
                key.id.as_str(),
                incarnation.0.to_bytes(),
                wake_at.map(millis),
                session.state_sum(),
                kind,
                parent,
                created_at,
                metadata,
                session.header_sum(kind, parent, created_at, &metadata),
            ],
        )?;
        Ok(session)
    }

    /// Sets the state and the wake time, touching neither the row nor its index needlessly.
    pub(super) fn update(&mut self, db: &Connection, state: Option<&Bytes>, wake_at: Option<Timestamp>) -> Faulty<()> {
        let state = state.filter(|state| **state != self.state);
        let sql = match (state, wake_at == self.wake_at) {
            (None, true) => return Ok(()),
            (_, true) => "UPDATE keelwork_sessions SET state = ?2, state_sum = ?3 WHERE number = ?4",
            (_, false) => "UPDATE keelwork_sessions SET wake_at = ?1, state = ?2, state_sum = ?3 WHERE number = ?4",
        };
        (self.state, self.wake_at) = (state.unwrap_or(&self.state).clone(), wake_at);
        db.prepare_cached(sql)?.execute((wake_at.map(millis), &*self.state, self.state_sum(), self.number.0))?;
        Ok(())
    }

    pub(super) fn head(self, db: &Connection, now: Timestamp) -> Faulty<Head> {
        let mut select = db.prepare_cached(
            "SELECT kind, parent, created_at, metadata, header_sum FROM keelwork_sessions WHERE number = ?",
        )?;
        let (kind, parent, created_at, metadata, sum): (String, Option<String>, i64, String, i32) =
            select.query_row([self.number.0], |row| row.try_into())?;
        let damage = || damaged("the header", self.key);
        if self.header_sum(&kind, parent.as_deref(), created_at, &metadata) != sum {
            return Err(damage());
        }
        let mut header = Header::new(self.key.clone(), self.incarnation);
        let mut kinds = [SessionKind::Conversation, SessionKind::Internal].into_iter();
        header.kind = kinds.find(|known| kind_name(*known) == kind).ok_or_else(damage)?;
        header.parent = parent.map(SessionId::new).transpose().map_err(|_| damage())?;
        header.labels = serde_json::from_str(&metadata).map_err(|_| damage())?;

        let (latest, mut head) = (self.latest(db)?, Head::new(header, now));
        (head.revision, head.last_seq, head.updated_at) = (latest.revision, latest.last_seq, latest.at);
        (head.state, head.wake_at, head.created_at) = (self.state, self.wake_at, timestamp(created_at));
        Ok(head)
    }

    /// The receipt of the last commit, or of the creation.
    pub(super) fn latest(&self, db: &Connection) -> Faulty<Receipt> {
        self.commit_up_to(db, Revision(MAX_COUNT)).map(|(_, receipt)| receipt)
    }

    /// The id and receipt of the commit that made `revision`, or of the last if the session has not got so far.
    pub(super) fn commit_up_to(&self, db: &Connection, revision: Revision) -> Faulty<(Unique, Receipt)> {
        let mut select = db.prepare_cached(
            "SELECT place, id, at, last_seq, sum FROM keelwork_commits WHERE place BETWEEN ? AND ? ORDER BY place DESC",
        )?;
        let mut rows = select.query([self.number.place(0), self.number.place(revision.0)])?;
        let row = rows.next()?.ok_or_else(|| damaged("a commit", self.key))?;
        let (place, id, at, last_seq, sum): (i64, [u8; 16], i64, i64, i32) = row.try_into()?;
        if checksum(&[place, at, last_seq], &[&id]) != sum {
            return Err(damaged("a commit", self.key));
        }
        Ok((Unique::from_bytes(id), Receipt::new(Revision(count_of(place)), Seq(last_seq as u64), timestamp(at))))
    }

    pub(super) fn insert_commit(&self, db: &Connection, id: Unique, receipt: Receipt) -> Faulty<()> {
        let (place, id) = (self.number.place(receipt.revision.0), id.to_bytes());
        let (at, last_seq) = (millis(receipt.at), receipt.last_seq.0 as i64);
        let mut insert = db.prepare_cached("INSERT INTO keelwork_commits VALUES (?, ?, ?, ?, ?)")?;
        insert.execute((place, id, at, last_seq, checksum(&[place, at, last_seq], &[&id])))?;
        Ok(())
    }

    pub(super) fn insert_record(&self, db: &Connection, seq: Seq, at: Timestamp, entry: &Entry) -> Faulty<()> {
        let place = self.number.place(seq.0);
        let blobs: Vec<u8> = entry.blobs.iter().flat_map(|id| id.to_bytes()).collect();
        db.prepare_cached("INSERT INTO keelwork_records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            place,
            millis(at),
            entry.turn.map(|turn| turn.0 as i64),
            &*entry.kind,
            entry.version,
            entry.critical,
            blobs,
            &*entry.payload,
            record_sum(place, at, entry, &blobs),
        ])?;
        Ok(())
    }

    /// Decodes a whole row of `keelwork_records`, which must be the record `seq`.
    pub(super) fn record(&self, row: &Row<'_>, seq: Seq) -> Faulty<Record> {
        let (at, blobs) = (timestamp(row.get(1)?), bytes(row, 6)?);
        let mut entry = Entry::new(row.get::<_, String>(3)?, Bytes::copy_from_slice(bytes(row, 7)?));
        entry.turn = row.get::<_, Option<i64>>(2)?.map(|turn| TurnNumber(turn as u64));
        (entry.version, entry.critical) = (row.get(4)?, row.get(5)?);
        entry.blobs = blobs.as_chunks().0.iter().copied().map(BlobId::from_bytes).collect();
        // The place is summed too, so a missing row is caught like a changed one.
        if record_sum(self.number.place(seq.0), at, &entry, blobs) != row.get::<_, i32>(8)? {
            return Err(damaged(format_args!("record {seq}"), self.key));
        }
        Ok(Record::new(seq, at, entry))
    }

    fn state_sum(&self) -> i32 {
        let (owner, id) = (self.key.owner.as_str().as_bytes(), self.key.id.as_str().as_bytes());
        let integers = [self.number.0.into(), self.wake_at.map_or(-1, millis)];
        checksum(&integers, &[owner, id, &self.incarnation.0.to_bytes(), &self.state])
    }

    fn header_sum(&self, kind: &str, parent: Option<&str>, created_at: i64, metadata: &str) -> i32 {
        checksum(&[self.number.0.into(), created_at], &[kind, parent.unwrap_or_default(), metadata].map(str::as_bytes))
    }
}

fn record_sum(place: i64, at: Timestamp, entry: &Entry, blobs: &[u8]) -> i32 {
    let turn = entry.turn.map_or(-1, |turn| turn.0 as i64);
    let integers = [place, millis(at), turn, entry.version.into(), entry.critical.into()];
    checksum(&integers, &[entry.kind.as_bytes(), blobs, &entry.payload])
}
