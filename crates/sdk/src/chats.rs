//! Finding an owner's chats, as a sidebar lists them.

use std::{fmt, sync::Arc};

use keelwork_core::event::{Event, EventBody};
use keelwork_core::log::{Head, List, Position, Read};
use keelwork_core::{Error, Result, Seq, SessionKey, TurnNumber, label};

use crate::Agent;

/// The most words in a search: one for each bit of a [`Found`].
const MAX_WORDS: usize = 16;
const MAX_QUERY_BYTES: usize = 1024;
/// The most sessions that one page looks at.
const MAX_SESSIONS: usize = 2000;
/// A page ends with the session in which it has read this many events.
const MAX_EVENTS: u64 = 50_000;
/// How many sessions are read from the store at a time, if the page is shorter than this.
const BATCH: usize = 100;

type Show = dyn Fn(Event) -> Option<Event> + Send + Sync;

/// Asks for a page of an owner's chats.
#[derive(Clone)]
#[non_exhaustive]
pub struct Search {
    /// Whose chats, in which order, and with which status and labels. Unless it names a parent, sessions that have one,
    /// such as those of tasks and delegated turns, are left out.
    pub list: List,
    /// Only chats that have each of these words, in any case, in their id, their title or the text of their messages.
    pub words: String,
    show: Option<Arc<Show>>,
}

impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search").field("list", &self.list).field("words", &self.words).finish_non_exhaustive()
    }
}

impl Search {
    /// The chats among `list`.
    pub fn new(list: List) -> Self {
        Self { list, words: String::new(), show: None }
    }

    /// Only those with all of these words. A word may be part of a longer one.
    #[must_use]
    pub fn words(self, words: impl Into<String>) -> Self {
        Self { words: words.into(), ..self }
    }

    /// Searches each message as `show` returns it, so that whoever asks cannot find what is hidden from them.
    #[must_use]
    pub fn as_shown(self, show: impl Fn(Event) -> Option<Event> + Send + Sync + 'static) -> Self {
        Self { show: Some(Arc::new(show)), ..self }
    }
}

/// A page of chats. A search does a bounded amount of work for each page, so one may be short, or empty, and not the last.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Chats {
    /// Those that were found. Each converts to a [`SessionSummary`](keelwork_core::sessions::SessionSummary).
    pub items: Vec<Head>,
    /// Those that cannot be read. The next page may name one again.
    pub damaged: Vec<SessionKey>,
    /// The [`List::after`] of the next page, or `None` if this is the last.
    pub next: Option<Position>,
}

/// A bit for each word of a search, which is set if that was found.
type Found = u16;

struct Words(Vec<String>);

impl Words {
    fn new(query: &str) -> Result<Self> {
        if query.len() > MAX_QUERY_BYTES || query.split_whitespace().count() > MAX_WORDS {
            let message =
                format!("a search can have at most {MAX_WORDS} words and {MAX_QUERY_BYTES} bytes; shorten it");
            return Err(Error::new("input.invalid_search", message));
        }
        Ok(Self(query.split_whitespace().map(fold_case).collect()))
    }

    fn found_in(&self, text: &str) -> Found {
        let text = fold_case(text);
        self.0.iter().enumerate().filter(|(_, word)| text.contains(*word)).map(|(place, _)| 1 << place).sum()
    }

    fn are_all(&self, found: Found) -> bool {
        found.count_ones() as usize == self.0.len()
    }
}

/// Upper case makes `ß` equal to `ss`, and has only one sigma.
fn fold_case(text: &str) -> String {
    text.to_uppercase()
}

impl Agent {
    /// A page of one owner's chats: by id or by last activity, and by status, label and words. Only words make it read
    /// journals.
    ///
    /// It leaves out the sessions of tasks and delegated turns. Until a title is set, the shown title is the first 60
    /// characters of the first message.
    ///
    /// A search ignores case. It does not read withdrawn turns, tools' results, or what a server's projection hides. A
    /// page ends after 2,000 sessions or 50,000 events, so it may be short or empty.
    ///
    /// # Errors
    ///
    /// `input.invalid_search` for over 16 words or 1,024 bytes, or the store's.
    pub async fn chats(&self, search: Search) -> Result<Chats> {
        let Search { mut list, words, show } = search;
        let words = Words::new(&words)?;
        let limit = list.limit.max(1);
        let mut chats = Chats::default();
        let mut sessions_seen = 0;
        let mut events_read = 0;
        loop {
            // The first batch is enough unless something in it is left out.
            list.limit = if sessions_seen == 0 { limit } else { limit.max(BATCH) };
            let page = self.list(list.clone()).await?;
            let mut heads = page.items.into_iter().peekable();
            chats.damaged.extend(page.damaged);
            while let Some(head) = heads.next() {
                list.after = Some(Position::from(&head));
                sessions_seen += 1;
                if list.parent.is_some() || head.header.parent.is_none() {
                    match self.has_words(&head, &words, show.as_deref(), &mut events_read).await {
                        Ok(true) => chats.items.push(head),
                        Ok(false) => {}
                        Err(error) if error.code() == "session.not_found" => {}
                        Err(error) if error.code() == "store.corrupt" => chats.damaged.push(head.header.key),
                        Err(error) => return Err(error),
                    }
                }
                let is_full = chats.items.len() == limit || sessions_seen >= MAX_SESSIONS || events_read >= MAX_EVENTS;
                if is_full && (page.has_more || heads.peek().is_some()) {
                    chats.next = list.after;
                    return Ok(chats);
                }
            }
            if !page.has_more {
                return Ok(chats);
            }
        }
    }

    async fn has_words(&self, head: &Head, words: &Words, show: Option<&Show>, events_read: &mut u64) -> Result<bool> {
        if words.0.is_empty() {
            return Ok(true);
        }
        let header = &head.header;
        let label = |name| header.labels.get(name).map_or(0, |value| words.found_in(value));
        let mut found = words.found_in(header.key.id.as_str()) | label(label::TITLE);
        if show.is_none() {
            found |= label(label::PREVIEW);
        }
        if !words.are_all(found) {
            *events_read += head.last_seq.0;
            found |= self.found_in_messages(head, words, show).await?;
        }
        Ok(words.are_all(found))
    }

    /// It reads the events and not the fold, so that a search does not push the active sessions out of the cache.
    async fn found_in_messages(&self, head: &Head, words: &Words, show: Option<&Show>) -> Result<Found> {
        let mut by_message: Vec<(Option<TurnNumber>, Found)> = Vec::new();
        let mut after = Seq(0);
        while after < head.last_seq {
            let events = self.steps().sessions().events(Read::new(head.header.key.clone(), after)).await?;
            after = events.last().and_then(|event| event.seq).unwrap_or(head.last_seq);
            for event in events {
                if let EventBody::TurnsWithdrawn(withdrawn) = &event.body {
                    by_message.retain(|(turn, _)| *turn < Some(withdrawn.from));
                }
                let turn = event.turn;
                let shown = match show {
                    Some(show) => show(event),
                    None => Some(event),
                };
                let parts = match shown.map(|event| event.body) {
                    Some(EventBody::UserMessage(message)) => message.parts,
                    Some(EventBody::AssistantMessage(reply)) => reply.parts,
                    _ => continue,
                };
                by_message.push((turn, words.found_in(&parts.without_notes().text())));
            }
        }
        Ok(by_message.into_iter().fold(0, |all, (_, found)| all | found))
    }
}
