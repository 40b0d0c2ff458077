//! What a client may say: text, images and tools of its own, and nothing that speaks for a model or the host.

use axum::{http::header, response::IntoResponse};
use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork_core::message::{Image, Part, Parts};
use keelwork_core::{BlobId, Error, Key, Result, tool::ClientTool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::extract::{Path, State, Who, invalid};
use crate::{failure::Reply, run::Work};

/// A user's message: either `text` or `parts`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    text: Option<String>,
    parts: Option<Vec<NewPart>>,
    /// A stranger wrote it, as with an email or a webhook. The model reads it as data, and from then on the session's
    /// calls that act or send data need approval.
    #[serde(default)]
    untrusted: bool,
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
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ClientTool")]
struct NewTool {
    /// It cannot be that of one of the agent's tools.
    name: String,
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Map<String, Value>,
    /// It changes nothing, so a call that gets no result is not unknown.
    #[serde(default)]
    read_only: bool,
}

impl NewTurn {
    pub(super) fn into_work(self, key: Option<Key>) -> Result<Work> {
        let Self { text, parts, untrusted, tools } = self;
        let tools = tools.into_iter().map(|new| {
            let mut tool = ClientTool::new(&new.name, &new.description, new.parameters.into());
            tool.read_only = new.read_only;
            tool
        });
        Ok(Work::New { parts: NewMessage { text, parts, untrusted }.into_parts()?, key, tools: tools.collect() })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum NewPart {
    Text {
        text: String,
        /// As for the whole message, but only this part is fenced.
        #[serde(default)]
        untrusted: bool,
    },
    Image {
        /// A PNG, JPEG, GIF or WebP, in base64.
        data: String,
        /// Ignored: the format is read from the bytes.
        #[serde(default, rename = "media_type")]
        _media_type: Option<String>,
    },
}

impl NewMessage {
    pub(super) fn into_parts(self) -> Result<Parts> {
        let part = |part| match part {
            NewPart::Text { text, untrusted: true } => Ok(Part::untrusted(text)),
            NewPart::Text { text, untrusted: false } => Ok(Part::text(text)),
            NewPart::Image { data, .. } => decode_image(&data),
        };
        let parts: Parts = match (self.text, self.parts) {
            (Some(text), None) => text.into(),
            (None, Some(parts)) => parts.into_iter().map(part).collect::<Result<_>>()?,
            _ => return Err(invalid("a message has either `text` or `parts`; send one of them")),
        };
        Ok(if self.untrusted { Parts::untrusted(parts) } else { parts })
    }
}

pub(crate) fn decode_image(base64: &str) -> Result<Part> {
    let bytes = BASE64_STANDARD.decode(base64).map_err(|cause| invalid(format!("an image is not base64: {cause}")))?;
    Image::new(bytes).map(Part::from)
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
