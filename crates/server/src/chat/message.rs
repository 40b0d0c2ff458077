//! Reading a page's message and its files.

use std::sync::Arc;

use keelwork_core::message::{Media, Part, Parts};
use keelwork_core::{Result, SessionId, state::TurnState, tool::ClientTool};

use super::{Chat, ids};
use crate::{ActionKind, Caller, app::App, extract::invalid};

/// A user's message, as a page sends it.
pub(crate) struct Sent {
    pub(crate) id: String,
    /// The request's own id, if the protocol has one.
    pub(crate) run: String,
    pub(crate) content: Vec<Attachment>,
    pub(crate) tools: Vec<ClientTool>,
}

pub(crate) enum Attachment {
    Text(String),
    File {
        name: String,
        base64: String,
    },
    /// The address of a file that the session has. The server fetches nothing for a client.
    Link(String),
}

/// A user's message that has been read, and what comes with it.
pub(crate) struct Say {
    pub(crate) id: String,
    pub(crate) run: String,
    pub(super) parts: Parts,
    /// What the page tells the model beside the message.
    pub(crate) note: Option<Part>,
    pub(super) tools: Vec<ClientTool>,
}

impl Attachment {
    /// A `data:` URL holds a file, and any other is a link.
    pub(crate) fn from_url(name: String, url: String) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((_, base64)) => Self::File { name, base64: base64.to_owned() },
            None => Self::Link(url),
        }
    }
}

impl Say {
    /// Whether it has the text and the files of `turn`'s message.
    pub(crate) fn is_like(&self, turn: &TurnState) -> bool {
        let stored = turn.message.as_ref().map(Parts::without_notes).unwrap_or_default();
        stored.text() == self.parts.text() && stored.media().map(Media::blob).eq(self.parts.media().map(Media::blob))
    }
}

impl Chat {
    /// Reads a message for the session `id`. A missing session is created, but not for a message that cannot be read.
    pub(crate) async fn receive(app: &Arc<App>, caller: &Caller, id: &SessionId, sent: Sent) -> Result<(Self, Say)> {
        ids::key(None, &sent.run, &sent.id)?;
        let found = Self::find(app, caller, id).await?;
        let mut parts = Vec::new();
        for piece in sent.content {
            parts.push(match piece {
                Attachment::Text(text) => Part::text(text),
                Attachment::File { name, base64 } => app.decoder.file(name, base64).await?.into(),
                Attachment::Link(url) => linked_file(found.as_ref(), &url)?.into(),
            });
        }
        let parts = Parts::from(parts);
        if parts.text().trim().is_empty() && parts.media().next().is_none() {
            return Err(invalid("the message is empty; send some text or a file"));
        }
        let chat = match found {
            Some(chat) => chat,
            None => {
                app.permit(caller, ActionKind::CreateSession, Some(id.as_str())).await?;
                app.create(caller, id).await?;
                Self::open(app, caller, id).await?
            }
        };
        Ok((chat, Say { id: sent.id, run: sent.run, parts, note: None, tools: sent.tools }))
    }
}

fn linked_file(chat: Option<&Chat>, url: &str) -> Result<Media> {
    let blob = url.rsplit_once("/files/").and_then(|(_, blob)| blob.parse().ok());
    let messages = chat.into_iter().flat_map(|chat| chat.turns().rev()).filter_map(|turn| turn.message.as_ref());
    let file = messages.flat_map(Parts::media).find(|file| Some(file.blob()) == blob).cloned();
    file.ok_or_else(|| {
        invalid(
            "a file's URL does not refer to a file in this chat, and the server does not fetch other URLs; \
             send the file's data instead",
        )
    })
}
