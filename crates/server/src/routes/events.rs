//! A session's events: a page, or a feed as SSE or over a WebSocket.

use std::future::ready;

use axum::extract::ws::{WebSocketUpgrade, rejection::WebSocketUpgradeRejection};
use axum::{Json, http::HeaderMap, response::IntoResponse};
use futures_util::StreamExt;
use keelwork_core::{Error, Result, SessionId, Unique, event::Event, log::session_not_found};
use keelwork_render::{Follow, Frame};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::extract::{InSession, Path, Query, State, Who, invalid, wants_stream};
use crate::failure::Reply;
use crate::outlet::{Message, Outlet};

const MAX_PAGE: usize = 1000;
/// A client has nothing to say on a feed's socket, so it gets room for control frames and little more.
const MAX_INCOMING: usize = 1024;

#[derive(Deserialize, JsonSchema)]
pub(super) struct EventQuery {
    /// The cursor that the client was last given, or else the last `seq` that it has. The default is 0.
    after: Option<u64>,
    /// The `incarnation` of the session that `after` is from. If the id now names a later session, the answer is 404. If a
    /// removed session had the same id, a `seq` is refused without it.
    #[schemars(with = "Option<String>")]
    incarnation: Option<Unique>,
    /// The most events in a page: from 1 to 1,000, which is the default.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct EventPage {
    events: Vec<Event>,
    cursor: u64,
    /// Distinguishes this session from earlier or later sessions with the same id.
    incarnation: String,
    has_more: bool,
}

/// What a feed sends, as SSE or over a WebSocket.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the frames")]
pub(super) enum FeedFrame {
    Event(Box<Event>),
    Notice(Notice<'static>),
}

/// The frames of a feed that are not events.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "FeedNotice")]
pub(super) enum Notice<'a> {
    Ready {
        session: &'a SessionId,
        cursor: u64,
        #[schemars(with = "String")]
        incarnation: Unique,
    },
    Error {
        session: &'a SessionId,
        error: Error,
    },
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else { return Ok(None) };
    let seq = id.to_str().ok().and_then(|id| id.parse().ok());
    seq.map(Some).ok_or_else(|| invalid("`Last-Event-ID` is not a number; send the last event's `id`"))
}

pub(super) async fn read(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Query(query): Query<EventQuery>,
    headers: HeaderMap,
    socket: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply {
    // A browser that reconnects sends its first URL again, so the header is the later of the two.
    let cursor = last_event_id(&headers)?.or(query.after).unwrap_or(0);
    let slot = (socket.is_ok() || wants_stream(&headers)).then(|| app.slot_for_feed(&caller.owner)).transpose()?;
    let header = app.head(&caller, &path.id).await?.header;
    let incarnation = header.incarnation.0;
    if query.incarnation.is_some_and(|named| named != incarnation) {
        return Err(session_not_found(&header.key).into());
    }
    let cursors = app.cursors(&header).await?;
    let after = cursors.read(cursor, query.incarnation.is_some(), &header)?;
    let mut follow = Follow::new(header.key, after);
    follow.incarnation = Some(header.incarnation);
    follow.projection = app.projection_for(&caller);
    let Some(slot) = slot else {
        let page = app.feeds.page(follow, query.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE)).await?;
        let cursor = cursors.at(page.cursor);
        let incarnation = incarnation.to_string();
        return Ok(
            Json(EventPage { events: page.events, cursor, incarnation, has_more: page.has_more }).into_response()
        );
    };
    let session = follow.session.id.clone();
    let messages = app.feeds.follow(follow).await?.filter_map(move |frame| {
        let session = &session;
        let _kept = &slot;
        ready(match frame {
            Ok(Frame::Event(event)) => Some(Message::event(&event, cursors)),
            Ok(Frame::Ready(seq)) => {
                let cursor = cursors.at(seq);
                Some(Message::new(Some(cursor), &Notice::Ready { session, cursor, incarnation }))
            }
            Ok(_) => None,
            Err(error) => Some(Message::new(None, &Notice::Error { session, error })),
        })
    });
    let outlet = Outlet::new(&app, messages.boxed());
    let Ok(socket) = socket else { return Ok(outlet.into_sse()) };
    let socket = socket.read_buffer_size(MAX_INCOMING).max_message_size(MAX_INCOMING).max_frame_size(MAX_INCOMING);
    Ok(socket.on_upgrade(|socket| outlet.into_socket(socket)))
}
