//! How much a server takes on.

use std::time::Duration;

/// A server's limits. A request past one is refused at once, and nothing of it is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest request body: 8 MiB. Past it, 413.
    pub body_bytes: usize,
    /// The most bytes of all the bodies that are being read: 256 MiB, and never less than `body_bytes`. Past it, 503.
    pub upload_bytes: usize,
    /// The most turns that requests upload, run or wait for: 256. Past it, 429.
    pub turns: usize,
    /// The most open feeds: 8,192. Past it, 503.
    pub feeds: usize,
    /// The most connections to [`serve`](crate::Server::serve): 10,000. Past it, 503.
    pub connections: usize,
    /// How long a client may take to send a request's head or its body, or to read more of a reply: 30 s.
    pub stall: Duration,
    /// The longest silence on a stream: 15 s.
    pub heartbeat: Duration,
    /// How long turns may run on once [`serve`](crate::Server::serve) is told to stop: 20 s.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 8 << 20,
            upload_bytes: 256 << 20,
            turns: 256,
            feeds: 8192,
            connections: 10_000,
            stall: Duration::from_secs(30),
            heartbeat: Duration::from_secs(15),
            drain: Duration::from_secs(20),
        }
    }
}
