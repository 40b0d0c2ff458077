//! The task that listens, notifies and polls for a handle.
//!
//! A commit does not notify by itself. PostgreSQL holds one lock for the whole cluster from a notification until its
//! transaction is on disk, so commits that notified would be synced one at a time, lease renewals among them.

use std::{sync::Arc, time::Duration};

use keelwork_core::{Revision, Unique};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::Row;

use super::Watchers;
use crate::connect::{Connection, Database, Lane, Pool};
use crate::fault::Faulty;
use crate::tables::{Statement, read, write};

/// The time between two looks at every watched session, while notifications arrive.
const SLOW_POLL: Duration = Duration::from_secs(1);
/// The least time between them when none do.
const FAST_POLL: Duration = Duration::from_millis(100);
/// That pause is this many times as long as the look before it, so that many watchers cost delay and not load.
const PAUSE_RATIO: u32 = 10;
/// The least time between two rounds, so that under load one statement serves many commits and watchers.
const GATHER: Duration = Duration::from_millis(10);
/// The pause after a failure.
const RETRY: Duration = Duration::from_millis(250);
/// How long to poll, when the server had no connection for listening, before asking for one again.
const LISTEN_RETRY: Duration = Duration::from_secs(10);
const WATCHES_PER_STATEMENT: usize = 2000;
/// A hint has at most 54 bytes, and a payload must have under 8,000.
const HINTS_PER_PAYLOAD: usize = 128;

pub(crate) struct Relay {
    pub(crate) database: Arc<Database>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) watchers: Arc<Watchers>,
}

impl Relay {
    /// Runs until it is aborted. It connects once there is something to do.
    pub(crate) async fn run(self) {
        loop {
            while self.watchers.is_idle() {
                self.watchers.work.notified().await;
            }
            let served = match self.listen().await {
                Ok(listener) => self.serve(listener.as_ref(), None).await,
                // If the cause is more than the limit on connections, the pool meets it too.
                Err(_) => self.serve(None, Some(Instant::now() + LISTEN_RETRY)).await,
            };
            let Err(fault) = served else { continue };
            let error = fault.explain(&self.database.name);
            tracing::debug!(%error, "watching for changes failed");
            // Watchers sit out a restart. The first look after it tells them what they missed.
            if !error.is_retryable() {
                self.watchers.dismiss(&error);
            }
            sleep(RETRY).await;
        }
    }

    async fn listen(&self) -> Faulty<Option<Connection>> {
        let watchers = self.watchers.clone();
        let hear = move |payload: &str| {
            for (incarnation, revision) in payload.split(' ').filter_map(parse) {
                watchers.wake_before(incarnation, revision);
            }
        };
        self.database.listen(hear).await
    }

    async fn serve(&self, listener: Option<&Connection>, until: Option<Instant>) -> Faulty<()> {
        let schema = &self.database.schema;
        let mut next_poll = Instant::now();
        while until.is_none_or(|until| Instant::now() < until) {
            let unsent = self.watchers.take_unsent();
            if !unsent.is_empty() {
                let payloads = unsent.chunks(HINTS_PER_PAYLOAD).map(payload).collect();
                self.query(listener, &write::notify(schema, payloads)).await?;
            }
            let started = Instant::now();
            let is_poll = started >= next_poll;
            for watches in self.watchers.take_watches(is_poll).chunks(WATCHES_PER_STATEMENT) {
                let rows = self.query(listener, &read::look(schema, watches)).await?;
                read::moved(&rows, watches)?.into_iter().for_each(|watch| self.watchers.wake(watch));
            }
            if is_poll {
                let shortest = if listener.is_some() { SLOW_POLL } else { FAST_POLL };
                next_poll = Instant::now() + (started.elapsed() * PAUSE_RATIO).clamp(shortest, SLOW_POLL);
            }
            sleep(GATHER).await;
            let _ = timeout_at(next_poll, self.watchers.work.notified()).await;
        }
        Ok(())
    }

    async fn query(&self, listener: Option<&Connection>, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        match listener {
            Some(listener) => listener.query(statement).await,
            None => self.pool.query_in(Lane::Urgent, statement).await,
        }
    }
}

/// Hints are `incarnation:revision`, with spaces between. They name no owner or session, as any user may listen.
fn payload(hints: &[(Unique, Revision)]) -> String {
    hints.iter().map(|(incarnation, revision)| format!("{incarnation}:{revision}")).collect::<Vec<_>>().join(" ")
}

fn parse(hint: &str) -> Option<(Unique, Revision)> {
    let (incarnation, revision) = hint.split_once(':')?;
    Some((incarnation.to_owned().try_into().ok()?, Revision(revision.parse().ok()?)))
}
