//! The port's reads of one session or blob. Each is one statement, so it sees one state of the database.

use keelwork_core::log::{Entry, Head, Header, Read, Record, SessionKind, Watch};
use keelwork_core::{BlobId, Bytes, Digest, Owner, Queue, Revision, Seq, SessionId, SessionKey, TurnNumber};
use tokio_postgres::{Row, types::Type};

use super::format::Schema;
use super::{Statement, bytes_of, column, count, incarnation_of, kind_name, timestamp};
use crate::connect::Pool;
use crate::fault::{Fault, Faulty};

/// A page of records ends once its payloads reach this size.
const PAGE_BYTES: i64 = 4 << 20;

pub(crate) async fn head(db: &Pool, schema: &Schema, key: &SessionKey) -> Faulty<Option<Head>> {
    session_row(db, schema, key).await?.as_ref().map(head_of).transpose()
}

pub(super) async fn session_row(db: &Pool, schema: &Schema, key: &SessionKey) -> Faulty<Option<Row>> {
    let select = schema.call(
        "SELECT *, keelwork.clock() FROM keelwork.sessions WHERE keelwork.require_format($1) AND owner = $2 AND id = $3",
    );
    Ok(db.query(&select.with_key(key)).await?.pop())
}

/// `None` if there is no such session.
pub(crate) async fn records(db: &Pool, schema: &Schema, read: &Read) -> Faulty<Option<Vec<Record>>> {
    let select = schema
        .call("SELECT * FROM keelwork.read_records($1, $2, $3, $4, $5, $6, $7)")
        .with_key(&read.session)
        .with(Type::BYTEA, read.incarnation.map(bytes_of))
        .with(Type::INT8, count(read.after.0))
        .with(Type::INT8, count(read.limit))
        .with(Type::INT8, PAGE_BYTES);
    db.query(&select).await?.split_first().map(|(_, rows)| rows.iter().map(record_of).collect()).transpose()
}

pub(crate) async fn blob(db: &Pool, schema: &Schema, owner: &Owner, id: BlobId) -> Faulty<Option<Bytes>> {
    let select = schema
        .call("SELECT bytes FROM keelwork.blobs WHERE keelwork.require_format($1) AND owner = $2 AND digest = $3")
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

/// Asks which of `watches` are of sessions that have moved on or are gone. [`moved`] reads the answer.
pub(crate) fn look<'a>(schema: &Schema, watches: &'a [Watch]) -> Statement<'a> {
    // A subquery that gives a value is never turned into a join, which might read every session.
    let select = schema.call(
        "SELECT place FROM unnest($2, $3, $4, $5) WITH ORDINALITY AS seen (owner, id, incarnation, revision, place)
         WHERE keelwork.require_format($1) AND revision IS DISTINCT FROM (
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

pub(super) fn key_of(row: &Row) -> Faulty<SessionKey> {
    let owner: &str = column(row, "owner")?;
    let id: &str = column(row, "id")?;
    SessionKey::new(owner, id).map_err(|_| Fault::Damaged("a session's name".into()))
}

/// Decodes a row of `sessions`, with the clock beside it.
pub(super) fn head_of(row: &Row) -> Faulty<Head> {
    let key = key_of(row)?;
    let damage = || Fault::Damaged(format!("the header of session `{}`", key.id));
    let incarnation = incarnation_of(column(row, "incarnation")?).ok_or_else(damage)?;
    let mut header = Header::new(key.clone(), incarnation);
    let kind: &str = column(row, "kind")?;
    let kinds = [SessionKind::Conversation, SessionKind::Internal];
    header.kind = kinds.into_iter().find(|known| kind_name(*known) == kind).ok_or_else(damage)?;
    header.parent = column::<Option<&str>>(row, "parent")?.map(SessionId::new).transpose().map_err(|_| damage())?;
    header.labels = serde_json::from_str(column(row, "labels")?).map_err(|_| damage())?;

    let mut head = Head::new(header, timestamp(column(row, "clock")?));
    head.revision = Revision(column::<i64>(row, "revision")?.try_into().map_err(|_| damage())?);
    head.last_seq = Seq(column::<i64>(row, "last_seq")?.try_into().map_err(|_| damage())?);
    head.state = column::<Vec<u8>>(row, "state")?.into();
    head.queue = Queue::new(column::<&str>(row, "queue")?).map_err(|_| damage())?;
    head.active_at = timestamp(column(row, "active_at")?);
    head.wake_at = column::<Option<i64>>(row, "wake_at")?.map(timestamp);
    head.created_at = timestamp(column(row, "created_at")?);
    head.updated_at = timestamp(column(row, "updated_at")?);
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
