//! How much a server takes on.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A server's limits. A request past one is refused at once, and nothing of it is stored.
///
/// By default an owner gets another turn or feed only while it holds fewer than are free. So one busy owner takes at
/// most half, and the next at most half of the rest. An owner's bodies take at most half of `upload_bytes`, or one
/// `body_bytes` if that is more. None of this applies to a server that [has one owner](crate::Authenticate::has_one_owner).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest request body: 32 MiB, which holds the largest file in base64. Past it, 413.
    pub body_bytes: usize,
    /// The most bytes of all the bodies that are being read: 256 MiB, and never less than `body_bytes`. Past it, 503.
    pub upload_bytes: usize,
    /// The most turns that requests upload, run or wait for: 256. Past it, 429.
    pub turns: usize,
    /// The most of those that are one owner's, in place of its default share.
    pub turns_per_owner: Option<usize>,
    /// The most open feeds: 8,192. Past it, 503.
    pub feeds: usize,
    /// The most of those that are one owner's, in place of its default share.
    pub feeds_per_owner: Option<usize>,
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
        LimitOptions::default().into()
    }
}

/// [`Limits`] as a configuration file has them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LimitOptions {
    /// The maximum size of a request body. A larger body gets status 413.
    #[schemars(range(min = 1))]
    pub body_bytes: usize,
    /// The maximum total size of the bodies being read at once, at least `body_bytes`. Further uploads get status 503.
    #[schemars(range(min = 1))]
    pub upload_bytes: usize,
    /// The maximum number of turns that requests are uploading, running or waiting for. Further turns get status 429.
    #[schemars(range(min = 1))]
    pub turns: usize,
    /// The maximum number of open feeds. Further feeds get status 503.
    pub feeds: usize,
    /// The maximum number of connections. Further connections get status 503.
    #[schemars(range(min = 1))]
    pub connections: usize,
    /// How long a client may take to send a request's head or its body, or to read more of a reply.
    #[schemars(range(min = 1))]
    pub stall_seconds: u32,
    /// The longest silence on a stream.
    #[schemars(range(min = 1))]
    pub heartbeat_seconds: u32,
    /// How long turns may run on once the server is told to stop.
    pub drain_seconds: u32,
}

impl Default for LimitOptions {
    fn default() -> Self {
        Self {
            body_bytes: 32 << 20,
            upload_bytes: 256 << 20,
            turns: 256,
            feeds: 8192,
            connections: 10_000,
            stall_seconds: 30,
            heartbeat_seconds: 15,
            drain_seconds: 20,
        }
    }
}

impl From<LimitOptions> for Limits {
    fn from(options: LimitOptions) -> Self {
        Self {
            body_bytes: options.body_bytes,
            upload_bytes: options.upload_bytes,
            turns: options.turns,
            turns_per_owner: None,
            feeds: options.feeds,
            feeds_per_owner: None,
            connections: options.connections,
            stall: Duration::from_secs(options.stall_seconds.into()),
            heartbeat: Duration::from_secs(options.heartbeat_seconds.into()),
            drain: Duration::from_secs(options.drain_seconds.into()),
        }
    }
}
