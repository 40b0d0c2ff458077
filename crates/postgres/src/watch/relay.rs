//! The one connection on which a handle listens, notifies and polls.
//!
//! A commit does not notify by itself. PostgreSQL holds one lock for the whole cluster from a notification until its
//! transaction is on disk, so commits that notified would be synced one at a time, lease renewals among them.

use std::{sync::Arc, time::Duration};

use keelwork_core::{Revision, Unique};
use tokio::time::{Instant, sleep, timeout_at};

use super::Watchers;
use crate::connect::Database;
use crate::fault::Faulty;
use crate::tables::{read, write};

/// The time between two looks at every watched session.
const POLL: Duration = Duration::from_secs(1);
/// The least time between two rounds, so that under load one statement serves many commits and watchers.
const GATHER: Duration = Duration::from_millis(10);
/// The time between two attempts to connect.
const RETRY: Duration = Duration::from_millis(250);
const WATCHES_PER_STATEMENT: usize = 2000;
/// A hint has at most 54 bytes, and a payload must have under 8,000.
const HINTS_PER_PAYLOAD: usize = 128;

/// Runs until it is aborted. It connects once there is something to do.
pub(crate) async fn run(database: Arc<Database>, watchers: Arc<Watchers>) {
    loop {
        while watchers.is_idle() {
            watchers.work.notified().await;
        }
        let Err(fault) = serve(&database, &watchers).await;
        let error = fault.explain(&database.name);
        tracing::debug!(%error, "the connection for notifications failed");
        // Watchers sit out a restart. The first look after it tells them what they missed.
        if !error.is_retryable() {
            watchers.dismiss(&error);
        }
        sleep(RETRY).await;
    }
}

async fn serve(database: &Database, watchers: &Arc<Watchers>) -> Faulty<std::convert::Infallible> {
    let (schema, hearers) = (&database.schema, watchers.clone());
    let hear = move |payload: &str| {
        payload
            .split(' ')
            .filter_map(parse)
            .for_each(|(incarnation, revision)| hearers.wake_before(incarnation, revision));
    };
    let db = database.connect(hear).await?;
    // A notification need not outlive the server, so it does not wait for a disk or a standby.
    db.execute(&format!("SET synchronous_commit = off; LISTEN \"{}\"", schema.name())).await?;

    let mut next_poll = Instant::now();
    loop {
        let unsent = watchers.take_unsent();
        if !unsent.is_empty() {
            db.query(&write::notify(schema, unsent.chunks(HINTS_PER_PAYLOAD).map(payload).collect())).await?;
        }
        let is_poll = Instant::now() >= next_poll;
        for watches in watchers.take_watches(is_poll).chunks(WATCHES_PER_STATEMENT) {
            read::moved(&db, schema, watches).await?.into_iter().for_each(|watch| watchers.wake(watch));
        }
        if is_poll {
            next_poll = Instant::now() + POLL;
        }
        sleep(GATHER).await;
        let _ = timeout_at(next_poll, watchers.work.notified()).await;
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
