//! Keeps text from acting on a terminal. Prose loses its control sequences; JSON keeps its meaning, with escapes.

use std::fmt::Write;

use unicode_width::UnicodeWidthChar;

/// Drops control sequences from a text that comes in pieces. No control character passes in any state, so the state
/// only decides how much of a sequence's printable remainder goes with it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Shield {
    #[default]
    Text,
    /// After ESC.
    Escape,
    /// In a CSI sequence, such as a colour.
    Parameters,
    /// In a string for the terminal, such as a title or the clipboard's content.
    Payload,
}

impl Shield {
    pub(crate) fn pass(&mut self, piece: &str) -> String {
        piece.chars().filter(|character| self.admits(*character)).collect()
    }

    fn admits(&mut self, character: char) -> bool {
        let (next, admitted) = match (*self, character) {
            // A sequence that never ends takes no more than its line with it.
            (_, '\n') => (Self::Text, true),
            (_, '\x1b') => (Self::Escape, false),
            (Self::Escape, '[') | (_, '\u{9b}') => (Self::Parameters, false),
            (Self::Escape, ']' | 'P' | 'X' | '^' | '_') | (_, '\u{90}' | '\u{98}' | '\u{9d}'..='\u{9f}') => {
                (Self::Payload, false)
            }
            (Self::Escape, ' '..='/') | (Self::Parameters, ' '..='?') => (*self, false),
            (Self::Escape | Self::Parameters, '0'..='~') | (Self::Payload, '\x07' | '\u{9c}') => (Self::Text, false),
            (Self::Payload, _) => (Self::Payload, false),
            _ => (Self::Text, character == '\t' || !(character.is_control() || reorders(character))),
        };
        *self = next;
        admitted
    }
}

/// Bidirectional embeddings, overrides and isolates, which make text read in another order than it has.
fn reorders(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Characters that take no room, and so could hide part of a value from whoever approves it.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}' | '\u{2029}' | '\u{2060}'..='\u{2064}' | '\u{feff}'
            | '\u{e0000}'..='\u{e0fff}'
    )
}

/// A whole text without its control sequences. Line feeds and tabs stay.
pub(crate) fn text(text: &str) -> String {
    Shield::default().pass(text)
}

/// The start of `text` on one line of at most `columns`.
pub(crate) fn line(text: &str, columns: usize) -> String {
    let mut shield = Shield::default();
    let mut line = String::new();
    let mut used = 0;
    for character in text.trim_end().chars().filter(|character| shield.admits(*character)) {
        let character = if character.is_whitespace() { ' ' } else { character };
        if character == ' ' && line.ends_with(' ') {
            continue;
        }
        used += character.width().unwrap_or(0).max(1);
        if used >= columns {
            return line + "…";
        }
        line.push(character);
    }
    line
}

/// The same JSON, with what a terminal would act on or hide written as `\u` escapes.
pub(crate) fn json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    // Valid JSON has a bare CR, LF or tab only as white space, and the others only inside strings.
    for character in json.chars().filter(|character| *character != '\r') {
        if (character.is_control() && character > '\x1f') || reorders(character) || is_invisible(character) {
            character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(safe, "\\u{unit:04x}"));
        } else {
            safe.push(character);
        }
    }
    safe
}
