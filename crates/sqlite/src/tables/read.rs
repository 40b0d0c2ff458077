//! The port's reads of one session. Each runs inside a snapshot.

use keelwork_core::log::{Head, Read, Record};
use keelwork_core::{Incarnation, Revision, SessionKey};
use rusqlite::Connection;

use super::rows::Session;
use crate::fault::Faulty;

/// A page of records ends once its payloads reach this size.
const PAGE_BYTES: usize = 4 << 20;

pub(crate) fn head(db: &Connection, key: &SessionKey) -> Faulty<Option<Head>> {
    Session::find(db, key)?.map(|session| session.head(db)).transpose()
}

pub(crate) fn revision(db: &Connection, key: &SessionKey) -> Faulty<Option<(Incarnation, Revision)>> {
    Session::find(db, key)?.map(|session| Ok((session.incarnation, session.latest(db)?.revision))).transpose()
}

/// `None` if there is no such session.
pub(crate) fn records(db: &Connection, read: &Read) -> Faulty<Option<Vec<Record>>> {
    let session = Session::find(db, &read.session)?;
    let Some(session) = session.filter(|session| read.incarnation.is_none_or(|named| named == session.incarnation))
    else {
        return Ok(None);
    };
    let last_seq = session.latest(db)?.last_seq;
    let wanted = last_seq.0.saturating_sub(read.after.0).min(read.limit as u64);
    let mut records = Vec::new();
    let mut size = 0;
    if wanted > 0 {
        session.records(db, read.after.next(), |record| {
            size += record.entry.payload.len();
            records.push(record);
            (records.len() as u64) < wanted && size < PAGE_BYTES
        })?;
    }
    Ok(Some(records))
}
