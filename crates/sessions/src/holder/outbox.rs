//! A turn's events on their way to the store.
//!
//! Live events wait here behind stored ones, so that subscribers see all in the order in which they happened.

use std::{collections::VecDeque, mem};

use keelwork_core::event::{Delta, EventBody, Lagged};
use keelwork_core::{
    Blob,
    log::{Commit, Entry},
    model::DeltaKind,
};

use crate::rules::Staged;
use crate::subscription::{MAX_EVENTS, MAX_TEXT, join, text_size};

pub(super) enum Item {
    Stored(EventBody),
    Live(EventBody),
}

#[derive(Default)]
pub(super) struct Outbox {
    /// The first, if any, is a stored event.
    items: VecDeque<Item>,
    /// The stored form of the events that no commit has taken yet.
    entries: Vec<Entry>,
    blobs: Vec<Blob>,
    appended: u64,
    committed: u64,
    live_events: usize,
    live_text: usize,
}

impl Outbox {
    pub(super) fn is_idle(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn appended(&self) -> u64 {
        self.appended
    }

    pub(super) fn committed(&self) -> u64 {
        self.committed
    }

    pub(super) fn push(&mut self, staged: Staged) {
        self.appended += 1;
        self.items.push_back(Item::Stored(staged.body));
        self.entries.push(staged.entry);
        self.blobs.extend(staged.blobs);
    }

    pub(super) fn hold(&mut self, event: EventBody) {
        if self.live_events >= MAX_EVENTS || self.live_text >= MAX_TEXT {
            self.items.retain(|item| matches!(item, Item::Stored(_)));
            self.items.push_back(Item::Live(EventBody::Lagged(Lagged::default())));
            self.live_events = 1;
            self.live_text = 0;
        }
        self.live_text += text_size(&event);
        if let Some(Item::Live(last)) = self.items.back_mut()
            && join(last, &event)
        {
            return;
        }
        self.live_events += 1;
        self.items.push_back(Item::Live(event));
    }

    pub(super) fn hold_delta(&mut self, kind: DeltaKind, text: &str) {
        // A partial value stays last, where the next one takes its place.
        match self.items.iter_mut().rfind(|item| !matches!(item, Item::Live(EventBody::PartialOutput(_)))) {
            Some(Item::Live(EventBody::Delta(last))) if last.kind == kind && self.live_text < MAX_TEXT => {
                last.text += text;
                self.live_text += text.len();
            }
            _ => self.hold(EventBody::Delta(Delta::new(kind, text))),
        }
    }

    /// The events that are not committed, in order.
    pub(super) fn uncommitted(&self) -> impl Iterator<Item = &EventBody> {
        self.items.iter().filter_map(|item| if let Item::Stored(event) = item { Some(event) } else { None })
    }

    /// Moves the uncommitted events' stored form into `commit`.
    pub(super) fn fill(&mut self, commit: &mut Commit) {
        commit.entries = mem::take(&mut self.entries);
        commit.blobs = mem::take(&mut self.blobs);
    }

    /// Takes back the events of a commit that lost a race, ahead of those appended since.
    pub(super) fn take_back(&mut self, commit: Commit) {
        self.entries.splice(..0, commit.entries);
        self.blobs.splice(..0, commit.blobs);
    }

    /// Takes out the first `count` stored events, which are now committed, and the live events that they held up.
    pub(super) fn release(&mut self, count: usize) -> impl Iterator<Item = Item> {
        let last = self.committed + count as u64;
        std::iter::from_fn(move || {
            match self.items.front()? {
                Item::Stored(_) if self.committed == last => return None,
                Item::Stored(_) => self.committed += 1,
                Item::Live(event) => {
                    self.live_events -= 1;
                    self.live_text -= text_size(event);
                }
            }
            self.items.pop_front()
        })
    }
}
