//! Blobs, and the references that keep them alive.

use std::collections::BTreeMap;

use keelwork_core::log::{Entry, blob_missing};
use keelwork_core::{Blob, BlobId, Bytes, Digest, Owner, Result};
use rusqlite::{Connection, OptionalExtension};

use super::rows::Session;
use super::{Number, index, keys, page_bytes};
use crate::fault::{Fault, Faulty};

/// The blobs that some entries name. All are found before anything is written, so a refusal has nothing to undo.
pub(super) struct Named<'a>(BTreeMap<BlobId, Source<'a>>);

enum Source<'a> {
    Stored(Number),
    Supplied(&'a Bytes),
}

impl<'a> Named<'a> {
    pub(super) fn find(
        db: &Connection,
        owner: &Owner,
        entries: impl Iterator<Item = &'a Entry>,
        supplied: &'a [Blob],
    ) -> Faulty<Result<Self>> {
        let supplied: BTreeMap<_, _> = supplied.iter().map(|blob| (blob.id(), blob.bytes())).collect();
        let mut named = BTreeMap::new();
        for id in entries.flat_map(|entry| &entry.blobs) {
            let stored = keys::get(db, &index::blob_key(owner, *id))?;
            match stored.map(Source::Stored).or_else(|| supplied.get(id).copied().map(Source::Supplied)) {
                Some(source) => named.insert(*id, source),
                None => return Ok(Err(blob_missing(*id))),
            };
        }
        Ok(Ok(Self(named)))
    }

    /// Stores those that are new, and makes `session` refer to all.
    pub(super) fn store(self, db: &Connection, session: &Session) -> Faulty<()> {
        for (id, source) in self.0 {
            let blob = match source {
                Source::Stored(number) => number,
                Source::Supplied(bytes) => insert(db, None, &index::blob_key(&session.key.owner, id), bytes)?,
            };
            db.prepare_cached("INSERT OR IGNORE INTO keelwork_references VALUES (?, ?)")?
                .execute([session.number.0, blob.0])?;
        }
        Ok(())
    }
}

/// Stores a blob under `number`, or under the next that is free.
pub(super) fn insert(db: &Connection, number: Option<i32>, key: &[u8], bytes: &[u8]) -> Faulty<Number> {
    let mut insert = db.prepare_cached("INSERT INTO keelwork_blobs VALUES (?, zeroblob(?), ?, ?)")?;
    let number = insert.insert((number, page_bytes(db)?, key, bytes))?.try_into().map(Number);
    let number =
        number.map_err(|_| Fault::Refused("has reached the limit of 2,147,483,647 blobs; start another database"))?;
    keys::insert(db, key, number)?;
    Ok(number)
}

/// Drops a session's references to blobs that another session has too. Its other blobs can no longer be found, and keep
/// their references until they are [deleted](delete_one).
pub(super) fn unlink(db: &Connection, session: Number) -> Faulty<()> {
    db.prepare_cached(
        "DELETE FROM keelwork_references AS own
         WHERE session = ?1 AND EXISTS (SELECT 1 FROM keelwork_references WHERE blob = own.blob AND session <> ?1)",
    )?
    .execute([session.0])?;
    let mut select = db.prepare_cached(
        "SELECT blob, key FROM keelwork_references LEFT JOIN keelwork_blobs ON number = blob WHERE session = ?",
    )?;
    let mut blobs = select.query([session.0])?;
    while let Some(blob) = blobs.next()? {
        if !keys::remove(db, blob.get_ref(1)?.as_bytes().unwrap_or_default())? {
            keys::remove_by_target(db, index::BLOB_TAGS, Number(blob.get(0)?))?;
        }
    }
    Ok(())
}

/// Deletes one blob of an unlinked session. Returns about how many bytes that freed: 0 once there are none.
pub(super) fn delete_one(db: &Connection, session: Number) -> Faulty<usize> {
    let mut select = db.prepare_cached(
        "SELECT blob, ifnull(length(padding) + length(bytes), 1)
         FROM keelwork_references LEFT JOIN keelwork_blobs ON number = blob WHERE session = ?",
    )?;
    let Some((blob, bytes)) = select.query_row([session.0], |row| <(i32, u32)>::try_from(row)).optional()? else {
        return Ok(0);
    };
    db.prepare_cached("DELETE FROM keelwork_references WHERE session = ? AND blob = ?")?.execute([session.0, blob])?;
    db.prepare_cached("DELETE FROM keelwork_blobs WHERE number = ?")?.execute([blob])?;
    Ok(bytes as usize)
}

pub(crate) fn get(db: &Connection, owner: &Owner, id: BlobId) -> Faulty<Option<Bytes>> {
    let Some(number) = keys::get(db, &index::blob_key(owner, id))? else { return Ok(None) };
    let mut select = db.prepare_cached("SELECT bytes FROM keelwork_blobs WHERE number = ?")?;
    match select.query_row([number.0], |row| row.get::<_, Vec<u8>>(0)).optional()? {
        Some(bytes) if Digest::of(&bytes) == id => Ok(Some(bytes.into())),
        Some(_) | None => Err(Fault::Damaged(format!("the blob {id}"))),
    }
}
