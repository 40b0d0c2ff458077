//! The messages of the next request, as a fold of the history and of memory's events.
//!
//! The fold is kept with the session's state and reads only what is new. It depends on no limit, so a session that is
//! reopened under any budget has the same view.

use std::{collections::HashMap, sync::Arc};

use keelwork_core::message::{History, Message, MessageBody};
use keelwork_core::tool::{Skill, ToolDefinition};
use keelwork_core::{event::Custom, state::SessionState};
use keelwork_support::estimate::Size;

use crate::record::{Compacted, Form, Shortened};
use crate::withheld::Withheld;
use crate::{gauge::Gauge, stand_in};

#[derive(Debug, Default)]
pub(crate) struct View {
    /// How many plugin events are folded in, and the last of them.
    events: (usize, Option<Arc<Custom>>),
    /// The same for the history.
    read: (usize, Option<Message>),
    compacted: Compacted,
    shortened: HashMap<usize, Form>,
    /// `None` while the view is the history itself.
    messages: Option<History>,
    size: Size,
    /// The tokens of the longest user's message among those that were read.
    longest_input: u64,
    counted: Option<Counted>,
    /// The system prompt last measured.
    system: (Arc<str>, Size),
    /// The most that one result may take, as of the last request.
    pub(crate) result_tokens: u64,
    pub(crate) has_loaded_a_skill: bool,
    pub(crate) withheld: Option<Arc<Withheld>>,
}

/// The latest request that the view extends and that a provider has counted.
#[derive(Debug)]
struct Counted {
    messages: Size,
    reported: u64,
    model: Arc<str>,
}

/// What is known of the size of the view's messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) size: Size,
    pub(crate) gauge: Gauge,
}

fn input_tokens(message: &Message) -> u64 {
    if matches!(message.body(), MessageBody::User(_)) { Size::of_message(message).tokens } else { 0 }
}

impl View {
    /// Folds in new events, and returns the place of the first message that is still to be [read](Self::read).
    pub(crate) fn follow(&mut self, state: &SessionState) -> usize {
        if !self.is_behind(state) {
            *self = Self::default();
        }
        let events = state.plugin_events();
        let history = state.history();
        let new = &events[self.events.0..];
        if new.is_empty() {
            return self.read.0;
        }
        let of_kind = |kind: &'static str| new.iter().filter(move |event| event.kind() == kind);
        self.has_loaded_a_skill |= of_kind(Skill::LOADED_EVENT).next().is_some();
        if let Some(withheld) = of_kind(Withheld::KIND).rev().find_map(|event| event.data().ok()) {
            self.withheld = Some(Arc::new(withheld));
        }
        let mut stale = false;
        for (message, form) in of_kind(Shortened::KIND).filter_map(|event| event.data::<Shortened>().ok()?.into_form())
        {
            stale |= message < self.read.0;
            self.shortened.insert(message, form);
        }
        let latest = of_kind(Compacted::KIND).rev().filter_map(|event| event.data::<Compacted>().ok());
        if let Some(mut compacted) = latest.into_iter().find(|compacted| compacted.describes(history)) {
            // What a provider refused may be in the summary or the lines.
            if history[..compacted.cut].iter().all(Message::is_omitted) {
                compacted.summary = None;
                compacted.ledger.clear();
            }
            self.shortened.retain(|place, _| *place >= compacted.cut || compacted.kept.contains(place));
            self.compacted = compacted;
            stale = true;
        }
        if stale {
            self.read = (0, None);
            self.messages = None;
            self.size = Size::default();
            self.counted = None;
            self.longest_input = 0;
        }
        self.events = (events.len(), events.last().cloned());
        self.read.0
    }

    /// Brings the view up to `state`.
    pub(crate) fn read(&mut self, state: &SessionState, recall: &str) {
        let mut from = self.follow(state);
        let history = state.history();
        if self.messages.is_none() && (self.compacted.messages > 0 || !self.shortened.is_empty()) {
            self.messages = Some(history[..from].iter().cloned().collect());
        }
        if from == 0 && self.compacted.cut > 0 {
            self.push(&stand_in::header(&self.compacted));
            for place in self.compacted.kept.clone() {
                self.push(&self.shown(history, place, recall));
            }
            from = self.compacted.cut;
        }
        for place in from..history.len() {
            if let MessageBody::Assistant(reply) = history[place].body()
                && let Some(usage) = reply.usage.filter(|_| place >= self.compacted.messages)
                // The provider read the prompt again after each hosted call, and reports the sum.
                && reply.hosted_calls.is_empty()
            {
                self.counted = Some(Counted { messages: self.size, reported: usage.input, model: reply.model.clone() });
            }
            self.push(&self.shown(history, place, recall));
        }
        self.read = (history.len(), history.last().cloned());
    }

    /// The tokens of the longest user's message in the view of `state`.
    pub(crate) fn longest_input(&mut self, state: &SessionState) -> u64 {
        let from = self.follow(state);
        let history = state.history();
        let kept = self.compacted.kept.iter().copied().filter(|_| from == 0);
        let unread = kept.chain(from.max(self.compacted.cut)..history.len());
        unread.map(|place| input_tokens(&history[place])).fold(self.longest_input, u64::max)
    }

    /// The message at `place`, or what stands in for it.
    pub(crate) fn shown(&self, history: &[Message], place: usize, recall: &str) -> Message {
        let message = &history[place];
        if self.messages.is_none() || message.is_omitted() {
            return message.clone();
        }
        let form = self.shortened.get(&place);
        let pointer = (place < self.compacted.pointers).then(|| Self::pointer(message, place, recall)).flatten();
        pointer.or_else(|| Some(stand_in::shortened(message, place, form?, recall))).unwrap_or_else(|| message.clone())
    }

    /// The pointer for a result that may become one, and is the smaller for it.
    pub(crate) fn pointer(message: &Message, place: usize, recall: &str) -> Option<Message> {
        stand_in::result_of(message).filter(|_| !stand_in::is_pinned(message) && !message.is_omitted())?;
        let pointer = stand_in::pointer(message, place, recall);
        // Bytes and media, not the estimate: the choice must stay the same when the estimator improves.
        let is_large = message.parts().media().next().is_some() || message.parts().text().len() > 160;
        is_large.then_some(pointer)
    }

    pub(crate) fn compacted(&self) -> &Compacted {
        &self.compacted
    }

    pub(crate) fn is_shortened(&self, place: usize) -> bool {
        self.shortened.contains_key(&place)
    }

    /// The messages, if they differ from the history.
    pub(crate) fn messages(&self) -> Option<&History> {
        self.messages.as_ref()
    }

    /// The size of a request's system prompt and tools.
    pub(crate) fn measure(&mut self, system: &Arc<str>, tools: &[ToolDefinition]) -> Size {
        if self.system.0 != *system {
            self.system = (system.clone(), Size::of_text(system));
        }
        self.system.1 + Size::of_tools(tools)
    }

    /// The size of the messages, corrected by the last report if that was `model`'s.
    pub(crate) fn reading(&mut self, state: &SessionState, model: Option<&str>) -> Reading {
        // The loop records a new prompt after the fit, so this is still the one that was counted.
        let fixed = self.measure(&state.configured().system, &state.configured().tools);
        let counted = self.counted.as_ref().filter(|counted| model.is_none_or(|model| *counted.model == *model));
        let corrected = counted.and_then(|counted| {
            let gauge = Gauge::new(fixed.tokens + counted.messages.tokens, counted.reported)?;
            let most = counted.reported + (self.size.most - counted.messages.most);
            Some(Reading { size: Size { most: most.min(self.size.most), ..self.size }, gauge })
        });
        corrected.unwrap_or(Reading { size: self.size, gauge: self.compacted.gauge })
    }

    fn push(&mut self, message: &Message) {
        self.size = self.size + Size::of_message(message);
        self.longest_input = self.longest_input.max(input_tokens(message));
        if let Some(messages) = &mut self.messages {
            messages.push(message.clone());
        }
    }

    /// Whether `state` goes on from what was read. It does not if a write that was folded in then failed.
    fn is_behind(&self, state: &SessionState) -> bool {
        let same_event = |last| state.plugin_events().get(self.events.0 - 1).is_some_and(|it| Arc::ptr_eq(it, last));
        let same_message = |last: &Message| {
            state.history().get(self.read.0 - 1).is_some_and(|it| std::ptr::eq(it.body(), last.body()))
        };
        self.events.1.as_ref().is_none_or(same_event) && self.read.1.as_ref().is_none_or(same_message)
    }
}
