//! From a file's bytes to text, and back in the form that the file had.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use keelwork_support::text::decode;

use crate::fs::MAX_CHANGED_BYTES;

/// How much of a file's start decides whether it is binary.
pub(crate) const SNIFF_BYTES: usize = 8192;

/// Whether a file that starts with `head`, after any UTF-16 was decoded, is not text.
pub(crate) fn is_binary(head: &[u8]) -> bool {
    head.starts_with(b"%PDF-") || memchr::memchr(0, &head[..head.len().min(SNIFF_BYTES)]).is_some()
}

/// As [`is_binary`], for bytes that are not decoded yet.
pub(crate) fn is_binary_file(content: &[u8]) -> bool {
    // Declaring UTF-8 leaves only a byte order mark to look for, and saves guessing at the encoding of every binary.
    let head = &content[..content.len().min(SNIFF_BYTES)];
    let declared = (!head.iter().take(2).any(|byte| *byte == 0)).then_some(UTF_8);
    is_binary(head) && is_binary(decode(head, declared).text.as_bytes())
}

/// UTF-8 as it is, and any other byte as Windows-1252, the likeliest meaning of a stray one.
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
    let decoded = decode(content, None);
    if decoded.encoding == UTF_8 { lenient(&content[decoded.bom.len()..]) } else { decoded.text.into_owned() }
}

/// Whether lines end in CR alone, as some spreadsheets still save them. The tools see such a file with LF.
fn has_only_cr(text: &str) -> bool {
    !text.contains('\n') && text.contains('\r')
}

/// A file of any size, of which as much is loaded as `edit` would load, so that every tool finds the same encoding.
pub(crate) struct Loaded<R> {
    /// All of the file, unless it is binary or too large to change.
    pub(crate) start: Vec<u8>,
    pub(crate) is_binary: bool,
    rest: R,
}

impl<R: Read> Loaded<R> {
    pub(crate) fn from(mut file: R) -> io::Result<Self> {
        let mut start = Vec::with_capacity(2 * SNIFF_BYTES);
        file.by_ref().take(SNIFF_BYTES as u64).read_to_end(&mut start)?;
        let is_binary = is_binary_file(&start);
        if !is_binary && start.len() == SNIFF_BYTES {
            file.by_ref().take((MAX_CHANGED_BYTES + 1 - SNIFF_BYTES) as u64).read_to_end(&mut start)?;
        }
        Ok(Self { start, is_binary, rest: file })
    }

    /// The whole file as it is stored.
    pub(crate) fn into_bytes(self) -> impl Read {
        Cursor::new(self.start).chain(self.rest)
    }

    /// The file's encoding, and the file as UTF-8. Stray bytes in a UTF-8 file are left for [`lenient`].
    pub(crate) fn into_text<'a>(self) -> (&'static Encoding, Box<dyn Read + 'a>)
    where
        R: 'a,
    {
        let decoded = decode(&self.start, None);
        let encoding = decoded.encoding;
        let bom = decoded.bom.len();
        if self.start.len() <= MAX_CHANGED_BYTES && has_only_cr(&decoded.text) {
            return (encoding, Box::new(Cursor::new(shown(&self.start).replace('\r', "\n"))));
        }
        let mut start = Cursor::new(self.start);
        start.set_position(bom as u64);
        let body = start.chain(self.rest);
        if encoding == UTF_8 {
            return (encoding, Box::new(body));
        }
        (encoding, Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(body)))
    }
}

/// `text` as bytes, with no byte order mark. `None` if it has a character that the encoding lacks.
pub(crate) fn encode<'a>(text: &'a str, encoding: &'static Encoding) -> Option<Cow<'a, [u8]>> {
    if encoding == UTF_16LE {
        return Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
    }
    if encoding == UTF_16BE {
        return Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }
    let (bytes, _, lossy) = encoding.encode(text);
    (!lossy).then_some(bytes)
}

/// A text file, and the form in which it is stored.
pub(crate) struct Document<'a> {
    content: &'a [u8],
    bom: &'a [u8],
    pub(crate) text: Cow<'a, str>,
    pub(crate) encoding: &'static Encoding,
    /// It is UTF-8 with stray bytes. `text` then has a character for each byte, which loses nothing, so only ASCII can
    /// be added to it.
    pub(crate) is_mixed: bool,
    has_only_cr: bool,
}

impl<'a> Document<'a> {
    /// `None` if `content` is binary.
    pub(crate) fn decode(content: &'a [u8]) -> Option<Self> {
        if is_binary_file(content) {
            return None;
        }
        let decoded = decode(content, None);
        let is_mixed = decoded.damaged && decoded.encoding == UTF_8;
        let body = &content[decoded.bom.len()..];
        let text = if is_mixed { WINDOWS_1252.decode_without_bom_handling(body).0 } else { decoded.text };
        let has_only_cr = has_only_cr(&text);
        let text = if has_only_cr { text.replace('\r', "\n").into() } else { text };
        Some(Self { content, bom: decoded.bom, text, encoding: decoded.encoding, is_mixed, has_only_cr })
    }

    /// Whether storing its own text again would keep every byte. Damage prevents that, and so does a character that a
    /// legacy encoding can spell in two ways.
    pub(crate) fn is_reversible(&self) -> bool {
        self.edited(&self.text).is_some_and(|content| content == self.content)
    }

    /// The file, given a changed copy of its `text`. `None` if its encoding lacks a character.
    pub(crate) fn edited(&self, text: &str) -> Option<Vec<u8>> {
        let encoding = if self.is_mixed { WINDOWS_1252 } else { self.encoding };
        self.stored(text, encoding)
    }

    /// The file with `text` in place of all of its own, and with the line ending that most of its lines have.
    pub(crate) fn rewritten(&self, text: &str) -> Option<Vec<u8>> {
        let text = if self.bom.is_empty() { text } else { text.trim_start_matches('\u{feff}') };
        if 2 * self.text.matches("\r\n").count() > self.text.matches('\n').count() {
            return self.stored(&text.replace("\r\n", "\n").replace('\n', "\r\n"), self.encoding);
        }
        self.stored(text, self.encoding)
    }

    fn stored(&self, text: &str, encoding: &'static Encoding) -> Option<Vec<u8>> {
        let text = if self.has_only_cr { &text.replace("\r\n", "\n").replace('\n', "\r") } else { text };
        Some([self.bom, &encode(text, encoding)?].concat())
    }
}
