//! The protocol of the Vercel AI SDK's `useChat`: a chat is a session, and an assistant's message is a turn.

mod input;
mod messages;
mod output;
mod parts;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, extract::OriginalUri};
use futures_util::{StreamExt, stream};
pub(crate) use input::ChatRequest;
use output::Translator;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::app::{App, new_id};
use crate::chat::{Chat, FileLinks, Launch, Run, out_of_date};
use crate::extract::{Body, InSession, Path, State, TurnSlot, Unchecked, Who};
use crate::outlet::{Message, Outlet};
use crate::{ActionKind, failure::Reply};

pub(crate) async fn send(
    app: State,
    caller: Unchecked,
    TurnSlot(slot): TurnSlot,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
    Body(mut request): Body<ChatRequest>,
) -> Reply {
    let id = new_id(Some(request.id.clone()))?;
    let action = request.action();
    let caller = caller.permitted(&app, action, Some(id.as_str())).await?;
    let launch = Launch { headers, slot };
    let run = if action == ActionKind::RunTurn {
        let (chat, say) = Chat::receive(&app, &caller, &id, request.take_message()?).await?;
        let place = request.place(&chat, &say);
        chat.say(say, place, launch).await?
    } else {
        let chat = Chat::open(&app, &caller, &id).await?;
        let turn = chat.store_answers(request.answers()).await?;
        chat.go_on(turn.ok_or_else(|| out_of_date("no pending approval or tool call matches these answers"))?, launch)
            .await?
    };
    Ok(stream_of(&app, run, FileLinks::new(&uri, 1, &id)))
}

pub(crate) async fn resume(
    app: State,
    Who(caller): Who,
    OriginalUri(uri): OriginalUri,
    Path(path): Path<InSession>,
) -> Reply {
    let id = new_id(Some(path.id))?;
    let run = match Chat::find(&app, &caller, &id).await? {
        Some(chat) => chat.watch().await?,
        None => None,
    };
    Ok(run.map_or(StatusCode::NO_CONTENT.into_response(), |run| stream_of(&app, run, FileLinks::new(&uri, 3, &id))))
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "UseChatHistory")]
pub(crate) struct History {
    /// `UIMessage`s. A chat that does not exist has none.
    messages: Vec<Value>,
    /// Whether a reply is in progress. That reply is not in `messages`; read it from the chat's stream.
    running: bool,
}

pub(crate) async fn history(
    app: State,
    Who(caller): Who,
    OriginalUri(uri): OriginalUri,
    Path(path): Path<InSession>,
) -> Reply<Json<History>> {
    let id = new_id(Some(path.id))?;
    let Some(chat) = Chat::find(&app, &caller, &id).await? else { return Ok(Json(History::default())) };
    let under_way = chat.turn_under_way().map(|turn| turn.number);
    let messages = messages::of(&chat.transcript().await?, under_way, &FileLinks::new(&uri, 2, &id));
    Ok(Json(History { messages, running: under_way.is_some() }))
}

fn stream_of(app: &App, run: Run, links: FileLinks) -> Response {
    let mut translator = Translator::new(links);
    let rest = run.updates.flat_map(move |update| stream::iter(translator.tell(update)));
    let chunks = stream::iter([Translator::start(run.turn)]).chain(rest).map(|chunk| Message::new(None, &chunk));
    let mut response = Outlet::new(app, chunks.chain(stream::iter([Message::word("[DONE]")])).boxed()).into_sse();
    response.headers_mut().insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
    response
}
