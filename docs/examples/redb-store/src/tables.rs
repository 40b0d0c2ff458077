//! The store's rules, each as one redb transaction. A write that returns early is rolled back.

use std::collections::BTreeSet;

use keelwork_core::log::{
    Commit, CommitOutcome, Create, Head, KEPT_RECEIPTS, Read, Receipt, Record, Remove, RemoveOutcome, SessionKind,
    blob_missing, session_not_found,
};
use keelwork_core::{Blob, BlobId, Bytes, Owner, Seq, SessionKey, Timestamp};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::fault::{Fallible, Fault};
use crate::indexes;
use crate::rows::{self, Row};

/// An owner, and the id of a session or a blob. redb orders text by its bytes, as a store must.
type Name = (&'static str, &'static str);
/// An owner, a session and a number.
type Place = (&'static str, &'static str, u64);

pub(crate) const HEADS: TableDefinition<Name, Row> = TableDefinition::new("heads");
pub(crate) const RECORDS: TableDefinition<Place, Row> = TableDefinition::new("records");
/// By the revision that a commit expected: its id, its last seq and its time.
pub(crate) const RECEIPTS: TableDefinition<Place, (&[u8], u64, u64)> = TableDefinition::new("receipts");
pub(crate) const BLOBS: TableDefinition<Name, &[u8]> = TableDefinition::new("blobs");
/// An owner, a blob, and a session that names it.
const USES: TableDefinition<(&str, &str, &str), ()> = TableDefinition::new("uses");

pub(crate) fn name(key: &SessionKey) -> (&str, &str) {
    (key.owner.as_str(), key.id.as_str())
}

pub(crate) fn stored_key((owner, id): (&str, &str)) -> Fallible<SessionKey> {
    SessionKey::new(owner, id).map_err(Fault::corrupt)
}

fn find(heads: &impl ReadableTable<Name, Row<'static>>, key: &SessionKey) -> Fallible<Option<Head>> {
    heads.get(name(key))?.map(|row| rows::head(key.clone(), row.value())).transpose()
}

pub(crate) fn head(db: &Database, key: &SessionKey) -> Fallible<Option<Head>> {
    find(&db.begin_read()?.open_table(HEADS)?, key)
}

pub(crate) fn read(db: &Database, read: &Read) -> Fallible<Vec<Record>> {
    let snapshot = db.begin_read()?;
    find(&snapshot.open_table(HEADS)?, &read.session)?
        .filter(|head| read.incarnation.is_none_or(|named| named == head.header.incarnation))
        .ok_or_else(|| Fault(session_not_found(&read.session)))?;
    let (owner, id) = name(&read.session);
    let records = snapshot.open_table(RECORDS)?;
    let mut found = Vec::new();
    for item in records.range((owner, id, read.after.next().0)..=(owner, id, u64::MAX))?.take(read.limit) {
        let (place, row) = item?;
        found.push(rows::record(Seq(place.value().2), row.value())?);
    }
    Ok(found)
}

pub(crate) fn blob(db: &Database, owner: &Owner, id: BlobId) -> Fallible<Option<Bytes>> {
    let blobs = db.begin_read()?.open_table(BLOBS)?;
    Ok(blobs.get((owner.as_str(), id.to_string().as_str()))?.map(|bytes| Bytes::copy_from_slice(bytes.value())))
}

pub(crate) fn create(db: &Database, create: Create) -> Fallible<Head> {
    let write = db.begin_write()?;
    if let Some(taken) = find(&write.open_table(HEADS)?, &create.header.key)? {
        return Ok(taken);
    }
    let head = create.head(Timestamp::now());
    indexes::update(&write, None, Some(&head))?;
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
    let (owner, id) = name(&commit.session);
    let place = (owner, id, commit.expected.0);
    if let Some(earlier) = write.open_table(RECEIPTS)?.get(place)? {
        let (earlier_id, last_seq, at) = earlier.value();
        if earlier_id == commit.id.to_bytes() {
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
    let old = head.clone();
    head.revision = head.revision.next();
    head.last_seq = Seq(head.last_seq.0 + records.len() as u64);
    head.state = commit.state.unwrap_or(head.state);
    head.header.labels = commit.labels.unwrap_or(head.header.labels);
    head.wake_at = commit.wake_at;
    head.queue = commit.queue.unwrap_or(head.queue);
    head.updated_at = head.now;
    if commit.active {
        head.active_at = head.now;
    }
    indexes::update(&write, Some(&old), Some(&head))?;
    store(&write, &head, &records, &commit.blobs)?;
    write.open_table(RECEIPTS)?.insert(place, (&commit.id.to_bytes()[..], head.last_seq.0, head.now.as_millis()))?;
    if head.header.kind == SessionKind::Internal
        && let Some(forgotten) = commit.expected.0.checked_sub(KEPT_RECEIPTS)
    {
        write.open_table(RECEIPTS)?.remove((owner, id, forgotten))?;
    }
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
    let mut records = write.open_table(RECORDS)?;
    for record in new {
        records
            .insert((owner, id, record.seq.0), (rows::record_fields(record)?.as_str(), &record.entry.payload[..]))?;
    }

    let mut blobs = write.open_table(BLOBS)?;
    let mut uses = write.open_table(USES)?;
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
        Some(head) => erase(&write, &head)?,
        None => return Ok(RemoveOutcome::Removed),
    }
    write.commit()?;
    Ok(RemoveOutcome::Removed)
}

/// It reads no record, so a damaged one is not in its way.
pub(crate) fn erase_owner(db: &Database, owner: &Owner) -> Fallible<()> {
    let write = db.begin_write()?;
    let owner = owner.as_str();
    let next = indexes::just_after(owner);
    let next = next.as_str();
    for item in write.open_table(HEADS)?.range((owner, "")..(next, ""))? {
        let (name, row) = item?;
        match stored_key(name.value()).and_then(|key| rows::head(key, row.value())) {
            Ok(head) => indexes::update(&write, Some(&head), None)?,
            Err(_) => indexes::remove_damaged(&write, name.value())?,
        }
    }
    write.open_table(HEADS)?.retain_in((owner, "")..(next, ""), |_, _| false)?;
    write.open_table(RECORDS)?.retain_in((owner, "", 0)..(next, "", 0), |_, _| false)?;
    write.open_table(RECEIPTS)?.retain_in((owner, "", 0)..(next, "", 0), |_, _| false)?;
    write.open_table(BLOBS)?.retain_in((owner, "")..(next, ""), |_, _| false)?;
    write.open_table(USES)?.retain_in((owner, "", "")..(next, "", ""), |_, _| false)?;
    Ok(write.commit()?)
}

/// Deletes a session, and the blobs that no other names.
fn erase(write: &WriteTransaction, head: &Head) -> Fallible<()> {
    let (owner, id) = name(&head.header.key);
    let all = (owner, id, 0)..=(owner, id, u64::MAX);
    let mut records = write.open_table(RECORDS)?;
    let mut named = BTreeSet::new();
    for item in records.range(&all)? {
        let (place, row) = item?;
        named.extend(rows::record(Seq(place.value().2), row.value())?.entry.blobs.iter().map(BlobId::to_string));
    }
    records.retain_in(&all, |_, _| false)?;
    write.open_table(RECEIPTS)?.retain_in(&all, |_, _| false)?;
    write.open_table(HEADS)?.remove((owner, id))?;
    indexes::update(write, Some(head), None)?;

    let mut blobs = write.open_table(BLOBS)?;
    let mut uses = write.open_table(USES)?;
    for digest in named.iter().map(String::as_str) {
        uses.remove((owner, digest, id))?;
        let next = uses.range((owner, digest, "")..)?.next().transpose()?;
        if next.is_none_or(|(next, _)| (next.value().0, next.value().1) != (owner, digest)) {
            blobs.remove((owner, digest))?;
        }
    }
    Ok(())
}
