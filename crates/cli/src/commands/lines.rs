//! Where `chat` gets its messages: a line editor, or a pipe.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use keelwork::Agent;
use rustyline::config::Behavior;
use rustyline::{DefaultEditor, error::ReadlineError};

use crate::terminal::keyboard::SavedModes;
use crate::{failure::Failure, history, input::MAX_MESSAGE_BYTES};

/// Lines that are not blank, read one at a time on a thread that may block.
pub(super) struct Lines {
    /// `None` while that thread has it.
    source: Option<Source>,
    modes: Option<SavedModes>,
}

enum Source {
    Editor(Box<DefaultEditor>, PathBuf, Agent),
    Pipe(Box<dyn BufRead + Send>),
}

impl Lines {
    /// From the terminal, with a history in `home`. The editor keeps that file at mode 0600, and it holds no
    /// secret that `agent` knows.
    pub(super) fn edited(home: &Path, agent: Agent) -> Result<Self, Failure> {
        let config = history::editor_settings().map(|settings| settings.behavior(Behavior::PreferTerm).build());
        let editor = config.and_then(DefaultEditor::with_config);
        let mut editor = editor.map_err(|cause| Failure::system("use the terminal", &cause))?;
        let history = history::file(home);
        // There is none at first, and a chat is worth having without one.
        let _ = editor.load_history(&history);
        Ok(Self { source: Some(Source::Editor(Box::new(editor), history, agent)), modes: SavedModes::save().ok() })
    }

    /// From stdin, in UTF-8 or in UTF-16 with a byte order mark.
    pub(super) fn piped() -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(io::stdin());
        Self { source: Some(Source::Pipe(Box::new(BufReader::new(decoded)))), modes: None }
    }

    /// The next line, or `None` at the end. There is none after a call that was given up.
    pub(super) async fn next(&mut self) -> Result<Option<String>, Failure> {
        let Some(mut source) = self.source.take() else { return Ok(None) };
        let read = tokio::task::spawn_blocking(move || (source.next(), source)).await;
        let (line, source) = read.map_err(|cause| Failure::system("read stdin", &cause))?;
        self.source = Some(source);
        line
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // An editor that is still reading cannot turn off bracketed paste itself.
        if self.source.is_none() && self.modes.is_some() {
            let _ = io::stderr().write_all(b"\x1b[?2004l\r\n");
        }
    }
}

impl Source {
    fn next(&mut self) -> Result<Option<String>, Failure> {
        loop {
            let line = match self {
                Self::Editor(editor, history, agent) => edit(editor, history, agent)?,
                Self::Pipe(reader) => read(reader)?,
            };
            if line.as_ref().is_none_or(|line| !line.trim().is_empty()) {
                return Ok(line);
            }
        }
    }
}

fn edit(editor: &mut DefaultEditor, history: &Path, agent: &Agent) -> Result<Option<String>, Failure> {
    match editor.readline("> ") {
        Ok(line) => {
            let _ = editor
                .add_history_entry(agent.steps().redact(line.clone()))
                .and_then(|_| editor.append_history(history));
            Ok(Some(line))
        }
        Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
        Err(ReadlineError::Eof) => Ok(None),
        Err(cause) => Err(Failure::system("read the terminal", &cause)),
    }
}

fn read(reader: &mut dyn BufRead) -> Result<Option<String>, Failure> {
    let mut line = String::new();
    let refuse = |cause: &str| Err(Failure::usage("input.unreadable", format!("stdin: {cause}")));
    match reader.take(MAX_MESSAGE_BYTES as u64 + 1).read_line(&mut line) {
        Ok(0) => Ok(None),
        Ok(length) if length > MAX_MESSAGE_BYTES => refuse("a line is over the limit of 8 MiB; make it shorter"),
        Ok(_) if !line.contains('\0') => Ok(Some(line.trim_end_matches(['\n', '\r']).to_owned())),
        Err(cause) if cause.kind() != io::ErrorKind::InvalidData => Err(Failure::system("read stdin", &cause)),
        _ => refuse("a line is not UTF-8 text; save it as UTF-8"),
    }
}
