//! A conversation that took place elsewhere.

use crate::log::Header;
use crate::message::Parts;
use crate::{Principal, Timestamp};

/// Who wrote an imported message. Nobody else can be imported: neither a tool nor the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// A person. The message may hold text, images and files.
    User,
    /// A model. The message may hold only text.
    Assistant,
}

/// One message of an [`Import`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedMessage {
    /// Who wrote it.
    pub author: Author,
    /// What it says.
    pub parts: Parts,
    /// When. `None` means with the message before it or, before any date, with the first that has one.
    pub at: Option<Timestamp>,
}

/// Asks for a new session that holds an existing history. Each message of a person begins a turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// The new session, with its labels.
    pub header: Header,
    /// Its title.
    pub title: Option<String>,
    /// The messages in order. The first is a person's.
    pub messages: Vec<ImportedMessage>,
    /// Whose the turns are. `None` means the session's owner.
    pub principal: Option<Principal>,
    /// Nothing in the history came from a stranger, a web page or a tool. Otherwise the session holds untrusted content.
    pub is_trusted: bool,
}

impl Import {
    /// The `model` of an imported reply.
    pub const MODEL: &str = "imported";
    /// The most messages in one import.
    pub const MAX_MESSAGES: usize = 20_000;

    /// An empty history for the session `header`, which may be a plain [key](crate::SessionKey).
    pub fn new(header: impl Into<Header>) -> Self {
        Self { header: header.into(), title: None, messages: Vec::new(), principal: None, is_trusted: false }
    }

    /// Adds a message.
    #[must_use]
    pub fn message(mut self, author: Author, parts: impl Into<Parts>, at: impl Into<Option<Timestamp>>) -> Self {
        self.messages.push(ImportedMessage { author, parts: parts.into(), at: at.into() });
        self
    }

    /// Adds a person's message.
    #[must_use]
    pub fn user(self, parts: impl Into<Parts>, at: impl Into<Option<Timestamp>>) -> Self {
        self.message(Author::User, parts, at)
    }

    /// Adds a model's reply.
    #[must_use]
    pub fn assistant(self, text: impl Into<String>, at: impl Into<Option<Timestamp>>) -> Self {
        self.message(Author::Assistant, text.into(), at)
    }

    /// Sets the title.
    #[must_use]
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Vouches for the history. See [`is_trusted`](Self::is_trusted).
    #[must_use]
    pub fn trusted(self) -> Self {
        Self { is_trusted: true, ..self }
    }
}
