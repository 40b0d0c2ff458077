//! A page's message as a turn: a new one, a redo, or one that it has begun before.

use keelwork_core::message::{Media, Part, Parts};
use keelwork_core::{Result, TurnNumber, event::TurnStatus, state::TurnState, tool::ClientTool};
use keelwork_sdk::TurnRequest;

use super::{Chat, Launch, Run, follow::Has, ids};
use crate::{ActionKind, extract::invalid};

/// A user's message, and what comes with it.
#[derive(Default)]
pub(crate) struct Say {
    pub(crate) id: String,
    /// The request's own id, if the protocol has one.
    pub(crate) run: String,
    pub(crate) content: Vec<Attachment>,
    /// What the page tells the model beside the message.
    pub(crate) note: Option<Part>,
    pub(crate) tools: Vec<ClientTool>,
}

/// A piece of a message, as a page sends it.
pub(crate) enum Attachment {
    Text(String),
    File {
        name: String,
        base64: String,
    },
    /// The address of a file that the session has. The server fetches nothing for a client.
    Link(String),
}

/// Where a message goes in the conversation.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    End,
    /// It takes the place of this turn's message.
    Edit(TurnNumber),
    /// It is this turn's message, and asks for another reply.
    Regenerate(TurnNumber),
    /// It is this turn's message, whose reply the page has missed.
    Repeat(TurnNumber),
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
    /// Whether it has the text of `turn`'s message, and as many files.
    pub(crate) fn is_like(&self, turn: &TurnState) -> bool {
        let texts = || {
            self.content
                .iter()
                .filter_map(|piece| if let Attachment::Text(text) = piece { Some(&**text) } else { None })
        };
        let stored = turn.message.as_ref().map(Parts::without_notes).unwrap_or_default();
        stored.text() == texts().collect::<String>() && stored.media().count() == self.content.len() - texts().count()
    }
}

impl Chat {
    pub(crate) async fn say(&self, say: Say, place: Place, launch: Launch) -> Result<Run> {
        let last = self.last_turn();
        let failed = last.filter(|turn| turn.status() == Some(TurnStatus::Failed) && !turn.inherited);
        let request = match place {
            // It goes on from where it failed, so that none of its calls is made again.
            Place::Repeat(turn) | Place::Regenerate(turn) if failed.is_some_and(|failed| failed.number == turn) => {
                self.permit_replay(turn).await?;
                return self.continue_turn(turn, self.session.resume(), Has::Nothing, launch).await;
            }
            Place::Repeat(turn) => {
                self.permit_replay(turn).await?;
                return self.continue_turn(turn, self.session.follow(turn), Has::Nothing, launch).await;
            }
            Place::End => self.session.turn(self.read(say.content).await?),
            Place::Edit(turn) => {
                self.permit(ActionKind::RedoTurn).await?;
                self.session.redo_with(turn, self.read(say.content).await?)
            }
            Place::Regenerate(turn) => {
                self.permit(ActionKind::RedoTurn).await?;
                self.session.redo(turn)
            }
        };
        let request = say.note.into_iter().fold(request, TurnRequest::part);
        let request = say.tools.into_iter().fold(request, TurnRequest::client_tool);
        self.start(request, ids::key(last.map(|turn| turn.number), &say.run, &say.id)?, launch).await
    }

    /// The right to run turns is no right to read someone else's.
    async fn permit_replay(&self, turn: TurnNumber) -> Result<()> {
        let is_own = self.state.turn(turn).is_some_and(|turn| turn.started.principal.id == self.caller.principal.id);
        if is_own { Ok(()) } else { self.permit(ActionKind::ReadEvents).await }
    }

    async fn read(&self, content: Vec<Attachment>) -> Result<Parts> {
        let mut parts = Vec::new();
        for piece in content {
            parts.push(match piece {
                Attachment::Text(text) => Part::text(text),
                Attachment::File { name, base64 } => self.app.decoder.file(name, base64).await?.into(),
                Attachment::Link(url) => self.linked_file(&url)?.into(),
            });
        }
        Ok(parts.into())
    }

    fn linked_file(&self, url: &str) -> Result<Media> {
        let blob = url.rsplit_once("/files/").and_then(|(_, blob)| blob.parse().ok());
        let mut files = self.turns().rev().filter_map(|turn| turn.message.as_ref()).flat_map(Parts::media);
        let file = files.find(|file| Some(file.blob()) == blob).cloned();
        file.ok_or_else(|| {
            invalid("a file's address is none of this chat's, and the server fetches no other; send its data")
        })
    }
}
