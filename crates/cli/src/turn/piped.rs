//! Text that is piped in beside a prompt.
//!
//! A script may also hand down a pipe that nobody writes to or closes. Only time tells that from a slow writer.

use std::io::{self, IsTerminal};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{failure::Failure, input};

/// How long a pipe may be silent before the turn starts without it.
const PATIENCE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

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
        if rustix::fs::tell(io::stdin()).is_ok_and(|offset| offset > 0) {
            return Ok(Self::InUse);
        }
        let waited =
            tokio::task::spawn_blocking(|| poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&PATIENCE)));
        match waited.await.map_err(|cause| Failure::system("read stdin", &cause))? {
            Ok(0) => Ok(Self::Silent),
            Ok(_) | Err(_) => input::stdin(input::MAX_MESSAGE_BYTES).await.map(Self::Text),
        }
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
        matches!(self, Self::Silent) && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    }
}
