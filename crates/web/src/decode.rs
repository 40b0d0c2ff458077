//! From a body's bytes to its characters: compression, kind and charset.

use std::io::Read;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use html5gum::{Token, Tokenizer};
use keelwork_support::media;
use keelwork_support::text::{self, Encoding};

use crate::{fetch::Download, html::attribute};

/// How far into a body its kind and charset are looked for.
const SNIFFED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Html,
    Text,
    /// An image, a PDF or a recording.
    Media,
}

/// Undoes the body's compression, and stops at `limit` bytes.
pub(crate) fn decompress(download: &mut Download, limit: usize) -> Result<(), String> {
    let body = download.body.as_slice();
    let has_zlib_header = matches!(*body, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([a, b]).is_multiple_of(31));
    let decoder: Box<dyn Read> = match download.content_encoding.trim() {
        _ if body.is_empty() => return Ok(()),
        "" | "identity" | "none" => return Ok(()),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" if has_zlib_header => Box::new(ZlibDecoder::new(body)),
        "deflate" => Box::new(DeflateDecoder::new(body)),
        other => return Err(format!("the page is compressed as {other:?}, which cannot be read")),
    };
    let mut plain = Vec::new();
    match decoder.take(limit as u64 + 1).read_to_end(&mut plain) {
        Err(cause) if !download.is_cut => return Err(format!("the page's compression is damaged: {cause}")),
        _ => download.is_cut |= plain.len() > limit,
    }
    plain.truncate(limit);
    download.body = plain;
    Ok(())
}

/// What the body is, by its declared type or, if that says nothing, by its first bytes.
pub(crate) fn kind(content_type: &str, body: &[u8]) -> Result<Kind, String> {
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let is_textual = media_type.starts_with("text/")
        || ["json", "xml", "yaml", "toml", "javascript", "/x-sh"].iter().any(|end| media_type.ends_with(end));
    let start = &body[..body.len().min(SNIFFED_BYTES)];
    match media_type {
        "text/html" | "application/xhtml+xml" => Ok(Kind::Html),
        _ if is_textual => Ok(Kind::Text),
        _ if media::detect(body).is_some() => Ok(Kind::Media),
        "" | "application/octet-stream" if !start.contains(&0) => {
            let start = String::from_utf8_lossy(start).to_ascii_lowercase();
            let start = start.trim_start_matches('\u{feff}').trim_start();
            Ok(if start.starts_with("<!doctype html") || start.starts_with("<html") { Kind::Html } else { Kind::Text })
        }
        _ => Err(format!("the page is of the type {media_type:?}, which is not text, an image, a PDF or audio")),
    }
}

/// The body's characters. A byte-order mark comes before the header, and that before the document's own word.
pub(crate) fn text(content_type: &str, kind: Kind, body: &[u8]) -> String {
    let start = &body[..body.len().min(SNIFFED_BYTES)];
    // A declaration that could be read as ASCII is wrong if it says UTF-16.
    let inside = || in_xml(start).or_else(|| in_meta(start).filter(|_| kind == Kind::Html));
    let declared = labelled(content_type, "charset").or_else(|| inside().map(Encoding::output_encoding));
    text::decode(body, declared).text.into_owned()
}

/// The encoding that `text` names as `key=label`.
fn labelled(text: &str, key: &str) -> Option<&'static Encoding> {
    let value = text.split_once(key)?.1.trim_start().strip_prefix('=')?.trim_start_matches([' ', '"', '\'']);
    Encoding::for_label(value.split([';', ' ', '"', '\'']).next()?.as_bytes())
}

fn in_xml(start: &[u8]) -> Option<&'static Encoding> {
    let declaration = start.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    labelled(&String::from_utf8_lossy(declaration), "encoding")
}

fn in_meta(start: &[u8]) -> Option<&'static Encoding> {
    Tokenizer::new(start).flatten().find_map(|token| match token {
        Token::StartTag(tag) if tag.name == b"meta" => match attribute(&tag, "charset") {
            Some(label) => Encoding::for_label(label.as_bytes()),
            None => attribute(&tag, "http-equiv")
                .filter(|name| name.eq_ignore_ascii_case("content-type"))
                .and_then(|_| labelled(&attribute(&tag, "content")?.to_ascii_lowercase(), "charset")),
        },
        _ => None,
    })
}
