//! Every route.

mod about;
#[cfg(feature = "tasks")]
mod background;
mod calls;
mod events;
mod files;
#[cfg(feature = "guided")]
mod guided;
mod import;
mod lists;
pub(crate) mod message;
pub(crate) mod pending;
mod sessions;
pub(crate) mod shapes;
mod turns;
pub(crate) mod waits;

use std::sync::Arc;

use axum::{Router, http::Method, middleware};
use keelwork_core::Error;
use serde_json::Value;

use crate::openapi::{self, Operation};
use crate::{ActionKind, agui, app::App, console, failure::HttpError, guard::guard, mcp, unread, use_chat};

const KEY: &str = "Makes the request safe to retry: repeating it with the same key has no further effect.";

fn operations() -> Vec<Operation> {
    vec![
        Operation::new("ping", Method::GET, "/ping", about::ping)
            .summary("Reports health and the work in progress. Returns 503 while the server is shutting down.")
            .public()
            .json::<about::Health>(),
        Operation::new("ready", Method::GET, "/ready", about::ready)
            .summary("Like `/ping`, but also returns 503 if the store does not answer within two seconds.")
            .public()
            .json::<about::Health>(),
        Operation::new("listPlugins", Method::GET, "/plugins", about::plugins)
            .action(ActionKind::ReadPlugins)
            .summary("Returns the agent's plugin graph. Requires the admin or owner role.")
            .json::<about::Graph>(),
        Operation::new("createSession", Method::POST, "/sessions", sessions::create)
            .summary("Creates a session if it does not exist.")
            .body::<sessions::NewSession>()
            .status(201)
            .json::<sessions::Created>(),
        Operation::new("listSessions", Method::GET, "/sessions", lists::sessions)
            .action(ActionKind::ListSessions)
            .summary("Lists the caller's chats by id or last activity. Can filter by status, label or text.")
            .query::<lists::SessionQuery>()
            .json::<lists::SessionPage>(),
        Operation::new("listPending", Method::GET, "/pending", lists::pending)
            .action(ActionKind::ListPending)
            .summary("Lists waits, calls with unknown outcomes and overdue work in the caller's sessions.")
            .query::<lists::PendingQuery>()
            .json::<lists::PendingPage>(),
        Operation::new("getSession", Method::GET, "/sessions/{id}", sessions::show)
            .action(ActionKind::ReadSession)
            .summary("Returns a session's status.")
            .json::<sessions::Standing>(),
        Operation::new("listSessionPending", Method::GET, "/sessions/{id}/pending", pending::list)
            .action(ActionKind::ReadSession)
            .summary("Lists the waits and calls with unknown outcomes in a session and its delegated turns.")
            .json::<pending::SessionPending>(),
        Operation::new("relabelSession", Method::PATCH, "/sessions/{id}", sessions::relabel)
            .action(ActionKind::RelabelSession)
            .summary("Changes a session's title and labels, even while a turn is running. Guests may not do this.")
            .body::<sessions::SessionChange>()
            .json::<sessions::Summary>(),
        Operation::new("removeSession", Method::DELETE, "/sessions/{id}", sessions::remove)
            .action(ActionKind::RemoveSession)
            .summary(
                "Removes a session. Returns 409 if a turn is running, or if a call's outcome is unknown and `force` \
                 is not set. Returns 403 if a turn started by a higher role is waiting for approval.",
            )
            .query::<sessions::RemoveQuery>()
            .status(204),
        Operation::new("forkSession", Method::POST, "/sessions/{id}/fork", sessions::fork)
            .action(ActionKind::ForkSession)
            .summary("Copies a session up to a finished turn.")
            .body::<sessions::NewFork>()
            .status(201)
            .json::<sessions::Created>(),
        Operation::new("importSession", Method::POST, "/sessions/{id}/import", import::import)
            .action(ActionKind::ImportSession)
            .summary("Imports a conversation with its dates. Returns 403 unless the server allows imports.")
            .body::<import::History>()
            .status(201)
            .json::<sessions::Summary>(),
        Operation::new("runTurn", Method::POST, "/sessions/{id}/turns", turns::start)
            .action(ActionKind::RunTurn)
            .summary("Runs a turn, which continues if the client disconnects. Returns 409 if one is already running.")
            .header("Idempotency-Key", KEY)
            .body::<message::NewTurn>()
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("redoTurn", Method::POST, "/sessions/{id}/redo", turns::redo)
            .action(ActionKind::RunTurn)
            .summary("Withdraws a turn and all later turns, then runs it again. Tools' effects are not undone.")
            .header("Idempotency-Key", KEY)
            .body::<message::NewRedo>()
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("steerTurn", Method::POST, "/sessions/{id}/steer", turns::steer)
            .action(ActionKind::SteerTurn)
            .summary("Sends a message to the unfinished turn. The model sees it before its next step.")
            .header("Idempotency-Key", KEY)
            .body::<message::NewMessage>()
            .status(202)
            .json::<turns::Steered>(),
        Operation::new("withdrawMessage", Method::DELETE, "/sessions/{id}/inbox/{entry}", turns::withdraw)
            .action(ActionKind::WithdrawMessage)
            .summary("Withdraws a steering or delivered message that no turn has read yet.")
            .json::<turns::Withdrawn>(),
        Operation::new("cancelTurn", Method::POST, "/sessions/{id}/cancel", turns::cancel)
            .action(ActionKind::CancelTurn)
            .summary("Stops the unfinished turn, in whichever process it runs.")
            .json::<turns::Cancelled>(),
        Operation::new("resumeTurn", Method::POST, "/sessions/{id}/resume", turns::resume)
            .action(ActionKind::ResumeTurn)
            .summary("Resumes the last turn. If it is running, waits for it. If it has finished, returns its result.")
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("decideApproval", Method::POST, "/sessions/{id}/approvals/{approval}", waits::decide)
            .action(ActionKind::DecideApproval)
            .summary("Approves or denies a tool call, then continues the turn.")
            .body::<waits::ApprovalDecision>()
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("answerWait", Method::POST, "/sessions/{id}/waits/{wait}", waits::answer)
            .action(ActionKind::AnswerWait)
            .summary("Stores the answer to a question, or the result of a client's tool, then continues the turn.")
            .body::<waits::Payload>()
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("sendSignal", Method::POST, "/sessions/{id}/signals/{name}", waits::signal)
            .action(ActionKind::SendSignal)
            .summary("Sends a signal to a call that waits for it now or later. Returns 403 unless signals are allowed.")
            .header("Idempotency-Key", KEY)
            .body::<waits::Payload>()
            .status(202)
            .json::<waits::StoredSignal>(),
        Operation::new("cancelCall", Method::POST, "/sessions/{id}/calls/{call}/cancel", waits::cancel_call)
            .action(ActionKind::CancelCall)
            .summary("Ends a call's wait early, then continues the turn.")
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("settleCall", Method::POST, "/sessions/{id}/calls/{call}/settle", calls::settle)
            .action(ActionKind::SettleCall)
            .summary(
                "Records whether a call with an unknown outcome took effect. Returns 409 for any other call, or \
                 while a turn is running.",
            )
            .body::<calls::NewSettlement>()
            .json::<calls::Settled>(),
        Operation::new("readEvents", Method::GET, "/sessions/{id}/events", events::read)
            .action(ActionKind::ReadEvents)
            .summary("Returns the events after a cursor, as a page or as a live feed over SSE or WebSocket.")
            .header("Last-Event-ID", "The cursor of a feed, in place of `after`.")
            .query::<events::EventQuery>()
            .json::<events::EventPage>()
            .sse::<events::FeedFrame>(),
        Operation::new("getFile", Method::GET, "/sessions/{id}/events/{seq}/files/{blob}", files::download)
            .action(ActionKind::ReadEvents)
            .summary("Downloads a document, recording or image that is attached to an event.")
            .reply::<String>("*/*"),
        Operation::new("listSurfaces", Method::GET, "/sessions/{id}/surfaces", sessions::surfaces)
            .action(ActionKind::ReadSurfaces)
            .summary("Returns the latest snapshot of each surface.")
            .json::<sessions::SurfaceList>(),
        Operation::new("getImage", Method::GET, "/images/{blob}", message::image)
            .action(ActionKind::ReadImage)
            .summary("Downloads an image from one of the caller's sessions.")
            .reply::<String>("image/*"),
        Operation::new("runAgUi", Method::POST, "/agui", agui::run)
            .summary("Runs a turn for an AG-UI client.")
            .body::<agui::RunInput>()
            .sse::<Value>(),
        Operation::new("sendChat", Method::POST, "/chat", use_chat::send)
            .summary("Runs or continues a turn for `useChat`, as a UI message stream.")
            .body::<use_chat::ChatRequest>()
            .sse::<Value>(),
        Operation::new("getChat", Method::GET, "/chat/{id}", use_chat::history)
            .action(ActionKind::ReadEvents)
            .summary("Returns a session's messages, to use as the initial messages of `useChat`.")
            .json::<use_chat::History>(),
        Operation::new("resumeChat", Method::GET, "/chat/{id}/stream", use_chat::resume)
            .action(ActionKind::ReadEvents)
            .summary("Replays and follows the reply in progress as a UI message stream. Returns 204 if there is none.")
            .sse::<Value>(),
        Operation::new("sendMcp", Method::POST, "/mcp", mcp::http::post)
            .action(ActionKind::UseMcp)
            .summary("Handles one JSON-RPC message from an MCP client.")
            .body::<Value>()
            .json::<Value>()
            .sse::<Value>(),
    ]
}

/// It has no fallback, since that would clash with the host's.
pub(crate) fn router<S>(app: Arc<App>) -> Router<S> {
    let operations = operations().into_iter();
    #[cfg(feature = "tasks")]
    let operations = operations.chain(background::operations());
    #[cfg(feature = "guided")]
    let operations = operations.chain(app.guided.iter().flat_map(|_| guided::operations()));
    openapi::router(operations.collect())
        .merge(if app.has_console { console::router() } else { Router::new() })
        .method_not_allowed_fallback(no_method)
        .route_layer(middleware::from_fn_with_state(app.clone(), guard))
        .route_layer(middleware::map_request_with_state(app.limits.stall, unread::finish_reading))
        .with_state(app)
}

async fn no_method() -> HttpError {
    Error::new("request.method", "this route does not support that HTTP method; see /openapi.json").into()
}

pub(crate) async fn no_route() -> HttpError {
    Error::new("route.not_found", "there is no such route; see /openapi.json").into()
}
