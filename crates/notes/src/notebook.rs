//! Reading and changing an owner's notes in a store.

use std::sync::Arc;

use keelwork_core::{Result, SessionKey, log::SessionLog};
use keelwork_durable::Documents;

use crate::record::{Record, one_line};
use crate::{Note, NotesOptions};

const DOCUMENT: &str = "keelwork:notes";

/// The notes of every owner in a store. An agent with the plugin gives one with `agent.port::<Notebook>()`.
///
/// A change reaches each of the owner's sessions when a turn next begins or resumes there.
///
/// # Errors
///
/// The store's, and `input.invalid_id` for an owner's name that is not valid. Text is refused with `input.empty` or
/// `input.too_large`, and an id with `note.not_found`.
#[derive(Clone, Debug)]
pub struct Notebook {
    documents: Documents<Record>,
    pub(crate) options: NotesOptions,
}

keelwork_core::port!(Notebook, "notebook");

impl Notebook {
    /// The notes in `log`.
    pub fn new(log: Arc<dyn SessionLog>, options: NotesOptions) -> Self {
        Self { documents: Documents::new(log), options }
    }

    /// The owner's notes, oldest first.
    pub async fn list(&self, owner: impl AsRef<str>) -> Result<Vec<Note>> {
        Ok(self.read(owner.as_ref()).await?.notes.into_iter().map(|stored| stored.note).collect())
    }

    /// Adds a note of the host's, unless one has the same text. Past `notes.max_notes` it is `note.too_many`.
    pub async fn add(&self, owner: impl AsRef<str>, text: &str) -> Result<Note> {
        let text = one_line(text, self.options.max_chars)?;
        self.change(owner.as_ref(), |record| record.add(&text, None, self.options.max_notes)).await
    }

    /// Replaces a note's text. It keeps its id and its session.
    pub async fn edit(&self, owner: impl AsRef<str>, id: &str, text: &str) -> Result<Note> {
        let text = one_line(text, self.options.max_chars)?;
        self.change(owner.as_ref(), |record| record.edit(id, &text)).await
    }

    /// Erases a note, and gives it. The journals of the sessions that wrote or read it still hold its text.
    pub async fn erase(&self, owner: impl AsRef<str>, id: &str) -> Result<Note> {
        self.change(owner.as_ref(), |record| record.remove(id)).await
    }

    /// Erases all the owner's notes, as [`erase`](Self::erase) does, and gives them.
    pub async fn erase_all(&self, owner: impl AsRef<str>) -> Result<Vec<Note>> {
        let key = SessionKey::new(owner, DOCUMENT)?;
        let erased = self.documents.change(&key, |draft| {
            let notes = draft.value.iter_mut().flat_map(|record| record.notes.drain(..));
            Ok(notes.map(|stored| stored.note).collect())
        });
        erased.await
    }

    pub(crate) async fn read(&self, owner: &str) -> Result<Record> {
        let stored = self.documents.get(&SessionKey::new(owner, DOCUMENT)?).await?;
        Ok(stored.map(|stored| stored.value).unwrap_or_default())
    }

    pub(crate) async fn change<T>(&self, owner: &str, rule: impl Fn(&mut Record) -> Result<T>) -> Result<T> {
        let key = SessionKey::new(owner, DOCUMENT)?;
        self.documents.change(&key, |draft| rule(draft.value.get_or_insert_default())).await
    }
}
