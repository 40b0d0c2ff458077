//! Short answers from the Windows console. Reading a whole line there cannot be given up, so keys are read one by one.

use std::{io, time::Duration};

use crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode, is_raw_mode_enabled};

use super::write_err;

/// Drops what was typed ahead, which cannot be an answer to a question that is not yet asked.
pub(crate) fn discard_pending() {
    while event::poll(Duration::ZERO).unwrap_or(false) && event::read().is_ok() {}
}

/// The next line, trimmed. `None` at Ctrl-D or Ctrl-Z, or if the console is gone.
pub(crate) async fn line() -> Option<String> {
    let is_hidden = is_raw_mode_enabled().ok()?;
    let echo = |text: &str| {
        if !is_hidden {
            write_err(text);
        }
    };
    let mut line = String::new();
    loop {
        while !tokio::task::spawn_blocking(|| event::poll(Duration::from_millis(100))).await.ok()?.ok()? {}
        let Event::Key(key) = event::read().ok()? else { continue };
        match key.code {
            _ if key.kind == KeyEventKind::Release => {}
            // While typing is hidden, Ctrl-C arrives as a key and not as a signal.
            KeyCode::Char('c' | 'd' | 'z') if key.modifiers == KeyModifiers::CONTROL => return None,
            KeyCode::Char(typed) => {
                line.push(typed);
                echo(&typed.to_string());
            }
            KeyCode::Backspace if !line.is_empty() => {
                line.pop();
                echo("\x08 \x08");
            }
            KeyCode::Enter => {
                echo("\n");
                return Some(line.trim().to_owned());
            }
            _ => {}
        }
    }
}

/// The console's mode, which is put back when this is dropped.
pub(crate) struct SavedModes {
    was_raw: bool,
}

impl SavedModes {
    pub(crate) fn save() -> io::Result<Self> {
        Ok(Self { was_raw: is_raw_mode_enabled()? })
    }

    /// Hides what is typed until this is dropped.
    pub(crate) fn without_echo() -> io::Result<Self> {
        let saved = Self::save()?;
        enable_raw_mode()?;
        Ok(saved)
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        let _ = if self.was_raw { enable_raw_mode() } else { disable_raw_mode() };
    }
}
