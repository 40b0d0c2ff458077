//! Reading a session's records, with a check that none is missing.

use std::time::Duration;

use keelwork_core::event::Event;
use keelwork_core::log::{Head, Read, Record, SessionLog};
use keelwork_core::{Error, Result, Seq};
use tokio::time::Instant;

use crate::retry;

const PAGE: usize = 1000;

/// The records after `after`, in order: `limit` of them, or all up to `head`.
pub(crate) async fn records(
    log: &dyn SessionLog,
    head: &Head,
    after: Seq,
    limit: usize,
    patience: Duration,
) -> Result<Vec<Record>> {
    let end = head.last_seq.min(Seq(after.0.saturating_add(limit as u64)));
    let mut read = Read::new(head.header.key.clone(), after);
    read.incarnation = Some(head.header.incarnation);
    let mut records = Vec::new();
    while read.after < end {
        read.limit = (end.0 - read.after.0) as usize;
        let page = retry::call(Instant::now() + patience, || log.read(read.clone())).await?;
        if page.is_empty() || !page.iter().zip(read.after.0 + 1..).all(|(record, seq)| record.seq.0 == seq) {
            let id = &read.session.id;
            let message = format!("`{id}` lacks a record after number {}; restore it from a backup", read.after);
            return Err(Error::new("store.corrupt", message));
        }
        read.after.0 += page.len() as u64;
        records.extend(page);
    }
    Ok(records)
}

/// Shows `visit` each event of a conversation up to `head`, with the record that it was stored as.
pub(crate) async fn replay(log: &dyn SessionLog, head: &Head, mut visit: impl FnMut(&Record, Event)) -> Result<()> {
    let mut after = Seq(0);
    while after < head.last_seq {
        for record in records(log, head, after, PAGE, retry::PATIENCE).await? {
            visit(&record, Event::decode(&head.header.key.id, &record)?);
            after = record.seq;
        }
    }
    Ok(())
}
