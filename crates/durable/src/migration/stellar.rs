//! Stellar wallets, whose settlements format 1 kept only in the wallet's journal.

use keelwork_core::log::{Commit, Create, Head, SessionLog};
use keelwork_core::{Digest, Result, Seq, SessionKey};
use serde::Deserialize;
use serde_json::{Value, json};

use super::stored;
use crate::{journal, names, retry};

/// Whether `id` is a wallet's, `keelwork:stellar:NETWORK:ACCOUNT`. The ids of its index go on from there.
pub(super) fn is_wallet(id: &str) -> bool {
    id.strip_prefix(names::WALLET_PREFIX).is_some_and(|rest| rest.split(':').count() == 2)
}

#[derive(Deserialize)]
struct Settled {
    call: Option<String>,
    hash: Digest,
    fate: String,
    evidence: String,
}

/// Indexes every settlement, and only then marks the wallet as converted. Until then it refuses to pay.
pub(super) async fn plan(log: &dyn SessionLog, head: &Head) -> Result<Option<Commit>> {
    let Some(mut fields) = stored::format_1_fields(head)? else { return Ok(None) };
    let mut read = Seq(0);
    while read < head.last_seq {
        for record in journal::records(log, head, read, super::PAGE, retry::PATIENCE).await? {
            read = record.seq;
            if record.entry.kind == "stellar.settled" {
                index(log, &head.header.key, stored::parse(head, &record.entry.payload)?).await?;
            }
        }
    }
    fields.insert("last_settled".into(), Value::Null);
    Ok(Some(stored::as_format_2(head, fields)))
}

async fn index(log: &dyn SessionLog, wallet: &SessionKey, settled: Settled) -> Result<()> {
    let Settled { call, hash, fate, evidence } = settled;
    let document = json!({"format": 1, "call": call, "hash": hash, "fate": fate, "evidence": evidence});
    let by_call = call.map(|call| names::wallet_call_id(&wallet.id, &call));
    let by_hash = (fate == "paid").then(|| names::wallet_payment_id(&wallet.id, &hash));
    for id in by_call.into_iter().chain(by_hash) {
        let mut create = Create::internal(SessionKey::new(&wallet.owner, id)?);
        create.state = document.to_string().into();
        retry::call(retry::deadline(), || log.create(create.clone())).await?;
    }
    Ok(())
}
