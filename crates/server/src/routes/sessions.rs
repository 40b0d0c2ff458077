//! Creating, reading, copying and removing sessions.

use axum::{Json, http::StatusCode};
use keelwork_core::log::{Head, List};
use keelwork_core::{Role, SessionId, TurnNumber, sessions::Fork};
use keelwork_render::Surface;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::extract::{Body, InSession, Path, Query, State, Unchecked, Who, require};
use crate::{ActionKind, app::new_id, failure::Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSession {
    /// Random if it is left out.
    id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CreatedSession")]
pub(super) struct Created {
    id: String,
}

fn created(id: &SessionId) -> (StatusCode, Json<Created>) {
    (StatusCode::CREATED, Json(Created { id: id.to_string() }))
}

pub(super) async fn create(
    app: State,
    caller: Unchecked,
    Body(new): Body<NewSession>,
) -> Reply<(StatusCode, Json<Created>)> {
    let id = new_id(new.id)?;
    let caller = caller.permitted(&app, ActionKind::CreateSession, Some(id.as_str())).await?;
    app.create(&caller, &id).await?;
    Ok(created(&id))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListQuery {
    /// The cursor of the page before.
    pub(super) after: Option<String>,
    /// From 1 to 1,000. The default is 100.
    pub(super) limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SessionPage {
    sessions: Vec<Summary>,
    /// The ids of the sessions that belong on this page and cannot be read. They can be removed.
    damaged: Vec<String>,
    cursor: Option<String>,
    has_more: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SessionSummary")]
struct Summary {
    id: String,
    /// Tells the session from any other that has had its id, or will.
    incarnation: String,
    created_at: String,
    updated_at: String,
    last_seq: u64,
}

impl From<&Head> for Summary {
    fn from(head: &Head) -> Self {
        let (created_at, updated_at) = (head.created_at.to_string(), head.updated_at.to_string());
        let (id, incarnation) = (head.header.key.id.to_string(), head.header.incarnation.0.to_string());
        Self { id, incarnation, created_at, updated_at, last_seq: head.last_seq.0 }
    }
}

pub(super) async fn list(app: State, Who(caller): Who, Query(query): Query<ListQuery>) -> Reply<Json<SessionPage>> {
    let mut list = List::new(caller.owner);
    list.after = query.after.map(|id| keelwork_core::SessionKey::new(&list.owner, id)).transpose()?.map(Into::into);
    list.limit = query.limit.unwrap_or(list.limit).clamp(1, 1000);
    let page = app.agent.list(list).await?;
    let sessions: Vec<_> = page.items.iter().map(Summary::from).collect();
    let damaged = page.damaged.iter().map(|session| session.id.to_string()).collect();
    Ok(Json(SessionPage {
        cursor: sessions.last().map(|last| last.id.clone()),
        sessions,
        damaged,
        has_more: page.has_more,
    }))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Session")]
pub(super) struct Standing {
    #[serde(flatten)]
    summary: Summary,
    /// The last turn.
    turn: Option<u64>,
    /// How it ended. Null while it is open.
    outcome: Option<String>,
    /// The approvals that wait for a decision.
    approvals: Vec<String>,
    /// The calls whose outcome is unknown.
    unknown: Vec<String>,
}

pub(super) async fn show(app: State, Who(caller): Who, Path(path): Path<InSession>) -> Reply<Json<Standing>> {
    let head = app.head(&caller, &path.id).await?;
    let state = app.sessions().state(&head.header.key).await?;
    Ok(Json(Standing {
        summary: Summary::from(&head),
        turn: state.last_turn().map(|turn| turn.number.0),
        outcome: state.last_turn().and_then(|turn| turn.status()).map(|status| status.to_string()),
        approvals: state.pending_approvals().map(|approval| approval.request.approval.to_string()).collect(),
        unknown: state.unknown_calls().iter().map(|unknown| unknown.call.to_string()).collect(),
    }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RemoveQuery {
    /// Removes it even if the outcome of one of its calls is unknown.
    force: Option<bool>,
}

pub(super) async fn remove(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Query(query): Query<RemoveQuery>,
) -> Reply<StatusCode> {
    require(&caller, Role::User, "remove a session")?;
    if query.force == Some(true) {
        app.permit(&caller, ActionKind::ForceRemoval, Some(&path.id)).await?;
    }
    if let Err(error) = app.head(&caller, &path.id).await
        && error.code() != "store.corrupt"
    {
        return Err(error.into());
    }
    let session = app.agent.existing_session(&caller.owner, &path.id).await?.acting_as(caller.principal);
    match query.force {
        Some(true) => session.force_remove().await?,
        Some(false) | None => session.remove().await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewFork {
    /// The copy's id. Random if it is left out.
    id: Option<String>,
    /// The last turn to copy, or 0 for none. By default, the last one that is closed.
    turn: Option<u64>,
}

pub(super) async fn fork(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Body(new): Body<NewFork>,
) -> Reply<(StatusCode, Json<Created>)> {
    let mut fork = Fork::new(app.head(&caller, &path.id).await?.header.key);
    (fork.id, fork.turn) = (new_id(new.id)?, new.turn.map(TurnNumber));
    app.permit(&caller, ActionKind::CreateSession, Some(fork.id.as_str())).await?;
    Ok(created(&app.sessions().fork(fork).await?.header.key.id))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SurfaceList {
    /// Each has `name`, `version` and `content`.
    #[schemars(with = "Vec<serde_json::Map<String, Value>>")]
    surfaces: Vec<Surface>,
}

pub(super) async fn surfaces(app: State, Who(caller): Who, Path(path): Path<InSession>) -> Reply<Json<SurfaceList>> {
    let head = app.head(&caller, &path.id).await?;
    Ok(Json(SurfaceList { surfaces: app.surfaces.list(&head.header.key).await? }))
}
