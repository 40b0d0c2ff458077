//! The port's reads. Each is one statement, so it sees one state of the database.

use keelwork_core::log::{Due, Entry, Head, Header, List, Page, Read, Record, SessionKind, Watch};
use keelwork_core::{
    BlobId, Bytes, Digest, Incarnation, Owner, Revision, Seq, SessionId, SessionKey, TurnNumber, Unique,
};
use tokio_postgres::{Row, types::Type};

use super::format::Schema;
use super::{Statement, bytes_of, column, count, kind_name, timestamp};
use crate::connect::Pool;
use crate::fault::{Fault, Faulty};

/// A page of records ends once its payloads reach this size.
const PAGE_BYTES: i64 = 4 << 20;

pub(crate) async fn head(db: &Pool, schema: &Schema, key: &SessionKey) -> Faulty<Option<Head>> {
    session_row(db, schema, key).await?.as_ref().map(head_of).transpose()
}

pub(super) async fn session_row(db: &Pool, schema: &Schema, key: &SessionKey) -> Faulty<Option<Row>> {
    let select = schema.statement(
        "SELECT *, keelwork.clock() FROM keelwork.sessions WHERE keelwork.require_format(1) AND owner = $1 AND id = $2",
    );
    Ok(db.query(&select.with_key(key)).await?.pop())
}

pub(crate) async fn list(db: &Pool, schema: &Schema, list: &List) -> Faulty<Page<Head>> {
    let mut after = list.after.as_ref().map_or("", |after| after.session.id.as_str()).to_owned();
    let mut found = Vec::new();
    // The head after a page tells whether more follow. One statement finds them all, unless some rows are damaged.
    let mut wanted = list.limit.saturating_add(1);
    while wanted > 0 {
        // A kind that is not one of ours passes any filter, so that its session is reported.
        let select = schema.statement(
            "SELECT *, keelwork.clock() FROM keelwork.sessions
             WHERE keelwork.require_format(1) AND owner = $1 AND id > $2 AND ($3 IS NULL OR parent = $3)
                 AND ($4 IS NULL OR kind = $4 OR kind NOT IN ('conversation', 'internal'))
             ORDER BY id LIMIT $5",
        );
        let select = select
            .with(Type::TEXT, list.owner.as_str())
            .with(Type::TEXT, after)
            .with(Type::TEXT, list.parent.as_ref().map(SessionId::as_str))
            .with(Type::TEXT, list.kind.map(kind_name))
            .with(Type::INT8, count(wanted));
        let rows = db.query(&select).await?;
        let is_end = rows.len() < wanted;
        for row in &rows {
            let Some(key) = listed_key(row) else { continue };
            let head = head_of(row).map_err(|_| key);
            wanted -= usize::from(head.is_ok());
            found.push(head);
        }
        match rows.last() {
            Some(last) if !is_end => after = column(last, "id")?,
            _ => break,
        }
    }
    Ok(Page::take_readable(found, list.limit))
}

/// `None` if there is no such session.
pub(crate) async fn records(db: &Pool, schema: &Schema, read: &Read) -> Faulty<Option<Vec<Record>>> {
    let select = schema
        .statement("SELECT * FROM keelwork.read_records($1, $2, $3, $4, $5, $6)")
        .with_key(&read.session)
        .with(Type::BYTEA, read.incarnation.map(bytes_of))
        .with(Type::INT8, count(read.after.0))
        .with(Type::INT8, count(read.limit))
        .with(Type::INT8, PAGE_BYTES);
    db.query(&select).await?.split_first().map(|(_, rows)| rows.iter().map(record_of).collect()).transpose()
}

pub(crate) async fn blob(db: &Pool, schema: &Schema, owner: &Owner, id: BlobId) -> Faulty<Option<Bytes>> {
    let select = schema
        .statement("SELECT bytes FROM keelwork.blobs WHERE keelwork.require_format(1) AND owner = $1 AND digest = $2")
        .with(Type::TEXT, owner.as_str())
        .with(Type::BYTEA, id.to_bytes().to_vec());
    let Some(row) = db.query(&select).await?.pop() else { return Ok(None) };
    // Hashing megabytes would hold up the runtime.
    let checking = tokio::task::spawn_blocking(move || {
        column::<Vec<u8>>(&row, "bytes").ok().filter(|bytes| Digest::of(bytes) == id).map(Bytes::from)
    });
    let checked = checking.await.map_err(|_| Fault::closed())?;
    checked.map(Some).ok_or_else(|| Fault::Damaged(format!("the blob {id}")))
}

pub(crate) async fn due(db: &Pool, schema: &Schema, due: &Due) -> Faulty<Page<SessionKey>> {
    // Left to itself the planner avoids the sort by walking every session, though few are ever due. It can use the
    // index of wake times only with a clock that stands still.
    let select = schema.statement(
        "WITH due AS MATERIALIZED (
             SELECT owner, id FROM keelwork.sessions
             WHERE wake_at <= floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint + $1)
         SELECT * FROM due WHERE keelwork.require_format(1) AND (owner, id) > ($2, $3) ORDER BY owner, id LIMIT $4",
    );
    let (owner, id) = due.after.as_ref().map_or(("", ""), |it| (it.session.owner.as_str(), it.session.id.as_str()));
    let select = select
        .with(Type::INT8, count(due.within.as_millis()).min(i64::MAX / 2))
        .with(Type::TEXT, owner)
        .with(Type::TEXT, id)
        .with(Type::INT8, one_more(due.limit));
    let rows = db.query(&select).await?;
    let mut page = Page::take(rows.iter().filter_map(listed_key), due.limit);
    page.has_more = rows.len() > due.limit && !page.items.is_empty();
    Ok(page)
}

/// Asks which of `watches` are of sessions that have moved on or are gone. [`moved`] reads the answer.
pub(crate) fn look<'a>(schema: &Schema, watches: &'a [Watch]) -> Statement<'a> {
    // A subquery that gives a value is never turned into a join, which might read every session.
    let select = schema.statement(
        "SELECT place FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS seen (owner, id, incarnation, revision, place)
         WHERE keelwork.require_format(1) AND revision IS DISTINCT FROM (
             SELECT revision FROM keelwork.sessions
             WHERE owner = seen.owner AND id = seen.id AND incarnation = seen.incarnation)",
    );
    select
        .with(Type::TEXT_ARRAY, Vec::from_iter(watches.iter().map(|watch| watch.session.owner.as_str())))
        .with(Type::TEXT_ARRAY, Vec::from_iter(watches.iter().map(|watch| watch.session.id.as_str())))
        .with(Type::BYTEA_ARRAY, Vec::from_iter(watches.iter().map(|watch| bytes_of(watch.incarnation))))
        .with(Type::INT8_ARRAY, Vec::from_iter(watches.iter().map(|watch| count(watch.revision.0))))
}

pub(crate) fn moved<'a>(rows: &[Row], watches: &'a [Watch]) -> Faulty<Vec<&'a Watch>> {
    let places = rows.iter().map(|row| column(row, "place")).collect::<Faulty<Vec<i64>>>()?;
    Ok(places.into_iter().filter_map(|place| watches.get(usize::try_from(place - 1).ok()?)).collect())
}

/// The row after a page tells whether more follow.
fn one_more(limit: usize) -> i64 {
    count(limit.saturating_add(1))
}

/// `None` if the name itself is damaged. No request can name such a row, so only the log can report it.
fn listed_key(row: &Row) -> Option<SessionKey> {
    key_of(row).inspect_err(|_| tracing::warn!("a row of the table `sessions` has a damaged name, and is skipped")).ok()
}

fn key_of(row: &Row) -> Faulty<SessionKey> {
    let (owner, id): (&str, &str) = (column(row, "owner")?, column(row, "id")?);
    SessionKey::new(owner, id).map_err(|_| Fault::Damaged("a session's name".into()))
}

/// Decodes a row of `sessions`, with the clock beside it.
pub(super) fn head_of(row: &Row) -> Faulty<Head> {
    let key = key_of(row)?;
    let damage = || Fault::Damaged(format!("the header of session `{}`", key.id));
    let incarnation = column::<&[u8]>(row, "incarnation")?.try_into().map_err(|_| damage())?;
    let mut header = Header::new(key.clone(), Incarnation(Unique::from_bytes(incarnation)));
    let (kind, mut kinds): (&str, _) =
        (column(row, "kind")?, [SessionKind::Conversation, SessionKind::Internal].iter());
    header.kind = *kinds.find(|known| kind_name(**known) == kind).ok_or_else(damage)?;
    header.parent = column::<Option<&str>>(row, "parent")?.map(SessionId::new).transpose().map_err(|_| damage())?;
    header.labels = serde_json::from_str(column(row, "metadata")?).map_err(|_| damage())?;

    let mut head = Head::new(header, timestamp(column(row, "clock")?));
    head.revision = Revision(column::<i64>(row, "revision")?.try_into().map_err(|_| damage())?);
    head.last_seq = Seq(column::<i64>(row, "last_seq")?.try_into().map_err(|_| damage())?);
    head.state = column::<Vec<u8>>(row, "state")?.into();
    head.wake_at = column::<Option<i64>>(row, "wake_at")?.map(timestamp);
    (head.created_at, head.updated_at) = (timestamp(column(row, "created_at")?), timestamp(column(row, "updated_at")?));
    Ok(head)
}

fn record_of(row: &Row) -> Faulty<Record> {
    let seq = Seq(column::<i64>(row, "seq")?.cast_unsigned());
    let mut entry = Entry::new(column::<String>(row, "kind")?, column::<Vec<u8>>(row, "payload")?);
    entry.turn = column::<Option<i64>>(row, "turn")?.map(|turn| TurnNumber(turn.cast_unsigned()));
    entry.version = column::<i32>(row, "version")?.try_into().map_err(|_| Fault::Damaged(format!("record {seq}")))?;
    entry.critical = column(row, "critical")?;
    entry.blobs = column::<&[u8]>(row, "blobs")?.as_chunks().0.iter().copied().map(BlobId::from_bytes).collect();
    Ok(Record::new(seq, timestamp(column(row, "at")?), entry))
}
