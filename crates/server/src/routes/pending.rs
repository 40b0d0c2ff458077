//! What is pending in one session, in enough detail to decide it.

use axum::Json;
use keelwork_core::event::{Event, EventBody};
use keelwork_core::sessions::Pending;
use keelwork_core::state::SessionState;
use keelwork_core::{CallId, SessionId};
use keelwork_render::Projection;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::lists::{fields_of, names_of};
use crate::extract::{InSession, Path, State, Who};
use crate::failure::Reply;

#[derive(Serialize, JsonSchema)]
pub(super) struct SessionPending {
    /// Its own items, and then those of its delegated turns.
    pending: Vec<Item>,
}

/// It has the fields of a `PendingItem`. Where the server hides the event that it quotes, it has only the ids.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SessionPendingItem")]
struct Item {
    /// Whether a new message would end this wait. That cancels the call, or leaves a client tool's outcome unknown.
    is_ended_by_message: bool,
    #[serde(flatten)]
    #[schemars(with = "super::shapes::PendingDetails")]
    fields: Map<String, Value>,
}

pub(super) async fn list(app: State, Who(caller): Who, Path(path): Path<InSession>) -> Reply<Json<SessionPending>> {
    let session = app.session(&caller, &path.id).await?;
    let pending = session.pending().await?;
    let state = session.state().await?;
    let projection = app.projection_for(&caller);
    let items = pending.iter().map(|item| {
        let shown = if app.project.is_some() { project(item, session.id(), &projection) } else { Some(item.clone()) };
        Item {
            is_ended_by_message: waiting_call(item).is_some_and(|call| is_ended_by_message(call, &state)),
            fields: shown.map_or_else(|| names_of(item), |shown| fields_of(&shown)),
        }
    });
    Ok(Json(SessionPending { pending: items.collect() }))
}

/// `item` as the projection shows the event that began it. An unknown call has no such event.
pub(crate) fn project(item: &Pending, session: &SessionId, projection: &Projection) -> Option<Pending> {
    let body = match item {
        Pending::Approval(request) => EventBody::ApprovalRequested(request.clone()),
        Pending::Wait(wait) => EventBody::WaitOpened(wait.clone()),
        Pending::Unknown(_) | Pending::Overdue { .. } => return None,
    };
    match projection.apply(Event::live(session.clone(), None, body))?.body {
        EventBody::ApprovalRequested(request) => Some(Pending::Approval(request)),
        EventBody::WaitOpened(wait) => Some(Pending::Wait(wait)),
        _ => None,
    }
}

fn waiting_call(item: &Pending) -> Option<&CallId> {
    match item {
        Pending::Approval(request) => Some(&request.call),
        Pending::Wait(wait) => wait.call.as_ref(),
        Pending::Unknown(_) | Pending::Overdue { .. } => None,
    }
}

fn is_ended_by_message(call: &CallId, state: &SessionState) -> bool {
    let is_open = state.open_calls().any(|open| open.call.id == *call);
    is_open && !state.waiting_calls().any(|waiting| waiting.call.id == *call)
}
