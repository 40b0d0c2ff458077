//! A session's rows, and its commits, records and head as types in Rust.
//!
//! SQLite notices damage to its own structure but not to a value, so each carries a [checksum].
//!
//! | Checksum of | Integers | Strings |
//! | --- | --- | --- |
//! | a session | `number`, `created_at` | `owner`, `id`, `incarnation` |
//! | a commit | `place`, `at`, `last_seq` | `id` |
//! | a record or a head | `session`, its first `slot` | the value after its checksum |

use std::borrow::Cow;

use keelwork_core::log::{Entry, Head, Header, Labels, Receipt, Record, SessionKind};
use keelwork_core::{BlobId, Incarnation, Queue, Revision, Seq, SessionId, SessionKey, Timestamp, TurnNumber, Unique};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::pieces::{self, HEAD, Value};
use super::{MAX_COUNT, Number, checksum, index, keys};
use crate::fault::{Fault, Faulty};

/// What a session's number, names, time and padding take together. The longest names leave over 57 bytes of padding, so
/// its length always takes two bytes.
const SESSION_ROW_BYTES: usize = 590;

pub(super) fn millis(at: Timestamp) -> i64 {
    at.as_millis() as i64
}

pub(super) fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis as u64)
}

fn damaged(part: impl std::fmt::Display, key: &SessionKey) -> Fault {
    Fault::Damaged(format!("{part} of session `{}`", key.id))
}

/// A head's line of JSON. Its body is the state document.
#[derive(Serialize, Deserialize)]
struct HeadFields<'a> {
    kind: SessionKind,
    parent: Option<SessionId>,
    labels: Cow<'a, Labels>,
    queue: Queue,
    wake_at: Option<i64>,
    active_at: i64,
}

/// A record's line of JSON: its time, turn, kind, version, whether it is critical, and its blobs.
type RecordFields<'a> = (i64, Option<TurnNumber>, Cow<'a, str>, u16, bool, Cow<'a, [BlobId]>);

/// A row of `keelwork_sessions`.
pub(super) struct Session {
    pub(super) key: SessionKey,
    pub(super) number: Number,
    pub(super) incarnation: Incarnation,
    created_at: Timestamp,
}

impl Session {
    pub(super) fn find(db: &Connection, key: &SessionKey) -> Faulty<Option<Self>> {
        let Some(number) = keys::get(db, &index::name_key(key))? else { return Ok(None) };
        let mut select =
            db.prepare_cached("SELECT incarnation, created_at, sum FROM keelwork_sessions WHERE number = ?")?;
        let row = select.query_row([number.0], |row| <([u8; 16], i64, [u8; 4])>::try_from(row)).optional()?;
        let (incarnation, created_at, sum) = row.ok_or_else(|| damaged("the header", key))?;
        let incarnation = Incarnation(Unique::from_bytes(incarnation));
        let session = Self { key: key.clone(), number, incarnation, created_at: timestamp(created_at) };
        if session.sum() != sum {
            return Err(damaged("the header", key));
        }
        Ok(Some(session))
    }

    /// A number that no session has, nor the remains of a removed or damaged one.
    pub(super) fn next_number(db: &Connection) -> Faulty<Number> {
        let mut last = db.prepare_cached(
            "SELECT max(ifnull((SELECT max(number) FROM keelwork_sessions), 0),
                        ifnull((SELECT max(place) FROM keelwork_commits), 0) >> 32,
                        ifnull((SELECT max(number) FROM keelwork_removed), 0))",
        )?;
        let number = last.query_row([], |row| row.get::<_, i32>(0))?.checked_add(1);
        number
            .map(Number)
            .ok_or(Fault::Refused("has reached the limit of 2,147,483,647 sessions; start another database"))
    }

    /// Adds a session's row and its keys. The caller adds its head, its first commit and its records.
    pub(super) fn insert(db: &Connection, number: Number, head: &Head) -> Faulty<Self> {
        let Header { key, incarnation, .. } = &head.header;
        let session = Self { key: key.clone(), number, incarnation: *incarnation, created_at: head.created_at };
        db.prepare_cached("INSERT INTO keelwork_sessions VALUES (?, ?, ?, ?, ?, ?, zeroblob(?))")?.execute((
            number.0,
            key.owner.as_str(),
            key.id.as_str(),
            incarnation.0.to_bytes(),
            millis(head.created_at),
            session.sum(),
            session.padding() as i64,
        ))?;
        index::all_keys(head).iter().try_for_each(|key| keys::insert(db, key, number))?;
        Ok(session)
    }

    fn sum(&self) -> [u8; 4] {
        let names = [self.key.owner.as_str(), self.key.id.as_str()].map(str::as_bytes);
        let strings = [names[0], names[1], &self.incarnation.0.to_bytes()];
        checksum(&[self.number.0.into(), millis(self.created_at)], &strings).to_be_bytes()
    }

    /// The sizes are those of SQLite's record format: <https://sqlite.org/fileformat.html#record_format>.
    fn padding(&self) -> usize {
        let varint = |value: usize| value.max(1).ilog2() as usize / 7 + 1;
        let text = |text: &str| varint(text.len() * 2 + 13) + text.len();
        let time = match self.created_at.as_millis() {
            0..=1 => 0,
            millis @ 2..0x8000_0000 => (millis.ilog2() as usize + 1) / 8 + 1,
            0x8000_0000..0x8000_0000_0000 => 6,
            _ => 8,
        };
        let names = text(self.key.owner.as_str()) + text(self.key.id.as_str());
        SESSION_ROW_BYTES - varint(self.number.0 as usize) - names - time
    }

    pub(super) fn head(&self, db: &Connection) -> Faulty<Head> {
        let mut stored = None;
        pieces::read_from::<HeadFields<'_>>(db, self.number, HEAD, |_, value| {
            stored = value;
            Ok(false)
        })?;
        let (fields, state) = stored.ok_or_else(|| damaged("the state", &self.key))?;
        let latest = self.latest(db)?;
        let mut head = Head::new(Header::new(self.key.clone(), self.incarnation), Timestamp::now());
        head.header.kind = fields.kind;
        head.header.parent = fields.parent;
        head.header.labels = fields.labels.into_owned();
        head.revision = latest.revision;
        head.last_seq = latest.last_seq;
        head.state = state;
        head.queue = fields.queue;
        head.wake_at = fields.wake_at.map(timestamp);
        head.created_at = self.created_at;
        head.updated_at = latest.at;
        head.active_at = timestamp(fields.active_at);
        Ok(head)
    }

    pub(super) fn head_value(&self, head: &Head) -> Faulty<Value> {
        let fields = HeadFields {
            kind: head.header.kind,
            parent: head.header.parent.clone(),
            labels: Cow::Borrowed(&head.header.labels),
            queue: head.queue.clone(),
            wake_at: head.wake_at.map(millis),
            active_at: millis(head.active_at),
        };
        Value::new(self.number, HEAD, &fields, &head.state)
    }

    /// The receipt of the last commit, or of the creation.
    pub(super) fn latest(&self, db: &Connection) -> Faulty<Receipt> {
        let latest = self.commit_up_to(db, Revision(MAX_COUNT))?;
        latest.map(|(_, receipt)| receipt).ok_or_else(|| damaged("a commit", &self.key))
    }

    /// The id and receipt of the last commit up to `revision` that is still kept.
    pub(super) fn commit_up_to(&self, db: &Connection, revision: Revision) -> Faulty<Option<(Unique, Receipt)>> {
        let mut select = db.prepare_cached(
            "SELECT place, id, at, last_seq, sum FROM keelwork_commits WHERE place BETWEEN ? AND ? ORDER BY place DESC",
        )?;
        let mut rows = select.query([self.number.place(0), self.number.place(revision.0)])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let (place, id, at, last_seq, sum): (i64, [u8; 16], i64, i64, i32) = row.try_into()?;
        if checksum(&[place, at, last_seq], &[&id]) != sum {
            return Err(damaged("a commit", &self.key));
        }
        let receipt = Receipt::new(Revision(place as u64 & MAX_COUNT), Seq(last_seq as u64), timestamp(at));
        Ok(Some((Unique::from_bytes(id), receipt)))
    }

    pub(super) fn insert_commit(&self, db: &Connection, id: Unique, receipt: Receipt) -> Faulty<()> {
        let place = self.number.place(receipt.revision.0);
        let id = id.to_bytes();
        let at = millis(receipt.at);
        let last_seq = receipt.last_seq.0 as i64;
        let mut insert = db.prepare_cached("INSERT INTO keelwork_commits VALUES (?, ?, ?, ?, ?)")?;
        insert.execute((place, id, at, last_seq, checksum(&[place, at, last_seq], &[&id])))?;
        Ok(())
    }

    /// Deletes the commits that an internal session at `revision` no longer keeps.
    pub(super) fn trim_commits(&self, db: &Connection, revision: Revision) -> Faulty<()> {
        if let Some(last) = revision.0.checked_sub(keelwork_core::log::KEPT_RECEIPTS) {
            db.prepare_cached("DELETE FROM keelwork_commits WHERE place BETWEEN ? AND ?")?
                .execute([self.number.place(0), self.number.place(last)])?;
        }
        Ok(())
    }

    pub(super) fn record_value(&self, seq: Seq, at: Timestamp, entry: &Entry) -> Faulty<Value> {
        let Entry { turn, kind, version, critical, blobs, payload, .. } = entry;
        let fields: RecordFields<'_> = (millis(at), *turn, Cow::Borrowed(kind), *version, *critical, blobs.into());
        Value::new(self.number, seq, &fields, payload)
    }

    /// Gives `each` the records from `first` on, until it returns `false`, which it must for the last.
    pub(super) fn records(&self, db: &Connection, first: Seq, mut each: impl FnMut(Record) -> bool) -> Faulty<()> {
        pieces::read_from::<RecordFields<'_>>(db, self.number, first, |seq, value| {
            let (fields, payload) = value.ok_or_else(|| damaged(format_args!("record {seq}"), &self.key))?;
            let (at, turn, kind, version, critical, blobs) = fields;
            let mut entry = Entry::new(kind.into_owned(), payload);
            entry.turn = turn;
            entry.version = version;
            entry.critical = critical;
            entry.blobs = blobs.into_owned();
            Ok(each(Record::new(seq, timestamp(at), entry)))
        })
    }
}
