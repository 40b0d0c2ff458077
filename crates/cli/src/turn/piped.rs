//! Text that is piped in beside a prompt.
//!
//! A script may also hand down a pipe that nobody writes to or closes. Only time tells that from a slow writer.

use std::io::{self, IsTerminal};
use std::time::Duration;

use crate::{failure::Failure, input};

/// How long a pipe may be silent before the turn starts without it.
const PATIENCE: Duration = Duration::from_secs(3);

/// What stdin has for a message that already has a prompt.
pub(crate) enum Piped {
    /// All of it, which is empty for a terminal.
    Text(String),
    /// It is open, and has sent nothing.
    Silent,
    /// It is a file that another program is part of the way through, as a shell's `while read` loop is.
    InUse,
}

impl Piped {
    pub(crate) async fn read() -> Result<Self, Failure> {
        if io::stdin().is_terminal() {
            return Ok(Self::Text(String::new()));
        }
        if stdin::offset().is_ok_and(|offset| offset > 0) {
            return Ok(Self::InUse);
        }
        let waited = tokio::task::spawn_blocking(|| stdin::stays_silent(PATIENCE));
        if waited.await.map_err(|cause| Failure::system("read stdin", &cause))? {
            return Ok(Self::Silent);
        }
        input::stdin(input::MAX_MESSAGE_BYTES).await.map(Self::Text)
    }

    /// Why stdin is not read, if it is not.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        match self {
            Self::Text(_) => None,
            Self::Silent => Some(
                "stdin sent nothing for 3 seconds, so the turn starts without it; pass --stdin to wait for it, or \
                 redirect it from /dev/null",
            ),
            Self::InUse => {
                Some("stdin is a file that is partly read, so it is left alone; pass --stdin to send the rest")
            }
        }
    }

    /// Whether text has come since the turn started without it.
    pub(crate) fn came_late(&self) -> bool {
        matches!(self, Self::Silent) && stdin::has_text()
    }
}

#[cfg(unix)]
mod stdin {
    use std::{io, time::Duration};

    use rustix::event::{PollFd, PollFlags, poll};

    pub(super) fn offset() -> io::Result<u64> {
        Ok(rustix::fs::tell(io::stdin())?)
    }

    pub(super) fn stays_silent(patience: Duration) -> bool {
        poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], patience.try_into().ok().as_ref()) == Ok(0)
    }

    pub(super) fn has_text() -> bool {
        rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    }
}

/// Windows cannot poll a pipe, so a thread waits for the first bytes, and leaves them in the buffer of stdin.
#[cfg(windows)]
mod stdin {
    use std::io::{self, BufRead, Seek};
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::{fs::File, os::windows::io::AsHandle, sync::mpsc, time::Duration};

    static HAS_TEXT: AtomicBool = AtomicBool::new(false);

    pub(super) fn offset() -> io::Result<u64> {
        File::from(io::stdin().as_handle().try_clone_to_owned()?).stream_position()
    }

    pub(super) fn stays_silent(patience: Duration) -> bool {
        let (done, waiting) = mpsc::channel();
        std::thread::spawn(move || {
            HAS_TEXT.store(io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty()), Relaxed);
            let _ = done.send(());
        });
        waiting.recv_timeout(patience).is_err()
    }

    pub(super) fn has_text() -> bool {
        HAS_TEXT.load(Relaxed)
    }
}
