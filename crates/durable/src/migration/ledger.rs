//! Spend ledgers. Their amounts, reservations and credits keep their shape.
//!
//! A format-1 journal does not say which of its calls a ledger has counted. So for an owner who had a ledger, the
//! journals count only from the conversion on. A ledger's own format was 1, or 2 with credits, and 3 marks it converted.

use keelwork_core::log::{Commit, Create, Head, SessionLog};
use keelwork_core::{Error, Result};
use serde_json::{Map, Value};

use crate::costs::CountedFrom;
use crate::{document, retry};

const CONVERTED: u64 = 3;

pub(super) async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    if head.state.is_empty() {
        return Ok(None);
    }
    let mut ledger: Map<String, Value> = serde_json::from_slice(&head.state).unwrap_or_default();
    match ledger.get("format").and_then(Value::as_u64) {
        None => return Err(Error::new("store.corrupt", format!("the ledger `{}` cannot be read", head.header.key.id))),
        Some(CONVERTED..) => return Ok(None),
        Some(_) => {}
    }
    // The first to be created stands, and no process works on the store before there is one.
    let mut create = Create::internal(CountedFrom::key(&head.header.key.owner)?);
    create.state = document::encode(&CountedFrom { at: head.now })?;
    retry::call(retry::deadline(), || log.create(create.clone())).await?;

    ledger.insert("format".to_owned(), CONVERTED.into());
    let mut commit = Commit::on(head);
    commit.state = Some(Value::Object(ledger).to_string().into());
    Ok(Some(commit))
}
