//! Requests to the servers' HTTP API.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{Request, StatusCode, body::Incoming, client::conn::http1, http::request::Builder};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::{Result, event::Event, fleet::SERVERS};

/// How long a client waits on one server before it turns to another.
pub(crate) const ATTEMPT: Duration = Duration::from_secs(3);
/// The same for a write that is answered only when it is done. A client that hangs up abandons it, so on a slow machine
/// short attempts would never end.
const WRITE_ATTEMPT: Duration = Duration::from_secs(20);

/// The pause before a client asks again.
pub(crate) async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(100..500))).await;
}

/// Asks for the answer as server-sent events.
pub(crate) fn streamed(request: Builder) -> Builder {
    request.header("accept", "text/event-stream")
}

pub(crate) struct Api {
    pub(crate) token: String,
    /// Each server's port, or 0 while it is dead. Another program may get that port, so nothing more is sent to it.
    ports: [AtomicU16; SERVERS],
    /// While it is set, every request goes to the first server. Otherwise each goes to a random one.
    pub(crate) is_pinned: AtomicBool,
}

impl Api {
    pub(crate) fn new() -> Self {
        Self { token: format!("{:032x}", fastrand::u128(..)), ports: Default::default(), is_pinned: false.into() }
    }

    pub(crate) fn set_port(&self, server: usize, port: Option<u16>) {
        self.ports[server].store(port.unwrap_or(0), Ordering::SeqCst);
    }

    /// Sends a request on a connection of its own, and waits for the head of the answer. A null body is not sent.
    pub(crate) async fn send(&self, request: Builder, body: &Value) -> Result<Reply> {
        let is_write = !body.is_null() && request.headers_ref().is_some_and(|headers| !headers.contains_key("accept"));
        let limit = if is_write { WRITE_ATTEMPT } else { ATTEMPT };
        let server = if self.is_pinned.load(Ordering::SeqCst) { 0 } else { fastrand::usize(..SERVERS) };
        let port = self.ports[server].load(Ordering::SeqCst);
        if port == 0 {
            return Err("the server is dead".into());
        }
        let request = request
            .header("host", "127.0.0.1")
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .body(if body.is_null() { String::new() } else { body.to_string() })?;
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let (head, body) = timeout(limit, sender.send_request(request)).await??.into_parts();
        Ok(Reply { status: head.status, body, unread: Vec::new() })
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.send(Request::get(path), &Value::Null).await?.json().await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Request::post(path), body).await?.json().await
    }

    /// The items under `field` of the one page at `path`.
    pub(crate) async fn list(&self, path: &str, field: &str) -> Result<Vec<Value>> {
        let page = self.get(path).await?;
        match page[field].as_array() {
            Some(items) if page["has_more"] != true => Ok(items.clone()),
            _ => Err(format!("{path} did not give all its {field} in one page").into()),
        }
    }
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    body: Incoming,
    unread: Vec<u8>,
}

impl Reply {
    /// Makes an error of a status other than success.
    pub(crate) async fn accepted(self) -> Result<Self> {
        if self.status.is_success() {
            return Ok(self);
        }
        let text = timeout(ATTEMPT, self.body.collect()).await??.to_bytes();
        Err(format!("{}: {}", self.status, String::from_utf8_lossy(&text)).into())
    }

    async fn json(self) -> Result<Value> {
        let body = self.accepted().await?.body;
        Ok(serde_json::from_slice(&timeout(ATTEMPT, body.collect()).await??.to_bytes())?)
    }

    /// The next of a stream of server-sent events. The end of the stream is an error.
    pub(crate) async fn event(&mut self) -> Result<Event> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    return Ok(Event(serde_json::from_slice(data)?));
                }
            }
            let piece = self.body.frame().await.ok_or("the stream ended")??;
            self.unread.extend(piece.into_data().unwrap_or_default());
        }
    }
}
