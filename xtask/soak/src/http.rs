//! One request to a server, and the frames of its stream.

use std::net::Ipv4Addr;

use http_body_util::BodyExt;
use hyper::{Request, body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::Result;

/// What the soak reads of an event, a result or a notice.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Frame {
    pub(crate) r#type: String,
    pub(crate) seq: Option<u64>,
    pub(crate) at: Option<keelwork::Timestamp>,
    pub(crate) turn: Option<u64>,
    pub(crate) key: Option<String>,
    pub(crate) outcome: Option<String>,
    pub(crate) status: Option<String>,
    pub(crate) reply: Option<String>,
    #[serde(skip)]
    pub(crate) whole: Value,
}

impl Frame {
    pub(crate) fn of(whole: Value) -> Result<Self> {
        let frame = Self::deserialize(&whole)?;
        Ok(Self { whole, ..frame })
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.r#type == kind
    }

    /// Whether it is the ending, or the result, of a completed turn.
    pub(crate) fn completes(&self) -> bool {
        self.outcome.as_deref() == Some("completed")
    }
}

pub(crate) struct Reply {
    body: Incoming,
    unread: Vec<u8>,
}

/// Sends `request` on a connection of its own. A status other than success is an error.
pub(crate) async fn send(port: u16, request: Request<String>) -> Result<Reply> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    if head.status.is_success() {
        return Ok(Reply { body, unread: Vec::new() });
    }
    Err(format!("{}: {}", head.status, String::from_utf8_lossy(&body.collect().await?.to_bytes())).into())
}

impl Reply {
    /// The next frame of a stream of server-sent events. The end of the stream is an error.
    pub(crate) async fn frame(&mut self) -> Result<Frame> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    return Frame::of(serde_json::from_slice(data)?);
                }
            }
            let piece = self.body.frame().await.ok_or("the stream ended")??;
            self.unread.extend(piece.into_data().unwrap_or_default());
        }
    }
}
