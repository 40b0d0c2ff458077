//! Keeping a bounded part of a command's output, for its result and for live progress.

use std::{collections::VecDeque, time::Duration};

use memchr::{memchr2, memrchr2};
use tokio::time::Instant;

use crate::redaction::{self, MARGIN, Redact};

const HEAD_BYTES: usize = 16 << 10;
/// Errors and summaries come last, so the tail gets more.
const TAIL_BYTES: usize = 32 << 10;

/// The start and the end of a stream.
#[derive(Default)]
pub(crate) struct HeadAndTail {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub(crate) total: u64,
}

impl HeadAndTail {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES + MARGIN - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(&rest[rest.len().saturating_sub(TAIL_BYTES + MARGIN)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES + MARGIN));
    }

    /// The redacted text, and whether its middle was cut out.
    pub(crate) fn into_text(mut self, redact: Redact<'_>) -> (String, bool) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let tail = self.tail.make_contiguous();
        let (head, tail) = if (self.head.len() + tail.len()) as u64 == self.total {
            let whole = redact(text(&[&self.head[..], tail].concat()));
            if whole.len() <= HEAD_BYTES + TAIL_BYTES {
                return (whole, false);
            }
            (whole.clone(), whole)
        } else {
            (redaction::before_cut(text(&self.head), redact), redaction::after_cut(text(tail), redact))
        };
        let head = &head[..head.floor_char_boundary(HEAD_BYTES)];
        let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES))..];
        (format!("{head}\n[The middle is cut: there were {} bytes in all.]\n{tail}", self.total), true)
    }
}

/// How much progress is shown in each [`PERIOD`], and the longest line.
const ALLOWANCE: usize = 64 << 10;
/// What an event costs besides its text, so that tiny ones are limited too.
const EVENT_COST: usize = 128;
const PERIOD: Duration = Duration::from_millis(500);

/// Turns a stream into progress: whole lines, so that no secret or character is split, and at a bounded rate.
pub(crate) struct Lines {
    /// The line so far. `None` if its start was dropped.
    partial: Option<Vec<u8>>,
    dropped: bool,
    spent: usize,
    since: Instant,
}

impl Lines {
    pub(crate) fn new() -> Self {
        Self { partial: Some(Vec::new()), dropped: false, spent: 0, since: Instant::now() }
    }

    /// What to show now that `bytes` have come.
    pub(crate) fn push(&mut self, mut bytes: &[u8]) -> Option<String> {
        if self.since.elapsed() >= PERIOD {
            self.spent = 0;
            self.since = Instant::now();
        }
        if self.partial.is_none() {
            bytes = &bytes[memchr2(b'\n', b'\r', bytes)? + 1..];
        }
        let mut lines = self.partial.take().unwrap_or_default();
        let (whole, rest) = bytes.split_at(memrchr2(b'\n', b'\r', bytes).map_or(0, |last| last + 1));
        if whole.is_empty() {
            lines.extend_from_slice(rest);
            self.hold(lines);
            return None;
        }
        lines.extend_from_slice(whole);
        let room = ALLOWANCE.saturating_sub(self.spent).min(lines.len());
        let fitting = memrchr2(b'\n', b'\r', &lines[..room]).map_or(0, |last| last + 1);
        let shown = self.show(&lines[..fitting]);
        self.dropped |= fitting < lines.len();
        self.hold(rest.to_vec());
        shown
    }

    /// The last line, which has no ending.
    pub(crate) fn finish(mut self) -> Option<String> {
        let last = self.partial.take()?;
        self.show(&last)
    }

    fn hold(&mut self, partial: Vec<u8>) {
        self.partial = Some(partial).filter(|partial| partial.len() <= ALLOWANCE);
        self.dropped |= self.partial.is_none();
    }

    fn show(&mut self, lines: &[u8]) -> Option<String> {
        if lines.is_empty() {
            return None;
        }
        self.spent += lines.len() + EVENT_COST;
        let gap = if std::mem::take(&mut self.dropped) { "[…]\n" } else { "" };
        Some(format!("{gap}{}", String::from_utf8_lossy(lines)))
    }
}
