//! Reading what a session holds, for the modules that convert it.

use keelwork_core::log::{Commit, Head, Read, Record, SessionLog};
use keelwork_core::{Error, Result, Seq};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::retry;

fn damaged(head: &Head) -> Error {
    Error::new("store.corrupt", format!("`{}` is damaged; restore it from a backup", head.header.key.id))
}

/// Parses `json`, which is the state or a record of the session at `head`.
pub(super) fn parse<T: DeserializeOwned>(head: &Head, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| damaged(head).with_source(cause))
}

/// The fields of a document whose `format` is 1. `None` if it has another, or was never written.
pub(super) fn format_1_fields(head: &Head) -> Result<Option<Map<String, Value>>> {
    if head.state.is_empty() {
        return Ok(None);
    }
    let fields: Map<String, Value> = parse(head, &head.state)?;
    Ok(Some(fields).filter(|fields| fields.get("format").is_some_and(|format| *format == 1)))
}

/// The commit on `head` that stores `fields` with the `format` 2.
pub(super) fn as_format_2(head: &Head, mut fields: Map<String, Value>) -> Commit {
    fields.insert("format".into(), 2.into());
    let mut commit = Commit::on(head);
    commit.state = Some(Value::Object(fields).to_string().into());
    commit
}

/// The records after `after`, or as many of them as one read gives. `after` must be before the last of `head`.
pub(super) async fn records_after(log: &dyn SessionLog, head: &Head, after: Seq) -> Result<Vec<Record>> {
    let mut read = Read::new(head.header.key.clone(), after);
    read.incarnation = Some(head.header.incarnation);
    let records = retry::call(retry::deadline(), || log.read(read.clone())).await?;
    let is_whole = records.last().is_some_and(|last| last.seq.0 == after.0 + records.len() as u64);
    if is_whole { Ok(records) } else { Err(damaged(head)) }
}
