//! Creating, reading, labelling, copying and removing sessions.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode};
use keelwork_core::event::{Event, EventBody, TurnStatus};
use keelwork_core::log::{Head, Labels};
use keelwork_core::sessions::{Fork, Relabel, SessionStatus, SessionSummary};
use keelwork_core::{Role, SessionId, TurnNumber, label, message::UserMessage};
use keelwork_render::{Projection, Surface};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::waits::ShownWait;
use crate::extract::{Body, InSession, Path, Query, State, Unchecked, Who, invalid, require};
use crate::{Action, ActionKind, app::new_id, failure::Reply};

/// Enough to replace every label of a session.
const MAX_CHANGED_LABELS: usize = 2 * label::MAX_LABELS;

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

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SessionSummary")]
pub(super) struct Summary {
    id: String,
    /// Distinguishes this session from earlier or later sessions with the same id.
    incarnation: String,
    /// The parent session, if this session belongs to a task or a delegated turn.
    parent: Option<String>,
    /// The title that was set, or else the start of the first message.
    title: Option<String>,
    /// `running`, or the last turn's outcome. Null before the first turn.
    status: Option<&'static str>,
    /// Whether it has a wait or an unknown call. `/pending` lists them.
    has_pending: bool,
    labels: Labels,
    created_at: String,
    /// When a turn last began or ended, or a message was delivered.
    active_at: String,
    /// When anything was last stored.
    updated_at: String,
    last_seq: u64,
}

impl Summary {
    pub(super) fn new(head: &Head, projection: &Projection) -> Self {
        let mut summary = SessionSummary::from(head);
        summary.preview = summary.preview.take().and_then(|text| shown_message(&summary.key.id, text, projection));
        let title = summary.shown_title();
        let SessionSummary { key, parent, status, has_pending, labels, created_at, active_at, .. } = summary;
        Self {
            id: key.id.to_string(),
            incarnation: head.header.incarnation.0.to_string(),
            parent: parent.map(|parent| parent.to_string()),
            title,
            has_pending,
            status: status.map(SessionStatus::as_str),
            labels,
            created_at: created_at.to_string(),
            active_at: active_at.to_string(),
            updated_at: head.updated_at.to_string(),
            last_seq: head.last_seq.0,
        }
    }
}

/// What the caller would see of a person's message with this `text`.
fn shown_message(session: &SessionId, text: String, projection: &Projection) -> Option<String> {
    let said = Event::live(session.clone(), None, EventBody::UserMessage(UserMessage::new(text)));
    let EventBody::UserMessage(shown) = projection.apply(said)?.body else { return None };
    Some(shown.parts.text().into_owned())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SessionChange {
    /// The new title. Null or a blank title restores the default, which is the start of the first message.
    #[serde(default, deserialize_with = "null_as_blank")]
    title: Option<String>,
    /// The labels to set. A null value removes a label. Labels that are not listed are kept.
    #[serde(default)]
    labels: BTreeMap<String, Option<String>>,
}

fn null_as_blank<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(deserializer).map(|title| Some(title.unwrap_or_default()))
}

pub(super) async fn relabel(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Body(change): Body<SessionChange>,
) -> Reply<Json<Summary>> {
    require(&caller, Role::User, "change a session's title or labels")?;
    // The hook is asked about each label, so a request must not name any number of them.
    if change.labels.len() > MAX_CHANGED_LABELS {
        return Err(invalid(format!("the body names over {MAX_CHANGED_LABELS} labels; send fewer")).into());
    }
    for name in change.labels.keys() {
        let action = Action { label: Some(name.clone()), ..Action::new(ActionKind::ChangeLabel, Some(&path.id)) };
        action.permit(app.authorize.as_deref(), &caller).await?;
    }
    let session = app.session(&caller, &path.id).await?;
    let mut relabel = Relabel::new();
    relabel.title = change.title;
    relabel.labels = change.labels;
    session.relabel(relabel).await?;
    Ok(Json(Summary::new(&app.head(&caller, &path.id).await?, &app.projection_for(&caller))))
}

#[cfg(feature = "tasks")]
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListQuery {
    /// The cursor from the previous page.
    pub(super) after: Option<String>,
    /// From 1 to 1,000. The default is 100.
    pub(super) limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Session")]
pub(super) struct Standing {
    #[serde(flatten)]
    summary: Summary,
    /// The named agent that the conversation is with. Null for the root agent.
    agent: Option<String>,
    /// The last turn.
    turn: Option<u64>,
    /// How it ended. Null while it is open.
    outcome: Option<TurnStatus>,
    /// The pending approvals. This field, `waits` and `unknown` also cover delegated turns.
    approvals: Vec<String>,
    /// Everything that the session is waiting for, including approvals.
    waits: Vec<ShownWait>,
    /// The calls whose outcome is unknown.
    unknown: Vec<String>,
    /// The ids of the messages that no turn has read yet.
    inbox: Vec<String>,
}

pub(super) async fn show(app: State, Who(caller): Who, Path(path): Path<InSession>) -> Reply<Json<Standing>> {
    let head = app.head(&caller, &path.id).await?;
    let session = app.agent.existing_session(&caller.owner, &path.id).await?;
    let state = session.state().await?;
    let projection = app.projection_for(&caller);
    let unread = state.inbox().iter().filter(|entry| entry.result_of.is_none());
    Ok(Json(Standing {
        summary: Summary::new(&head, &projection),
        agent: state.agent().map(|name| name.to_string()),
        turn: state.last_turn().map(|turn| turn.number.0),
        outcome: state.last_turn().and_then(|turn| turn.status()),
        approvals: session.approvals().await?.iter().map(|request| request.approval.to_string()).collect(),
        waits: session.waits().await?.iter().map(|wait| ShownWait::new(session.id(), wait, &projection)).collect(),
        unknown: session.unknown_calls().await?.iter().map(|unknown| unknown.call.to_string()).collect(),
        inbox: unread.map(|entry| entry.entry.to_string()).collect(),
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
    fork.id = new_id(new.id)?;
    fork.turn = new.turn.map(TurnNumber);
    app.permit(&caller, ActionKind::CreateSession, Some(fork.id.as_str())).await?;
    Ok(created(&app.sessions().fork(fork).await?.header.key.id))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SurfaceList {
    surfaces: Vec<Surface>,
}

pub(super) async fn surfaces(app: State, Who(caller): Who, Path(path): Path<InSession>) -> Reply<Json<SurfaceList>> {
    let head = app.head(&caller, &path.id).await?;
    Ok(Json(SurfaceList { surfaces: app.surfaces.list(&head.header.key).await? }))
}
