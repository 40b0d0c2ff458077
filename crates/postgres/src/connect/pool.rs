//! A bounded set of connections, each lent for one statement.

use std::{sync::Arc, time::Duration};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;

use super::{Connection, Database};
use crate::fault::{Fault, Faulty};
use crate::tables::Statement;

/// How long a connection in doubt has to show that it works.
const PROBE: Duration = Duration::from_millis(500);
/// Firewalls forget idle connections without a word, so one that has rested this long is in doubt.
const MAX_REST: Duration = Duration::from_secs(60);

pub(crate) struct Pool(managed::Pool<Source>);

struct Source(Arc<Database>);

struct Pooled {
    connection: Connection,
    /// `None` while it has a statement, which it still has if the caller was dropped.
    idle_since: Option<Instant>,
}

impl managed::Manager for Source {
    type Type = Pooled;
    type Error = Fault;

    async fn create(&self) -> Faulty<Pooled> {
        Ok(Pooled { connection: self.0.connect(|_| {}).await?, idle_since: Some(Instant::now()) })
    }

    async fn recycle(&self, pooled: &mut Pooled, _: &Metrics) -> RecycleResult<Fault> {
        let is_trusted = pooled.idle_since.is_some_and(|since| since.elapsed() < MAX_REST);
        if is_trusted && !pooled.connection.client.is_closed() {
            return Ok(());
        }
        timeout(PROBE, pooled.connection.execute(""))
            .await
            .unwrap_or(Err(Fault::Silence))
            .map_err(RecycleError::Backend)
    }
}

impl Pool {
    /// Connections are made when they are first needed.
    pub(crate) fn new(database: Arc<Database>, size: usize) -> Self {
        // The connection used last has the warmest caches.
        let builder = managed::Pool::builder(Source(database)).max_size(size).queue_mode(QueueMode::Lifo);
        Self(builder.build().expect("a pool with no timeouts of its own needs no runtime"))
    }

    pub(crate) async fn query(&self, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        let mut pooled = match timeout(self.0.manager().0.timeout, self.0.get()).await {
            Ok(Ok(pooled)) => pooled,
            Ok(Err(PoolError::Backend(fault))) => return Err(fault),
            Ok(Err(PoolError::Closed)) => return Err(Fault::closed()),
            Ok(Err(_)) | Err(_) => return Err(Fault::NoConnection),
        };
        pooled.idle_since = None;
        let rows = pooled.connection.query(statement).await;
        pooled.idle_since = Some(Instant::now());
        if rows.as_ref().is_err_and(Fault::spoils_connection) {
            drop(Object::take(pooled));
            // What befell one has probably befallen the others, and each would cost a caller its whole timeout.
            self.0.retain(|_, _| false);
        }
        rows
    }

    /// Statements under way finish. Later ones fail.
    pub(crate) fn close(&self) {
        self.0.close();
    }
}
