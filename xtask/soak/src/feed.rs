//! Following a session's events across servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hyper::Request;
use serde_json::Value;
use tokio::sync::watch;

use crate::api::{Api, pause, streamed};
use crate::{Result, event::Event};

#[derive(Default)]
pub(crate) struct Feed {
    pub(crate) session: String,
    /// The stored events that it has been sent, in the order that they came.
    pub(crate) events: watch::Sender<Vec<Event>>,
    pub(crate) connections: AtomicUsize,
}

impl Feed {
    /// Follows `session` until the process ends. When a stream ends it goes on from its last event, on any server.
    pub(crate) fn follow(api: Arc<Api>, session: String) -> Arc<Self> {
        let feed = Arc::new(Self { session, ..Self::default() });
        let follower = feed.clone();
        tokio::spawn(async move {
            loop {
                let _ = follower.read_stream(&api).await;
                pause().await;
            }
        });
        feed
    }

    async fn read_stream(&self, api: &Api) -> Result {
        let cursor = self.events.borrow().last().and_then(Event::seq).unwrap_or(0);
        let request = Request::get(format!("/sessions/{}/events", self.session)).header("last-event-id", cursor);
        let mut reply = api.send(streamed(request), &Value::Null).await?.accepted().await?;
        self.connections.fetch_add(1, Ordering::Relaxed);
        loop {
            let event = reply.event().await?;
            if event.seq().is_some() {
                self.events.send_modify(|events| events.push(event));
            }
        }
    }
}
