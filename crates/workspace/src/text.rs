//! From a file's bytes to text, and back.

use std::borrow::Cow;

use encoding_rs::{Encoding as Codec, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// How much of a file's start decides whether it is binary.
pub(crate) const SNIFF_BYTES: usize = 8192;

/// Whether a file that starts with `head`, after any UTF-16 was decoded, is not text.
pub(crate) fn is_binary(head: &[u8]) -> bool {
    head.starts_with(b"%PDF-") || memchr::memchr(0, &head[..head.len().min(SNIFF_BYTES)]).is_some()
}

/// UTF-8 as it is, and any other byte as Windows-1252, the likeliest meaning of one.
pub(crate) fn lenient(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
    }
    text
}

/// A whole file as `read` shows it.
pub(crate) fn shown(content: &[u8]) -> String {
    match Codec::for_bom(content) {
        Some((codec, _)) if codec == UTF_16LE || codec == UTF_16BE => codec.decode(content).0.into_owned(),
        Some((_, bom)) => lenient(&content[bom..]),
        None => lenient(content),
    }
}

/// How a file's text is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
    /// Windows-1252, which gives each byte a character of its own.
    Legacy,
    /// Partly UTF-8 and partly not. It is read as `Legacy`, which loses nothing, but only ASCII can be added.
    Mixed,
}

impl Encoding {
    /// `text` as bytes, with no byte order mark. `None` if it has a character that the encoding lacks.
    pub(crate) fn encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Utf8 => Some(text.as_bytes().into()),
            Self::Utf16Le => Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Self::Utf16Be => Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Self::Legacy | Self::Mixed => {
                let (bytes, _, lossy) = WINDOWS_1252.encode(text);
                (!lossy).then_some(bytes)
            }
        }
    }
}

/// A text file, decoded so that encoding it again gives the same bytes.
pub(crate) struct Document<'a> {
    pub(crate) bom: &'a [u8],
    pub(crate) text: Cow<'a, str>,
    pub(crate) encoding: Encoding,
}

impl<'a> Document<'a> {
    /// `None` if `content` is binary, or damaged UTF-16.
    pub(crate) fn decode(content: &'a [u8]) -> Option<Self> {
        let marked = Codec::for_bom(content);
        let (bom, body) = content.split_at(marked.map_or(0, |(_, length)| length));
        let strictly = |codec: &'static Codec| codec.decode_without_bom_handling_and_without_replacement(body);
        let (text, encoding) = match (marked, str::from_utf8(body)) {
            (Some((codec, _)), _) if codec == UTF_16LE => (strictly(codec)?, Encoding::Utf16Le),
            (Some((codec, _)), _) if codec == UTF_16BE => (strictly(codec)?, Encoding::Utf16Be),
            (_, Ok(text)) => (text.into(), Encoding::Utf8),
            (None, _) if body.utf8_chunks().all(|c| c.valid().is_ascii()) => {
                (strictly(WINDOWS_1252)?, Encoding::Legacy)
            }
            _ => (strictly(WINDOWS_1252)?, Encoding::Mixed),
        };
        (!is_binary(text.as_bytes())).then_some(Self { bom, text, encoding })
    }
}
