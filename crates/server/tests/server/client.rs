//! A small HTTP and SSE client.

use std::net::SocketAddr;

use axum::body::{Body, BodyDataStream};
use axum::http::{HeaderMap, HeaderName, Request};
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

pub(crate) const TOKEN: &str = "test-token";

pub(crate) struct Call(SocketAddr, Request<Body>);

impl Call {
    pub(crate) fn new(address: SocketAddr, method: &str, path: &str) -> Self {
        let call = Self(address, Request::builder().method(method).uri(path).body(Body::empty()).unwrap());
        call.header("host", &address.to_string()).header("authorization", &format!("Bearer {TOKEN}"))
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.1.headers_mut().insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }

    pub(crate) fn anonymous(mut self) -> Self {
        self.1.headers_mut().remove("authorization");
        self
    }

    pub(crate) fn body(mut self, body: impl Into<Body>) -> Self {
        *self.1.body_mut() = body.into();
        self
    }

    pub(crate) async fn send(self) -> Answer {
        let socket = TokioIo::new(TcpStream::connect(self.0).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let (head, body) = sender.send_request(self.1).await.unwrap().into_parts();
        let body = Body::new(body).into_data_stream();
        Answer { status: head.status.as_u16(), headers: head.headers, body, unread: Vec::new(), last_id: None }
    }

    pub(crate) async fn stream(self) -> Answer {
        let answer = self.header("accept", "text/event-stream").send().await;
        assert_eq!((answer.status, answer.headers["content-type"].to_str().unwrap()), (200, "text/event-stream"));
        answer
    }

    /// The body of an answer that must have this status.
    pub(crate) async fn expect(self, status: u16) -> Value {
        let answer = self.send().await;
        let (seen, bytes) = (answer.status, answer.bytes().await);
        assert_eq!(seen, status, "{}", String::from_utf8_lossy(&bytes));
        if bytes.is_empty() { Value::Null } else { serde_json::from_slice(&bytes).unwrap() }
    }

    pub(crate) async fn refused(self, status: u16, code: &str) {
        let body = self.expect(status).await;
        assert_eq!(body["error"]["code"], code, "{body}");
        assert!(body["error"]["message"].is_string() && body["error"]["retryable"].is_boolean(), "{body}");
    }
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    body: BodyDataStream,
    unread: Vec<u8>,
    /// What a standard SSE client would send as `Last-Event-ID`.
    pub(crate) last_id: Option<u64>,
}

impl Answer {
    pub(crate) async fn bytes(self) -> Vec<u8> {
        self.body.map(|chunk| chunk.unwrap().to_vec()).concat().await
    }

    /// The lines up to the next blank one.
    pub(crate) async fn block(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let block: Vec<_> = self.unread.drain(..end + 2).take(end).collect();
                return Some(String::from_utf8(block).unwrap());
            }
            self.unread.extend(self.body.next().await?.unwrap());
        }
    }

    /// The next frame with data. The low half of its `id` must be its place in the journal.
    pub(crate) async fn frame(&mut self) -> Option<Value> {
        loop {
            let block = self.block().await?;
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            let Some(data) = field("data: ") else { continue };
            let frame: Value = serde_json::from_str(data).unwrap();
            let place = frame["seq"].as_u64().or(frame["cursor"].as_u64());
            let id = field("id: ").map(|id| id.parse::<u64>().unwrap());
            assert_eq!(id.map(|id| id as u32), place.map(|place| place as u32), "{block}");
            self.last_id = id.or(self.last_id);
            return Some(frame);
        }
    }

    /// The frames up to and including the first of this type.
    pub(crate) async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut frames = Vec::new();
        while frames.last().is_none_or(|last: &Value| last["type"] != kind) {
            frames.push(self.frame().await.unwrap_or_else(|| panic!("no `{kind}` after {frames:?}")));
        }
        frames
    }
}

pub(crate) fn seqs(frames: &[Value]) -> Vec<u64> {
    frames.iter().filter_map(|frame| frame["seq"].as_u64()).collect()
}
