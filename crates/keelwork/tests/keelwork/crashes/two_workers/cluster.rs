//! Two agents with workers on one store, either of which can be paused as a whole.
//!
//! Each has a runtime of its own in paused time, and they are run in turns, a tick at a time. A paused one is not run
//! at all, and finds on waking that its clock has jumped, as a stopped process or a frozen machine does.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use keelwork::log::{Commit, CommitOutcome, SessionLog};
use keelwork::message::MessageBody;
use keelwork::model::ModelErrorKind;
use keelwork::sessions::{MemoryLog, WorkerPlugin};
use keelwork::tool::ReconcileContext;
use keelwork::{Agent, AgentBuilder, Error, Settlement, Tool, ToolContext, async_trait};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step, explorer::Monitor};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, advance, sleep, sleep_until};

const LEASE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(1600);
const TICK: Duration = Duration::from_millis(10);
/// Each way. It is longer than a tick, so that a pause can fall between a commit and its acknowledgement.
const LATENCY: Duration = Duration::from_millis(15);

/// In place of an event's kind, makes a pause begin when a `once` tool has acted and not yet returned.
pub(super) const EFFECT: &str = "effect";

/// How often each interesting thing has happened.
#[derive(Clone, Default)]
pub(super) struct Tally(pub(super) Arc<Mutex<BTreeMap<String, u32>>>);

impl Tally {
    pub(super) fn count(&self, what: impl Into<String>) {
        *self.0.lock().entry(what.into()).or_default() += 1;
    }
}

#[derive(Clone, Copy, Default)]
enum Pause {
    #[default]
    None,
    /// It begins when a commit with this kind of event applies, for whichever node sent it.
    Armed(&'static str),
    Wanted(usize),
    Until(usize, Duration),
}

/// One node's way to the store.
struct Wire {
    node: usize,
    clock: Handle,
    /// Every seventh loses its acknowledgement.
    commits: AtomicU32,
    pause: Arc<Mutex<Pause>>,
    tally: Tally,
}

impl Wire {
    /// The memory store reads the clock of the current runtime, and answers at once.
    fn on_store_clock<T>(&self, call: impl Future<Output = T>) -> T {
        let _clock = self.clock.enter();
        pin!(call).now_or_never().unwrap()
    }

    fn applied(&self, commit: &Commit) {
        let mut pause = self.pause.lock();
        for entry in &commit.entries {
            let payload: Value = serde_json::from_slice(&entry.payload).unwrap();
            let details = ["outcome", "status", "approved", "origin"].map(|field| &payload[field]);
            let detail = details.iter().find(|detail| !detail.is_null()).map(|detail| format!(" {detail}"));
            self.tally.count(format!("{}{}", entry.kind, detail.unwrap_or_default().replace('"', "")));
            match *pause {
                Pause::Armed(kind) if kind == entry.kind => {
                    self.tally.count(format!("paused before hearing of its {kind}"));
                    *pause = Pause::Wanted(self.node);
                }
                Pause::Until(..) if payload["error"]["code"] == "turn.abandoned" => {
                    self.tally.count("took over from a paused holder");
                }
                _ => {}
            }
        }
    }
}

#[async_trait]
impl Intercept for Wire {
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        sleep(LATENCY).await;
        let answer = self.on_store_clock(call);
        sleep(LATENCY).await;
        answer
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let call = log.commit(commit.clone()).inspect(|outcome| match outcome {
            CommitOutcome::Committed(_) => self.applied(&commit),
            _ => self.tally.count("a commit lost its race"),
        });
        let outcome = self.around(call).await;
        if self.commits.fetch_add(1, Relaxed) % 7 == 6 {
            self.tally.count("an acknowledgement was lost");
            return CommitOutcome::Indeterminate(Error::new("store.unavailable", "cut off").with_retryable(true));
        }
        outcome
    }
}

pub(super) struct Node {
    pub(super) agent: Agent,
    pub(super) runtime: Runtime,
    born: Instant,
}

pub(super) struct Cluster {
    pub(super) nodes: [Node; 2],
    pub(super) store: MemoryLog,
    pub(super) monitor: Monitor,
    pub(super) clock: Runtime,
    now: Duration,
    pause: Arc<Mutex<Pause>>,
}

impl Cluster {
    pub(super) fn new(tally: &Tally) -> Self {
        let paused = || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (clock, monitor, pause, ledger) = (paused(), Monitor::new(), Arc::default(), Arc::default());
        let store = clock.block_on(async { MemoryLog::new() });
        let nodes = [0, 1].map(|node| {
            let (clock, commits) = (clock.handle().clone(), AtomicU32::new(0));
            let wire = Wire { node, clock, commits, pause: Arc::clone(&pause), tally: tally.clone() };
            let (runtime, log) =
                (paused(), monitor.log(Intercepted::new(Arc::new(store.handle()), wire).without_presence()));
            let (pause, tally): (Arc<Mutex<Pause>>, _) = (Arc::clone(&pause), tally.clone());
            let acted = move || {
                if let pause @ Pause::Armed(EFFECT) = &mut *pause.lock() {
                    tally.count("paused in mid-effect");
                    *pause = Pause::Wanted(node);
                }
            };
            let builder = agent(&monitor, &ledger, acted).provide("store", log);
            let (born, agent) = runtime.block_on(async { (Instant::now(), builder.build().await.unwrap()) });
            Node { agent, runtime, born }
        });
        Self { nodes, store, monitor, clock, now: Duration::ZERO, pause }
    }

    /// Pauses a node past its lease, now or at its next commit of an event of `kind`. One is paused at a time.
    pub(super) fn pause(&self, node: usize, kind: Option<&'static str>) {
        if let pause @ (Pause::None | Pause::Armed(_)) = &mut *self.pause.lock() {
            *pause = kind.map_or(Pause::Wanted(node), Pause::Armed);
        }
    }

    pub(super) fn run_for(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            let pause = *self.pause.lock();
            match pause {
                Pause::Wanted(node) => *self.pause.lock() = Pause::Until(node, self.now + PAUSE),
                Pause::Until(node, end) if end <= self.now => {
                    self.nodes[node].runtime.block_on(advance(PAUSE));
                    *self.pause.lock() = Pause::None;
                }
                _ => {}
            }
            self.now += TICK;
            self.clock.block_on(advance(TICK));
            for (index, node) in self.nodes.iter().enumerate() {
                if !matches!(*self.pause.lock(), Pause::Until(paused, _) if paused == index) {
                    node.runtime.block_on(async { sleep_until(node.born + self.now).await });
                }
            }
        }
    }
}

/// Answers a message with a call of each effect, and with one that needs approval if the message asks for it.
fn agent(
    monitor: &Monitor,
    ledger: &Arc<Mutex<HashSet<String>>>,
    acted: impl Fn() + Clone + Send + Sync + 'static,
) -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| match request.messages.last().unwrap().body() {
        MessageBody::User(message) if message.parts.text() == "nonsense" => {
            Step::fail(ModelErrorKind::Server.error("the model is down"))
        }
        MessageBody::User(message) if !message.parts.text().starts_with("Update") => {
            let arguments = json!({ "place": request.messages.len() });
            let last = if message.parts.text().contains("refund") { "refund" } else { "look_up" };
            let tools = ["reserve", "mail", last];
            tools
                .iter()
                .fold(Step::call("look_up", arguments.clone()), |step, tool| step.and_call(tool, arguments.clone()))
        }
        _ => Step::text("Done"),
    });
    let tool = |name| {
        let (writes, reads, acted) = (ledger.clone(), ledger.clone(), acted.clone());
        let act = move |_: Value, call: ToolContext| {
            writes.lock().insert(call.idempotency_key().to_owned());
            if matches!(name, "mail" | "refund") {
                acted();
            }
            sleep(Duration::from_millis(60)).map(Ok)
        };
        // Sound here, where a node is paused only while it waits: a holder that wakes must see that its lease is gone.
        Tool::new(name, "Acts", act).reconcile(move |_: Value, call: ReconcileContext| {
            let acted = reads.lock().contains(call.idempotency_key());
            let settle = if acted { Settlement::happened } else { Settlement::did_not_happen };
            std::future::ready(Ok(Some(settle("the ledger says so"))))
        })
    };
    let tools =
        [tool("look_up").read_only(), tool("reserve").idempotent(), tool("mail"), tool("refund").needs_approval()];
    let builder = keelwork::standard()
        .provide("model", monitor.model(model))
        .prepare_step(|step| sleep(Duration::from_millis(50)).map(|()| Ok(step.settings)))
        .plugin(WorkerPlugin::new())
        .configure("worker", json!({ "poll_ms": 200, "look_ahead_seconds": 0 }))
        .configure("sessions", json!({ "lease_seconds": LEASE.as_secs(), "outage_seconds": 3 }));
    tools.into_iter().fold(builder, |builder, tool| builder.tool(monitor.tool(tool)))
}
