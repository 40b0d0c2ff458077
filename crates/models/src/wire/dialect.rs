//! All that a message's encoding depends on, beyond the message itself.

use std::{borrow::Cow, sync::Arc};

use keelwork_core::message::{Media, MediaKind, MediaSupport, Opaque, Part, Parts};
use serde_json::Value;

use super::names::{self, IdRule};
use crate::{Endpoint, Protocol, table};

/// Gemini takes this in place of a signature on a call that another model made.
pub(super) const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

/// Who made a model, where that decides what it takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Maker {
    Amazon,
    Anthropic,
    OpenAi,
    Other,
}

impl Maker {
    fn of(id: &str) -> Self {
        let names = [("claude-", Self::Anthropic), ("gpt-", Self::OpenAi), ("amazon.", Self::Amazon)];
        names.into_iter().find(|(name, _)| id.contains(name)).map_or(Self::Other, |(_, maker)| maker)
    }
}

#[derive(Hash)]
pub(super) struct Dialect {
    pub maker: Maker,
    /// The tag on this route's opaque data. Data with any other tag is never sent.
    pub provider: Arc<str>,
    pub media: MediaSupport,
    ids: IdRule,
    /// Gemini 3 and later: the first call of each reply must carry a signature.
    pub signs_calls: bool,
    /// DeepSeek: every reply must have `reasoning_content`, if only an empty one.
    pub needs_reasoning: bool,
}

/// What a user or a tool says, as this route can take it.
pub(super) enum Content<'a> {
    Text(Cow<'a, str>),
    /// An image, a PDF or audio. A text file is text.
    Media(&'a Media),
}

impl Dialect {
    pub(super) fn new(name: &str, id: &str, host: &str, endpoint: &Endpoint, media: MediaSupport) -> Self {
        let protocol = endpoint.protocol.unwrap_or_default();
        // Behind a router, the id's first segment says whose signatures these are.
        let vendor = match protocol {
            Protocol::Bedrock => Some(table::bedrock_parts(id).map_or(id, |(maker, _)| maker)),
            _ => id.split_once('/').map(|(vendor, _)| vendor),
        };
        let vendor = vendor.map(|vendor| format!("/{vendor}")).unwrap_or_default();
        let is_old_gemini = id.starts_with("gemini-1") || id.starts_with("gemini-2");
        Self {
            maker: Maker::of(id),
            provider: format!("{name}{vendor}#{protocol}").into(),
            media,
            ids: match protocol {
                Protocol::OpenAiChat if endpoint.short_call_ids.unwrap_or(host.ends_with(".mistral.ai")) => {
                    IdRule::Nine
                }
                Protocol::OpenAiChat => IdRule::AtMost(40),
                Protocol::OpenAiResponses | Protocol::Gemini => IdRule::AtMost(64),
                Protocol::Anthropic | Protocol::Bedrock => IdRule::Plain,
            },
            signs_calls: !is_old_gemini && (protocol == Protocol::Gemini || id.starts_with("gemini-")),
            needs_reasoning: host == "api.deepseek.com",
        }
    }

    /// The data in `opaque` if it is this route's own, else null.
    pub(super) fn own<'a>(&self, opaque: Option<&'a Opaque>) -> &'a Value {
        opaque.filter(|opaque| opaque.provider == self.provider).map_or(&Value::Null, |opaque| &opaque.data)
    }

    pub(super) fn call_id<'a>(&self, id: &'a keelwork_core::CallId) -> Cow<'a, str> {
        names::call_id(id.as_str(), self.ids)
    }

    /// Mistral, which is known by its ids, refuses a user's message straight after a result.
    pub(super) fn needs_reply_to_results(&self) -> bool {
        self.ids == IdRule::Nine
    }

    /// Whether `media` is sent as a part of its own.
    fn shows(&self, media: &Media) -> bool {
        media.kind() != MediaKind::Text && self.media.takes(media.media_type()) && media.content().is_some()
    }

    /// The images, PDFs and audio in `parts` that are sent as such.
    pub(super) fn media<'a>(&self, parts: &'a Parts) -> impl Iterator<Item = &'a Media> {
        parts.media().filter(|media| self.shows(media))
    }

    /// The texts that are not blank and the media, with a label for each file that cannot be sent.
    pub(super) fn content<'a>(&self, parts: &'a Parts) -> impl Iterator<Item = Content<'a>> {
        parts.iter().filter_map(|part| match part {
            Part::Text(text) if !text.text.trim().is_empty() => Some(Content::Text(text.text.as_str().into())),
            Part::Media(media) if self.shows(media) => Some(Content::Media(media)),
            Part::Media(media) => Some(Content::Text(media.quoted_text().unwrap_or_else(|| media.label()).into())),
            Part::Text(_) | Part::Reasoning(_) | Part::ToolCall(_) | Part::Opaque(_) => None,
        })
    }

    /// As [`Dialect::content`], but never nothing: providers refuse an empty message.
    pub(super) fn user_content<'a>(&self, parts: &'a Parts) -> impl Iterator<Item = Content<'a>> {
        let filler = self.content(parts).next().is_none().then_some(Content::Text("(empty)".into()));
        self.content(parts).chain(filler)
    }
}

/// The name under which a PDF is sent. OpenAI requires one, and goes by its ending.
pub(super) fn pdf_name(pdf: &Media) -> Cow<'_, str> {
    match pdf.name().unwrap_or("document") {
        name if name.ends_with(".pdf") => name.into(),
        name => format!("{name}.pdf").into(),
    }
}

/// The texts in `content`, a line each.
pub(super) fn lines<'a>(content: impl Iterator<Item = Content<'a>>) -> Cow<'a, str> {
    let texts = content.filter_map(|piece| if let Content::Text(text) = piece { Some(text) } else { None });
    texts.reduce(|all, text| all + "\n" + text).unwrap_or_default()
}
