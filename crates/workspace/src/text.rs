//! From a file's bytes to text, and back.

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
