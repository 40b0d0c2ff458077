//! One reply on its way to stdout, where nothing that was printed can be taken back.

use crate::terminal::Console;

/// Prints a reply once, though it may be heard several times: in a retry, and again in whole when it is stored.
#[derive(Default)]
pub(super) struct Reply {
    printed: String,
    /// How much of `printed` the present hearing has repeated.
    heard: usize,
}

impl Reply {
    /// Prints what `piece` adds. If the reply turns out to differ from what was printed, it starts afresh on a new line.
    pub(super) fn hear(&mut self, piece: &str, console: &mut Console) {
        let expected = &self.printed[self.heard..];
        if let Some(new) = piece.strip_prefix(expected) {
            console.stream(new);
            self.printed += new;
        } else if !expected.starts_with(piece) {
            self.printed.replace_range(self.heard.., piece);
            console.end_stream();
            console.stream(&self.printed);
        }
        self.heard += piece.len();
    }

    /// The reply will be heard again from its start.
    pub(super) fn rewind(&mut self) {
        self.heard = 0;
    }

    /// Prints what is missing of the `whole` reply, and makes ready for the next.
    pub(super) fn complete(&mut self, whole: &str, console: &mut Console) {
        let printed = std::mem::take(self).printed;
        let missing = whole.strip_prefix(&printed).unwrap_or_else(|| {
            console.end_stream();
            whole
        });
        console.stream(missing);
        console.end_stream();
    }
}
