//! The port's reads. Each runs inside a snapshot.

use keelwork_core::log::{Due, Head, List, Page, Read, Record};
use keelwork_core::{Incarnation, Revision, SessionId, SessionKey, Timestamp};
use rusqlite::Connection;

use super::rows::{MAX_COUNT, Session, damaged, kind_name, millis};
use crate::fault::{Fault, Faulty};

/// A page of records ends once its payloads reach this size.
const PAGE_BYTES: usize = 4 << 20;

pub(crate) fn head(db: &Connection, key: &SessionKey) -> Faulty<Option<Head>> {
    Session::find(db, key)?.map(|session| session.head(db, Timestamp::now())).transpose()
}

pub(crate) fn revision(db: &Connection, key: &SessionKey) -> Faulty<Option<(Incarnation, Revision)>> {
    Session::find(db, key)?.map(|session| Ok((session.incarnation, session.latest(db)?.revision))).transpose()
}

pub(crate) fn list(db: &Connection, list: &List) -> Faulty<Page<Head>> {
    let mut select = db.prepare_cached(if list.parent.is_some() {
        "SELECT owner, id FROM keelwork_sessions INDEXED BY keelwork_children
         WHERE owner = ?1 AND parent = ?2 AND id > ?3 AND (?4 IS NULL OR kind = ?4) ORDER BY id LIMIT ?5"
    } else {
        "SELECT owner, id FROM keelwork_sessions
         WHERE owner = ?1 AND id > ?3 AND (?4 IS NULL OR kind = ?4) ORDER BY id LIMIT ?5"
    })?;
    let (parent, after) = (list.parent.as_ref().map(SessionId::as_str), list.after.as_ref().map(SessionId::as_str));
    let (kind, limit) = (list.kind.map(kind_name), one_more(list.limit));
    let keys = select.query_and_then((list.owner.as_str(), parent, after.unwrap_or_default(), kind, limit), key)?;
    let heads = keys.map(|key| key.and_then(|key| head(db, &key)?.ok_or_else(|| damaged("the name", &key))));
    Ok(Page::take(heads.collect::<Faulty<Vec<_>>>()?, list.limit))
}

/// `None` if there is no such session.
pub(crate) fn records(db: &Connection, read: &Read) -> Faulty<Option<Vec<Record>>> {
    let session = Session::find(db, &read.session)?;
    let Some(session) = session.filter(|session| read.incarnation.is_none_or(|named| named == session.incarnation))
    else {
        return Ok(None);
    };
    let last_seq = session.latest(db)?.last_seq;
    let mut select =
        db.prepare_cached("SELECT * FROM keelwork_records WHERE place > ? AND place <= ? ORDER BY place")?;
    let mut rows = select.query([session.number.place(read.after.0), session.number.place(MAX_COUNT)])?;
    let (mut records, mut seq, mut size) = (Vec::new(), read.after, 0);
    while seq < last_seq && records.len() < read.limit && size < PAGE_BYTES {
        seq = seq.next();
        let row = rows.next()?.ok_or_else(|| damaged(format_args!("record {seq}"), &read.session))?;
        let record = session.record(row, seq)?;
        size += record.entry.payload.len();
        records.push(record);
    }
    Ok(Some(records))
}

pub(crate) fn due(db: &Connection, due: &Due) -> Faulty<Page<SessionKey>> {
    // Left to itself the planner avoids the sort by walking every session, though few are ever due.
    let mut select = db.prepare_cached(
        "SELECT owner, id FROM keelwork_sessions INDEXED BY keelwork_waking
         WHERE wake_at <= ? AND (owner, id) > (?, ?) ORDER BY owner, id LIMIT ?",
    )?;
    let (owner, id) = due.after.as_ref().map_or(("", ""), |key| (key.owner.as_str(), key.id.as_str()));
    let keys = select.query_and_then((millis(Timestamp::now() + due.within), owner, id, one_more(due.limit)), key)?;
    Ok(Page::take(keys.collect::<Faulty<Vec<_>>>()?, due.limit))
}

fn key(row: &rusqlite::Row<'_>) -> Faulty<SessionKey> {
    let (owner, id) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?);
    SessionKey::new(owner, id).map_err(|_| Fault::Damaged("a session's name".into()))
}

/// The row after a page tells whether more follow.
fn one_more(limit: usize) -> i64 {
    limit.saturating_add(1).try_into().unwrap_or(i64::MAX)
}
