//! Saying what became of a tool call whose outcome is unknown.

use axum::Json;
use keelwork_core::event::Settlement;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::extract::{Body, Path, State, Who, invalid};
use crate::failure::Reply;

#[derive(Deserialize)]
pub(super) struct OfCall {
    pub(super) id: String,
    pub(super) call: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSettlement {
    /// Whether the call took effect. Send false only if it also cannot take effect later.
    happened: bool,
    /// How that is known. The model reads it.
    evidence: String,
    /// What a durable tool's step returned, if it happened. It must fit the `schema` of the call's wait.
    value: Option<Value>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SettledCall")]
pub(super) struct Settled {
    /// The session's calls whose outcome is still unknown.
    unknown: Vec<String>,
}

pub(super) async fn settle(
    app: State,
    Who(caller): Who,
    Path(path): Path<OfCall>,
    Body(NewSettlement { happened, evidence, value }): Body<NewSettlement>,
) -> Reply<Json<Settled>> {
    if evidence.trim().is_empty() {
        return Err(invalid("the evidence is empty; say how you know").into());
    }
    let session = app.session(&caller, &path.id).await?;
    let settlement = if happened { Settlement::happened(evidence) } else { Settlement::did_not_happen(evidence) };
    session.settle(path.call, value.into_iter().fold(settlement, Settlement::with_value)).await?;
    Ok(Json(Settled { unknown: session.unknown_calls().await?.iter().map(|left| left.call.to_string()).collect() }))
}
