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

const KEY: &str = "Makes a repeat harmless.";

fn operations() -> Vec<Operation> {
    vec![
        Operation::new("ping", Method::GET, "/ping", about::ping)
            .summary("Health, with the work in flight. It is 503 while the server drains.")
            .public()
            .json::<about::Health>(),
        Operation::new("ready", Method::GET, "/ready", about::ready)
            .summary("As `/ping`, but it is 503 also unless the store answers within two seconds.")
            .public()
            .json::<about::Health>(),
        Operation::new("listPlugins", Method::GET, "/plugins", about::plugins)
            .action(ActionKind::ReadPlugins)
            .summary("The agent's plugin graph. For admins and owners.")
            .json::<about::Graph>(),
        Operation::new("createSession", Method::POST, "/sessions", sessions::create)
            .summary("Creates a session, unless it exists.")
            .body::<sessions::NewSession>()
            .status(201)
            .json::<sessions::Created>(),
        Operation::new("listSessions", Method::GET, "/sessions", lists::sessions)
            .action(ActionKind::ListSessions)
            .summary("A page of the caller's chats, by id or by last activity, and by status, label or words.")
            .query::<lists::SessionQuery>()
            .json::<lists::SessionPage>(),
        Operation::new("listPending", Method::GET, "/pending", lists::pending)
            .action(ActionKind::ListPending)
            .summary("A page of the waits, unknown calls and overdue work in the caller's sessions.")
            .query::<lists::PendingQuery>()
            .json::<lists::PendingPage>(),
        Operation::new("getSession", Method::GET, "/sessions/{id}", sessions::show)
            .action(ActionKind::ReadSession)
            .summary("Where a session stands.")
            .json::<sessions::Standing>(),
        Operation::new("listSessionPending", Method::GET, "/sessions/{id}/pending", pending::list)
            .action(ActionKind::ReadSession)
            .summary("The waits and unknown calls of a session and of its delegated turns.")
            .json::<pending::SessionPending>(),
        Operation::new("relabelSession", Method::PATCH, "/sessions/{id}", sessions::relabel)
            .action(ActionKind::RelabelSession)
            .summary("Changes a session's title and labels, also while a turn runs. Not for guests.")
            .body::<sessions::SessionChange>()
            .json::<sessions::Summary>(),
        Operation::new("removeSession", Method::DELETE, "/sessions/{id}", sessions::remove)
            .action(ActionKind::RemoveSession)
            .summary(
                "Removes a session. It is 409 while a turn runs or, without `force`, while a call's outcome is unknown. \
                 It is 403 while a greater role's turn waits on an approval.",
            )
            .query::<sessions::RemoveQuery>()
            .status(204),
        Operation::new("forkSession", Method::POST, "/sessions/{id}/fork", sessions::fork)
            .action(ActionKind::ForkSession)
            .summary("Copies a session up to a closed turn.")
            .body::<sessions::NewFork>()
            .status(201)
            .json::<sessions::Created>(),
        Operation::new("importSession", Method::POST, "/sessions/{id}/import", import::import)
            .action(ActionKind::ImportSession)
            .summary("Creates a session with an existing history and its dates. It is 403 unless the host allows it.")
            .body::<import::History>()
            .status(201)
            .json::<sessions::Summary>(),
        Operation::new("runTurn", Method::POST, "/sessions/{id}/turns", turns::start)
            .action(ActionKind::RunTurn)
            .summary("Runs a turn, which goes on if the client leaves. It is 409 if another runs.")
            .header("Idempotency-Key", KEY)
            .body::<message::NewTurn>()
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("redoTurn", Method::POST, "/sessions/{id}/redo", turns::redo)
            .action(ActionKind::RunTurn)
            .summary("Withdraws a turn and the later ones, and runs it again. Their effects are not undone.")
            .header("Idempotency-Key", KEY)
            .body::<message::NewRedo>()
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("steerTurn", Method::POST, "/sessions/{id}/steer", turns::steer)
            .action(ActionKind::SteerTurn)
            .summary("Gives the unfinished turn a message, which it reads before its next step.")
            .header("Idempotency-Key", KEY)
            .body::<message::NewMessage>()
            .status(202)
            .json::<turns::Steered>(),
        Operation::new("withdrawMessage", Method::DELETE, "/sessions/{id}/inbox/{entry}", turns::withdraw)
            .action(ActionKind::WithdrawMessage)
            .summary("Takes back a steering or delivered message that no turn has read.")
            .json::<turns::Withdrawn>(),
        Operation::new("cancelTurn", Method::POST, "/sessions/{id}/cancel", turns::cancel)
            .action(ActionKind::CancelTurn)
            .summary("Stops the unfinished turn, in whichever process it runs.")
            .json::<turns::Cancelled>(),
        Operation::new("resumeTurn", Method::POST, "/sessions/{id}/resume", turns::resume)
            .action(ActionKind::ResumeTurn)
            .summary("Continues the last turn, or waits for it, or gives its result.")
            .json::<turns::TurnResult>()
            .sse::<turns::TurnFrame>(),
        Operation::new("decideApproval", Method::POST, "/sessions/{id}/approvals/{approval}", waits::decide)
            .action(ActionKind::DecideApproval)
            .summary("Stores a decision, then continues the turn.")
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
            .summary("Stores a signal for the call that waits for it, or will. It is 403 unless the host allows it.")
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
                "Says what became of a call whose outcome is unknown. It is 409 for any other, or while a turn runs.",
            )
            .body::<calls::NewSettlement>()
            .json::<calls::Settled>(),
        Operation::new("readEvents", Method::GET, "/sessions/{id}/events", events::read)
            .action(ActionKind::ReadEvents)
            .summary("The events after a cursor: a page, or a feed as SSE or over a WebSocket.")
            .header("Last-Event-ID", "The cursor of a feed, in place of `after`.")
            .query::<events::EventQuery>()
            .json::<events::EventPage>()
            .sse::<events::FeedFrame>(),
        Operation::new("getFile", Method::GET, "/sessions/{id}/events/{seq}/files/{blob}", files::download)
            .action(ActionKind::ReadEvents)
            .summary("The bytes of a document, a recording or an image among the parts of that event.")
            .reply::<String>("*/*"),
        Operation::new("listSurfaces", Method::GET, "/sessions/{id}/surfaces", sessions::surfaces)
            .action(ActionKind::ReadSurfaces)
            .summary("The latest snapshot of each surface.")
            .json::<sessions::SurfaceList>(),
        Operation::new("getImage", Method::GET, "/images/{blob}", message::image)
            .action(ActionKind::ReadImage)
            .summary("The bytes of an image in one of the caller's sessions.")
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
            .summary("A session's messages, for `useChat` to begin with.")
            .json::<use_chat::History>(),
        Operation::new("resumeChat", Method::GET, "/chat/{id}/stream", use_chat::resume)
            .action(ActionKind::ReadEvents)
            .summary("The reply that is under way, from its start, as a UI message stream. It is 204 if there is none.")
            .sse::<Value>(),
        Operation::new("sendMcp", Method::POST, "/mcp", mcp::http::post)
            .action(ActionKind::UseMcp)
            .summary("Takes one JSON-RPC message of an MCP client.")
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
    Error::new("request.method", "this route has no such method; see /openapi.json").into()
}

pub(crate) async fn no_route() -> HttpError {
    Error::new("route.not_found", "there is no such route; see /openapi.json").into()
}
