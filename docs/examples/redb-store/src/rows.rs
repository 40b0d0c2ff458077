//! Heads and records as they are stored: JSON for the small fields, beside bytes that are kept verbatim.

use keelwork_core::log::{Entry, Head, Header, Labels, Record, SessionKind};
use keelwork_core::serde::{Deserialize, Serialize};
use keelwork_core::{
    BlobId, Bytes, Incarnation, Queue, Revision, Seq, SessionId, SessionKey, Timestamp, TurnNumber, Unique,
};

use crate::fault::{Fallible, Fault};

pub(crate) type Row<'a> = (&'a str, &'a [u8]);

#[derive(Serialize, Deserialize)]
#[serde(crate = "keelwork_core::serde")]
struct HeadFields {
    incarnation: Unique,
    kind: SessionKind,
    parent: Option<SessionId>,
    #[serde(alias = "metadata")]
    labels: Labels,
    revision: Revision,
    last_seq: Seq,
    wake_at: Option<Timestamp>,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// Format 1 had neither of these.
    active_at: Option<Timestamp>,
    queue: Option<Queue>,
}

#[derive(Serialize, Deserialize)]
#[serde(crate = "keelwork_core::serde")]
struct RecordFields {
    at: Timestamp,
    turn: Option<TurnNumber>,
    kind: String,
    version: u16,
    critical: bool,
    blobs: Vec<BlobId>,
}

pub(crate) fn head_fields(head: &Head) -> Fallible<String> {
    let fields = HeadFields {
        incarnation: head.header.incarnation.0,
        kind: head.header.kind,
        parent: head.header.parent.clone(),
        labels: head.header.labels.clone(),
        revision: head.revision,
        last_seq: head.last_seq,
        wake_at: head.wake_at,
        created_at: head.created_at,
        updated_at: head.updated_at,
        active_at: Some(head.active_at),
        queue: Some(head.queue.clone()),
    };
    keelwork_core::serde_json::to_string(&fields).map_err(Fault::failed)
}

pub(crate) fn head(key: SessionKey, (fields, state): Row) -> Fallible<Head> {
    let fields: HeadFields = keelwork_core::serde_json::from_str(fields).map_err(Fault::corrupt)?;
    let mut header = Header::new(key, Incarnation(fields.incarnation));
    header.kind = fields.kind;
    header.parent = fields.parent;
    header.labels = fields.labels;
    let mut head = Head::new(header, Timestamp::now());
    head.revision = fields.revision;
    head.last_seq = fields.last_seq;
    head.state = Bytes::copy_from_slice(state);
    head.wake_at = fields.wake_at;
    head.queue = fields.queue.unwrap_or_default();
    head.created_at = fields.created_at;
    head.updated_at = fields.updated_at;
    head.active_at = fields.active_at.unwrap_or(fields.updated_at);
    Ok(head)
}

pub(crate) fn record_fields(record: &Record) -> Fallible<String> {
    let Entry { turn, kind, version, critical, blobs, .. } = record.entry.clone();
    let fields = RecordFields { at: record.at, turn, kind: kind.into(), version, critical, blobs };
    keelwork_core::serde_json::to_string(&fields).map_err(Fault::failed)
}

pub(crate) fn record(seq: Seq, (fields, payload): Row) -> Fallible<Record> {
    let RecordFields { at, turn, kind, version, critical, blobs } =
        keelwork_core::serde_json::from_str(fields).map_err(Fault::corrupt)?;
    let mut entry = Entry::new(kind, Bytes::copy_from_slice(payload));
    entry.turn = turn;
    entry.version = version;
    entry.critical = critical;
    entry.blobs = blobs;
    Ok(Record::new(seq, at, entry))
}
