//! Bringing in a conversation that took place elsewhere.

use axum::{Json, http::StatusCode};
use keelwork_core::log::Header;
use keelwork_core::sessions::{Author, Import};
use keelwork_core::{SessionKey, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use super::message::{NewMessage, NewPart};
use super::sessions::Summary;
use crate::extract::{Body, InSession, Path, State, Who};
use crate::{app::new_id, failure::Reply};

/// A conversation from elsewhere. Its session holds untrusted content, so calls that act or send data need approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ImportedHistory")]
pub(super) struct History {
    title: Option<String>,
    /// Oldest first. The first is a user's.
    messages: Vec<Message>,
}

/// It has either `text` or `parts`. An assistant's holds only text.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ImportedMessage")]
struct Message {
    role: Speaker,
    text: Option<String>,
    parts: Option<Vec<NewPart>>,
    /// When it was written. By default, with the message before it.
    at: Option<Timestamp>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Speaker {
    User,
    Assistant,
}

pub(super) async fn import(
    app: State,
    Who(caller): Who,
    Path(path): Path<InSession>,
    Body(history): Body<History>,
) -> Reply<(StatusCode, Json<Summary>)> {
    let id = new_id(Some(path.id))?;
    let mut import = Import::new(Header::from(SessionKey::new(&caller.owner, &id)?));
    import.title = history.title;
    import.principal = Some(caller.principal.clone());
    for Message { role, text, parts, at } in history.messages {
        let author = match role {
            Speaker::User => Author::User,
            Speaker::Assistant => Author::Assistant,
        };
        import =
            import.message(author, NewMessage { text, parts, untrusted: false }.into_parts(&app.decoder).await?, at);
    }
    app.agent.import(import).await?;
    let head = app.head(&caller, id.as_str()).await?;
    Ok((StatusCode::CREATED, Json(Summary::new(&head, &app.projection_for(&caller)))))
}
