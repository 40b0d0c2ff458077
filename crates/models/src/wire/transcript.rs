//! A conversation's messages in one dialect, each encoded once.
//!
//! They lie end to end in one buffer that is kept with the history, so that the next request reads memory in order and
//! visits no earlier message.

use std::{ops::Range, ptr};

use keelwork_core::message::{Message, MessageBody, Part};
use serde_json::Value;

use super::{Dialect, Json, Wire, stale};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Speaker {
    User,
    Assistant,
    Tool,
}

/// One message in one dialect: items of a JSON array, with commas between them.
pub(super) struct Fragment<'a> {
    pub speaker: Speaker,
    pub items: &'a [u8],
    /// Items that must wait until all results of the batch are given.
    pub late: &'a [u8],
}

#[derive(Default)]
pub(super) struct Transcript {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// So many of the first messages go without their opaque data, which the provider has refused.
    refused: usize,
}

struct Entry {
    message: Message,
    speaker: Speaker,
    items: Range<usize>,
    late: Range<usize>,
    /// Takes the place of `items` if the user speaks before the model does again.
    interrupted: Option<Range<usize>>,
    has_media: bool,
    /// It has a file that the model does not take.
    has_refused_media: bool,
    has_hosted_calls: bool,
    /// How many of its files had no bytes loaded when it was encoded.
    unloaded: usize,
}

fn unloaded(message: &Message) -> usize {
    message.parts().media().filter(|media| media.content().is_none()).count()
}

/// The blocks of `message` that only this route understands, the last first.
fn own_blocks<'a>(message: &'a Message, dialect: &Dialect) -> impl Iterator<Item = &'a Value> {
    let blocks =
        message.parts().iter().rev().filter_map(|part| if let Part::Opaque(block) = part { Some(block) } else { None });
    blocks.map(|block| dialect.own(Some(block)))
}

impl Transcript {
    /// Makes it hold `messages`, keeping what it has of their start.
    pub(super) fn follow(&mut self, messages: &[Message], wire: &dyn Wire, dialect: &Dialect) {
        let holds = |(entry, message): &(&Entry, &Message)| {
            ptr::eq(entry.message.body(), message.body())
                && (entry.unloaded == 0 || entry.unloaded == unloaded(message))
        };
        let kept = self.entries.iter().zip(messages).take_while(holds).count();
        if let Some(first_dropped) = self.entries.get(kept) {
            self.bytes.truncate(first_dropped.items.start);
            self.entries.truncate(kept);
            self.refused = self.refused.min(kept);
        }
        messages[kept..].iter().for_each(|message| self.push(message, wire, dialect));
    }

    /// Leaves the opaque data out of the messages that it holds, once it has followed them again.
    pub(super) fn forget_opaque(&mut self) {
        *self = Self { refused: self.entries.len(), ..Self::default() };
    }

    fn push(&mut self, message: &Message, wire: &dyn Wire, dialect: &Dialect) {
        let start = self.bytes.len();
        let unloaded = unloaded(message);
        let mut items = Json::after(std::mem::take(&mut self.bytes));
        let mut late = Json::default();
        let bare = (self.entries.len() < self.refused).then(|| stale::without_opaque(message));
        let body = bare.as_ref().unwrap_or(message).body();
        wire.message(dialect, body, &mut items, &mut late);
        self.bytes = items.into_buffer();
        let items = start..self.bytes.len();
        let late = self.add(&late.finish());
        let (speaker, interrupted) = match body {
            MessageBody::User(_) => (Speaker::User, None),
            MessageBody::Assistant(reply) => (Speaker::Assistant, wire.interrupted(dialect, reply)),
            MessageBody::Tool(_) => (Speaker::Tool, None),
        };
        let interrupted = interrupted.map(|items| self.add(&items));
        let has_media = dialect.media(message.parts()).next().is_some();
        let has_refused_media = dialect.media.first_refused(message.parts()).is_some();
        let has_hosted_calls = own_blocks(message, dialect).any(|block| wire.hosted_call(block).is_some());
        self.entries.push(Entry {
            message: message.clone(),
            speaker,
            items,
            late,
            interrupted,
            has_media,
            has_refused_media,
            has_hosted_calls,
            unloaded,
        });
    }

    fn add(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    /// The messages that have something to send. A reply can be empty, or hold only what belongs to another provider.
    pub(super) fn fragments(&self) -> Vec<Fragment<'_>> {
        let mut fragments = Vec::with_capacity(self.entries.len());
        let mut user_is_next = false;
        for Entry { speaker, items, late, interrupted, .. } in self.entries.iter().rev() {
            let items = &self.bytes[interrupted.as_ref().filter(|_| user_is_next).unwrap_or(items).clone()];
            if !items.is_empty() {
                fragments.push(Fragment { speaker: *speaker, items, late: &self.bytes[late.clone()] });
                user_is_next = if *speaker == Speaker::Tool { user_is_next } else { *speaker == Speaker::User };
            }
        }
        fragments.reverse();
        fragments
    }

    pub(super) fn has_media(&self) -> bool {
        self.entries.iter().any(|entry| entry.has_media)
    }

    pub(super) fn has_hosted_calls(&self) -> bool {
        self.entries.iter().any(|entry| entry.has_hosted_calls)
    }

    /// The provider's own blocks that are sent, the last first.
    pub(super) fn own_blocks(&self, dialect: &Dialect) -> impl Iterator<Item = &Value> {
        self.entries.iter().skip(self.refused).rev().flat_map(|entry| own_blocks(&entry.message, dialect))
    }

    /// The latest message with a file that the model does not take.
    pub(super) fn last_with_refused_media(&self) -> Option<&Message> {
        self.entries.iter().rfind(|entry| entry.has_refused_media).map(|entry| &entry.message)
    }

    /// The bytes of the messages, and of what the protocols put around each.
    pub(super) fn size(&self) -> usize {
        self.bytes.len() + 40 * self.entries.len()
    }
}
