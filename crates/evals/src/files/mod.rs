//! Reading the files that people write and spreadsheets save.

mod delimited;
pub(crate) mod document;
pub(crate) mod table;

use std::{fmt, fs::File, io::Read, path::Path, sync::Arc};

use keelwork_core::{Error, Result};

/// The most bytes in a suite, a task file or a label file.
const MAX_BYTES: u64 = 64 << 20;

/// A line of a file.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub(crate) file: Arc<Path>,
    pub(crate) line: usize,
}

impl Location {
    pub(crate) fn refuse(&self, cause: impl fmt::Display) -> Error {
        invalid(format!("{self}: {cause}"))
    }
}

impl fmt::Display for Location {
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
        let text = decode(&bytes).map_err(|(line, cause)| Location { file: path.into(), line }.refuse(cause))?;
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Ok(Self { file: path.into(), text, line_ends })
    }

    pub(crate) fn line(&self, line: usize) -> Location {
        Location { file: self.file.clone(), line }
    }

    /// The line that the byte at `offset` is on.
    pub(crate) fn at(&self, offset: usize) -> Location {
        self.line(self.line_ends.partition_point(|end| *end < offset) + 1)
    }
}

/// The text, or the line at which it stops being text and why.
fn decode(bytes: &[u8]) -> Result<String, (usize, &'static str)> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err((1, "this is a workbook or an archive, not text; save the sheet as CSV UTF-8"));
    }
    let decoded = keelwork_support::text::decode(bytes, None);
    if let Some(line) = decoded.first_bad_line() {
        return Err((line, "this file has binary data or mixed encodings; save it as UTF-8"));
    }
    // Joined files have a mark at each seam, and DOS tools end a file with Ctrl-Z.
    let text = decoded.text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}
