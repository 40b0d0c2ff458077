//! Finding the sessions that have work and nobody to do it.

use std::collections::{HashSet, VecDeque};
use std::{fmt, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use hashlink::LruCache;
use keelwork_core::log::{Due, Head};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::sessions::{Begin, Sessions, Start};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{Cancellation, Owner, Result, SessionId, SessionKey, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

/// How long a session is left alone after an error, so that one which cannot be read is not tried at every poll.
const REST: Duration = Duration::from_secs(30);
/// The most sessions that are remembered as resting.
const MAX_RESTING: usize = 4096;
/// Every so many polls, turns whose lease is still good are looked at too, since their holder may be provably dead.
const POLLS_PER_LOOK_AHEAD: u64 = 5;
/// After so many due sessions the search pauses, so that a backlog does not crowd other requests out of the store.
const BURST: usize = 16;
const BURST_PAUSE: Duration = Duration::from_millis(10);
/// The metadata of a child session that names the record of whoever else runs its turns.
const ATTENDED_BY: &str = "keelwork.attended_by";

/// The options of the plugin `worker`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// The pause between two searches for due sessions.
    #[schemars(range(min = 1))]
    pub poll_ms: u32,
    /// The most turns that it runs at once. Keep it above the number that your servers run at once, so that after a
    /// crash no slow turn holds up the recovery of another.
    #[schemars(range(min = 1))]
    pub concurrency: usize,
    /// How far ahead it looks for leases whose holder is provably dead. Set it to the lease's length, or to 0 on a
    /// store that can prove no such thing.
    pub look_ahead_seconds: u32,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self { poll_ms: 1000, concurrency: 4096, look_ahead_seconds: 60 }
    }
}

/// Resumes abandoned turns, continues those whose approval was decided or has expired, and answers inboxes, for every
/// owner in the store. Any number of workers may share a store: they claim by commit.
///
/// A task's session is left to the task's own runner, deadline and cancellation. The worker knows it by its metadata
/// `keelwork.attended_by`, which names a plugin's record that is due too and comes before it in order of id.
#[derive(Clone)]
pub struct Worker {
    sessions: Arc<dyn Sessions>,
    options: WorkerOptions,
}

/// An endless search for due sessions, one pass after another.
#[derive(Default)]
struct Search {
    passes: u64,
    pass: Option<Pass>,
}

/// One pass over the due sessions.
#[derive(Default)]
struct Pass {
    due: Due,
    found: VecDeque<SessionKey>,
    is_on_last_page: bool,
    /// How many sessions it has given out.
    given: usize,
    /// The plugins' due records so far, of the owner that the pass has reached.
    records: HashSet<String>,
    owner: Option<Owner>,
}

impl Worker {
    /// A worker with these options.
    pub fn new(sessions: Arc<dyn Sessions>, options: WorkerOptions) -> Self {
        Self { sessions, options }
    }

    /// Polls and works until `stop` fires. Turns in flight are left to the runner.
    pub async fn run(&self, runner: &dyn TurnRunner, stop: &Cancellation) {
        let _ = stop.guard(self.work(runner)).await;
    }

    /// The loop awaits nothing but its `select!`, which polls every job. A job that was left unpolled while the search
    /// waited for the store could hold the very connection that the search needs.
    async fn work(&self, runner: &dyn TurnRunner) {
        let search = stream::unfold(Search::default(), |mut search| async move {
            let session = self.find_next(&mut search).await;
            Some((session, search))
        });
        let mut search = pin!(search);
        let mut running = FuturesUnordered::new();
        let mut busy = HashSet::new();
        let mut resting = LruCache::<SessionKey, Instant>::new(MAX_RESTING);
        loop {
            // Only a session that the search has just given out makes this false, so it never stops in mid-query.
            let has_room = running.len() < self.options.concurrency.max(1);
            tokio::select! {
                biased;
                Some((result, session)) = running.next() => {
                    busy.remove(&session);
                    if report(&session, result).is_err() {
                        resting.insert(session, Instant::now() + REST);
                    }
                }
                Some(session) = search.next(), if has_room => {
                    let rests = resting.peek(&session).is_some_and(|until| Instant::now() < *until);
                    if !rests && busy.insert(session.clone()) {
                        running.push(async move { (runner.run(Begin::new(session.clone(), Start::Due)).await, session) });
                    }
                }
            }
        }
    }

    /// Waits for the next due session that is this worker's to run.
    async fn find_next(&self, search: &mut Search) -> SessionKey {
        loop {
            let pass = search.pass.get_or_insert_with(|| self.new_pass(search.passes));
            let Some(session) = self.next_due(pass).await else {
                search.pass = None;
                search.passes += 1;
                sleep(Duration::from_millis(self.options.poll_ms.into())).await;
                continue;
            };
            if self.is_ours(&session, pass).await {
                pass.given += 1;
                if pass.given.is_multiple_of(BURST) {
                    sleep(BURST_PAUSE).await;
                }
                return session;
            }
        }
    }

    fn new_pass(&self, earlier_passes: u64) -> Pass {
        let mut pass = Pass::default();
        if earlier_passes.is_multiple_of(POLLS_PER_LOOK_AHEAD) {
            pass.due.within = Duration::from_secs(self.options.look_ahead_seconds.into());
        }
        pass
    }

    /// Not if it is a plugin's record, or a session that such a record attends to.
    async fn is_ours(&self, session: &SessionKey, pass: &mut Pass) -> bool {
        if pass.owner.as_ref() != Some(&session.owner) {
            pass.owner = Some(session.owner.clone());
            pass.records.clear();
        }
        if session.id.as_str().starts_with(SessionId::RESERVED_PREFIX) {
            pass.records.insert(session.id.to_string());
            return false;
        }
        if pass.records.is_empty() {
            return true;
        }
        match self.sessions.head(session).await {
            // A fork has the metadata of its original, and no parent.
            Ok(Head { header, .. }) => {
                header.parent.is_none() || header.labels.get(ATTENDED_BY).is_none_or(|id| !pass.records.contains(id))
            }
            // A lasting fault is for the runner to meet and report.
            Err(error) => !error.is_retryable(),
        }
    }

    async fn next_due(&self, pass: &mut Pass) -> Option<SessionKey> {
        if pass.found.is_empty() && !pass.is_on_last_page {
            let page = self.sessions.due(pass.due.clone()).await;
            let page = page.inspect_err(|error| tracing::warn!(%error, "could not search for due sessions")).ok()?;
            pass.due.after = page.items.last().cloned();
            pass.is_on_last_page = !page.has_more;
            pass.found = page.items.into_iter().map(|due| due.session).collect();
        }
        pass.found.pop_front()
    }
}

/// Logs what went wrong. It is an error only if trying again soon would not help.
fn report(session: &SessionKey, result: Result<Option<Outcome>>) -> Result<()> {
    match result {
        Ok(Some(Outcome { error: Some(error), turn, .. })) => {
            // A failure was logged when it was stored. The message may quote the conversation.
            tracing::info!(session = %session.id, %turn, code = error.code(), "a due turn did not finish");
        }
        Err(error) if !error.is_retryable() && !matches!(error.code(), "session.not_found" | "agent.stopped") => {
            tracing::error!(session = %session.id, %error, "a due session could not be worked on");
            return Err(error);
        }
        _ => {}
    }
    Ok(())
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("options", &self.options).finish_non_exhaustive()
    }
}

/// The plugin `worker`: runs a [`Worker`] for as long as the agent does.
#[derive(Clone, Debug, Default)]
pub struct WorkerPlugin {
    options: WorkerOptions,
}

impl WorkerPlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: WorkerOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for WorkerPlugin {
    type Options = WorkerOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("worker").requires::<dyn Sessions>()
    }

    fn defaults(&self) -> WorkerOptions {
        self.options.clone()
    }

    async fn activate(&self, options: WorkerOptions, wiring: &mut Wiring) -> Result<()> {
        let worker = Worker::new(wiring.require()?, options);
        wiring.on_run(|runner, stop| async move {
            worker.run(&*runner, &stop).await;
            Ok(())
        });
        Ok(())
    }
}
