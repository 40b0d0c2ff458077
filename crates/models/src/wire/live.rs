//! Telling the observer of a call's arguments, and of an output that is wrapped in an object, while they are written.

use keelwork_core::model::{DeltaKind, ModelObserver};
use serde::de::IgnoredAny;

use super::draft::{Block, Kind};
use super::{Draft, names, schema};

impl Draft<'_> {
    /// Tells of the arguments of the call at `place` that are new. They wait until the call has the id and the name
    /// that it will keep, which for some servers is only when the reply ends.
    pub(super) fn show_arguments(&mut self, place: usize) {
        let (earlier, [block, ..]) = self.blocks.split_at_mut(place) else { return };
        let is_reused = || earlier.iter().any(|other| other.kind == Kind::Call && other.id == block.id);
        // Some servers open a call with `{}` as a placeholder.
        if block.shown == 0 && (block.id.is_empty() || block.name.is_empty() || block.text == "{}" || is_reused()) {
            return;
        }
        if let Some(new) = block.unshown() {
            self.observer.arguments(&block.id, names::original_tool(&block.name, &self.request.tools), new);
            block.shown = block.text.len();
        }
    }

    /// Tells of what the text at `place` has gained inside its wrapping since it had `before` bytes. A brace at the end
    /// waits, since it may be the wrapping's own.
    pub(super) fn show_unwrapped(&mut self, place: usize, before: usize) {
        let block = &mut self.blocks[place];
        let settled = block.text[before..].trim_end_matches(|c: char| c == '}' || c.is_whitespace());
        let Some(start) = schema::wrapped_value_start(&block.text).filter(|_| !settled.is_empty()) else { return };
        let end = before + settled.len();
        if let Some(new) = block.text.get(block.shown.max(start)..end).filter(|new| !new.is_empty()) {
            self.observer.delta(DeltaKind::Text, new);
            block.shown = end;
        }
    }
}

impl Block {
    /// The text that the observer has not been told of, if there is any.
    pub(super) fn unshown(&self) -> Option<&str> {
        self.text.get(self.shown..).filter(|text| !text.is_empty())
    }

    /// Takes the wrapping off a finished text, and tells `observer` of the rest of it.
    pub(super) fn unwrap_output(&mut self, observer: &mut dyn ModelObserver) {
        let start = schema::wrapped_value_start(&self.text).unwrap_or(0);
        let is_whole = start > 0 && serde_json::from_str::<IgnoredAny>(&self.text).is_ok();
        if let Some(unclosed) = self.text.trim_end().strip_suffix('}').filter(|_| is_whole) {
            self.text.truncate(unclosed.trim_end().len());
        }
        self.shown = self.shown.max(start);
        self.unshown().into_iter().for_each(|rest| observer.delta(DeltaKind::Text, rest));
        self.text.drain(..start);
    }
}
