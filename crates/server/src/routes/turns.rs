//! Starting, steering, stopping and continuing turns.

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, response::IntoResponse};
use futures_util::StreamExt;
use keelwork_core::event::{Event, Limit, TurnStatus};
use keelwork_core::{Error, Key, Result, SessionId, Usage, Usd, turn::Outcome};
use keelwork_render::Projection;
use keelwork_sdk::Session;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::message::{NewMessage, NewRedo, NewTurn};
use super::waits::ShownWait;
use crate::extract::{Body, InSession, Path, State, TurnSlot, Who, idempotency_key, wants_stream};
use crate::failure::Reply;
use crate::outlet::{Message, Outlet};
use crate::run::{Progress, Work};
use crate::{ActionKind, Caller, app::App, slots::Slot};

/// How a turn ended.
#[derive(Serialize, JsonSchema)]
pub(super) struct TurnResult {
    #[schemars(extend("const" = "result"))]
    r#type: &'static str,
    session: String,
    turn: Option<u64>,
    outcome: TurnStatus,
    reply: String,
    /// The web pages that the reply cites. It is left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    citations: Vec<keelwork_core::hosted::Citation>,
    usage: Option<Usage>,
    cost_usd: Option<Usd>,
    error: Option<Error>,
    /// The approvals that the turn waits for.
    approvals: Vec<String>,
    /// Everything that the turn is waiting for, including approvals.
    waits: Vec<ShownWait>,
    /// The limit that stopped the turn early.
    limit: Option<Limit>,
    /// The session's calls whose outcome is unknown.
    unknown: Vec<String>,
    /// What the model was not given, such as an image that its provider rejected. It is left out if there is nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Error>,
}

/// A turn's stream has its events, and then its result.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the frames")]
pub(super) enum TurnFrame {
    Event(Box<Event>),
    Result(Box<TurnResult>),
}

impl TurnResult {
    fn new(session: &SessionId, ending: Result<Outcome>, projection: &Projection) -> Self {
        let blank = Self {
            r#type: "result",
            session: session.to_string(),
            turn: None,
            outcome: TurnStatus::Failed,
            reply: String::new(),
            citations: Vec::new(),
            usage: None,
            cost_usd: None,
            error: None,
            approvals: Vec::new(),
            waits: Vec::new(),
            limit: None,
            unknown: Vec::new(),
            warnings: Vec::new(),
        };
        match ending {
            Err(error) => Self { error: Some(error), ..blank },
            Ok(outcome) => Self {
                turn: Some(outcome.turn.0),
                outcome: outcome.status,
                reply: outcome.reply,
                citations: outcome.citations,
                usage: outcome.usage,
                cost_usd: outcome.cost_usd,
                error: outcome.error,
                approvals: outcome.approvals.iter().map(|request| request.approval.to_string()).collect(),
                waits: outcome.waits.iter().map(|wait| ShownWait::new(session, wait, projection)).collect(),
                limit: outcome.limit,
                unknown: outcome.unknown.iter().map(|unknown| unknown.call.to_string()).collect(),
                warnings: outcome.warnings,
                ..blank
            },
        }
    }
}

/// The result, or a stream that ends in it.
pub(super) async fn respond(
    app: &App,
    caller: &Caller,
    session: &Session,
    headers: &HeaderMap,
    slot: Slot,
    work: Work,
) -> Reply {
    let id = session.id().clone();
    let projection = app.projection_for(caller);
    if !wants_stream(headers) {
        let running = work.start(headers, slot);
        let outcome = running.ending().await?;
        return Ok(Json(TurnResult::new(&id, Ok(outcome), &projection)).into_response());
    }
    let cursors = app.cursors(&app.head(caller, id.as_str()).await?.header).await?;
    let progress = work.stream(app, session, headers, slot, projection.clone()).await?;
    let messages = progress.map(move |progress| match progress {
        Progress::Event(event) => Message::event(&event, cursors),
        Progress::Ended(ending) => Message::new(None, &TurnResult::new(&id, *ending, &projection)),
    });
    Ok(Outlet::new(app, messages.boxed()).into_sse())
}

pub(super) async fn start(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    TurnSlot(slot): TurnSlot,
    headers: HeaderMap,
    Body(turn): Body<NewTurn>,
) -> Reply {
    let key = idempotency_key(&headers)?;
    let session = app.session(&caller, &path.id).await?;
    let request = Box::new(turn.into_request(&session, &app.decoder).await?);
    respond(&app, &caller, &session, &headers, slot, Work::New { request, key }).await
}

pub(super) async fn redo(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    TurnSlot(slot): TurnSlot,
    headers: HeaderMap,
    Body(redo): Body<NewRedo>,
) -> Reply {
    app.permit(&caller, ActionKind::RedoTurn, Some(&path.id)).await?;
    if redo.force {
        app.permit(&caller, ActionKind::ForceRedo, Some(&path.id)).await?;
    }
    let key = idempotency_key(&headers)?;
    let session = app.session(&caller, &path.id).await?;
    let request = Box::new(redo.into_request(&session, &app.decoder).await?);
    respond(&app, &caller, &session, &headers, slot, Work::New { request, key }).await
}

pub(super) async fn resume(app: State, Who(caller): Who, Path(path): Path<InSession>, headers: HeaderMap) -> Reply {
    let slot = app.slot_for_turn(&caller.owner)?;
    let session = app.session(&caller, &path.id).await?;
    respond(&app, &caller, &session, &headers, slot, Work::Continue(session.resume())).await
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SteeredTurn")]
pub(super) struct Steered {
    /// The message's id in the inbox.
    entry: String,
}

pub(super) async fn steer(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    headers: HeaderMap,
    Body(message): Body<NewMessage>,
) -> Reply<(StatusCode, Json<Steered>)> {
    let entry = idempotency_key(&headers)?.unwrap_or_else(Key::random);
    app.session(&caller, &path.id).await?.steer_once(&entry, message.into_parts(&app.decoder).await?).await?;
    Ok((StatusCode::ACCEPTED, Json(Steered { entry: entry.to_string() })))
}

#[derive(Deserialize)]
pub(super) struct OfEntry {
    id: String,
    entry: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WithdrawnMessage")]
pub(super) struct Withdrawn {
    /// False if a turn has already read the message, or it was already withdrawn.
    withdrawn: bool,
}

pub(super) async fn withdraw(app: State, Who(caller): Who, Path(path): Path<OfEntry>) -> Reply<Json<Withdrawn>> {
    let session = app.session(&caller, &path.id).await?;
    Ok(Json(Withdrawn { withdrawn: session.withdraw(path.entry).await? }))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CancelledTurn")]
pub(super) struct Cancelled {
    /// The turn that was asked to stop. Null if none was unfinished.
    turn: Option<u64>,
}

pub(super) async fn cancel(app: State, Who(caller): Who, Path(path): Path<InSession>) -> Reply<Json<Cancelled>> {
    let session = app.session(&caller, &path.id).await?;
    Ok(Json(Cancelled { turn: session.cancel().await?.map(|turn| turn.0) }))
}
