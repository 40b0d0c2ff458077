//! Reading what a session holds, for the modules that convert it.

use keelwork_core::log::{Commit, Head};
use keelwork_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Parses `json`, which is the state or a record of the session at `head`.
pub(super) fn parse<T: DeserializeOwned>(head: &Head, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| {
        let message = format!("`{}` is damaged; restore it from a backup", head.header.key.id);
        Error::new("store.corrupt", message).with_source(cause)
    })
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
