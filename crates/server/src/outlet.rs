//! Sending a stream of messages as SSE or over a WebSocket, to a client that may stop reading.

use std::convert::Infallible;

use axum::extract::ws::{self, WebSocket};
use axum::response::{IntoResponse, Response};
use axum::{body::Body, http::header};
use futures_util::stream::{self, BoxStream, StreamExt};
use keelwork_core::{Bytes, event::Event};
use serde::Serialize;
use tokio::sync::{mpsc, watch};
use tokio::time::{Duration, sleep, timeout};

use crate::{app::App, cursor::Cursors};

/// Tells a client to wait a second before it reconnects.
const OPENING: &[u8] = b"retry: 1000\n\n";
const HEARTBEAT: &[u8] = b": heartbeat\n\n";

/// One JSON object for a client.
pub(crate) struct Message {
    /// The cursor that it brings the client to.
    id: Option<u64>,
    json: String,
}

impl Message {
    pub(crate) fn new(id: Option<u64>, data: &impl Serialize) -> Self {
        Self { id, json: serde_json::to_string(data).expect("frames have only string keys") }
    }

    /// A protocol's fixed word, in place of JSON.
    pub(crate) fn word(word: &'static str) -> Self {
        Self { id: None, json: word.to_owned() }
    }

    pub(crate) fn event(event: &Event, cursors: Cursors) -> Self {
        Self::new(event.seq.map(|seq| cursors.at(seq)), event)
    }

    /// Compact JSON has no line break, so no text can end the frame or start a field.
    fn into_sse(self) -> Bytes {
        match self.id {
            Some(id) => format!("id: {id}\ndata: {}\n\n", self.json).into(),
            None => format!("data: {}\n\n", self.json).into(),
        }
    }
}

/// Messages, with heartbeats in the silences, until the server closes.
pub(crate) struct Outlet {
    messages: BoxStream<'static, Message>,
    closing: watch::Receiver<bool>,
    heartbeat: Duration,
    stall: Duration,
}

enum Next {
    Message(Message),
    Heartbeat,
    End,
}

impl Outlet {
    pub(crate) fn new(app: &App, messages: BoxStream<'static, Message>) -> Self {
        Self { messages, closing: app.closing.subscribe(), heartbeat: app.limits.heartbeat, stall: app.limits.stall }
    }

    async fn next(&mut self) -> Next {
        tokio::select! {
            biased;
            message = self.messages.next() => message.map_or(Next::End, Next::Message),
            _ = self.closing.wait_for(|closing| *closing) => Next::End,
            () = sleep(self.heartbeat) => Next::Heartbeat,
        }
    }

    /// A task of its own does the sending, because nothing polls the body of a client that has stopped reading.
    pub(crate) fn into_sse(mut self) -> Response {
        let (sender, mut receiver) = mpsc::channel(8);
        tokio::spawn(async move {
            let mut bytes = Bytes::from_static(OPENING);
            while sender.send_timeout(bytes, self.stall).await.is_ok() {
                bytes = tokio::select! {
                    () = sender.closed() => break,
                    next = self.next() => match next {
                        Next::Message(message) => message.into_sse(),
                        Next::Heartbeat => Bytes::from_static(HEARTBEAT),
                        Next::End => break,
                    },
                };
            }
        });
        let body = Body::from_stream(stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok::<_, Infallible>));
        // The second header stops nginx from holding frames back.
        ([(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")], body).into_response()
    }

    pub(crate) async fn into_socket(mut self, mut socket: WebSocket) {
        loop {
            let message = tokio::select! {
                // Reading answers pings and notices a close. What a client says here means nothing.
                heard = socket.recv() => if matches!(heard, Some(Ok(_))) { continue } else { return },
                next = self.next() => match next {
                    Next::Message(message) => ws::Message::text(message.json),
                    Next::Heartbeat => ws::Message::Ping(Bytes::new()),
                    Next::End => ws::Message::Close(Some(ws::CloseFrame { code: ws::close_code::AWAY, reason: "".into() })),
                },
            };
            let is_last = matches!(message, ws::Message::Close(_));
            if !matches!(timeout(self.stall, socket.send(message)).await, Ok(Ok(()))) || is_last {
                return;
            }
        }
    }
}
