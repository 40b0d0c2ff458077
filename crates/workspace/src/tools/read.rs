//! The `read` tool: one page of a file, streamed, or a whole image, PDF or recording.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use keelwork_core::message::Part;
use keelwork_core::tool::{ToolContext, ToolOutput};
use keelwork_core::{Error, Result};
use keelwork_support::media;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{MAX_BYTES, Stoppable, note, positive, staleness::ReadDetails, still_wanted};
use crate::files::Files;
use crate::fs::{Fault, io_error};
use crate::redaction::{self, MARGIN, Redact};
use crate::text::{self, Loaded};

const MAX_LINES: usize = 2000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    path: String,
    /// First line
    offset: Option<i64>,
    /// Line count
    limit: Option<i64>,
}

pub(super) fn read(files: &Files, arguments: Arguments, call: &ToolContext) -> Result<ToolOutput> {
    let (path, kind) = files.existing(&arguments.path)?;
    Fault::unless_file(kind, &path)?;
    let fail = |cause| io_error(&path, cause);
    let file = Loaded::from(Stoppable(files.fs.open(&path)?, call.cancellation())).map_err(fail)?;
    if media::detect(&file.start).is_some() {
        return Ok(ToolOutput::new(Part::from(media::read_from(&path.to_string(), file.into_bytes())?)));
    }
    if file.is_binary {
        return Ok(ToolOutput::new(format!("[`{path}` is a binary file and cannot be shown as text.]")));
    }
    let seen = ReadDetails::new(&path, &file.start);
    let (encoding, decoded) = file.into_text();
    let first = positive(arguments.offset).unwrap_or(1);
    let limit = positive(arguments.limit).unwrap_or(MAX_LINES).min(MAX_LINES);
    let mut lines = BufReader::with_capacity(64 << 10, decoded);
    let skipped = skip_lines(&mut lines, first - 1).map_err(fail)?;
    let mut page = page(&mut lines, first, limit, &|text| call.redact(text)).map_err(fail)?;
    still_wanted(call)?;
    match (page.is_empty(), skipped) {
        (false, _) => {}
        (true, 0) => note(&mut page, "The file is empty."),
        (true, total) => {
            let message = format!("`{path}` ends at line {total}; use an offset of at most {total}");
            return Err(Error::new("workspace.past_the_end", message));
        }
    }
    if ![UTF_8, UTF_16LE, UTF_16BE].contains(&encoding) {
        note(
            &mut page,
            format_args!(
                "The file is not UTF-8. It appears to be {}, and was decoded from that encoding.",
                encoding.name()
            ),
        );
    }
    Ok(ToolOutput::new(page).with_details(serde_json::to_value(seen).unwrap_or_default()))
}

/// Passes over up to `count` lines, and says how many there were.
fn skip_lines(lines: &mut impl BufRead, count: usize) -> io::Result<usize> {
    for skipped in 0..count {
        if lines.skip_until(b'\n')? == 0 {
            return Ok(skipped);
        }
    }
    Ok(count)
}

/// Whole lines from the one numbered `first`, then notes on what was left out. Only a line that fills a page alone is
/// cut.
fn page(lines: &mut impl BufRead, first: usize, limit: usize, redact: Redact<'_>) -> io::Result<String> {
    let mut raw = Vec::new();
    let mut shown = 0;
    let mut overflow = None;
    while shown < limit && overflow.is_none() {
        let start = raw.len();
        match lines.take((MAX_BYTES + MARGIN - start) as u64).read_until(b'\n', &mut raw)? {
            0 => break,
            _ if raw.len() > MAX_BYTES => overflow = Some(raw.split_off(start)),
            _ => shown += 1,
        }
    }
    let mut page = redact(text::lenient(&raw));
    if let Some(line) = overflow.take_if(|_| shown == 0) {
        let whole = line.ends_with(b"\n") || lines.skip_until(b'\n')? == 0;
        let start = text::lenient(&line);
        page = if whole { redact(start) } else { redaction::before_cut(start, redact) };
        page.truncate(page.floor_char_boundary(MAX_BYTES));
        note(&mut page, format_args!("Line {first} is cut at 50 KiB. Use grep to see other parts of it."));
        shown = 1;
    }
    if str::from_utf8(&raw).is_err() {
        note(&mut page, "Some bytes are not UTF-8, and are shown as Windows-1252.");
    }
    if overflow.is_some() || !lines.fill_buf()?.is_empty() {
        let next = first + shown;
        note(&mut page, format_args!("Lines {first}-{}. More follow: read again with offset={next}.", next - 1));
    }
    Ok(page)
}
