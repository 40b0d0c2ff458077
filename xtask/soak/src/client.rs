//! The clients. Each begins one job after another, answers what the job waits for, and notes what it was told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::{ATTEMPT, pause, streamed};
use crate::event::{Event, text_of, timestamp};
use crate::job::{self, Kind, Script, Start};
use crate::{Result, bank, feed::Feed, fleet::Peers};

pub(crate) const CLIENTS: usize = 40;
/// A job that has not ended after this long is given up, with its client.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// A client then takes a new session, so that histories stay short.
const JOBS_PER_SESSION: usize = 12;
const SCHEDULE_DELAY: Duration = Duration::from_millis(1500);

/// A job, and what its client was told.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) kind: Kind,
    pub(crate) session: String,
    pub(crate) is_acknowledged: bool,
    /// The number of its first turn, each time that a server named it.
    pub(crate) acknowledged_as: Vec<u64>,
    /// The reply of each result that said that the turn had completed.
    pub(crate) replies: Vec<String>,
    /// The id of a wait, each time that a server acknowledged a decision or an answer for it.
    pub(crate) answered: Vec<String>,
    pub(crate) is_given_up: bool,
    pub(crate) requests: usize,
    pub(crate) last_error: Option<String>,
}

impl Job {
    pub(crate) fn new(kind: Kind, session: &str) -> Self {
        Self {
            kind,
            session: session.to_owned(),
            is_acknowledged: false,
            acknowledged_as: Vec::new(),
            replies: Vec::new(),
            answered: Vec::new(),
            is_given_up: false,
            requests: 0,
            last_error: None,
        }
    }
}

/// What the clients share with the driver.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) jobs: Mutex<BTreeMap<String, Job>>,
    pub(crate) feeds: Mutex<Vec<Arc<Feed>>>,
    pub(crate) ended: AtomicUsize,
    pub(crate) is_closed: AtomicBool,
}

/// One client's life. It ends when the traffic is closed, or when a job does not end.
pub(crate) async fn run(client: usize, traffic: Arc<Traffic>, peers: Peers) {
    for count in 0.. {
        let session = format!("client-{client}-{count}");
        let order = json!({"id": session});
        while peers.api.post("/sessions", &order).await.is_err() {
            pause().await;
        }
        let feed = Feed::follow(peers.api.clone(), session);
        traffic.feeds.lock().push(feed.clone());
        for _ in 0..JOBS_PER_SESSION {
            if traffic.is_closed.load(Ordering::SeqCst) {
                return;
            }
            let client = Client::for_next_job(&traffic, &peers, &feed);
            if timeout(PATIENCE, client.finish()).await.is_err() {
                client.note(|job| job.is_given_up = true);
                return;
            }
            traffic.ended.fetch_add(1, Ordering::SeqCst);
        }
    }
}

/// A client at one job.
struct Client<'a> {
    traffic: &'a Traffic,
    peers: &'a Peers,
    feed: &'a Feed,
    key: String,
    kind: Kind,
    /// With 0 it hangs up once its turn is acknowledged, so that only a worker can save the turn. With 2 it asks again
    /// after it has the result.
    results_wanted: usize,
}

impl<'a> Client<'a> {
    fn for_next_job(traffic: &'a Traffic, peers: &'a Peers, feed: &'a Feed) -> Self {
        // Only turns show how many one server runs at once.
        let is_bursting = peers.api.is_pinned.load(Ordering::SeqCst);
        let kinds: Vec<_> = Kind::ALL.into_iter().filter(|kind| !is_bursting || kind.start() == Start::Turn).collect();
        let mut jobs = traffic.jobs.lock();
        let number = jobs.len();
        let key = job::key(number);
        let kind = kinds[number % kinds.len()];
        jobs.insert(key.clone(), Job::new(kind, &feed.session));
        let results_wanted = if kind.may_be_awaited() { [0, 1, 0, 2][number / kinds.len() % 4] } else { 0 };
        Self { traffic, peers, feed, key, kind, results_wanted }
    }

    async fn finish(&self) {
        while !self.succeeded(self.begin().await) {
            pause().await;
        }
        let mut events = self.feed.events.subscribe();
        loop {
            tokio::select! {
                _ = events.wait_for(|events| self.has_ended(events)) => break,
                () = pause() => {}
            }
            self.succeeded(self.attend().await);
            if self.is_task_in_doubt() && self.task().await.is_ok_and(|task| task.is_none()) {
                break;
            }
        }
        while !self.succeeded(self.settle().await) {
            pause().await;
        }
    }

    fn note<T>(&self, change: impl FnOnce(&mut Job) -> T) -> T {
        change(self.traffic.jobs.lock().get_mut(&self.key).expect("a job is entered before it is sent"))
    }

    fn succeeded(&self, outcome: Result) -> bool {
        outcome.map_err(|error| self.note(|job| job.last_error = Some(error.to_string()))).is_ok()
    }

    async fn begin(&self) -> Result {
        let api = &self.peers.api;
        let session = &self.feed.session;
        let task = json!({"id": self.key, "prompt": self.kind.prompt(&self.key)});
        match self.kind.start() {
            Start::Turn => {
                for _ in 0..self.results_wanted.max(1) {
                    self.send_turn().await?;
                }
            }
            Start::Task => {
                self.note(|job| job.requests += 1);
                api.post(&format!("/sessions/{session}/tasks"), &task).await?;
            }
            Start::Schedule => {
                self.note(|job| job.requests += 1);
                let at = timestamp(SystemTime::now() + SCHEDULE_DELAY);
                let schedule = json!({"session": session, "task": task, "at": at});
                let reply = api.send(Request::post("/schedules"), &schedule).await?;
                // A conflict says that an earlier attempt, with an earlier instant, was stored.
                if reply.status != StatusCode::CONFLICT {
                    reply.accepted().await?;
                }
            }
        }
        self.note(|job| job.is_acknowledged = true);
        Ok(())
    }

    async fn send_turn(&self) -> Result {
        self.note(|job| job.requests += 1);
        let request = Request::post(format!("/sessions/{}/turns", self.feed.session));
        let request = streamed(request.header("idempotency-key", &self.key));
        let mut turn = json!({"text": self.kind.prompt(&self.key)});
        if self.kind.has_step("sign") {
            turn["tools"] = json!([{"name": "sign", "description": "Signs", "parameters": {"type": "object"}}]);
        }
        let mut reply = self.peers.api.send(request, &turn).await?.accepted().await?;
        // The stream begins once the turn is stored.
        self.note(|job| job.is_acknowledged = true);
        loop {
            let event = timeout(ATTEMPT, reply.event()).await??;
            let is_result = event.is("result");
            if is_result || event.is("turn.started") && event.field("key") == self.key {
                self.note(|job| job.acknowledged_as.extend(event.turn()));
            }
            if is_result && event.has_outcome("completed") {
                self.note(|job| job.replies.push(event.field("reply").to_owned()));
                return Ok(());
            }
            if self.results_wanted == 0 || is_result && event.has_outcome("suspended") {
                return Ok(());
            }
            if is_result {
                return Err(event.0.to_string().into());
            }
        }
    }

    /// The latest ending of the job's turn in its own session: the turn that it began with, or the one that answers its
    /// task's report.
    fn ending<'e>(&self, events: &'e [Event], of_report: bool) -> Option<&'e Event> {
        let is_ours = |text: String| {
            Script::of(&text).is_some_and(|script| script.key == self.key && script.prompt.is_none() == of_report)
        };
        let message = events.iter().rfind(|event| event.is("user.message") && is_ours(event.text()))?;
        let is_change = |event: &Event| event.is("turn.ended") || event.is("turn.resumed");
        events.iter().rfind(|event| event.turn() == message.turn() && is_change(event))
    }

    fn has_ended(&self, events: &[Event]) -> bool {
        let has_completed = |of_report| self.ending(events, of_report).is_some_and(|end| end.has_outcome("completed"));
        (self.kind.start() != Start::Turn || has_completed(false)) && (!self.kind.has_task() || has_completed(true))
    }

    /// Whether the job's turn has completed without knowing if its task was stored.
    fn is_task_in_doubt(&self) -> bool {
        let events = self.feed.events.borrow();
        let end = self.ending(&events, false).filter(|end| end.has_outcome("completed"));
        end.is_some_and(|end| events.iter().any(|event| event.turn() == end.turn() && event.is_unknown_start()))
    }

    /// Does what only a client can do. It never resumes a turn that a worker should.
    async fn attend(&self) -> Result {
        let ending = self.ending(&self.feed.events.borrow(), false).cloned();
        match ending {
            Some(end) if end.has_outcome("suspended") => self.answer_waits(&self.feed.session).await?,
            // In an outage, a turn that its caller awaits fails, and a repeat of its key tries again.
            Some(end) if end.has_outcome("failed") && end.0["error"]["retryable"] == true => self.send_turn().await?,
            _ => {}
        }
        if let Some(task) = self.task().await?.filter(|task| task["status"] == "suspended") {
            self.answer_waits(text_of(&task, "session")).await?;
        }
        Ok(())
    }

    async fn task(&self) -> Result<Option<Value>> {
        if !self.kind.has_task() {
            return Ok(None);
        }
        let tasks = self.peers.api.list(&format!("/sessions/{}/tasks", self.feed.session), "tasks").await?;
        let is_ours = |task: &Value| Script::of(text_of(task, "prompt")).is_some_and(|script| script.key == self.key);
        Ok(tasks.into_iter().find(is_ours))
    }

    async fn pending(&self, session: &str) -> Result<Vec<Value>> {
        self.peers.api.list(&format!("/sessions/{session}/pending"), "pending").await
    }

    /// It hangs up as soon as an answer is acknowledged, and never approves a call that may repeat another.
    async fn answer_waits(&self, session: &str) -> Result {
        for item in self.pending(session).await? {
            let (route, wait, answer) = match text_of(&item, "kind") {
                "approval" => {
                    let approved = self.kind != Kind::Denial && item["repeats"].is_null();
                    ("approvals", text_of(&item, "approval"), json!({"approved": approved}))
                }
                "question" | "client" => ("waits", text_of(&item, "wait"), json!({"value": self.key})),
                _ => continue,
            };
            let request = streamed(Request::post(format!("/sessions/{session}/{route}/{wait}")));
            self.peers.api.send(request, &answer).await?.accepted().await?;
            self.note(|job| job.answered.push(wait.to_owned()));
        }
        Ok(())
    }

    /// Settles the job's unknown calls, so that they do not hold up the session's next job.
    async fn settle(&self) -> Result {
        let task = self.task().await?;
        let of_task = task.as_ref().map(|task| text_of(task, "session"));
        for session in of_task.into_iter().chain([self.feed.session.as_str()]) {
            for item in self.pending(session).await?.iter().filter(|item| item["kind"] == "unknown") {
                let is_payment = bank::owns(text_of(item, "tool"));
                let happened = if is_payment { self.peers.bank.ledger().contains(&self.key) } else { task.is_some() };
                let call = text_of(item, "call").replace('/', "%2F");
                let settlement = json!({"happened": happened, "evidence": "The client looked"});
                self.peers.api.post(&format!("/sessions/{session}/calls/{call}/settle"), &settlement).await?;
            }
        }
        Ok(())
    }
}
