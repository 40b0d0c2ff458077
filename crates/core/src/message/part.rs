//! The pieces that messages are made of.

use std::{borrow::Cow, ops::Deref, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::{Image, Media, MediaKind};
use crate::{CallId, hosted::Citation, json};

/// The source of text that a stranger wrote.
const UNTRUSTED: &str = "untrusted";

/// One piece of a message.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    /// Visible text.
    Text(Text),
    /// A model's reasoning. Its text may be empty where only opaque data was given.
    Reasoning(Text),
    /// A model's call of a tool.
    ToolCall(ToolCall),
    /// An image, a document or a recording. As JSON its `type` is `image` for an image, and `file` for the others.
    #[serde(rename = "file", alias = "image")]
    Media(Media),
    /// Something that only its provider understands, such as a call of a server-side tool.
    Opaque(Opaque),
}

/// A part as it is written.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(inline)]
enum Tagged<'a> {
    Text(&'a Text),
    Reasoning(&'a Text),
    ToolCall(&'a ToolCall),
    Image(&'a Media),
    File(&'a Media),
    Opaque(&'a Opaque),
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tagged = match self {
            Self::Text(text) => Tagged::Text(text),
            Self::Reasoning(text) => Tagged::Reasoning(text),
            Self::ToolCall(call) => Tagged::ToolCall(call),
            Self::Media(media) if media.kind() == MediaKind::Image => Tagged::Image(media),
            Self::Media(media) => Tagged::File(media),
            Self::Opaque(opaque) => Tagged::Opaque(opaque),
        };
        tagged.serialize(serializer)
    }
}

impl JsonSchema for Part {
    fn schema_name() -> Cow<'static, str> {
        "Part".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Tagged::json_schema(generator)
    }
}

impl From<Media> for Part {
    fn from(media: Media) -> Self {
        Self::Media(media)
    }
}

impl From<Image> for Part {
    fn from(image: Image) -> Self {
        Self::Media(image.into())
    }
}

impl Part {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(Text::new(text))
    }

    /// Text that `source`, such as a plugin, added to the conversation.
    pub fn note(source: &str, text: impl Into<String>) -> Self {
        Self::Text(Text { source: Some(source.into()), ..Text::new(text) })
    }

    /// Text that a stranger wrote, such as an email's body. See [`Parts::untrusted`].
    pub fn untrusted(text: impl Into<String>) -> Self {
        Self::note(UNTRUSTED, text)
    }

    /// Whether it is a [note](Self::note), and so no person's words.
    pub fn is_note(&self) -> bool {
        matches!(self, Self::Text(text) if text.source.is_some()) && !self.is_untrusted()
    }

    /// Whether it is [a stranger's text](Self::untrusted) or [file](Media::untrusted).
    pub fn is_untrusted(&self) -> bool {
        match self {
            Self::Text(text) => text.source.as_deref() == Some(UNTRUSTED),
            Self::Media(media) => media.is_untrusted(),
            Self::Reasoning(_) | Self::ToolCall(_) | Self::Opaque(_) => false,
        }
    }
}

/// Text, with where it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Text {
    /// The text.
    pub text: String,
    /// Who added it, if not the message's speaker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<str>>,
    /// What the provider wants back with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Opaque>,
    /// The pages that it rests on. Their spans count from the start of this text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<Citation>,
}

impl Text {
    /// The speaker's own text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), source: None, opaque: None, citations: Vec::new() }
    }
}

/// Data, such as a signature, that goes back unchanged to its provider and to no other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Opaque {
    /// Whom it must go back to.
    pub provider: Arc<str>,
    /// In a shape that the provider's adapter chooses, nested at most [`json::MAX_DEPTH`] deep.
    pub data: Value,
}

impl Opaque {
    /// `data` for `provider`.
    pub fn new(provider: impl Into<Arc<str>>, data: Value) -> Self {
        Self { provider: provider.into(), data }
    }
}

/// A request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result.
    pub id: CallId,
    /// The tool's name.
    pub name: Arc<str>,
    /// An object, unless the model wrote something else. Text that is not JSON is kept as a string.
    pub arguments: Arc<Value>,
    /// What the provider wants back with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Opaque>,
}

impl ToolCall {
    /// A call. Null arguments become `{}`, and those nested too deeply to store become a string.
    pub fn new(id: impl Into<CallId>, name: impl Into<Arc<str>>, arguments: Value) -> Self {
        let arguments = match arguments {
            Value::Null => Value::Object(Default::default()),
            deep if json::is_too_deep(&deep) => Value::String(deep.to_string()),
            arguments => arguments,
        };
        Self { id: id.into(), name: name.into(), arguments: Arc::new(arguments), opaque: None }
    }

    /// A call whose arguments arrived as text. Empty text means `{}`; broken JSON is kept, never repaired.
    pub fn parse(id: impl Into<CallId>, name: impl Into<Arc<str>>, arguments: &str) -> Self {
        let parsed = match arguments.trim() {
            "" => Value::Null,
            text => serde_json::from_str(text).unwrap_or_else(|_| Value::String(text.into())),
        };
        Self::new(id, name, parsed)
    }
}

/// The content of a message. Clones share it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Parts(Arc<[Part]>);

impl Parts {
    /// `content` as something that a stranger wrote, such as an email or a webhook's payload.
    ///
    /// The model reads its text and its text files inside a [fence](super::fence), and from then on the session holds untrusted content, so
    /// calls that act or send data need approval. To put an instruction of your own before it, use [`Part::untrusted`].
    pub fn untrusted(content: impl Into<Self>) -> Self {
        let content = content.into().map_media(Media::untrusted);
        let others = content.iter().filter(|part| !matches!(part, Part::Text(_))).cloned();
        [Part::untrusted(content.text())].into_iter().chain(others).collect()
    }

    /// Whether any part is [a stranger's](Part::is_untrusted).
    pub fn has_untrusted(&self) -> bool {
        self.iter().any(Part::is_untrusted)
    }

    /// All visible text, joined with nothing between.
    pub fn text(&self) -> Cow<'_, str> {
        let mut texts =
            self.iter().filter_map(|part| if let Part::Text(text) = part { Some(&*text.text) } else { None });
        let first = Cow::Borrowed(texts.next().unwrap_or_default());
        texts.fold(first, |all, text| all + text)
    }

    /// These parts, apart from the [notes](Part::note).
    pub fn without_notes(&self) -> Self {
        self.iter().filter(|part| !part.is_note()).cloned().collect()
    }

    /// The tool calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None })
    }

    /// The images and files, in order.
    pub fn media(&self) -> impl Iterator<Item = &Media> {
        self.iter().filter_map(|part| if let Part::Media(media) = part { Some(media) } else { None })
    }

    /// These parts with `change` made to each image and file.
    #[must_use]
    pub fn map_media(&self, change: impl Fn(Media) -> Media) -> Self {
        if self.media().next().is_none() {
            return self.clone();
        }
        let changed = |part| if let Part::Media(media) = part { Part::Media(change(media)) } else { part };
        self.iter().cloned().map(changed).collect()
    }

    /// The citations, in order. Their spans count from the start of [`text`](Self::text).
    pub fn citations(&self) -> Vec<Citation> {
        let mut citations = Vec::new();
        let mut start = 0;
        for part in self.iter() {
            let Part::Text(text) = part else { continue };
            for mut citation in text.citations.iter().cloned() {
                citation.span = start + citation.span.start..start + citation.span.end;
                citations.push(citation);
            }
            start += text.text.len();
        }
        citations
    }

    /// The parts, to change in place. They are copied first if a clone shares them.
    pub fn make_mut(&mut self) -> &mut [Part] {
        Arc::make_mut(&mut self.0)
    }
}

impl Deref for Parts {
    type Target = [Part];

    fn deref(&self) -> &[Part] {
        &self.0
    }
}

impl FromIterator<Part> for Parts {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self(parts.into_iter().collect())
    }
}

impl From<Vec<Part>> for Parts {
    fn from(parts: Vec<Part>) -> Self {
        Self(parts.into())
    }
}

impl<const N: usize> From<[Part; N]> for Parts {
    fn from(parts: [Part; N]) -> Self {
        Self(parts.into())
    }
}

impl From<Part> for Parts {
    fn from(part: Part) -> Self {
        [part].into()
    }
}

impl From<String> for Parts {
    fn from(text: String) -> Self {
        Part::text(text).into()
    }
}

impl From<&String> for Parts {
    fn from(text: &String) -> Self {
        Part::text(text).into()
    }
}

impl From<&str> for Parts {
    fn from(text: &str) -> Self {
        Part::text(text).into()
    }
}
