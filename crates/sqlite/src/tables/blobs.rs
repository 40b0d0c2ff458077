//! Blobs, and the references that keep them alive.

use std::collections::BTreeMap;

use keelwork_core::log::{Entry, blob_missing};
use keelwork_core::{Blob, BlobId, Bytes, Digest, Owner, Result};
use rusqlite::{Connection, OptionalExtension};

use super::rows::{Number, Session};
use crate::fault::{Fault, Faulty};

/// The blobs that some entries name. All are found before anything is written, so a refusal has nothing to undo.
pub(super) struct Named<'a>(BTreeMap<BlobId, Source<'a>>);

enum Source<'a> {
    Stored(i64),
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
            let mut select = db.prepare_cached("SELECT number FROM keelwork_blobs WHERE owner = ? AND digest = ?")?;
            let stored = select.query_row((owner.as_str(), id.to_bytes()), |row| row.get(0)).optional()?;
            match stored.map(Source::Stored).or_else(|| supplied.get(id).copied().map(Source::Supplied)) {
                Some(source) => named.insert(*id, source),
                None => return Ok(Err(blob_missing(*id))),
            };
        }
        Ok(Ok(Self(named)))
    }

    /// Stores those that are new, and makes `session` refer to all.
    pub(super) fn keep(self, db: &Connection, session: &Session<'_>) -> Faulty<()> {
        for (id, source) in self.0 {
            let blob = match source {
                Source::Stored(number) => number,
                Source::Supplied(bytes) => db
                    .prepare_cached("INSERT INTO keelwork_blobs VALUES (NULL, ?, ?, ?)")?
                    .insert((session.key.owner.as_str(), id.to_bytes(), &**bytes))?,
            };
            db.prepare_cached("INSERT OR IGNORE INTO keelwork_references VALUES (?, ?)")?
                .execute((session.number.0, blob))?;
        }
        Ok(())
    }
}

/// Drops a session's references, and each blob that then has none.
pub(super) fn release(db: &Connection, session: Number) -> Faulty<()> {
    db.prepare_cached(
        "DELETE FROM keelwork_blobs WHERE number IN (
             SELECT blob FROM keelwork_references AS own WHERE session = ?1
             AND NOT EXISTS (SELECT 1 FROM keelwork_references WHERE blob = own.blob AND session <> ?1))",
    )?
    .execute([session.0])?;
    db.prepare_cached("DELETE FROM keelwork_references WHERE session = ?")?.execute([session.0])?;
    Ok(())
}

pub(crate) fn get(db: &Connection, owner: &Owner, id: BlobId) -> Faulty<Option<Bytes>> {
    let mut select = db.prepare_cached("SELECT bytes FROM keelwork_blobs WHERE owner = ? AND digest = ?")?;
    match select.query_row((owner.as_str(), id.to_bytes()), |row| row.get::<_, Vec<u8>>(0)).optional()? {
        Some(bytes) if Digest::of(&bytes) != id => Err(Fault::Damaged(format!("the blob {id}"))),
        found => Ok(found.map(Bytes::from)),
    }
}
