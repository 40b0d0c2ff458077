//! Ending a session's waits: deciding, answering, signalling and cancelling.

use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use keelwork_core::event::{Event, EventBody, Wait, WaitKind};
use keelwork_core::{Key, Principal, Result, Role, SessionId};
use keelwork_render::Projection;
use keelwork_sdk::Decision;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::shapes::{PendingKind, WaitDetails};
use super::{calls::OfCall, turns::respond};
use crate::extract::{Body, Path, State, TurnSlot, Who, idempotency_key, invalid};
use crate::{failure::Reply, run::Work};

/// A wait that has not ended.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OpenWait")]
pub(super) struct ShownWait {
    wait: String,
    #[schemars(with = "PendingKind")]
    kind: &'static str,
    #[serde(flatten)]
    #[schemars(with = "WaitDetails")]
    fields: Map<String, Value>,
}

impl ShownWait {
    pub(super) fn new(session: &SessionId, wait: &Arc<Wait>, projection: &Projection) -> Self {
        let opened = Event::live(session.clone(), None, EventBody::WaitOpened(wait.clone()));
        let mut fields = match projection.apply(opened).map(|event| event.body) {
            Some(EventBody::WaitOpened(shown)) => json!(shown).as_object().cloned().unwrap_or_default(),
            _ => Map::new(),
        };
        fields.remove("wait");
        fields.remove("kind");
        if matches!(wait.kind, WaitKind::Approval { .. }) {
            // It is in `approval.requested`, of which the projection may show less.
            fields.remove("reason");
        }
        Self { wait: wait.wait.to_string(), kind: wait.kind.name(), fields }
    }
}

#[derive(Deserialize)]
pub(super) struct OfApproval {
    id: String,
    approval: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApprovalDecision {
    approved: bool,
    /// What the model is told of a denial.
    comment: Option<String>,
    /// The arguments that an approved call runs with, in place of its own.
    arguments: Option<Map<String, Value>>,
}

impl ApprovalDecision {
    /// Reads one from a chat protocol's payload, which may have other members too.
    pub(crate) fn from_loose(payload: Value) -> serde_json::Result<Self> {
        let known = ["approved", "comment", "arguments"]
            .into_iter()
            .filter_map(|name| Some((name, payload.get(name)?.clone())));
        serde_json::from_value(known.collect())
    }

    pub(crate) fn into_decision(self) -> Result<Decision> {
        let decision = match (self.approved, self.arguments) {
            (true, None) => Decision::approve(),
            (true, Some(arguments)) => Decision::approve_with(arguments.into()),
            (false, None) => Decision::deny(),
            (false, Some(_)) => return Err(invalid("a denial cannot have `arguments`; leave them out")),
        };
        Ok(self.comment.into_iter().fold(decision, Decision::with_comment))
    }
}

pub(super) async fn decide(
    app: State,
    Who(caller): Who,
    Path(path): Path<OfApproval>,
    TurnSlot(slot): TurnSlot,
    headers: HeaderMap,
    Body(decision): Body<ApprovalDecision>,
) -> Reply {
    let decision = decision.into_decision()?;
    let session = app.session(&caller, &path.id).await?;
    let turn = session.decide(path.approval, decision).await?.turn;
    respond(&app, &caller, &session, &headers, slot, Work::Continue(session.follow(turn))).await
}

#[derive(Deserialize)]
pub(super) struct OfWait {
    id: String,
    wait: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Payload {
    /// Any JSON that fits the wait's `schema`.
    #[serde(deserialize_with = "Value::deserialize")]
    value: Value,
}

pub(super) async fn answer(
    app: State,
    Who(caller): Who,
    Path(path): Path<OfWait>,
    TurnSlot(slot): TurnSlot,
    headers: HeaderMap,
    Body(Payload { value }): Body<Payload>,
) -> Reply {
    let session = app.session(&caller, &path.id).await?;
    let turn = session.store_answer(path.wait, value).await?;
    respond(&app, &caller, &session, &headers, slot, Work::Continue(session.follow(turn))).await
}

pub(super) async fn cancel_call(
    app: State,
    Who(caller): Who,
    Path(path): Path<OfCall>,
    TurnSlot(slot): TurnSlot,
    headers: HeaderMap,
) -> Reply {
    let session = app.session(&caller, &path.id).await?;
    respond(&app, &caller, &session, &headers, slot, Work::Continue(session.cancel_call(path.call))).await
}

#[derive(Deserialize)]
pub(super) struct OfSignal {
    id: String,
    name: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StoredSignal {
    /// False if the session had this signal already.
    is_new: bool,
}

pub(super) async fn signal(
    app: State,
    Who(caller): Who,
    Path(path): Path<OfSignal>,
    headers: HeaderMap,
    Body(Payload { value }): Body<Payload>,
) -> Reply<(StatusCode, Json<StoredSignal>)> {
    let key = idempotency_key(&headers)?.unwrap_or_else(Key::random);
    // The host's hook has allowed this signal, so it is the host's whatever the sender's role.
    let mut sender = caller.clone();
    sender.principal = Principal::new(&caller.principal.id, Role::Owner);
    let is_new = app.session(&sender, &path.id).await?.signal_once(key, path.name, value).await?;
    Ok((StatusCode::ACCEPTED, Json(StoredSignal { is_new })))
}
