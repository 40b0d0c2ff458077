//! Sizes in tokens, without a tokenizer.

use std::{iter::Sum, ops::Add};

use keelwork_core::message::{AssistantMessage, Extent, Media, MediaKind, Message, MessageBody, Opaque, Part, Parts};
use keelwork_core::tool::ToolDefinition;
use serde_json::Value;

/// What a protocol and a chat template put around a message, a call or a tool.
const FRAME: u64 = 8;
/// Weights are in these parts of a token.
const UNIT: u64 = 32;

/// The most tokens that are expected of an image. Providers scale large ones down.
const IMAGE: u64 = 1600;
/// A page of a PDF, which most providers give the model both as a picture and as text.
const PAGE: u64 = 2000;
/// A second of audio, at Gemini's rate, which is the highest.
const SECOND: u64 = 32;
/// How a PNG, JPEG, GIF and WebP begin in base64, and any image in a URL.
const ENCODED_IMAGE: [&str; 5] = ["iVBORw0KGg", "/9j/", "R0lGOD", "UklGR", "data:image/"];

/// Prose merges into long tokens. Digits, capitals, punctuation and other scripts do not.
const WEIGHTS: [u8; 256] = {
    let mut weights = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        weights[byte] = match byte as u8 {
            b'a'..=b'z' | b' ' => 8,
            b'A'..=b'Z' => 18,
            b'0'..=b'9' => 26,
            0x80.. => 14,
            _ => 22,
        };
        byte += 1;
    }
    weights
};

/// A guess at some content's tokens, and a bound on them: no tokenizer makes more tokens than there are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The guess.
    pub tokens: u64,
    /// The bound.
    pub most: u64,
    /// The bytes of its media, which providers limit apart from tokens.
    pub media_bytes: u64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tokens: self.tokens + other.tokens,
            most: self.most + other.most,
            media_bytes: self.media_bytes + other.media_bytes,
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

impl Size {
    const FRAME: Self = Self::new(FRAME, 4 * FRAME);

    const fn new(tokens: u64, most: u64) -> Self {
        Self { tokens, most, media_bytes: 0 }
    }

    /// The size of plain text.
    pub fn of_text(text: &str) -> Self {
        Self::new(tokens(text), text.len() as u64)
    }

    /// The size of a message. It is worked out once, and kept with the message.
    pub fn of_message(message: &Message) -> Self {
        *message.memo().get_or_insert_with(0, || {
            let beside_parts = match message.body() {
                MessageBody::User(_) => Self::default(),
                MessageBody::Assistant(reply) => Self::of_hidden_reasoning(reply),
                MessageBody::Tool(result) => Self::at_worst(result.call.as_str()),
            };
            Self::of_parts(message.parts()) + beside_parts
        })
    }

    /// The size of a message that has these parts.
    pub fn of_parts(parts: &Parts) -> Self {
        Self::FRAME + parts.iter().map(Self::of_part).sum()
    }

    /// The size of all a request's tools.
    pub fn of_tools(tools: &[ToolDefinition]) -> Self {
        // Providers add instructions of their own to a request that has tools.
        let preamble = if tools.is_empty() { Self::default() } else { Self::new(64, 640) };
        preamble + tools.iter().map(Self::of_tool).sum()
    }

    /// The size of one tool's definition.
    pub fn of_tool(tool: &ToolDefinition) -> Self {
        *tool.memo().get_or_insert_with(0, || {
            let texts = [tool.name(), tool.description(), &tool.parameters().to_string()];
            Self::FRAME + Self::FRAME + texts.into_iter().map(Self::of_text).sum()
        })
    }

    /// Text that is sent, and that a provider may or may not count.
    fn at_worst(text: &str) -> Self {
        Self::new(0, text.len() as u64)
    }

    fn of_opaque(opaque: Option<&Opaque>) -> Self {
        opaque.map(|opaque| Self::at_worst(&opaque.data.to_string())).unwrap_or_default()
    }

    /// From opaque data, however short, a provider may restore all the reasoning that the parts do not show.
    fn of_hidden_reasoning(reply: &AssistantMessage) -> Self {
        let carries_opaque = reply.parts.iter().any(|part| match part {
            Part::Text(text) | Part::Reasoning(text) => text.opaque.is_some(),
            Part::ToolCall(call) => call.opaque.is_some(),
            Part::Opaque(_) => true,
            Part::Media(_) => false,
        });
        let Some(usage) = reply.usage.filter(|_| carries_opaque) else { return Self::default() };
        let shown = reply.parts.iter().filter(|part| matches!(part, Part::Reasoning(_) | Part::Opaque(_)));
        // A wild report must not overflow a sum.
        let reasoning = usage.reasoning.min(u32::MAX.into());
        let shown = shown.map(Self::of_part).sum::<Self>();
        Self::new(reasoning.saturating_sub(shown.tokens), reasoning)
    }

    fn of_part(part: &Part) -> Self {
        match part {
            Part::Text(text) | Part::Reasoning(text) => {
                Self::of_text(&text.text) + Self::of_opaque(text.opaque.as_ref())
            }
            Part::ToolCall(call) => {
                let unread = Self::at_worst(call.id.as_str()) + Self::of_opaque(call.opaque.as_ref());
                Self::FRAME + Self::of_text(&call.name) + Self::of_text(&call.arguments.to_string()) + unread
            }
            Part::Media(media) => Self::of_media(media),
            Part::Opaque(block) => Self::FRAME + Self::of_block(&block.data),
        }
    }

    fn of_media(media: &Media) -> Self {
        let tokens = match media.extent() {
            Extent::Pixels { width, height } => (u64::from(width) * u64::from(height) / 750).clamp(256, IMAGE),
            Extent::Pages { pages } => u64::from(pages) * PAGE,
            Extent::Seconds { seconds } => u64::from(seconds) * SECOND,
            Extent::Tokens { tokens } => tokens.into(),
        };
        // An image that was stored without its size is taken to have a byte for each pixel that the model sees.
        let media_bytes = media.size().unwrap_or(tokens * 750);
        let name = Self::of_text(media.name().unwrap_or_default());
        match media.kind() {
            // The markers around it hold digests.
            MediaKind::Text => Self::new(tokens + 64, media_bytes + 256) + name,
            MediaKind::Image | MediaKind::Pdf | MediaKind::Audio => {
                Self { tokens, most: 4 * tokens, media_bytes } + name
            }
        }
    }

    /// The size of a provider's own block. The model sees an image in it as an image, and encrypted text as text.
    fn of_block(value: &Value) -> Self {
        let of_field = |(name, field): (&String, &Value)| match field.as_str() {
            Some(sealed) if name.starts_with("encrypted_") || name == "thoughtSignature" => {
                Self::new(sealed.len() as u64 / 4, sealed.len() as u64)
            }
            _ => Self::of_text(name) + Self::of_block(field) + Self::new(2, 4),
        };
        match value {
            Value::String(text) if text.len() > 256 && ENCODED_IMAGE.iter().any(|start| text.starts_with(start)) => {
                Self { tokens: IMAGE, most: 4 * IMAGE, media_bytes: text.len() as u64 / 4 * 3 }
            }
            Value::String(text) => Self::of_text(text),
            Value::Array(items) => items.iter().map(|item| Self::of_block(item) + Self::new(1, 4)).sum(),
            Value::Object(fields) => fields.iter().map(of_field).sum(),
            Value::Null | Value::Bool(_) | Value::Number(_) => Self::of_text(&value.to_string()),
        }
    }
}

/// A text file of `text`, with an estimate of its tokens.
///
/// # Errors
///
/// `file.too_large`.
pub fn text_file(text: String) -> keelwork_core::Result<Media> {
    let extent = Extent::Tokens { tokens: tokens(&text).try_into().unwrap_or(u32::MAX) };
    Media::inspected(text, keelwork_core::message::MediaType::Text, extent)
}

/// A guess at the tokens of `text`.
pub fn tokens(text: &str) -> u64 {
    text.bytes().map(|byte| u64::from(WEIGHTS[usize::from(byte)])).sum::<u64>().div_ceil(UNIT)
}

/// The longest start of `text` that is within `tokens`.
pub fn head(text: &str, tokens: u64) -> &str {
    &text[..text.floor_char_boundary(fitting(text.bytes(), tokens))]
}

/// The longest end of `text` that is within `tokens`.
pub fn tail(text: &str, tokens: u64) -> &str {
    &text[text.ceil_char_boundary(text.len() - fitting(text.bytes().rev(), tokens))..]
}

/// The start and the end of `text`, in about `size` tokens.
pub fn excerpt(text: &str, size: u64) -> String {
    if head(text, size).len() == text.len() {
        return text.into();
    }
    format!("{} [...] {}", head(text, size - size / 4), tail(text, size / 4))
}

fn fitting(bytes: impl Iterator<Item = u8>, tokens: u64) -> usize {
    let room = tokens.saturating_mul(UNIT);
    bytes.scan(room, |room, byte| room.checked_sub(WEIGHTS[usize::from(byte)].into()).map(|left| *room = left)).count()
}

/// The greatest cap under which `sizes` sum to no more than `room`, so that only the largest are cut.
pub fn fair_share(sizes: &[u64], mut room: u64) -> u64 {
    let mut sizes = sizes.to_vec();
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index) as u64;
        if *size > share {
            return share;
        }
        room -= size;
    }
    u64::MAX
}
