//! The way to one child.

use std::fmt;

use tokio::sync::watch;

use crate::Error;

/// The address and the token of one account's child. It closes for good when a switch or a stop begins, or when the
/// child ends.
#[derive(Clone)]
pub struct Connection {
    pub(crate) account: String,
    pub(crate) url: String,
    pub(crate) token: String,
    pub(crate) open: watch::Receiver<bool>,
}

impl Connection {
    /// The account that the child serves.
    pub fn account(&self) -> &str {
        &self.account
    }

    /// The server's base URL, such as `http://127.0.0.1:49152`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What to send as `Authorization: Bearer TOKEN`. No other child accepts it.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Whether its account is still the active one, and its child still runs.
    pub fn is_open(&self) -> bool {
        *self.open.borrow()
    }

    /// Waits until it closes. If the host did not ask for that, the child has died.
    pub async fn closed(&self) {
        let mut open = self.open.clone();
        // The sender is dropped only after it has said so.
        let _ = open.wait_for(|is_open| !*is_open).await;
    }

    /// Runs `request` only while the connection is open. Wrap each request in this, so that none is sent to a port that
    /// the child has left, and no answer is shown to the next account.
    ///
    /// # Errors
    ///
    /// [`Error::Closed`] if it closes first. `request` is then dropped, though a turn that it began goes on while the
    /// child drains.
    pub async fn guard<T>(&self, request: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.closed() => Err(Error::Closed),
            answer = request => self.is_open().then_some(answer).ok_or(Error::Closed),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("account", &self.account).field("url", &self.url).finish_non_exhaustive()
    }
}
