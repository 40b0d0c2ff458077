//! What waits for a person, or for a worker that has not come.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::event::{ApprovalRequested, Wait};
use crate::log::Position;
use crate::state::{OpenCall, SessionState, UnknownCall, WaitState};
use crate::{Owner, Queue, SessionKey, Timestamp};

/// Something that needs attention. As JSON it is one object, with a `kind` beside its other fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Pending {
    /// `approval`: nobody has decided it. It may have expired.
    Approval(Arc<ApprovalRequested>),
    /// `unknown`: nobody knows whether this call had its effect. One that a failed turn [left
    /// open](SessionState::stranded_calls) counts too.
    #[serde(serialize_with = "serialize_unknown")]
    Unknown(UnknownCall),
    /// `overdue`: work has been due for over a minute, so no worker serves its queue, or none keeps up.
    Overdue {
        /// The queue. A turn's is its agent's name.
        queue: Queue,
        /// When the work became due.
        since: Timestamp,
    },
    /// Any other wait, under its own kind: `question`, `client`, `settlement`, `signal`, `timer`, `agent` or `retry`.
    #[serde(untagged)]
    Wait(Arc<Wait>),
}

impl Pending {
    /// What is pending in one session. The label [`PENDING`](crate::label::PENDING) says whether there is anything.
    pub fn of(state: &SessionState) -> impl Iterator<Item = Self> {
        let waits = state.waits().map(|wait| match state.wait(&wait.wait).and_then(WaitState::approval) {
            Some(approval) => Self::Approval(approval.request),
            None => Self::Wait(wait),
        });
        let stranded = state.stranded_calls().map(OpenCall::as_unknown);
        waits.chain(state.unknown_calls().iter().cloned().chain(stranded).map(Self::Unknown))
    }
}

fn serialize_unknown<S: Serializer>(unknown: &UnknownCall, serializer: S) -> Result<S::Ok, S::Error> {
    let UnknownCall { call, tool, arguments, turn, .. } = unknown;
    json!({ "call": call, "tool": tool, "arguments": arguments, "turn": turn }).serialize(serializer)
}

/// Asks for a page of what is pending.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListPending {
    /// Whose sessions. `None` means everybody's.
    pub owner: Option<Owner>,
    /// The [`next`](PendingPage::next) of the page before.
    pub after: Option<Position>,
    /// The most sessions to look at. Each may have several items.
    pub limit: usize,
}

impl ListPending {
    /// What is pending in the first 100 of the owner's sessions that have anything.
    pub fn new(owner: Owner) -> Self {
        Self { owner: Some(owner), ..Self::all_owners() }
    }

    /// The same across owners. It is for operators.
    pub fn all_owners() -> Self {
        Self { owner: None, after: None, limit: 100 }
    }
}

/// A page of what is pending, in order of owner and session.
///
/// The first page begins with the [overdue](Pending::Overdue) queues, each with the session that has waited longest. One
/// owner's page has a queue only if one of the 100 longest waits in it is that owner's.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PendingPage {
    /// Each item, with its session.
    pub items: Vec<(SessionKey, Pending)>,
    /// The sessions that belong on this page and cannot be read.
    pub damaged: Vec<SessionKey>,
    /// Where the next page begins, or `None` if this is the last.
    pub next: Option<Position>,
}
