//! Finding the caller's sessions, and what is pending in them.

use axum::Json;
use keelwork_core::log::{List, Position};
use keelwork_core::sessions::{ListPending, Pending, SessionStatus};
use keelwork_core::{Owner, Result, SessionId, SessionKey};
use keelwork_sdk::Search;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::sessions::Summary;
use crate::extract::{Query, State, Who, invalid};
use crate::failure::Reply;

/// The fields of a pending item that only name things. The others quote events, which a projection may hide.
const NAMES: [&str; 7] = ["kind", "approval", "wait", "call", "turn", "queue", "since"];

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Order {
    #[default]
    Id,
    Recent,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct SessionQuery {
    /// By `id`, which is the default, or `recent` for the latest activity first.
    order: Option<Order>,
    /// Only sessions whose last turn is `running`, or has this outcome.
    status: Option<String>,
    /// Only sessions with this label, as `NAME:VALUE`.
    label: Option<String>,
    /// Only sessions with all of these words in their id, title or messages. A short page may not be the last page.
    q: Option<String>,
    /// Lists this session's child sessions (its tasks and delegated turns) instead of the chats.
    parent: Option<String>,
    /// The cursor from the previous page. Use the same `order`.
    after: Option<String>,
    /// From 1 to 1,000. The default is 100.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SessionPage {
    sessions: Vec<Summary>,
    /// The ids of the sessions that belong on this page and cannot be read. They can be removed.
    damaged: Vec<String>,
    cursor: Option<String>,
    has_more: bool,
}

pub(super) async fn sessions(
    app: State,
    Who(caller): Who,
    Query(query): Query<SessionQuery>,
) -> Reply<Json<SessionPage>> {
    let order = query.order.unwrap_or_default();
    let mut list = List::new(caller.owner.clone());
    list.parent = query.parent.map(SessionId::new).transpose()?;
    list.limit = query.limit.unwrap_or(list.limit).clamp(1, 1000);
    match order {
        Order::Id => list.after = after_id(&list.owner, query.after)?,
        Order::Recent => {
            list = list.recent();
            list.after = query.after.map(|cursor| cursor.parse()).transpose()?;
        }
    }
    if let Some(label) = &query.label {
        let (name, value) = label.split_once(':').ok_or_else(|| invalid("`label` has no colon; send NAME:VALUE"))?;
        list = list.label(name, value);
    }
    if let Some(status) = &query.status {
        list = list.status(status.parse::<SessionStatus>()?);
    }
    let projection = app.projection_for(&caller);
    let mut search = Search::new(list).words(query.q.unwrap_or_default());
    if app.project.is_some() {
        let projection = projection.clone();
        search = search.as_shown(move |event| projection.apply(event));
    }
    let page = app.agent.chats(search).await?;
    let has_more = page.next.is_some();
    let cursor = page.next.or_else(|| page.items.last().map(Position::from)).map(|last| match order {
        Order::Id => last.session.id.to_string(),
        Order::Recent => last.to_string(),
    });
    Ok(Json(SessionPage {
        sessions: page.items.iter().map(|head| Summary::new(head, &projection)).collect(),
        damaged: ids(&page.damaged),
        cursor,
        has_more,
    }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct PendingQuery {
    /// The cursor from the previous page.
    after: Option<String>,
    /// The most sessions in a page: from 1 to 100, which is the default. Each may have several items.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct PendingPage {
    pending: Vec<PendingItem>,
    /// The ids of the sessions that belong on this page and cannot be read.
    damaged: Vec<String>,
    /// Null on the last page.
    cursor: Option<String>,
    has_more: bool,
}

/// A wait, an unknown call or overdue work. A server that hides parts of events gives only the ids.
#[derive(Serialize, JsonSchema)]
struct PendingItem {
    session: String,
    #[serde(flatten)]
    #[schemars(with = "super::shapes::PendingDetails")]
    fields: Map<String, Value>,
}

pub(super) async fn pending(
    app: State,
    Who(caller): Who,
    Query(query): Query<PendingQuery>,
) -> Reply<Json<PendingPage>> {
    let mut list = ListPending::new(caller.owner.clone());
    list.after = after_id(&caller.owner, query.after)?;
    list.limit = query.limit.unwrap_or(list.limit).clamp(1, list.limit);
    let page = app.agent.pending(list).await?;
    let items = page.items.iter().map(|(session, pending)| {
        let fields = if app.project.is_some() { names_of(pending) } else { fields_of(pending) };
        PendingItem { session: session.id.to_string(), fields }
    });
    Ok(Json(PendingPage {
        pending: items.collect(),
        damaged: ids(&page.damaged),
        has_more: page.next.is_some(),
        cursor: page.next.map(|next| next.session.id.to_string()),
    }))
}

pub(super) fn fields_of(pending: &Pending) -> Map<String, Value> {
    json!(pending).as_object().cloned().unwrap_or_default()
}

pub(super) fn names_of(pending: &Pending) -> Map<String, Value> {
    let mut fields = fields_of(pending);
    fields.retain(|name, _| NAMES.contains(&name.as_str()));
    fields
}

/// In order of id, a cursor is the last id.
fn after_id(owner: &Owner, cursor: Option<String>) -> Result<Option<Position>> {
    cursor.map(|id| SessionKey::new(owner, id).map(Position::from)).transpose()
}

fn ids(sessions: &[SessionKey]) -> Vec<String> {
    sessions.iter().map(|session| session.id.to_string()).collect()
}
