//! Short answers from the terminal on stdin. Waiting for one can be given up, and then takes no later input.

use std::io;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};

/// Drops what was typed ahead, which cannot be an answer to a question that is not yet asked.
pub(crate) fn discard_pending() {
    let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
}

/// The next line, trimmed. `None` at Ctrl-D, or if the terminal is gone.
pub(crate) async fn line() -> Option<String> {
    // A thread that waited in `read` would outlive this future, and swallow a line that is meant for something else.
    while !tokio::task::spawn_blocking(is_readable_soon).await.ok()? {}
    // A terminal is readable once it has a whole line, of at most 4,096 bytes, so the read does not block.
    let mut buffer = [0; 4096];
    let length = rustix::io::read(io::stdin(), &mut buffer).ok().filter(|length| *length > 0)?;
    Some(String::from_utf8_lossy(&buffer[..length]).trim().to_owned())
}

fn is_readable_soon() -> bool {
    let stdin = io::stdin();
    let patience = Timespec { tv_sec: 1, tv_nsec: 0 };
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&patience)).is_ok_and(|ready| ready > 0)
}

/// The terminal's modes, which are put back when this is dropped.
pub(crate) struct SavedModes(Termios);

impl SavedModes {
    pub(crate) fn save() -> io::Result<Self> {
        Ok(Self(termios::tcgetattr(io::stdin())?))
    }

    /// Hides what is typed until this is dropped.
    pub(crate) fn without_echo() -> io::Result<Self> {
        let saved = Self::save()?;
        let mut modes = saved.0.clone();
        modes.local_modes.remove(LocalModes::ECHO);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        Ok(saved)
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
