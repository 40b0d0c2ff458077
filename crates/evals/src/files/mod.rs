//! Reading the files that people write and spreadsheets save.

mod delimited;
pub(crate) mod document;
pub(crate) mod table;

use std::{fmt, fs::File, io::Read, path::Path, sync::Arc};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use keelwork_core::{Error, Result};

/// The most bytes in a suite, a task file or a label file.
const MAX_BYTES: u64 = 64 << 20;

/// A line of a file.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) file: Arc<Path>,
    pub(crate) line: usize,
}

impl Place {
    pub(crate) fn refuse(&self, cause: impl fmt::Display) -> Error {
        invalid(format!("{self}: {cause}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new("input.invalid_suite", message)
}

/// A file's text, with LF at the ends of its lines.
pub(crate) struct Source {
    file: Arc<Path>,
    pub(crate) text: String,
    line_ends: Vec<usize>,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(|cause| {
            Error::new("input.unreadable", format!("{} cannot be read: {cause}; check the path", path.display()))
        })?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::new("input.too_large", format!("{} is over 64 MiB; split it", path.display())));
        }
        let text = decode(&bytes).map_err(|(line, cause)| Place { file: path.into(), line }.refuse(cause))?;
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Ok(Self { file: path.into(), text, line_ends })
    }

    pub(crate) fn line(&self, line: usize) -> Place {
        Place { file: self.file.clone(), line }
    }

    /// The line that the byte at `offset` is on.
    pub(crate) fn at(&self, offset: usize) -> Place {
        self.line(self.line_ends.partition_point(|end| *end < offset) + 1)
    }
}

/// UTF-8 or UTF-16, else the Windows-1252 that Excel writes in western locales.
fn decode(bytes: &[u8]) -> Result<String, (usize, &'static str)> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err((1, "this is a workbook or an archive, not text; save the sheet as CSV UTF-8"));
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or_else(|| match bytes {
        [1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, ..] => (UTF_16BE, 0),
        // With some UTF-8 in it, it is a damaged UTF-8 file, and another encoding would garble the rest.
        _ if !bytes.is_ascii() && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii()) => (WINDOWS_1252, 0),
        _ => (UTF_8, 0),
    });
    let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    // Joined files have a mark at each seam, and DOS tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    match text.find(|character| character == '\0' || (damaged && character == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err((text[..at].matches('\n').count() + 1, "this is not text in one encoding; save it as UTF-8")),
        None => Ok(text),
    }
}
