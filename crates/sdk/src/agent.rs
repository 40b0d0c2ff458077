//! A running agent: it owns the tasks that turns run on.

use std::sync::{Arc, Weak};
use std::{fmt, time::Duration};

use keelwork_core::BoxFuture;
use keelwork_core::log::{Header, Labels};
use keelwork_core::plugin::{Port, Ports};
use keelwork_core::sessions::{Begin, Relabel, Start};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{CancelReason, Cancellation, Error, Grants, Result, SessionKey, async_trait};
use keelwork_runtime::{Plan, Running};
use keelwork_support::trace;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot, time::timeout};
use tracing::{Instrument, Span, instrument::WithSubscriber};

use crate::lifecycle::{Activity, Lifecycle, Ticket, stopped};
use crate::steps::{IsAwaited, STOP_GRACE, Steps};
use crate::waits::EndOfWait;
use crate::{AgentBuilder, Session, plugin::Wired};

/// A built agent. Clones are cheap and are the same agent, and a process may have any number of agents.
///
/// End it with [`shutdown`](Self::shutdown). If it is only dropped, its plugins stop in the background once the last
/// of its turns has ended.
#[derive(Clone)]
pub struct Agent(Arc<Inner>);

struct Inner {
    plan: Plan,
    graph: Arc<Running>,
    steps: Steps,
    lifecycle: Arc<Lifecycle>,
    runtime: Handle,
}

/// What a turn's task is to do.
pub(crate) struct Job {
    pub(crate) begin: Begin,
    pub(crate) ports: Ports,
    /// What to store first, and as whom. The turn that waited for it is then followed.
    pub(crate) first: Option<Box<(Session, EndOfWait)>>,
    /// It is a redo that keeps the withdrawn turn's message.
    pub(crate) resends_message: bool,
    /// The application asked for it, and not a worker or a plugin, so someone may be there to hear of a failure.
    pub(crate) has_caller: bool,
    /// Fires when the one whom that caller waits for has left.
    pub(crate) waiter_left: Cancellation,
    /// The trace that the turn's span belongs to, in place of the caller's.
    pub(crate) traceparent: Option<Box<str>>,
    /// Fires when the task has announced all that it will.
    pub(crate) done: Cancellation,
}

pub(crate) type Reply = oneshot::Receiver<Result<Option<Outcome>>>;
type Caller = oneshot::Sender<Result<Option<Outcome>>>;

impl Job {
    pub(crate) fn new(begin: Begin) -> Self {
        Self {
            begin,
            ports: Ports::new(),
            first: None,
            resends_message: false,
            has_caller: false,
            waiter_left: Cancellation::new(),
            traceparent: None,
            done: Cancellation::new(),
        }
    }
}

/// Ends the turn's stream however its task ends.
struct FireOnDrop(Cancellation);

impl Drop for FireOnDrop {
    fn drop(&mut self) {
        self.0.cancel(CancelReason::Requested);
    }
}

impl Agent {
    /// A builder with no plugins. Most programs start from `keelwork::standard()` instead.
    pub fn builder() -> AgentBuilder {
        AgentBuilder::new()
    }

    pub(crate) fn start(plan: Plan, graph: Running, grants: Grants) -> Result<Self> {
        let missing =
            || Error::new("graph.invalid", "the plugin `agent` was removed or replaced; leave it in the graph");
        let wired = graph.get::<Wired>().ok_or_else(missing)?;
        let graph = Arc::new(graph);
        let mut steps = wired.steps.clone();
        steps.grants.extend(grants);
        steps.graph = Some(graph.clone());
        let lifecycle = Lifecycle::new(&wired.options);
        let inner = Arc::new(Inner { plan, graph, steps, lifecycle, runtime: Handle::current() });
        inner.graph.run(Arc::new(Runner(Arc::downgrade(&inner))));
        Ok(Self(inner))
    }

    /// The owner's session of this id, which is created if it is missing.
    ///
    /// # Errors
    ///
    /// `input.invalid_id` unless each name is 1 to 256 bytes of plain text, or if the id is reserved; or the store's.
    pub async fn session(&self, owner: impl AsRef<str>, id: impl AsRef<str>) -> Result<Session> {
        self.open(SessionKey::new(owner, id)?.into()).await
    }

    /// As [`session`](Self::session), with the labels or parent that a new session is to have.
    ///
    /// # Errors
    ///
    /// Also `input.invalid_label`, as for [`Session::relabel`].
    pub async fn open(&self, header: Header) -> Result<Session> {
        let labels = header.labels.iter().fold(Relabel::new(), |labels, (name, value)| labels.set(name, value));
        labels.apply(&Labels::new())?;
        self.0.steps.sessions().open(header).await.map(|head| Session::new(self.clone(), head.header.key))
    }

    /// The owner's session of this id. It writes nothing. A damaged session is given too, so that it can be
    /// [removed](Session::remove).
    ///
    /// # Errors
    ///
    /// `session.not_found`, `input.invalid_id`, or the store's.
    pub async fn existing_session(&self, owner: impl AsRef<str>, id: impl AsRef<str>) -> Result<Session> {
        let key = SessionKey::new(owner, id)?;
        match self.0.steps.sessions().head(&key).await {
            Err(error) if error.code() != "store.corrupt" => Err(error),
            Ok(_) | Err(_) => Ok(Session::new(self.clone(), key)),
        }
    }

    /// The graph's provider of `P`.
    pub fn port<P: Port + ?Sized>(&self) -> Option<Arc<P>> {
        self.0.graph.get()
    }

    /// Its plugins, in the order of their activation, to list or draw.
    pub fn plan(&self) -> &Plan {
        &self.0.plan
    }

    /// The steps that this agent's turns are made of.
    pub fn steps(&self) -> &Steps {
        &self.0.steps
    }

    /// What it is doing now.
    pub fn activity(&self) -> Activity {
        self.0.lifecycle.activity()
    }

    /// Waits until no turn is in flight, those that answer the inbox included.
    pub async fn await_idle(&self) {
        self.0.lifecycle.idle().await;
    }

    /// Refuses new turns, gives those in flight until `deadline` to end, and stops the plugins, last first.
    ///
    /// A turn that outruns the deadline is stored as interrupted, so that another process can resume it. That may take
    /// a few seconds more. Calling it again is harmless.
    ///
    /// # Errors
    ///
    /// `plugin.stop_failed` if a plugin's clean-up failed. The others' has still run.
    pub async fn shutdown(&self, deadline: Duration) -> Result<()> {
        let lifecycle = &self.0.lifecycle;
        lifecycle.close();
        if timeout(deadline, lifecycle.idle()).await.is_err() {
            lifecycle.interrupt_all();
            if timeout(STOP_GRACE * 2, lifecycle.idle()).await.is_err() {
                tracing::warn!(
                    "some turns could not be saved as ended before shutdown; the next process to run their sessions \
                     will repair them"
                );
            }
        }
        self.0.graph.stop(STOP_GRACE).await
    }

    /// Runs `job` on a task of its own.
    pub(crate) fn spawn(&self, job: Job) -> Reply {
        let (caller, reply) = oneshot::channel();
        match self.0.lifecycle.enter(&job.begin.session.owner, job.begin.cancellation.clone()) {
            Ok(ticket) => self.launch(job, ticket, Some(caller)),
            Err(error) => {
                job.done.cancel(CancelReason::Requested);
                let _ = caller.send(Err(error));
            }
        }
        reply
    }

    /// A job with no `caller` answers the inbox.
    fn launch(&self, job: Job, ticket: Ticket, caller: Option<Caller>) {
        let agent = self.clone();
        let session = job.begin.session.clone();
        let done = FireOnDrop(job.done.clone());
        let span = if caller.is_some() && trace::is_on() { Span::current() } else { Span::none() };
        let mut work: BoxFuture<'static, ()> = Box::pin(async move {
            let has_caller = job.has_caller;
            let waiter_left = job.waiter_left.clone();
            let caller = Arc::new(Mutex::new(caller));
            let is_awaited: IsAwaited = {
                // Weak, so that a child that outlives this future does not keep the caller waiting.
                let caller = Arc::downgrade(&caller);
                let is_listening = move |caller: &Caller| !caller.is_closed() && !waiter_left.is_cancelled();
                let is_there =
                    move |caller: Arc<Mutex<Option<Caller>>>| caller.lock().as_ref().is_some_and(&is_listening);
                Arc::new(move || has_caller && caller.upgrade().is_some_and(&is_there))
            };
            let result = agent.perform(job, &is_awaited).instrument(span).await;
            let caller = caller.lock().take();
            drop(done);
            if let (None, Err(error)) = (&caller, &result) {
                tracing::warn!(
                    session = %session.id, %error,
                    "could not answer the messages in the inbox; they stay queued"
                );
            }
            // The ticket goes first, so that a caller who has its outcome sees no turn in flight.
            agent.follow_up(session, &result, ticket);
            if let Some(caller) = caller {
                let _ = caller.send(result);
            }
        });
        if trace::is_on() {
            // The caller's subscriber need not be the global one.
            work = Box::pin(work.with_current_subscriber());
        }
        self.0.runtime.spawn(work);
    }

    async fn perform(&self, job: Job, is_awaited: &IsAwaited) -> Result<Option<Outcome>> {
        let Job { mut begin, ports, first, resends_message, traceparent, .. } = job;
        if resends_message && let Start::New(turn) = &mut begin.start {
            Box::pin(self.0.steps.resend_message(&begin.session, turn)).await?;
        }
        if let Some(first) = first {
            let (session, end) = *first;
            begin.start = Start::Follow(Box::pin(session.end_wait(end, &ports)).await?);
        }
        self.0.steps.run_under(begin, &ports, traceparent.as_deref(), is_awaited).await
    }

    /// Goes on to the session's inbox and pending calls, if `result` shows that there is work there.
    fn follow_up(&self, session: SessionKey, result: &Result<Option<Outcome>>, ticket: Ticket) {
        let Ok(Some(outcome)) = result else { return };
        if outcome.waiting == 0 && outcome.ready.is_empty() {
            return;
        }
        let begin = Begin::new(session.sibling(outcome.session.clone()), Start::Due);
        if let Some(ticket) = ticket.pass_on(begin.cancellation.clone()) {
            self.launch(Job::new(begin), ticket, None);
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("activity", &self.activity()).finish_non_exhaustive()
    }
}

/// Runs turns on the agent's tasks. Dropping the future leaves the turn running; `begin`'s signal stops it.
#[async_trait]
impl TurnRunner for Agent {
    async fn run(&self, begin: Begin) -> Result<Option<Outcome>> {
        self.spawn(Job::new(begin)).await.map_err(|_| stopped())?
    }
}

/// What plugins are given, so that they do not keep their agent alive.
struct Runner(Weak<Inner>);

#[async_trait]
impl TurnRunner for Runner {
    async fn run(&self, begin: Begin) -> Result<Option<Outcome>> {
        let reply = Agent(self.0.upgrade().ok_or_else(stopped)?).spawn(Job::new(begin));
        reply.await.map_err(|_| stopped())?
    }
}
