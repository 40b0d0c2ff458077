//! A file as [`Media`]: what it is, whether it is sound, and how much it holds.
//!
//! | Kind | Formats | Limit |
//! | --- | --- | --- |
//! | Image | PNG, JPEG, GIF, WebP | 3.75 MiB and 8,000 pixels a side. A larger JPEG or PNG of up to 20 MiB is scaled down |
//! | PDF | Any that opens without a password | 20 MiB |
//! | Audio | WAV, MP3, Ogg, FLAC, M4A | 20 MiB |
//! | Text | Any text in any encoding. It is kept as UTF-8, with LF line ends | 8 MiB |
//!
//! The content decides the kind, and a name that promises another kind is an error. These functions block while they parse.
//!
//! A scaled image becomes an upright JPEG of at most 2,000 pixels a side, without its metadata, and only that copy is
//! stored. The original may have 67 megapixels. An image within the limits keeps its bytes and its metadata.
//! `Image::new` never scales.
//!
//! A PDF that only restricts printing or copying is taken. The checks read a file's structure, and do not draw its
//! pages or play it, so a recording that was cut short can pass as a shorter one.

mod picture;
mod scale;

use std::io::{Cursor, Read};
use std::{fs::File, path::Path};

use keelwork_core::message::{Extent, Image, Media, MediaKind, MediaType};
use keelwork_core::{Bytes, Error, Result};
use lofty::config::ParseOptions;
use lofty::file::{AudioFile, FileType};
use lofty::probe::Probe;
use memchr::memmem;
pub use picture::image;

use crate::{estimate, text};

/// How much of a file's start [`detect`] looks at.
pub const HEAD_BYTES: usize = 1024;
/// The most that one of a PDF's indexes may grow to when it is decompressed.
const MAX_PDF_STREAM_BYTES: usize = 32 << 20;

/// Reads the file at `path`, and names it after that.
///
/// # Errors
///
/// `input.unreadable`, and those of [`read`].
pub fn open(path: impl AsRef<Path>) -> Result<Media> {
    let path = path.as_ref();
    let file = File::open(path).map_err(|cause| unreadable(&path.to_string_lossy(), &cause))?;
    read_from(&path.to_string_lossy(), file)
}

/// As [`read`], from a source of which no more is taken than the largest file.
pub fn read_from(name: &str, source: impl Read) -> Result<Media> {
    let mut bytes = Vec::new();
    source.take(MediaKind::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|cause| unreadable(name, &cause))?;
    read(name, bytes)
}

/// Recognises and checks the content of a file called `name`, which may be empty.
///
/// # Errors
///
/// `file.empty`, `file.too_large`, `file.damaged`, `file.encrypted`, `file.unsupported`, and those of [`image()`].
///
/// ```
/// let notes = keelwork_support::media::read("notes.txt", &b"Gr\xfc\xdfe aus Z\xfcrich"[..])?;
/// assert_eq!(notes.text().unwrap(), "Grüße aus Zürich");
/// # Ok::<(), keelwork_core::Error>(())
/// ```
pub fn read(name: &str, bytes: impl Into<Bytes>) -> Result<Media> {
    let about = |error: Error| match name {
        "" => error,
        name => Error::new(error.code().to_owned(), format!("{name:?}: {}", error.message())),
    };
    inspect(name, bytes.into()).map(|media| media.named(name)).map_err(about)
}

/// The format of the image, PDF or audio file that starts with `head`, which is its first [`HEAD_BYTES`] or more.
pub fn detect(head: &[u8]) -> Option<MediaType> {
    let head = &head[..head.len().min(HEAD_BYTES)];
    if is_pdf(head) {
        return Some(MediaType::Pdf);
    }
    // Text can begin with `GIF8` or `ID3`, and the mark of UTF-16 reads as the start of an MP3 frame.
    if is_plain_text(head) || text::Encoding::for_bom(head).is_some() {
        return None;
    }
    Image::detect(head).or_else(|| audio_format(head))
}

fn inspect(name: &str, bytes: Bytes) -> Result<Media> {
    if bytes.is_empty() {
        return Err(Error::new("file.empty", "the file is empty; check that it was saved"));
    }
    let promised = promised_kind(name);
    let is_m4a = promised == Some(MediaKind::Audio) && bytes.get(4..8) == Some(b"ftyp");
    let format = detect(&bytes).or(is_m4a.then_some(MediaType::M4a)).unwrap_or(MediaType::Text);
    if let (MediaType::Text, Some(kind)) = (format, promised) {
        return Err(damaged(kind, "its content does not match its file extension"));
    }
    match format.kind() {
        MediaKind::Image => picture::image(bytes).map(Media::from),
        MediaKind::Text => text_file(&bytes),
        kind @ (MediaKind::Pdf | MediaKind::Audio) => {
            kind.check_size(bytes.len())?;
            let bytes = if format == MediaType::Wav { with_wav_sizes(bytes) } else { bytes };
            let measure = || if kind == MediaKind::Pdf { pages(&bytes) } else { seconds(&bytes) };
            let extent = without_panic(kind, measure)?;
            Media::inspected(bytes, format, extent)
        }
    }
}

/// A parser's panic over a strange file is that file's error.
fn without_panic<T>(kind: MediaKind, parse: impl FnOnce() -> Result<T>) -> Result<T> {
    let parsed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse));
    parsed.unwrap_or_else(|_| Err(damaged(kind, "it cannot be parsed")))
}

/// A failed download is often an error page under the document's name, and would pass for a text file.
fn promised_kind(name: &str) -> Option<MediaKind> {
    match &*Path::new(name).extension()?.to_str()?.to_ascii_lowercase() {
        "pdf" => Some(MediaKind::Pdf),
        "png" | "jpg" | "jpeg" | "gif" | "webp" => Some(MediaKind::Image),
        "wav" | "mp3" | "ogg" | "opus" | "flac" | "m4a" => Some(MediaKind::Audio),
        _ => None,
    }
}

/// Readers take a PDF whose header follows other bytes. A text that only quotes a header has no object after it.
fn is_pdf(head: &[u8]) -> bool {
    let Some(at) = memmem::find(head, b"%PDF-") else { return false };
    let (before, rest) = head.split_at(at);
    let is_first = before.strip_prefix(b"\xef\xbb\xbf").unwrap_or(before).trim_ascii().is_empty();
    is_first || (!is_plain_text(head) && memmem::find(rest, b" obj").is_some())
}

fn is_plain_text(head: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(head).err().is_none_or(|cause| cause.error_len().is_none());
    is_utf8 && !head.contains(&0)
}

fn audio_format(head: &[u8]) -> Option<MediaType> {
    // The audio can start beyond `head`, after a tag with a picture.
    if matches!(head, [b'I', b'D', b'3', 2..=4, ..]) {
        return Some(MediaType::Mp3);
    }
    match FileType::from_buffer(head)? {
        FileType::Wav => Some(MediaType::Wav),
        FileType::Mpeg => Some(MediaType::Mp3),
        FileType::Opus | FileType::Vorbis => Some(MediaType::Ogg),
        FileType::Flac => Some(MediaType::Flac),
        // Video and HEIC photos come in the same container.
        FileType::Mp4 if head.get(8..12) == Some(b"M4A ") => Some(MediaType::M4a),
        _ => None,
    }
}

fn text_file(bytes: &[u8]) -> Result<Media> {
    let decoded = text::decode(bytes, None);
    let is_binary = |c: char| c < ' ' && !c.is_whitespace() && !matches!(c, '\u{7}' | '\u{8}' | '\u{1a}' | '\u{1b}');
    if decoded.text.chars().take(HEAD_BYTES).any(is_binary) {
        let message = "the file is not an image, a PDF, text or audio in a format that models take; convert it to PNG, \
                       PDF, plain text or MP3";
        return Err(Error::new("file.unsupported", message));
    }
    // A source that was cut at the limit may end within a character.
    MediaKind::Text.check_size(bytes.len())?;
    if let Some(line) = decoded.first_bad_line() {
        return Err(damaged(
            MediaKind::Text,
            &format!("line {line} is not valid in the encoding that the rest of the file uses"),
        ));
    }
    estimate::text_file(decoded.with_lf())
}

fn pages(bytes: &[u8]) -> Result<Extent> {
    // The parser recovers what it can of a file that was cut off, and the model would take that for the whole.
    if memmem::rfind(bytes, b"%%EOF") <= memmem::rfind(bytes, b"endobj") {
        return Err(damaged(MediaKind::Pdf, "its end is missing"));
    }
    let encrypted = || Error::new("file.encrypted", "the PDF needs a password; save a copy without one");
    let options = lopdf::LoadOptions { max_decompressed_size: Some(MAX_PDF_STREAM_BYTES), ..Default::default() };
    let document = lopdf::Document::load_mem_with_options(bytes, options).map_err(|cause| match cause {
        lopdf::Error::Decryption(_) | lopdf::Error::InvalidPassword | lopdf::Error::UnsupportedSecurityHandler(_) => {
            encrypted()
        }
        cause => damaged(MediaKind::Pdf, &cause.to_string()),
    })?;
    if document.is_encrypted() {
        return Err(encrypted());
    }
    match document.page_iter().count() {
        0 => Err(damaged(MediaKind::Pdf, "it has no pages")),
        pages => Ok(Extent::Pages { pages: pages.try_into().unwrap_or(u32::MAX) }),
    }
}

/// A recorder that writes to a pipe cannot go back to fill in the sizes, and leaves the greatest number there.
fn with_wav_sizes(bytes: Bytes) -> Bytes {
    let head = &bytes[..bytes.len().min(HEAD_BYTES)];
    let Some(data) = memmem::find(head, b"data\xff\xff\xff\xff") else { return bytes };
    let mut mended = bytes.to_vec();
    for place in [4, data + 4] {
        let rest = u32::try_from(mended.len() - place - 4).unwrap_or(u32::MAX);
        mended[place..place + 4].copy_from_slice(&rest.to_le_bytes());
    }
    mended.into()
}

fn seconds(bytes: &[u8]) -> Result<Extent> {
    let fault = |cause: &dyn std::fmt::Display| damaged(MediaKind::Audio, &cause.to_string());
    let probe = Probe::new(Cursor::new(bytes)).options(ParseOptions::new().read_tags(false));
    let file = probe.guess_file_type().map_err(|cause| fault(&cause))?.read().map_err(|cause| fault(&cause))?;
    match file.properties().duration().as_millis().div_ceil(1000) {
        0 => Err(fault(&"it holds no sound")),
        seconds => Ok(Extent::Seconds { seconds: seconds.try_into().unwrap_or(u32::MAX) }),
    }
}

fn damaged(kind: MediaKind, cause: &str) -> Error {
    Error::new("file.damaged", format!("the {kind} is damaged: {cause}; save or download it again"))
}

fn unreadable(name: &str, cause: &std::io::Error) -> Error {
    Error::new("input.unreadable", format!("{name:?} cannot be read: {cause}; check the path"))
}
