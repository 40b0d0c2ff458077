//! Horizon's answers, as a status and a body.

use std::collections::HashMap;

use keelwork_core::Timestamp;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{Chain, Included, Mishap, NetworkState};

pub(super) fn fields(form: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(form).into_owned().collect()
}

pub(super) fn problem(status: u16, kind: &str) -> (u16, Value) {
    (status, json!({"type": format!("https://stellar.org/horizon-errors/{kind}"), "status": status}))
}

fn rejection(codes: Value) -> (u16, Value) {
    let (status, mut body) = problem(400, "transaction_failed");
    body["extras"] = json!({ "result_codes": codes });
    (status, body)
}

fn record(included: &Included) -> Value {
    let Included { hash, ledger, source, sequence, successful, bumped_as } = included;
    let mut record = json!({
        "hash": bumped_as.as_ref().unwrap_or(hash), "ledger": ledger, "paging_token": ledger.to_string(),
        "source_account": source, "source_account_sequence": sequence.to_string(), "successful": successful,
    });
    if bumped_as.is_some() {
        record["inner_transaction"] = json!({ "hash": hash });
    }
    record
}

impl NetworkState {
    pub(super) fn searched(&self) -> &Chain {
        self.replica.as_ref().or(self.view.as_ref()).unwrap_or(&self.chain)
    }

    pub(super) fn submit(&mut self, envelope: &str) -> Option<(u16, Value)> {
        self.received.push(envelope.into());
        let applied = match self.mishaps.pop_front() {
            None => self.chain.apply(envelope),
            Some(Mishap::Resent) => self.chain.apply(envelope).and_then(|_| self.chain.apply(envelope)),
            Some(Mishap::TimedOut) => return Some(problem(504, "timeout")),
            Some(Mishap::ReplyLost) => {
                let _ = self.chain.apply(envelope);
                return None;
            }
        };
        Some(match applied {
            Ok(included) if included.successful => (200, record(&included)),
            Ok(_) => rejection(json!({"transaction": "tx_failed", "operations": ["op_underfunded"]})),
            Err(code) => rejection(json!({ "transaction": code })),
        })
    }

    pub(super) fn get(&self, target: &str) -> (u16, Value) {
        if self.misrouted.is_some_and(|prefix| target.starts_with(prefix)) {
            return (404, json!("<html>No such page</html>"));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let chain = self.searched();
        let mut kept = chain.history.iter().rev().filter(|included| included.ledger >= chain.oldest);
        let found = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            [""] => {
                let chain = self.view.as_ref().unwrap_or(&self.chain);
                let closed_at = Timestamp::from_millis(chain.closed_at * 1000).to_string().replace(".000", "");
                Some(json!({
                    "network_passphrase": chain.passphrase, "history_elder_ledger": chain.oldest,
                    "history_latest_ledger": chain.ledger, "history_latest_ledger_closed_at": closed_at,
                }))
            }
            ["accounts", address] => chain.accounts.get(address).map(|holding| {
                let data = if holding.memo_required { json!({"config.memo_required": "MQ=="}) } else { json!({}) };
                json!({"sequence": holding.sequence.to_string(), "data": data})
            }),
            ["transactions", hash] => kept.find(|included| included.hash == hash).map(record),
            ["accounts", _, "transactions"] => {
                let query = fields(query.as_bytes());
                let value = |name: &str| query.get(name).map(String::as_str);
                let before = value("cursor").map_or(Ok(u32::MAX), str::parse::<u32>);
                let limit = value("limit").map_or(Ok(10), str::parse::<usize>);
                let (Some("desc"), Ok(before), Ok(limit)) = (value("order"), before, limit) else {
                    return problem(400, "bad_request");
                };
                let includes_failed = value("include_failed") == Some("true");
                let listed = kept.filter(|it| it.ledger < before && (it.successful || includes_failed));
                let records: Vec<_> = listed.take(limit).map(record).collect();
                Some(json!({"_embedded": {"records": records}}))
            }
            _ => None,
        };
        found.map_or_else(|| problem(404, "not_found"), |body| (200, body))
    }
}
