//! Server-sent events, as servers really send them.
//!
//! Beyond the standard: the last event needs no blank line after it, nor does a whole JSON value before the next, and
//! lines that are no part of any event are kept, since they are a plain JSON reply or an error.

use memchr::memchr2;
use serde::de::IgnoredAny;

use super::Fault;

/// The longest line, and the largest event.
pub(super) const MAX_EVENT: usize = 16 << 20;

/// What a stream holds.
pub(super) enum Event<'a> {
    Data(&'a [u8]),
    /// The data of an event named `error`.
    Error(&'a [u8]),
    /// All that stood outside events. It comes last.
    Stray(&'a [u8]),
}

#[derive(Default)]
pub(super) struct Parser {
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    data: Vec<u8>,
    data_lines: usize,
    is_error: bool,
    stray: Vec<u8>,
    after_cr: bool,
    started: bool,
}

impl Parser {
    pub(super) fn feed(
        &mut self,
        mut input: &[u8],
        emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !input.is_empty() && std::mem::take(&mut self.after_cr) {
            input = input.strip_prefix(b"\n").unwrap_or(input);
        }
        while let Some(end) = memchr2(b'\n', b'\r', input) {
            let (line, rest) = input.split_at(end);
            self.after_cr = rest == b"\r";
            input = rest.strip_prefix(b"\r\n").unwrap_or(&rest[1..]);
            if self.line.len() + line.len() > MAX_EVENT {
                return Err(Fault::too_large("a line of the reply", MAX_EVENT));
            }
            if self.line.is_empty() {
                self.take_line(line, input.starts_with(b"\n") || input.starts_with(b"\r"), emit)?;
            } else {
                let mut whole = std::mem::take(&mut self.line);
                whole.extend_from_slice(line);
                self.take_line(&whole, false, emit)?;
                whole.clear();
                self.line = whole;
            }
        }
        append(&mut self.line, input, "a line of the reply")
    }

    pub(super) fn finish(mut self, emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        let line = std::mem::take(&mut self.line);
        self.take_line(&line, false, emit)?;
        self.dispatch(emit)?;
        match self.stray.trim_ascii() {
            [] => Ok(()),
            stray => emit(Event::Stray(stray)),
        }
    }

    /// `ends_event` says that a blank line is known to follow, so that the data can be passed on without a copy.
    fn take_line(
        &mut self,
        mut line: &[u8],
        ends_event: bool,
        emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.started, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if let Some(data) = line.strip_prefix(b"data:") {
            self.dispatch_if_whole(emit)?;
            if ends_event && self.data_lines == 0 && !self.is_error {
                return emit(Event::Data(data.trim_ascii()));
            }
            self.data_lines += 1;
            self.data.push(b'\n');
            append(&mut self.data, data, "an event of the reply")
        } else if line.is_empty() {
            self.dispatch(emit)
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.dispatch_if_whole(emit)?;
            self.is_error = name.trim_ascii() == b"error";
            Ok(())
        } else if let Some(error) = line.strip_prefix(b"error:") {
            emit(Event::Error(error.trim_ascii()))
        } else if line.starts_with(b":") || line.starts_with(b"id:") || line.starts_with(b"retry:") {
            Ok(())
        } else {
            self.stray.push(b'\n');
            append(&mut self.stray, line, "the reply")
        }
    }

    /// Only a first line is tried, so that an event of many lines is not parsed again for each.
    fn dispatch_if_whole(&mut self, emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        if self.data_lines == 1 && serde_json::from_slice::<IgnoredAny>(&self.data).is_ok() {
            self.dispatch(emit)?;
        }
        Ok(())
    }

    fn dispatch(&mut self, emit: &mut impl FnMut(Event<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        let is_error = std::mem::take(&mut self.is_error);
        if std::mem::take(&mut self.data_lines) > 0 {
            let data = self.data.trim_ascii();
            emit(if is_error { Event::Error(data) } else { Event::Data(data) })?;
            self.data.clear();
        }
        Ok(())
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], what: &str) -> Result<(), Fault> {
    if buffer.len() + bytes.len() > MAX_EVENT {
        return Err(Fault::too_large(what, MAX_EVENT));
    }
    buffer.extend_from_slice(bytes);
    Ok(())
}
