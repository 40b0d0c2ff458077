//! Stdout and stderr. Everything that is printed passes through here, and so through the [`shield`].

#[cfg_attr(windows, path = "keyboard_windows.rs")]
pub(crate) mod keyboard;
pub(crate) mod shield;

use std::io::{self, IsTerminal, Write};

use keelwork::Error;
use serde::Serialize;
use shield::Shield;
use unicode_width::UnicodeWidthStr;

use crate::failure::Status;

/// How a line stands out, where there is colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Quiet,
    Strong,
    Good,
    Warning,
    Bad,
}

pub(crate) struct Console {
    json: bool,
    out: Screen,
    err: Screen,
    /// Cleans the text that is streamed to stdout.
    shield: Shield,
    /// That text has not ended its line.
    mid_line: bool,
    /// The columns that the passing line on stderr takes, if one is shown.
    passing: usize,
    /// Why stdout takes no more.
    closed: Option<io::Error>,
}

#[derive(Clone, Copy)]
struct Screen {
    is_terminal: bool,
    has_colour: bool,
}

impl Screen {
    fn of(stream: &impl IsTerminal) -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { is_terminal: stream.is_terminal(), has_colour: stream.is_terminal() && !plain }
    }

    fn paint(self, spans: &[(Tone, &str)]) -> String {
        let painted = spans.iter().map(|(tone, text)| {
            let code = match tone {
                Tone::Quiet if self.has_colour => "2",
                Tone::Strong if self.has_colour => "1",
                Tone::Good if self.has_colour => "32",
                Tone::Warning if self.has_colour => "33",
                Tone::Bad if self.has_colour => "31",
                _ => return shield::text(text),
            };
            format!("\x1b[{code}m{}\x1b[0m", shield::text(text))
        });
        painted.chain(["\n".into()]).collect()
    }
}

impl Console {
    pub(crate) fn new(json: bool) -> Self {
        let out = Screen::of(&io::stdout());
        let err = Screen::of(&io::stderr());
        Self { json, out, err, shield: Shield::default(), mid_line: false, passing: 0, closed: None }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    /// Whether a person sees stdout as it is written.
    pub(crate) fn is_watched(&self) -> bool {
        self.out.is_terminal
    }

    /// Whether there is a person to ask.
    pub(crate) fn can_ask(&self) -> bool {
        !self.json && self.err.is_terminal && io::stdin().is_terminal()
    }

    /// Writes `value` to stdout as one line of JSON.
    pub(crate) fn json(&mut self, value: &impl Serialize) {
        match serde_json::to_string(value) {
            Ok(json) => self.json_text(&json),
            Err(cause) => self.closed = Some(cause.into()),
        }
    }

    /// Writes the object `fields` to stdout as a line whose `type` is `kind`. Each line of `--json` has a type, so that
    /// a command can gain other kinds of line.
    pub(crate) fn record(&mut self, kind: &str, fields: &impl Serialize) {
        match serde_json::to_value(fields) {
            Ok(mut line) => {
                line["type"] = kind.into();
                self.json(&line);
            }
            Err(cause) => self.closed = Some(cause.into()),
        }
    }

    /// Writes text that is JSON already to stdout.
    pub(crate) fn json_text(&mut self, json: &str) {
        self.write_out(&(shield::json(json) + "\n"));
    }

    /// Writes a line to stdout.
    pub(crate) fn print(&mut self, tone: Tone, text: &str) {
        self.print_spans(&[(tone, text)]);
    }

    pub(crate) fn print_spans(&mut self, spans: &[(Tone, &str)]) {
        self.write_out(&self.out.paint(spans));
    }

    /// Writes more of a text to stdout.
    pub(crate) fn stream(&mut self, piece: &str) {
        let piece = self.shield.pass(piece);
        if !piece.is_empty() {
            self.write_out(&piece);
            self.mid_line = !piece.ends_with('\n');
        }
    }

    /// Ends the streamed text, and its line.
    pub(crate) fn end_stream(&mut self) {
        self.shield = Shield::default();
        if std::mem::take(&mut self.mid_line) {
            self.write_out("\n");
        }
    }

    /// Writes a line to stderr.
    pub(crate) fn note(&mut self, tone: Tone, text: &str) {
        self.note_spans(&[(tone, text)]);
    }

    pub(crate) fn note_spans(&mut self, spans: &[(Tone, &str)]) {
        if self.out.is_terminal {
            self.end_stream();
        }
        self.clear_passing();
        write_err(&self.err.paint(spans));
    }

    pub(crate) fn error(&mut self, error: &Error) {
        let (first, rest) = error.message().split_at(error.message().find('\n').unwrap_or(error.message().len()));
        let code = if rest.is_empty() { format!(" [{}]", error.code()) } else { String::new() };
        self.note_spans(&[(Tone::Bad, "error: "), (Tone::Plain, first), (Tone::Quiet, &code), (Tone::Plain, rest)]);
    }

    /// Writes a question to stderr, and leaves the cursor after it.
    pub(crate) fn prompt(&mut self, question: &str) {
        self.clear_passing();
        write_err(self.err.paint(&[(Tone::Strong, question)]).trim_end_matches('\n'));
    }

    /// Shows what is going on, on a terminal only, until the next thing is printed.
    pub(crate) fn show_passing(&mut self, text: &str) {
        if !self.err.is_terminal || self.mid_line {
            return;
        }
        // A line that wrapped could not be erased, and Ctrl-C is echoed after it.
        let line = shield::line(text, columns().saturating_sub(4));
        self.clear_passing();
        self.passing = line.width();
        write_err(self.err.paint(&[(Tone::Quiet, &line)]).trim_end_matches('\n'));
    }

    pub(crate) fn clear_passing(&mut self) {
        let width = std::mem::take(&mut self.passing);
        if width > 0 {
            write_err(&format!("\r{:1$}\r", "", width + 2));
        }
    }

    /// The exit status, given that output may have been lost. A reader that left, as `head` does, lost nothing.
    pub(crate) fn finish(mut self, status: Status) -> Status {
        self.clear_passing();
        match self.closed.take().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
            Some(cause) => {
                self.error(&Error::new("cli.system", format!("cannot write to stdout: {cause}")));
                if status == Status::Completed { Status::Failed } else { status }
            }
            None => status,
        }
    }

    fn write_out(&mut self, text: &str) {
        self.clear_passing();
        if self.closed.is_none() {
            let mut stdout = io::stdout().lock();
            self.closed = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).err();
        }
    }
}

fn write_err(text: &str) {
    // There is nowhere left to report this.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// The width of the terminal on stderr.
pub(crate) fn columns() -> usize {
    terminal_size::terminal_size_of(io::stderr()).map_or(100, |(width, _)| width.0.into())
}

/// `rows` with their cells padded into columns.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let pad = |(cell, width): (&String, usize)| format!("{cell}{:1$}", "", width + 2 - cell.width());
    rows.iter().map(|row| row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()).collect()
}
