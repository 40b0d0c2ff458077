//! Running the jobs of one queue, and backing off those that fail.

use std::{convert::Infallible, sync::Arc, time::Duration};

use keelwork_core::log::{Commit, SessionLog};
use keelwork_core::{Error, Queue, Result, SessionKey, catch_panic};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::sleep};
use tracing::Span;

use super::{Handler, Job, Limits, backlog::Backlog};
use crate::{Leases, retry};

/// After starting so many jobs the worker pauses, so that a backlog does not crowd other requests out of the store.
const BURST: usize = 16;
const BURST_PAUSE: Duration = Duration::from_millis(10);
/// For how many polls a failing job stays due before it is backed off.
const POLLS_BEFORE_BACK_OFF: u32 = 2;
const MIN_BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(60);

/// A queue that is being served.
pub(super) struct Service {
    pub(super) log: Arc<dyn SessionLog>,
    pub(super) leases: Leases,
    pub(super) queue: Queue,
    pub(super) handler: Arc<dyn Handler>,
    pub(super) poll: Duration,
    backlog: Mutex<Backlog>,
    backlog_changed: Notify,
}

impl Service {
    pub(super) fn new(
        leases: Leases,
        log: Arc<dyn SessionLog>,
        queue: Queue,
        handler: Arc<dyn Handler>,
        limits: Limits,
    ) -> Self {
        let poll = limits.poll.max(Duration::from_millis(1));
        let backlog = Mutex::new(Backlog::new(limits));
        Self { log, leases, queue, handler, poll, backlog, backlog_changed: Notify::new() }
    }

    /// Takes what a search found, and says whether there is room for more.
    pub(super) fn offer(&self, sessions: impl IntoIterator<Item = SessionKey>) -> bool {
        self.update(|backlog| {
            sessions.into_iter().for_each(|session| backlog.offer(session));
            !backlog.is_full()
        })
    }

    pub(super) fn hint(&self, session: SessionKey) {
        self.update(|backlog| backlog.hint(session, Span::current()));
    }

    fn update<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> T {
        let answer = change(&mut self.backlog.lock());
        self.backlog_changed.notify_one();
        answer
    }

    /// Each job is a task of its own, so none is left unpolled while the worker waits for the store.
    pub(super) async fn run_jobs(self: &Arc<Self>) -> Infallible {
        let mut tasks = JoinSet::new();
        let mut started_in_a_row = 0_usize;
        loop {
            while tasks.try_join_next().is_some() {}
            let next = self.backlog.lock().start();
            let Some(job) = next else {
                started_in_a_row = 0;
                self.backlog_changed.notified().await;
                continue;
            };
            tasks.spawn(self.clone().run(job));
            started_in_a_row += 1;
            if started_in_a_row.is_multiple_of(BURST) {
                sleep(BURST_PAUSE).await;
            }
        }
    }

    async fn run(self: Arc<Self>, job: Job) {
        let session = job.session.clone();
        let handled = catch_panic(async { self.handler.handle(job).await }).await;
        let failure = handled.unwrap_or_else(|| Err(Error::panicked("plugin.panicked", "a queue's handler"))).err();
        let backed_off = match &failure {
            // This process is stopping or has no room, which says nothing about the job.
            Some(error) if matches!(error.code(), "agent.stopped" | "agent.overloaded") => Ok(()),
            failure => self.back_off(&session, failure.as_ref()).await,
        };
        self.update(|backlog| backlog.release(&session.owner));
        // The store cannot hold the back-off of a session whose head is damaged, so the job itself waits.
        if let Some(error) = backed_off.err().filter(|error| !error.is_retryable()) {
            self.report(&session, failure.as_ref().unwrap_or(&error));
            sleep(MAX_BACK_OFF).await;
        }
        self.update(|backlog| backlog.finish(session));
    }

    /// Puts off a session that its job has left overdue.
    async fn back_off(&self, session: &SessionKey, failure: Option<&Error>) -> Result<()> {
        let Some(head) = self.log.head(session).await? else { return Ok(()) };
        let is_long_ago = |at| head.now.since(at) >= self.poll * POLLS_BEFORE_BACK_OFF;
        let is_overdue = head.queue == self.queue && head.wake_at.is_some_and(is_long_ago);
        let made_progress = failure.is_none() && !is_long_ago(head.updated_at);
        if !is_overdue || made_progress {
            return Ok(());
        }
        if let Some(error) = failure {
            self.report(session, error);
        }
        let mut commit = Commit::on(&head);
        commit.wake_at = Some(head.now + head.now.since(head.active_at).clamp(MIN_BACK_OFF, MAX_BACK_OFF));
        // A conflict means that someone else has dealt with it.
        retry::commit(&*self.log, &commit, retry::deadline()).await.map(drop)
    }

    fn report(&self, session: &SessionKey, error: &Error) {
        let SessionKey { owner, id, .. } = session;
        if error.is_retryable() {
            tracing::warn!(
                queue = %self.queue, %owner, session = %id, %error,
                "work on a due session failed and will be retried"
            );
        } else {
            tracing::error!(queue = %self.queue, %owner, session = %id, %error, "a due session could not be worked on");
        }
    }
}
