//! What a client may say: text, images, files and tools of its own, and nothing that speaks for a model or the host.

use axum::{http::header, response::IntoResponse};
use keelwork_core::message::{Image, Part, Parts};
use keelwork_core::{BlobId, Error, Result, TurnNumber, hosted::HostedTool, tool::ClientTool};
use keelwork_sdk::{Session, TurnRequest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::extract::{Path, State, Who, invalid};
use crate::{decoder::Decoder, failure::Reply};

/// A user's message: either `text` or `parts`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    pub(super) text: Option<String>,
    pub(super) parts: Option<Vec<NewPart>>,
    /// Marks content from an untrusted source, such as an email. The model reads it as data, and then the session's
    /// calls that act or send data need approval.
    #[serde(default)]
    pub(super) untrusted: bool,
}

/// A message that starts a turn.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTurn {
    text: Option<String>,
    parts: Option<Vec<NewPart>>,
    /// As for any message.
    #[serde(default)]
    untrusted: bool,
    /// Tools that the client runs. A call of one suspends the turn with a wait of the kind `client`.
    #[serde(default)]
    tools: Vec<NewTool>,
    /// Tools that the provider runs. The server must have their grants.
    #[serde(default)]
    hosted_tools: Vec<HostedTool>,
}

/// A turn that takes the place of an earlier one and of all after it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRedo {
    /// The first turn to withdraw.
    turn: u64,
    /// New text for its message, which keeps its files. With neither this nor `parts`, the message is sent again.
    text: Option<String>,
    /// A whole new message.
    parts: Option<Vec<NewPart>>,
    /// Withdraws the turns even if one of their calls is pending or unknown.
    #[serde(default)]
    pub(super) force: bool,
    /// As for any turn. Those of the withdrawn turn do not carry over.
    #[serde(default)]
    tools: Vec<NewTool>,
    /// As for any turn.
    #[serde(default)]
    hosted_tools: Vec<HostedTool>,
}

/// A tool that the client runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NewClientTool")]
pub(crate) struct NewTool {
    /// The tool's name, which must differ from the names of the agent's tools.
    name: String,
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Map<String, Value>,
    /// Whether the tool changes nothing. If so, a call that gets no result is not treated as an unknown outcome.
    #[serde(default)]
    read_only: bool,
}

impl From<NewTool> for ClientTool {
    fn from(new: NewTool) -> Self {
        let mut tool = Self::new(&new.name, &new.description, new.parameters.into());
        tool.read_only = new.read_only;
        tool
    }
}

fn offer(request: TurnRequest, tools: Vec<NewTool>, hosted_tools: Vec<HostedTool>) -> TurnRequest {
    let request = tools.into_iter().map(ClientTool::from).fold(request, TurnRequest::client_tool);
    hosted_tools.into_iter().fold(request, TurnRequest::hosted_tool)
}

impl NewTurn {
    pub(super) async fn into_request(self, session: &Session, decoder: &Decoder) -> Result<TurnRequest> {
        let Self { text, parts, untrusted, tools, hosted_tools } = self;
        let parts = NewMessage { text, parts, untrusted }.into_parts(decoder).await?;
        Ok(offer(session.turn(parts), tools, hosted_tools))
    }
}

impl NewRedo {
    pub(super) async fn into_request(self, session: &Session, decoder: &Decoder) -> Result<TurnRequest> {
        let turn = TurnNumber(self.turn);
        let request = match (self.text, self.parts) {
            (None, None) => session.redo(turn),
            (Some(text), None) => session.redo(turn).text(text),
            (text, parts) => {
                session.redo_with(turn, NewMessage { text, parts, untrusted: false }.into_parts(decoder).await?)
            }
        };
        let request = if self.force { request.force() } else { request };
        Ok(offer(request, self.tools, self.hosted_tools))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum NewPart {
    Text {
        text: String,
        /// Like the message's `untrusted`, but only this part is marked as data.
        #[serde(default)]
        untrusted: bool,
    },
    Image {
        /// A PNG, JPEG, GIF or WebP, in base64. A large PNG or JPEG is scaled down.
        data: String,
        /// Ignored: the format is read from the bytes.
        #[serde(default, rename = "media_type")]
        _media_type: Option<String>,
    },
    File {
        /// The name that the model is told.
        #[serde(default)]
        name: String,
        /// A PDF, a text file, a recording or an image, in base64.
        data: String,
        /// As for a text part.
        #[serde(default)]
        untrusted: bool,
        /// Ignored: the format is read from the bytes.
        #[serde(default, rename = "media_type")]
        _media_type: Option<String>,
    },
}

impl NewPart {
    async fn into_part(self, decoder: &Decoder) -> Result<Part> {
        match self {
            Self::Text { text, untrusted: true } => Ok(Part::untrusted(text)),
            Self::Text { text, untrusted: false } => Ok(Part::text(text)),
            Self::Image { data, .. } => decoder.image(data).await.map(Part::from),
            Self::File { name, data, untrusted, .. } => {
                let file = decoder.file(name, data).await?;
                Ok(Part::Media(if untrusted { file.untrusted() } else { file }))
            }
        }
    }
}

impl NewMessage {
    pub(super) async fn into_parts(self, decoder: &Decoder) -> Result<Parts> {
        let parts: Parts = match (self.text, self.parts) {
            (Some(text), None) => text.into(),
            (None, Some(given)) => {
                let mut parts = Vec::new();
                for part in given {
                    parts.push(part.into_part(decoder).await?);
                }
                parts.into()
            }
            _ => return Err(invalid("a message has either `text` or `parts`; send one of them")),
        };
        Ok(if self.untrusted { Parts::untrusted(parts) } else { parts })
    }
}

#[derive(Deserialize)]
pub(super) struct OfImage {
    blob: BlobId,
}

/// Other blobs, such as the earlier content of an edited file, are never served.
pub(super) async fn image(app: State, Who(caller): Who, Path(OfImage { blob }): Path<OfImage>) -> Reply {
    let bytes = app.sessions().blob(&caller.owner, blob).await?.unwrap_or_default();
    let missing = || Error::new("image.not_found", format!("there is no image {blob}; check the id and the owner"));
    let format = Image::detect(&bytes).ok_or_else(missing)?;
    Ok(([(header::CONTENT_TYPE, format.to_string())], bytes).into_response())
}
