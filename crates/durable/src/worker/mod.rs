//! Finding the sessions and documents that are due, and handing each to its queue's handler.

mod backlog;
mod search;
mod service;

use std::sync::{Arc, Weak};
use std::{convert::Infallible, fmt, time::Duration};

use futures_util::future::select_all;
use keelwork_core::log::{AllOwners, Head, List, SessionLog};
use keelwork_core::plugin::Wiring;
use keelwork_core::{Queue, Result, SessionId, SessionKey, async_trait};
use parking_lot::Mutex;
use tracing::Span;

use crate::lease::{Claims, Lease, Leases};
use search::Poller;
use service::Service;

/// Does the work of one queue.
///
/// A document with a `wake` is due in a queue from that time. To serve the queue, a plugin requires `SessionLog`, uses
/// `Worker`, takes it with `Worker::of(wiring)`, and calls `Worker::serve` in `wiring.on_run`. For long work, store a
/// `Lease` in the document. If only one kind of agent can do the work, name the queue with `plugin_queue`.
/// `Worker::hint` starts a job without waiting for the next poll.
///
/// # What an implementer promises
///
/// - It claims its work by a commit, since workers in other processes are given the same job.
/// - It reads the session first, and does nothing if nothing is due. A job may be stale, or be given twice.
/// - It moves or clears the wake time once the work is done.
/// - It can be dropped at any `await`, as by a crash.
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Works on one session. It runs on a task of its own, and a worker runs one job at a time for each session.
    async fn handle(&self, job: Job) -> Result<()>;

    /// If the work is done under leases: a list, by label, of the sessions that have one. The worker then hands over a
    /// session whose holder is provably dead without waiting for its wake time, which should be the lease's expiry.
    fn leased(&self) -> Option<List<AllOwners>> {
        None
    }

    /// The lease of a session in [that list](Self::leased).
    fn lease(&self, head: &Head) -> Option<Lease> {
        let _ = head;
        None
    }
}

/// A session that may have work.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job {
    /// The session, or the document's key.
    pub session: SessionKey,
    /// The span in which it was [hinted](Worker::hint) at, or none. A span stays open until this is dropped.
    pub origin: Span,
}

/// How a worker serves one queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The pause between two searches of the store. The default is a second.
    pub poll: Duration,
    /// The most jobs that run at once. The default is 4,096.
    pub concurrency: usize,
    /// The most jobs of one owner that run at once. The default is 1,024.
    pub per_owner: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { poll: Duration::from_secs(1), concurrency: 4096, per_owner: 1024 }
    }
}

/// An agent's one worker, and the port by which plugins get it. Clones are the same worker.
///
/// It does nothing until a plugin has it [serve](Self::serve) a queue. While nothing has a wake time, it makes one query
/// for each poll, however many queues it serves. Any number of workers may share a store.
///
/// # Order
///
/// Owners take turns, and each owner's jobs start oldest first. A search reads past an owner who is at the limit, so
/// one owner's backlog hides nobody else's work.
///
/// # Failure
///
/// A job that fails, panics or changes nothing stays due for two polls, so that another worker may take it. Then its
/// wake time is put off in the store by the time since the session's last activity, from a second to a minute. So the
/// pauses double, and they hold for every process.
#[derive(Clone, Default)]
pub struct Worker(Arc<Inner>);

#[derive(Default)]
struct Inner {
    agent: Queue,
    former_names: Vec<Queue>,
    claims: Arc<Claims>,
    poller: Poller,
    services: Mutex<Vec<Weak<Service>>>,
}

keelwork_core::port!(Worker, "durable-worker");

impl Worker {
    /// The worker of the agent with this name.
    pub fn new(agent: Queue) -> Self {
        Self(Arc::new(Inner { agent, ..Inner::default() }))
    }

    /// The worker of an agent that had other names in earlier deploys. It serves the queues of those names too.
    pub fn with_former_names(agent: Queue, former_names: Vec<Queue>) -> Self {
        Self(Arc::new(Inner { agent, former_names, ..Inner::default() }))
    }

    /// The agent's worker, for a plugin whose manifest has `.uses::<Worker>()`. In a graph with no agent, the plugin
    /// gets one of its own, with the default name.
    pub fn of(wiring: &Wiring) -> Result<Self> {
        Ok(wiring.optional::<Self>()?.as_deref().cloned().unwrap_or_default())
    }

    /// The agent's name, which is the queue of its turns.
    pub fn agent(&self) -> &Queue {
        &self.0.agent
    }

    /// Leases whose claims this worker knows, so that it sees at once when one has been dropped.
    pub fn leases(&self, log: Arc<dyn SessionLog>) -> Leases {
        Leases::sharing(log, self.0.claims.clone())
    }

    /// Hands each due session of `queue` to `handler`, until this future is dropped, which drops the jobs too.
    ///
    /// A plugin runs it in [`Wiring::on_run`], as `stop.guard(worker.serve(..))`.
    pub async fn serve(
        &self,
        log: Arc<dyn SessionLog>,
        queue: Queue,
        handler: Arc<dyn Handler>,
        limits: Limits,
    ) -> Infallible {
        let mut queues = self.former_queues(&queue);
        queues.push(queue);
        let services =
            queues.into_iter().map(|queue| Box::pin(self.serve_one(log.clone(), queue, handler.clone(), limits)));
        select_all(services).await.0
    }

    /// What `queue`, if it is the agent's own or a [plugin's](plugin_queue), was called under the agent's former names.
    fn former_queues(&self, queue: &Queue) -> Vec<Queue> {
        let Some(prefix) = queue.as_str().strip_suffix(self.0.agent.as_str()) else { return Vec::new() };
        let is_reserved = prefix.starts_with(SessionId::RESERVED_PREFIX) && prefix.ends_with(':');
        if !prefix.is_empty() && !is_reserved {
            return Vec::new();
        }
        self.0.former_names.iter().filter_map(|name| Queue::new(format!("{prefix}{name}")).ok()).collect()
    }

    async fn serve_one(
        &self,
        log: Arc<dyn SessionLog>,
        queue: Queue,
        handler: Arc<dyn Handler>,
        limits: Limits,
    ) -> Infallible {
        let service = Arc::new(Service::new(self.leases(log.clone()), log, queue, handler, limits));
        {
            let mut services = self.0.services.lock();
            services.retain(|service| service.strong_count() > 0);
            services.push(Arc::downgrade(&service));
        }
        tokio::select! {
            biased;
            never = service.run_jobs() => never,
            never = search::run(&service, &self.0.poller) => never,
        }
    }

    /// Says that this process has just made `session` due in `queue`, so that its job starts without waiting for a poll.
    /// If the job is running, it runs once more. A hint is dropped if the queue is not served here or its backlog is full.
    pub fn hint(&self, queue: &Queue, session: &SessionKey) {
        let services: Vec<_> = self.0.services.lock().iter().filter_map(Weak::upgrade).collect();
        if let Some(service) = services.iter().find(|service| service.queue == *queue) {
            service.hint(session.clone());
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("agent", &self.0.agent).finish_non_exhaustive()
    }
}

/// The queue of a plugin's work that only the agent of this name can do, such as `keelwork:tasks:default`.
///
/// # Errors
///
/// `input.invalid_id` if the two names together are too long for a queue's.
pub fn plugin_queue(plugin: &str, agent: &Queue) -> Result<Queue> {
    Queue::new(format!("{}{plugin}:{agent}", SessionId::RESERVED_PREFIX))
}
