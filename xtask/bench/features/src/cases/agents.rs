//! Named agents.

use std::time::Duration;

use serde_json::{Value, json};

use crate::script::{MARK, Reply, Script};
use crate::{Result, home::Home, peers::Peers, site::Site};

pub(super) fn team(_: &Home, _: &Peers, _: usize) -> Result<Value> {
    Ok(json!({"agents": {
        "clerk": {"description": "Does one task", "system": "You do one task."},
        "billing": {"description": "Handles invoices", "system": format!("You sell {MARK}."), "handoff": true},
    }}))
}

pub(super) async fn delegation(site: &Site) -> Result<Duration> {
    let replies: Vec<_> = (0..site.size).map(|task| format!("Task {task} is done.")).collect();
    let tasks = replies.iter().map(|reply| json!({"task": Script::saying(reply).prompt()}));
    site.time_turn(Script::new(Reply::Results).calls("clerk", tasks), &replies.join("\n")).await
}

/// Only the new agent's system prompt has the mark.
pub(super) async fn handoff(site: &Site) -> Result<Duration> {
    site.time_turn(Script::new(Reply::Marks).call("transfer_to_billing", json!({})), "1").await
}
