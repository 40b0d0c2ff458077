//! The port's reads. Each runs inside a snapshot.

use keelwork_core::log::{Due, Head, List, Page, Read, Record};
use keelwork_core::{Incarnation, Revision, SessionId, SessionKey, Timestamp};
use rusqlite::Connection;

use super::rows::{MAX_COUNT, Session, damaged, kind_name, millis};
use crate::fault::Faulty;

/// A page of records ends once its payloads reach this size.
const PAGE_BYTES: usize = 4 << 20;

pub(crate) fn head(db: &Connection, key: &SessionKey) -> Faulty<Option<Head>> {
    Session::find(db, key)?.map(|session| session.head(db, Timestamp::now())).transpose()
}

pub(crate) fn revision(db: &Connection, key: &SessionKey) -> Faulty<Option<(Incarnation, Revision)>> {
    Session::find(db, key)?.map(|session| Ok((session.incarnation, session.latest(db)?.revision))).transpose()
}

pub(crate) fn list(db: &Connection, list: &List) -> Faulty<Page<Head>> {
    // A kind that is not one of ours passes any filter, so that its session is reported.
    let mut select = db.prepare_cached(if list.parent.is_some() {
        "SELECT owner, id FROM keelwork_sessions INDEXED BY keelwork_children
         WHERE owner = ?1 AND parent = ?2 AND id > ?3
             AND (?4 IS NULL OR kind = ?4 OR kind NOT IN ('conversation', 'internal')) ORDER BY id"
    } else {
        "SELECT owner, id FROM keelwork_sessions
         WHERE owner = ?1 AND id > ?3
             AND (?4 IS NULL OR kind = ?4 OR kind NOT IN ('conversation', 'internal')) ORDER BY id"
    })?;
    let parent = list.parent.as_ref().map(SessionId::as_str);
    let after = list.after.as_ref().map_or("", |after| after.session.id.as_str());
    let mut rows = select.query((list.owner.as_str(), parent, after, list.kind.map(kind_name)))?;
    let mut found = Vec::new();
    let mut readable = 0;
    // The head after a page tells whether more follow.
    while readable <= list.limit
        && let Some(row) = rows.next()?
    {
        let Some(key) = key(row) else { continue };
        match head(db, &key) {
            Ok(Some(head)) => {
                readable += 1;
                found.push(Ok(head));
            }
            Err(fault) if !fault.is_damage() => return Err(fault),
            Ok(None) | Err(_) => found.push(Err(key)),
        }
    }
    Ok(Page::take_readable(found, list.limit))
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
    let (owner, id) = due.after.as_ref().map_or(("", ""), |it| (it.session.owner.as_str(), it.session.id.as_str()));
    let until = millis(Timestamp::now() + due.within);
    let keys = select.query_map((until, owner, id, one_more(due.limit)), |row| Ok(key(row)))?;
    let keys = keys.collect::<rusqlite::Result<Vec<_>>>()?;
    let has_more = keys.len() > due.limit;
    let mut page = Page::take(keys.into_iter().flatten(), due.limit);
    page.has_more = has_more && !page.items.is_empty();
    Ok(page)
}

/// `None` if the name itself is damaged. No request can name such a row, so only the log can report it.
fn key(row: &rusqlite::Row<'_>) -> Option<SessionKey> {
    let text = |column| row.get_ref(column).ok()?.as_str().ok();
    let key = text(0).zip(text(1)).and_then(|(owner, id)| SessionKey::new(owner, id).ok());
    if key.is_none() {
        tracing::warn!("a row of keelwork_sessions has a damaged name, and is skipped");
    }
    key
}

/// The row after a page tells whether more follow.
fn one_more(limit: usize) -> i64 {
    limit.saturating_add(1).try_into().unwrap_or(i64::MAX)
}
