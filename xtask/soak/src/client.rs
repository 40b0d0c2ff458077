//! The clients that send turns and those that follow feeds.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{sync::Arc, time::Duration};

use hyper::{Request, http::request::Builder};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::fleet::{Ports, SERVERS};
use crate::http::{self, Frame, Reply};

/// How long a client waits on one server before it turns to another.
const ATTEMPT: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(50);
/// A turn that has not completed after this long is given up, with its session.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);

/// The stored events that a follower has been sent, in the order that they came.
pub(crate) type Feed = watch::Sender<Vec<Frame>>;

/// One keyed turn, and what its client was told.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sent {
    pub(crate) session: usize,
    /// The turn's number, each time that a server named it.
    pub(crate) acknowledged_as: Vec<u64>,
    /// The reply of each result that said that it had completed.
    pub(crate) replies: Vec<String>,
    /// The server that said that it had begun, until it ends or a fault comes.
    pub(crate) running_on: Option<usize>,
    pub(crate) requests: usize,
    pub(crate) last_error: Option<String>,
}

/// What the clients share with the driver.
pub(crate) struct Traffic {
    pub(crate) ports: Arc<Ports>,
    pub(crate) token: String,
    /// A permit for each turn that may begin. The driver gives them out between faults, and then closes it.
    pub(crate) allowance: Semaphore,
    pub(crate) turns: Mutex<BTreeMap<String, Sent>>,
    pub(crate) feeds: Vec<Feed>,
    pub(crate) feed_connections: AtomicUsize,
}

pub(crate) fn session_id(session: usize) -> String {
    format!("session-{session}")
}

impl Traffic {
    async fn send(&self, server: usize, request: Builder, body: String) -> Result<Reply> {
        let request = request
            .header("host", "127.0.0.1")
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json");
        http::send(self.ports.of(server).ok_or("the server is dead")?, request.body(body)?).await
    }

    pub(crate) async fn create(&self, session: usize) -> Result {
        let body = json!({"id": session_id(session)}).to_string();
        self.send(session % SERVERS, Request::post("/sessions"), body).await.map(drop)
    }

    /// Follows a session for ever. When a stream ends it goes on from its last event, on any server.
    pub(crate) async fn follow(self: Arc<Self>, session: usize) {
        loop {
            let _: Result = self.follow_on(fastrand::usize(..SERVERS), session).await;
            sleep(PAUSE).await;
        }
    }

    async fn follow_on(&self, server: usize, session: usize) -> Result {
        let feed = &self.feeds[session];
        let cursor = feed.borrow().last().and_then(|frame| frame.seq).unwrap_or(0);
        let request = Request::get(format!("/sessions/{}/events", session_id(session)));
        let request = request.header("accept", "text/event-stream").header("last-event-id", cursor);
        let mut reply = self.send(server, request, String::new()).await?;
        self.feed_connections.fetch_add(1, Ordering::Relaxed);
        loop {
            let frame = reply.frame().await?;
            if frame.seq.is_some() {
                feed.send_modify(|frames| frames.push(frame));
            }
        }
    }

    /// Sends a session one turn after another, for as long as it is allowed to.
    pub(crate) async fn converse(self: Arc<Self>, session: usize) {
        while let Ok(permit) = self.allowance.acquire().await {
            let (key, count) = {
                let mut turns = self.turns.lock();
                let (key, count) = (format!("turn-{:04}", turns.len() + 1), turns.len());
                turns.insert(key.clone(), Sent { session, ..Sent::default() });
                (key, count)
            };
            permit.forget();
            if timeout(PATIENCE, self.see_through(session, &key, count)).await.is_err() {
                return;
            }
            self.note(&key, |sent| sent.running_on = None);
        }
    }

    /// Every other client stops asking once its turn is acknowledged, so only a worker can save that turn. The rest ask
    /// until they have the result, and half of those then ask once more.
    async fn see_through(&self, session: usize, key: &str, count: usize) {
        let results_wanted = [0, 1, 0, 2][count % 4];
        let number = loop {
            let attempt = timeout(ATTEMPT, self.attempt(fastrand::usize(..SERVERS), session, key)).await;
            let error = attempt.unwrap_or_else(|late| Err(late.into())).err().map(|error| error.to_string());
            let enough = self.note(key, |sent| {
                sent.last_error = error.or(sent.last_error.take());
                sent.acknowledged_as.first().copied().filter(|_| sent.replies.len() >= results_wanted)
            });
            match enough {
                Some(number) => break number,
                None => sleep(PAUSE).await,
            }
        };
        let has_ended = |frames: &Vec<Frame>| frames.iter().rev().any(|at| at.turn == Some(number) && at.completes());
        let _ = self.feeds[session].subscribe().wait_for(has_ended).await;
    }

    async fn attempt(&self, server: usize, session: usize, key: &str) -> Result {
        self.note(key, |sent| sent.requests += 1);
        let request = Request::post(format!("/sessions/{}/turns", session_id(session)));
        let request = request.header("accept", "text/event-stream").header("idempotency-key", key);
        let mut reply = self.send(server, request, json!({"text": key}).to_string()).await?;
        loop {
            let frame = reply.frame().await?;
            if frame.is("turn.started") && frame.key.as_deref() == Some(key) {
                self.note(key, |sent| {
                    sent.acknowledged_as.extend(frame.turn);
                    sent.running_on = Some(server);
                });
            } else if frame.is("result") {
                self.note(key, |sent| {
                    sent.acknowledged_as.extend(frame.turn);
                    sent.replies.extend(frame.reply.clone().filter(|_| frame.completes()));
                    sent.running_on = None;
                });
                return if frame.completes() { Ok(()) } else { Err(frame.whole.to_string().into()) };
            }
        }
    }

    fn note<T>(&self, key: &str, change: impl FnOnce(&mut Sent) -> T) -> T {
        change(self.turns.lock().get_mut(key).expect("a turn is entered before it is sent"))
    }

    /// The keys of the turns that `server` has acknowledged and not ended.
    pub(crate) fn running_on(&self, server: usize) -> Vec<String> {
        let turns = self.turns.lock();
        turns.iter().filter(|(_, sent)| sent.running_on == Some(server)).map(|(key, _)| key.clone()).collect()
    }
}
