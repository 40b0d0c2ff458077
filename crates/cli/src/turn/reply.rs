//! Replies on their way to stdout, where nothing that was printed can be taken back.

use keelwork::message::AssistantMessage;

use crate::terminal::Console;

/// Prints a turn's replies, each once.
///
/// A person at a terminal sees a reply as it is written, and is told if it starts again. A pipe or a file would keep the
/// false start, so it gets a reply only once that is stored and has not been sent back to the model.
#[derive(Default)]
pub(super) struct Replies {
    /// What a terminal has of the reply that is being written.
    printed: String,
    /// Pieces of that reply were lost, so the rest waits for the stored message.
    has_gap: bool,
    /// A stored reply that is kept from a pipe until the turn has judged it.
    held: Option<String>,
    /// The last reply that was printed in whole.
    last: Option<String>,
}

impl Replies {
    /// More of a reply has been written.
    pub(super) fn push_delta(&mut self, piece: &str, console: &mut Console) {
        if !console.is_watched() {
            console.show_passing("writing…");
        } else if !self.has_gap {
            console.stream(piece);
            self.printed += piece;
        }
    }

    pub(super) fn note_lost_deltas(&mut self) {
        self.has_gap = true;
    }

    /// The reply will be written again from its start.
    pub(super) fn restart(&mut self) {
        self.printed.clear();
    }

    /// A reply was stored.
    pub(super) fn complete(&mut self, reply: &AssistantMessage, console: &mut Console) {
        let text = reply.parts.text().into_owned();
        if console.is_watched() || reply.paused || reply.parts.calls().next().is_some() {
            self.print(text, console);
        } else {
            self.held = Some(text);
        }
        self.has_gap = false;
    }

    /// The turn goes on, and the last reply stands.
    pub(super) fn release(&mut self, console: &mut Console) {
        if let Some(text) = self.held.take() {
            self.print(text, console);
        }
    }

    /// The last reply is no answer. Returns its text, unless that was printed.
    pub(super) fn withdraw(&mut self) -> Option<String> {
        self.held.take()
    }

    /// Prints the turn's final `reply`, unless that has been done.
    pub(super) fn conclude(&mut self, reply: &str, console: &mut Console) {
        if self.held.take().is_some() || self.last.as_deref() != Some(reply) {
            self.print(reply.to_owned(), console);
        }
    }

    /// Prints what is missing of `whole`. If that turns out to differ from what was printed, it starts on a new line.
    fn print(&mut self, whole: String, console: &mut Console) {
        let missing = whole.strip_prefix(&std::mem::take(&mut self.printed)).unwrap_or_else(|| {
            console.end_stream();
            &whole
        });
        console.stream(missing);
        console.end_stream();
        self.last = Some(whole);
    }
}
