//! The port's writes. Each is one call of a function of the schema, so no lock is held while this process runs.

use std::collections::BTreeMap;

use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Head, Receipt, Remove, RemoveOutcome};
use keelwork_core::{Blob, Incarnation, Owner, Queue, Seq, SessionId, SessionKey};
use tokio_postgres::types::Type;

use super::format::Schema;
use super::{Statement, bytes_of, column, count, incarnation_of, json_of, kind_name, millis, only, read, timestamp};
use crate::connect::{Database, IS_SYNCED, Lane, Pool};
use crate::fault::{Fault, Faulty};

/// The server hangs up on a message of 1 GiB, which would leave the write in doubt however often it was sent.
const MAX_WRITE_BYTES: usize = 512 << 20;

pub(crate) async fn create(db: &Pool, schema: &Schema, create: &Create) -> Faulty<Head> {
    if create.records.iter().zip(1..).any(|(record, seq)| record.seq != Seq(seq)) {
        return Err(Fault::Refused("was given a new session with misnumbered records; number them from 1".into()));
    }
    let header = &create.header;
    let labels = json_of(&header.labels);
    let size = labels.len() + create.state.len();
    let call = schema
        .call(
            "SELECT *, keelwork.clock() FROM keelwork.create_session(
                 $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)",
        )
        .with_key(&header.key)
        .with(Type::BYTEA, bytes_of(header.incarnation))
        .with(Type::TEXT, kind_name(header.kind))
        .with(Type::TEXT, header.parent.as_ref().map(SessionId::as_str))
        .with(Type::TEXT, labels)
        .with(Type::BYTEA, &*create.state)
        .with(Type::INT8, create.wake_at.map(millis))
        .with(Type::TEXT, create.queue.as_str())
        .with(Type::INT8, create.dates.as_ref().map(|dates| millis(*dates.start())))
        .with(Type::INT8, create.dates.as_ref().map(|dates| millis(*dates.end())))
        .with(Type::INT8_ARRAY, Vec::from_iter(create.records.iter().map(|record| millis(record.at))));
    let call = with_entries(call, size, create.records.iter().map(|record| &record.entry), &create.blobs)?;
    read::head_of(only(&db.query(&call).await?)?)
}

pub(crate) async fn commit(db: &Pool, database: &Database, commit: &Commit) -> Faulty<CommitOutcome> {
    let labels = commit.labels.as_ref().map(json_of);
    let size = labels.as_ref().map_or(0, String::len) + commit.state.as_ref().map_or(0, |state| state.len());
    let call = database
        .schema
        .call(&format!(
            "SELECT *, {IS_SYNCED} AS is_synced
             FROM keelwork.commit_session($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
                 $18, $19, $20)"
        ))
        .with_key(&commit.session)
        .with(Type::BYTEA, bytes_of(commit.incarnation))
        .with(Type::INT8, count(commit.expected.0))
        .with(Type::BYTEA, commit.id.to_bytes().to_vec())
        .with(Type::BYTEA, commit.state.as_deref())
        .with(Type::TEXT, labels)
        .with(Type::BOOL, commit.active)
        .with(Type::INT8, commit.wake_at.map(millis))
        .with(Type::TEXT, commit.queue.as_ref().map(Queue::as_str))
        .with(Type::INT8, commit.deadline.map(millis));
    let lane = if commit.urgent { Lane::Urgent } else { Lane::Data };
    let rows = match db.query_in(lane, &with_entries(call, size, commit.entries.iter(), &commit.blobs)?).await {
        Err(fault) if fault.is_expiry() => return Ok(CommitOutcome::Expired),
        rows => rows?,
    };
    let row = only(&rows)?;
    database.set_synced(column(row, "is_synced")?);
    match column(row, "outcome")? {
        "committed" => {
            let last_seq = Seq(column::<i64>(row, "new_last_seq")?.cast_unsigned());
            let at = timestamp(column(row, "committed_at")?);
            Ok(CommitOutcome::Committed(Receipt::new(commit.expected.next(), last_seq, at)))
        }
        "conflict" => Ok(CommitOutcome::Conflict),
        "expired" => Ok(CommitOutcome::Expired),
        _ => Err(Fault::Damaged("the function that commits".into())),
    }
}

pub(crate) async fn remove(db: &Pool, schema: &Schema, remove: &Remove) -> Faulty<RemoveOutcome> {
    remove_row(db, schema, &remove.session, bytes_of(remove.incarnation), count(remove.expected.0)).await
}

pub(crate) async fn remove_damaged(db: &Pool, schema: &Schema, key: &SessionKey) -> Faulty<RemoveOutcome> {
    let Some(row) = read::session_row(db, schema, key).await? else { return Ok(RemoveOutcome::Removed) };
    if read::head_of(&row).is_ok() {
        return Ok(RemoveOutcome::Conflict);
    }
    // The values go back as they are stored, however wrong, so that only this row in this state is removed.
    let incarnation = column(&row, "incarnation")?;
    remove_row(db, schema, key, incarnation, column(&row, "revision")?).await
}

async fn remove_row(
    db: &Pool,
    schema: &Schema,
    key: &SessionKey,
    incarnation: Vec<u8>,
    revision: i64,
) -> Faulty<RemoveOutcome> {
    let call = schema
        .call("SELECT keelwork.remove_session($1, $2, $3, $4, $5) AS is_gone")
        .with_key(key)
        .with(Type::BYTEA, incarnation)
        .with(Type::INT8, revision);
    let is_gone = column(only(&db.query(&call).await?)?, "is_gone")?;
    Ok(if is_gone { RemoveOutcome::Removed } else { RemoveOutcome::Conflict })
}

/// Removes the owner's sessions, a batch to a transaction, and tells `removed` of each.
pub(crate) async fn erase_owner(
    db: &Pool,
    schema: &Schema,
    owner: &Owner,
    removed: impl Fn(Incarnation),
) -> Faulty<()> {
    let mut from = String::new();
    loop {
        let call = schema.call("SELECT * FROM keelwork.erase_sessions($1, $2, $3)").in_index_order();
        let rows = db.query(&call.with(Type::TEXT, owner.as_str()).with(Type::TEXT, from)).await?;
        for row in &rows {
            incarnation_of(column(row, "erased_incarnation")?).into_iter().for_each(&removed);
        }
        let Some(last) = rows.last() else { return Ok(()) };
        from = column(last, "erased_id")?;
    }
}

/// Adds `entries` as one array for each field, then the blobs that they name. `call` already holds `size` bytes.
fn with_entries<'a>(
    call: Statement<'a>,
    size: usize,
    entries: impl Iterator<Item = &'a Entry> + Clone,
    supplied: &'a [Blob],
) -> Faulty<Statement<'a>> {
    let supplied: BTreeMap<_, _> = supplied.iter().map(|blob| (blob.id(), &**blob.bytes())).collect();
    // In order of digest, which is the order of their locks.
    let named: BTreeMap<_, _> =
        entries.clone().flat_map(|entry| &entry.blobs).map(|id| (*id, supplied.get(id).copied())).collect();
    let sizes = entries.clone().map(|entry| 64 + entry.kind.len() + entry.payload.len() + 80 * entry.blobs.len());
    if size + sizes.chain(named.values().flatten().map(|body| body.len())).sum::<usize>() > MAX_WRITE_BYTES {
        return Err(Fault::Refused(format!("takes at most {} MiB in one write; send less", MAX_WRITE_BYTES >> 20)));
    }
    let digests = |entry: &Entry| Vec::from_iter(entry.blobs.iter().flat_map(|id| id.to_bytes()));
    Ok(call
        .with(Type::INT8_ARRAY, Vec::from_iter(entries.clone().map(|entry| entry.turn.map(|n| n.0.cast_signed()))))
        .with(Type::INT4_ARRAY, Vec::from_iter(entries.clone().map(|entry| i32::from(entry.version))))
        .with(Type::BOOL_ARRAY, Vec::from_iter(entries.clone().map(|entry| entry.critical)))
        .with(Type::TEXT_ARRAY, Vec::from_iter(entries.clone().map(|entry| &*entry.kind)))
        .with(Type::BYTEA_ARRAY, Vec::from_iter(entries.clone().map(digests)))
        .with(Type::BYTEA_ARRAY, Vec::from_iter(entries.map(|entry| &*entry.payload)))
        .with(Type::BYTEA_ARRAY, Vec::from_iter(named.keys().map(|id| id.to_bytes().to_vec())))
        .with(Type::BYTEA_ARRAY, Vec::from_iter(named.into_values())))
}

/// Sends each of `payloads` to every handle of the store.
pub(crate) fn notify(schema: &Schema, payloads: Vec<String>) -> Statement<'_> {
    // A notification need not outlive the server, so its transaction alone does not wait for a disk or a standby.
    let call = Statement::new(
        "SELECT set_config('synchronous_commit', 'off', true), count(pg_notify($1, payload)::text)
         FROM unnest($2) AS payload"
            .to_owned(),
    );
    call.with(Type::TEXT, schema.name()).with(Type::TEXT_ARRAY, payloads)
}
