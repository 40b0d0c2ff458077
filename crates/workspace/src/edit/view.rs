//! A simplified copy of a text, in which a match can be traced back to the original's bytes.

use std::ops::Range;

use memchr::memmem::Finder;

/// White space within a line.
pub(super) fn is_blank(c: char) -> bool {
    c != '\n' && c.is_whitespace()
}

#[derive(Default)]
pub(super) struct View {
    text: String,
    /// The characters of the view that stand for more bytes than they have, and the gaps, in order.
    offsets: Vec<Offset>,
}

/// From the view's offset `at` on, the original is `by` bytes further along.
struct Offset {
    at: usize,
    by: usize,
    /// The bytes were dropped between two characters, so a match that ends at `at` does not take them in.
    gap: bool,
}

impl View {
    /// `original` with each CRLF as LF.
    pub(super) fn exact(original: &str) -> Self {
        let mut view = Self::default();
        for line in original.split_inclusive('\n') {
            let body = line.strip_suffix("\r\n");
            view.text.push_str(body.unwrap_or(line));
            if body.is_some() {
                view.push('\n', 2);
            }
        }
        view
    }

    /// `original` with no white space at the ends of lines, one space for any other run of it, and one kind of quote.
    pub(super) fn loose(original: &str) -> Self {
        let mut view = Self::default();
        for line in original.split_inclusive('\n') {
            let body = line.strip_suffix('\n').map_or(line, |body| body.strip_suffix('\r').unwrap_or(body));
            let indented = body.trim_start();
            let mut blanks = 0;
            view.skip(body.len() - indented.len(), true);
            for c in indented.chars() {
                if is_blank(c) {
                    blanks += c.len_utf8();
                    continue;
                }
                if blanks > 0 {
                    view.push(' ', std::mem::take(&mut blanks));
                }
                view.push(if matches!(c, '\'' | '\u{2018}'..='\u{201f}') { '"' } else { c }, c.len_utf8());
            }
            view.skip(blanks, true);
            if body.len() < line.len() {
                view.push('\n', line.len() - body.len());
            }
        }
        view
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The original's range for each place where `needle` is, overlapping ones included.
    pub(super) fn find<'a>(&'a self, needle: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let finder = Finder::new(needle);
        let mut from = 0;
        std::iter::from_fn(move || {
            let start = from + finder.find(self.text.as_bytes().get(from..)?)?;
            let end = start + needle.len();
            from = start + 1;
            let offset = |count: usize| count.checked_sub(1).map_or(0, |last| self.offsets[last].by);
            let before_start = self.offsets.partition_point(|offset| offset.at <= start);
            let before_end = self.offsets.partition_point(|offset| offset.at < end || offset.at == end && !offset.gap);
            Some(start + offset(before_start)..end + offset(before_end))
        })
    }

    fn push(&mut self, c: char, original_bytes: usize) {
        self.text.push(c);
        self.skip(original_bytes - c.len_utf8(), false);
    }

    fn skip(&mut self, bytes: usize, gap: bool) {
        if bytes > 0 {
            let by = self.offsets.last().map_or(0, |last| last.by) + bytes;
            self.offsets.push(Offset { at: self.text.len(), by, gap });
        }
    }
}
