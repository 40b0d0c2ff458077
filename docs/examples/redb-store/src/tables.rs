//! The store's rules, each as one redb transaction. A write that returns early is rolled back.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use keelwork_core::log::{
    Commit, CommitOutcome, Create, Due, Head, List, Page, Read, Receipt, Record, Remove, RemoveOutcome, blob_missing,
    session_not_found,
};
use keelwork_core::{Blob, BlobId, Bytes, Error, Owner, Seq, SessionKey, Timestamp};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::fault::{Fallible, Fault};
use crate::rows::{self, Row};

/// An owner, and the id of a session or a blob. redb orders text by its bytes, as a store must.
type Name = (&'static str, &'static str);
/// An owner, a session and a number.
type Place = (&'static str, &'static str, u64);

const FORMAT: TableDefinition<(), u32> = TableDefinition::new("format");
const HEADS: TableDefinition<Name, Row> = TableDefinition::new("heads");
const RECORDS: TableDefinition<Place, Row> = TableDefinition::new("records");
/// By the revision that a commit expected: its id, its last seq and its time.
const RECEIPTS: TableDefinition<Place, (&[u8], u64, u64)> = TableDefinition::new("receipts");
/// Only the sessions that have a wake time.
const WAKES: TableDefinition<Name, u64> = TableDefinition::new("wakes");
const BLOBS: TableDefinition<Name, &[u8]> = TableDefinition::new("blobs");
/// An owner, a blob, and a session that names it.
const USES: TableDefinition<(&str, &str, &str), ()> = TableDefinition::new("uses");

fn name(key: &SessionKey) -> (&str, &str) {
    (key.owner.as_str(), key.id.as_str())
}

fn stored_key((owner, id): (&str, &str)) -> Fallible<SessionKey> {
    SessionKey::new(owner, id).map_err(Fault::corrupt)
}

fn find(heads: &impl ReadableTable<Name, Row<'static>>, key: &SessionKey) -> Fallible<Option<Head>> {
    heads.get(name(key))?.map(|row| rows::head(key.clone(), row.value())).transpose()
}

/// Makes the tables of a new database, and refuses one of a later format.
pub(crate) fn prepare(db: &Database) -> Fallible<()> {
    let write = db.begin_write()?;
    if write.open_table(FORMAT)?.insert((), 1)?.is_some_and(|format| format.value() > 1) {
        return Err(Fault(Error::new("store.newer_format", "a later version wrote this database; upgrade")));
    }
    write.open_table(HEADS)?;
    write.open_table(RECORDS)?;
    write.open_table(WAKES)?;
    write.open_table(BLOBS)?;
    Ok(write.commit()?)
}

pub(crate) fn head(db: &Database, key: &SessionKey) -> Fallible<Option<Head>> {
    find(&db.begin_read()?.open_table(HEADS)?, key)
}

pub(crate) fn list(db: &Database, list: &List) -> Fallible<Page<Head>> {
    let (heads, mut found) = (db.begin_read()?.open_table(HEADS)?, Vec::new());
    let (owner, after) = (list.owner.as_str(), list.after.as_ref().map_or("", |after| after.session.id.as_str()));
    for item in heads.range((Excluded((owner, after)), Unbounded))? {
        let (name, row) = item?;
        if name.value().0 != owner || found.len() > list.limit {
            break;
        }
        let head = rows::head(stored_key(name.value())?, row.value())?;
        let is_child = list.parent.is_none() || list.parent == head.header.parent;
        if is_child && list.kind.is_none_or(|kind| kind == head.header.kind) {
            found.push(head);
        }
    }
    Ok(Page::take(found, list.limit))
}

pub(crate) fn read(db: &Database, read: &Read) -> Fallible<Vec<Record>> {
    let snapshot = db.begin_read()?;
    find(&snapshot.open_table(HEADS)?, &read.session)?
        .filter(|head| read.incarnation.is_none_or(|named| named == head.header.incarnation))
        .ok_or_else(|| Fault(session_not_found(&read.session)))?;
    let ((owner, id), records, mut found) = (name(&read.session), snapshot.open_table(RECORDS)?, Vec::new());
    for item in records.range((owner, id, read.after.next().0)..=(owner, id, u64::MAX))?.take(read.limit) {
        let (place, row) = item?;
        found.push(rows::record(Seq(place.value().2), row.value())?);
    }
    Ok(found)
}

pub(crate) fn blob(db: &Database, owner: &Owner, id: BlobId) -> Fallible<Option<Bytes>> {
    let (blobs, id) = (db.begin_read()?.open_table(BLOBS)?, id.to_string());
    Ok(blobs.get((owner.as_str(), id.as_str()))?.map(|bytes| Bytes::copy_from_slice(bytes.value())))
}

pub(crate) fn due(db: &Database, due: &Due) -> Fallible<Page<SessionKey>> {
    let (wakes, mut found) = (db.begin_read()?.open_table(WAKES)?, Vec::new());
    let horizon = (Timestamp::now() + due.within).as_millis();
    for item in wakes.range((Excluded(due.after.as_ref().map_or(("", ""), |after| name(&after.session))), Unbounded))? {
        let (name, wake_at) = item?;
        if found.len() > due.limit {
            break;
        }
        if wake_at.value() <= horizon {
            found.push(stored_key(name.value())?);
        }
    }
    Ok(Page::take(found, due.limit))
}

pub(crate) fn create(db: &Database, create: Create) -> Fallible<Head> {
    let write = db.begin_write()?;
    if let Some(taken) = find(&write.open_table(HEADS)?, &create.header.key)? {
        return Ok(taken);
    }
    let mut head = Head::new(create.header, Timestamp::now());
    (head.last_seq, head.wake_at) = (Seq(create.records.len() as u64), create.wake_at);
    store(&write, &head, &create.records, &create.blobs)?;
    write.commit()?;
    Ok(head)
}

pub(crate) fn commit(db: &Database, commit: Commit) -> Fallible<CommitOutcome> {
    // This takes the lock, so the clock that the deadline is held against is read after it.
    let write = db.begin_write()?;
    let head = find(&write.open_table(HEADS)?, &commit.session)?;
    let Some(mut head) = head.filter(|head| head.header.incarnation == commit.incarnation) else {
        return Ok(CommitOutcome::Conflict);
    };
    let (place, id) = ((commit.session.owner.as_str(), commit.session.id.as_str(), commit.expected.0), commit.id);
    if let Some(earlier) = write.open_table(RECEIPTS)?.get(place)? {
        let (earlier_id, last_seq, at) = earlier.value();
        if earlier_id == id.to_bytes() {
            let receipt = Receipt::new(commit.expected.next(), Seq(last_seq), Timestamp::from_millis(at));
            return Ok(CommitOutcome::Committed(receipt));
        }
    }
    if head.revision != commit.expected {
        return Ok(CommitOutcome::Conflict);
    }
    if commit.deadline.is_some_and(|deadline| head.now >= deadline) {
        return Ok(CommitOutcome::Expired);
    }

    let numbered = commit.entries.into_iter().zip(head.last_seq.next().0..);
    let records: Vec<_> = numbered.map(|(entry, seq)| Record::new(Seq(seq), head.now, entry)).collect();
    (head.revision, head.last_seq) = (head.revision.next(), Seq(head.last_seq.0 + records.len() as u64));
    (head.state, head.wake_at, head.updated_at) = (commit.state.unwrap_or(head.state), commit.wake_at, head.now);
    store(&write, &head, &records, &commit.blobs)?;
    write.open_table(RECEIPTS)?.insert(place, (&id.to_bytes()[..], head.last_seq.0, head.now.as_millis()))?;
    Ok(match write.commit() {
        Ok(()) => CommitOutcome::Committed(Receipt::new(head.revision, head.last_seq, head.now)),
        // Its data may have reached the disk.
        Err(error) => CommitOutcome::Indeterminate(Fault::from(error).0),
    })
}

/// Writes a head, its new records, and the blobs that they name.
fn store(write: &WriteTransaction, head: &Head, new: &[Record], supplied: &[Blob]) -> Fallible<()> {
    let (owner, id) = name(&head.header.key);
    write.open_table(HEADS)?.insert((owner, id), (rows::head_fields(head)?.as_str(), &head.state[..]))?;
    let (mut wakes, mut records) = (write.open_table(WAKES)?, write.open_table(RECORDS)?);
    match head.wake_at {
        Some(at) => wakes.insert((owner, id), at.as_millis())?,
        None => wakes.remove((owner, id))?,
    };
    for record in new {
        records
            .insert((owner, id, record.seq.0), (rows::record_fields(record)?.as_str(), &record.entry.payload[..]))?;
    }

    let (mut blobs, mut uses) = (write.open_table(BLOBS)?, write.open_table(USES)?);
    for &named in new.iter().flat_map(|record| &record.entry.blobs) {
        let digest = named.to_string();
        if blobs.get((owner, digest.as_str()))?.is_none() {
            let blob = supplied.iter().find(|blob| blob.id() == named).ok_or_else(|| Fault(blob_missing(named)))?;
            blobs.insert((owner, digest.as_str()), &blob.bytes()[..])?;
        }
        uses.insert((owner, digest.as_str(), id), ())?;
    }
    Ok(())
}

pub(crate) fn remove(db: &Database, remove: &Remove) -> Fallible<RemoveOutcome> {
    let write = db.begin_write()?;
    let head = find(&write.open_table(HEADS)?, &remove.session)?;
    match head.filter(|head| head.header.incarnation == remove.incarnation) {
        Some(head) if head.revision != remove.expected => return Ok(RemoveOutcome::Conflict),
        Some(_) => erase(&write, name(&remove.session))?,
        None => return Ok(RemoveOutcome::Removed),
    }
    write.commit()?;
    Ok(RemoveOutcome::Removed)
}

/// Deletes a session, and the blobs that no other names.
fn erase(write: &WriteTransaction, (owner, id): (&str, &str)) -> Fallible<()> {
    let (all, mut records, mut named) =
        ((owner, id, 0)..=(owner, id, u64::MAX), write.open_table(RECORDS)?, BTreeSet::new());
    for item in records.range(&all)? {
        let (place, row) = item?;
        named.extend(rows::record(Seq(place.value().2), row.value())?.entry.blobs.iter().map(BlobId::to_string));
    }
    records.retain_in(&all, |_, _| false)?;
    write.open_table(RECEIPTS)?.retain_in(&all, |_, _| false)?;
    write.open_table(HEADS)?.remove((owner, id))?;
    write.open_table(WAKES)?.remove((owner, id))?;

    let (mut blobs, mut uses) = (write.open_table(BLOBS)?, write.open_table(USES)?);
    for digest in named.iter().map(String::as_str) {
        uses.remove((owner, digest, id))?;
        let next = uses.range((owner, digest, "")..)?.next().transpose()?;
        if next.is_none_or(|(next, _)| (next.value().0, next.value().1) != (owner, digest)) {
            blobs.remove((owner, digest))?;
        }
    }
    Ok(())
}
