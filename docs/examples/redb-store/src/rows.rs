//! Heads and records as they are stored: JSON for the small fields, beside bytes that are kept verbatim.

use std::collections::BTreeMap;

use keelwork_core::log::{Entry, Head, Header, Record, SessionKind};
use keelwork_core::serde::{Deserialize, Serialize};
use keelwork_core::{BlobId, Bytes, Incarnation, Revision, Seq, SessionId, SessionKey, Timestamp, TurnNumber, Unique};

use crate::fault::{Fallible, Fault};

pub(crate) type Row<'a> = (&'a str, &'a [u8]);

#[derive(Serialize, Deserialize)]
#[serde(crate = "keelwork_core::serde")]
struct HeadFields {
    incarnation: Unique,
    kind: SessionKind,
    parent: Option<SessionId>,
    metadata: BTreeMap<String, String>,
    revision: Revision,
    last_seq: Seq,
    wake_at: Option<Timestamp>,
    created_at: Timestamp,
    updated_at: Timestamp,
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
    let Header { incarnation: Incarnation(incarnation), kind, parent, labels: metadata, .. } = head.header.clone();
    let &Head { revision, last_seq, wake_at, created_at, updated_at, .. } = head;
    let fields =
        HeadFields { incarnation, kind, parent, metadata, revision, last_seq, wake_at, created_at, updated_at };
    keelwork_core::serde_json::to_string(&fields).map_err(Fault::failed)
}

pub(crate) fn head(key: SessionKey, (fields, state): Row) -> Fallible<Head> {
    let fields: HeadFields = keelwork_core::serde_json::from_str(fields).map_err(Fault::corrupt)?;
    let mut header = Header::new(key, Incarnation(fields.incarnation));
    (header.kind, header.parent, header.labels) = (fields.kind, fields.parent, fields.metadata);
    let mut head = Head::new(header, Timestamp::now());
    (head.revision, head.last_seq, head.state) = (fields.revision, fields.last_seq, Bytes::copy_from_slice(state));
    (head.wake_at, head.created_at, head.updated_at) = (fields.wake_at, fields.created_at, fields.updated_at);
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
    (entry.turn, entry.version, entry.critical, entry.blobs) = (turn, version, critical, blobs);
    Ok(Record::new(seq, at, entry))
}
