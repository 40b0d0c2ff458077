//! An owner's notes as they are stored, and the rules for changing them. Nothing here does I/O.

use std::collections::VecDeque;

use keelwork_core::{Error, Result, SessionId, Timestamp, TurnNumber, Unique};
use keelwork_durable::Document;
use serde::{Deserialize, Serialize};

/// How many calls are remembered, so that one which runs again after a crash changes nothing.
const MAX_CALLS: usize = 64;

/// A short fact about an owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// Its name among the owner's notes. No other note is ever given it.
    pub id: String,
    /// The fact, on one line.
    pub text: String,
    /// The session in which the model wrote it. `None` if the host added it.
    pub session: Option<SessionId>,
    /// When it was written or last edited.
    pub written_at: Timestamp,
}

/// A turn, told from that of any other session, even one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TurnId {
    pub(crate) incarnation: Unique,
    pub(crate) number: TurnNumber,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredNote {
    pub(crate) note: Note,
    /// The turn that wrote it.
    pub(crate) turn: Option<TurnId>,
}

/// All of an owner's notes. They are one document, so that their limit holds whoever writes at once.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Oldest first.
    pub(crate) notes: Vec<StoredNote>,
    /// How many notes there have ever been.
    count: u64,
    /// The latest calls that changed it, oldest first.
    calls: VecDeque<Call>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Call {
    key: String,
    /// The id of the note that it wrote or removed.
    note: String,
}

impl Document for Record {}

impl Record {
    /// Adds a note and gives it. If one has the same text, it gives that one.
    pub(crate) fn add(&mut self, text: &str, source: Option<(SessionId, TurnId)>, limit: usize) -> Result<Note> {
        if let Some(same) = self.notes.iter().find(|stored| stored.note.text == text) {
            return Ok(same.note.clone());
        }
        if self.notes.len() >= limit {
            let message = format!("there are already {limit} notes, which is the limit; forget one first");
            return Err(Error::new("note.too_many", message));
        }
        self.count += 1;
        let (session, turn) = source.unzip();
        let note = Note { id: format!("n{}", self.count), text: text.into(), session, written_at: Timestamp::now() };
        self.notes.push(StoredNote { note: note.clone(), turn });
        Ok(note)
    }

    pub(crate) fn edit(&mut self, id: &str, text: &str) -> Result<Note> {
        let place = self.place_of(id)?;
        let note = &mut self.notes[place].note;
        note.text = text.into();
        note.written_at = Timestamp::now();
        Ok(note.clone())
    }

    pub(crate) fn remove(&mut self, id: &str) -> Result<Note> {
        Ok(self.notes.remove(self.place_of(id)?).note)
    }

    /// Makes `change` unless the call with this `key` has made it, and gives the id of its note.
    pub(crate) fn once(&mut self, key: &str, change: impl FnOnce(&mut Self) -> Result<Note>) -> Result<String> {
        if let Some(call) = self.calls.iter().find(|call| call.key == key) {
            return Ok(call.note.clone());
        }
        let id = change(self)?.id;
        if self.calls.len() >= MAX_CALLS {
            self.calls.pop_front();
        }
        self.calls.push_back(Call { key: key.into(), note: id.clone() });
        Ok(id)
    }

    fn place_of(&self, id: &str) -> Result<usize> {
        let place = self.notes.iter().position(|stored| stored.note.id == id);
        place.ok_or_else(|| Error::new("note.not_found", format!("there is no note `{id:.64}`; check the id")))
    }
}

/// `text` as a note holds it: on one line, with single spaces.
pub(crate) fn one_line(text: &str, max_chars: usize) -> Result<String> {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
    let line = words.join(" ");
    match line.chars().count() {
        0 => Err(Error::new("input.empty", "the note is empty; give it some text")),
        length if length > max_chars => {
            let message = format!("the note has {length} characters and the limit is {max_chars}; make it shorter");
            Err(Error::new("input.too_large", message))
        }
        _ => Ok(line),
    }
}
