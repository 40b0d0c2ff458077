//! Taking turns out of the conversation for a redo, while keeping what the model must still know.

use std::sync::Arc;

use super::SessionState;
use crate::TurnNumber;
use crate::message::Message;

/// A note that stays true when the turn that it was given in is withdrawn, such as the result of an earlier call.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Aside {
    /// How long the history was when it came.
    place: usize,
    /// The turn that it is withdrawn with, if there is one.
    about: Option<TurnNumber>,
    note: Message,
}

impl SessionState {
    /// Adds `note` to the history. A redo gives it again, unless that withdraws the turn that it is `about`.
    pub(super) fn add_aside(&mut self, note: Message, about: Option<TurnNumber>) {
        let about = about.filter(|number| self.turn(*number).is_some_and(|turn| !turn.is_withdrawn));
        self.asides.push(Aside { place: self.history.len(), about, note: note.clone() });
        self.add(note);
    }

    /// Withdraws the turns from `from` up to the last, which has only just begun. Keys, call ids, unknown calls, charges
    /// and the mark of untrusted content all stay.
    pub(super) fn withdraw(&mut self, from: TurnNumber) {
        let Some(first) = self.index_of(from).filter(|_| self.calls.is_empty()) else { return };
        let is_kept = |turn: Option<TurnNumber>| turn < Some(from);
        let cut = self.turns[first].first_message;
        self.history = self.history.iter().take(cut).cloned().collect();
        self.memo = Arc::default();
        self.inbox.retain(|entry| is_kept(entry.result_of));

        let later = self.asides.split_off(self.asides.partition_point(|aside| aside.place < cut));
        for aside in later.into_iter().filter(|aside| is_kept(aside.about)) {
            self.add_aside(aside.note, aside.about);
        }
        if let Some(note) = self.remembered.take_note("redo", "Some turns of this conversation were withdrawn") {
            self.add_aside(note, None);
        }

        let redo = self.latest_run;
        for turn in &mut self.turns[first..] {
            turn.is_withdrawn = turn.number != redo;
            turn.first_message = self.history.len();
        }
        let is_withdrawn = |turn: TurnNumber| self.turn(turn).is_some_and(|turn| turn.is_withdrawn);
        let standing = self.all_plugin_events.iter().filter(|(turn, _)| !turn.is_some_and(is_withdrawn));
        self.plugin_events = standing.map(|(_, event)| event.clone()).collect();
    }
}
