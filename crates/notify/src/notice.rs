//! What a receiver is told.

use keelwork_core::log::Head;
use keelwork_core::sessions::Pending;
use keelwork_core::{json::digest, state::SessionState};
use serde_json::json;

/// One thing that needs a person.
pub(crate) struct Notice {
    /// The same in every process and on every attempt.
    pub(crate) id: String,
    pub(crate) body: String,
}

impl Notice {
    /// One for each thing in the session that needs a person now.
    pub(crate) fn all_of(head: &Head, state: &SessionState) -> Vec<Self> {
        Pending::of(state).filter_map(|pending| Self::of(head, &pending)).collect()
    }

    fn of(head: &Head, pending: &Pending) -> Option<Self> {
        let (event, mut data) = match pending {
            Pending::Approval(it) => {
                ("wait.opened", json!({ "kind": "approval", "wait": it.approval, "call": it.call }))
            }
            Pending::Wait(it) if it.kind.needs_a_person() => {
                ("wait.opened", json!({ "kind": it.kind.name(), "wait": it.wait, "call": it.call }))
            }
            Pending::Unknown(it) => ("call.unknown", json!({ "kind": "unknown", "call": it.call })),
            Pending::Wait(_) | Pending::Overdue { .. } => return None,
        };
        let id = format!("msg_{}", digest(json!([head.header.incarnation.0.to_string(), data])));
        data["owner"] = json!(head.header.key.owner);
        data["session"] = json!(head.header.key.id);
        let body = json!({ "type": event, "timestamp": head.active_at.to_string(), "data": data });
        Some(Self { id, body: body.to_string() })
    }
}
