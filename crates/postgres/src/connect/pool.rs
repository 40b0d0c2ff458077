//! A bounded set of connections, each lent for one statement.
//!
//! The server may allow fewer connections than the options do. So the lanes share one set, and a caller that is refused
//! a new connection waits for one that is already open.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;

use super::{Connection, Database};
use crate::fault::{Fault, Faulty};
use crate::tables::{Statement, format};

/// Two, so that one renewal that waits for a lock does not hold up the rest.
const URGENT_CONNECTIONS: u32 = 2;
/// How long a connection in doubt has to show that it works.
const PROBE: Duration = Duration::from_millis(500);
/// Firewalls forget idle connections without a word, so one that has rested this long is in doubt.
const MAX_REST: Duration = Duration::from_secs(60);
/// The time between two attempts to connect to a server that has refused one.
const RETRY: Duration = Duration::from_millis(500);

/// Which limit a statement counts against.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Data,
    /// Work that must not queue behind other sessions' data.
    Urgent,
}

pub(crate) struct Pool {
    database: Arc<Database>,
    size: u32,
    data_slots: Semaphore,
    urgent_slots: Semaphore,
    /// The connection used last is last. It has the warmest caches.
    idle: Mutex<Vec<Pooled>>,
    /// A permit for each idle connection, so that callers get them in the order that they came.
    idle_count: Semaphore,
    /// Each open connection holds a clone.
    open: Arc<()>,
    /// While the server refuses connections, when to ask it again.
    next_attempt: Mutex<Option<Instant>>,
}

struct Pooled {
    connection: Connection,
    /// `None` while it has a statement, which it still has if the caller was dropped.
    idle_since: Option<Instant>,
    _counted: Arc<()>,
}

impl Pooled {
    async fn works(&self) -> bool {
        let is_trusted = self.idle_since.is_some_and(|since| since.elapsed() < MAX_REST);
        !self.connection.client.is_closed()
            && (is_trusted || matches!(timeout(PROBE, self.connection.execute("")).await, Ok(Ok(()))))
    }
}

/// Gives its connection back when it is dropped.
struct Loan<'a> {
    pool: &'a Pool,
    pooled: Option<Pooled>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.pooled.take().into_iter().for_each(|pooled| self.pool.give_back(pooled));
    }
}

impl Pool {
    /// Makes the first connection, and brings the tables up to date on it. Others are made when they are needed.
    pub(crate) async fn open(database: Arc<Database>, size: u32) -> Faulty<(Self, format::Found)> {
        let pool = Self {
            database,
            size,
            data_slots: Semaphore::new(size as usize),
            urgent_slots: Semaphore::new(URGENT_CONNECTIONS as usize),
            idle: Mutex::default(),
            idle_count: Semaphore::new(0),
            open: Arc::default(),
            next_attempt: Mutex::default(),
        };
        let (_, first) = pool.take(Lane::Data).await?;
        let found = format::migrate(&first.connection, &pool.database.schema, pool.database.timeout).await?;
        pool.give_back(first);
        Ok((pool, found))
    }

    pub(crate) async fn query(&self, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        self.query_in(Lane::Data, statement).await
    }

    pub(crate) async fn query_in(&self, lane: Lane, statement: &Statement<'_>) -> Faulty<Vec<Row>> {
        let (_slot, pooled) = self.take(lane).await?;
        let mut loan = Loan { pool: self, pooled: None };
        let pooled = loan.pooled.insert(pooled);
        pooled.idle_since = None;
        let rows = pooled.connection.query(statement).await;
        pooled.idle_since = Some(Instant::now());
        if rows.as_ref().is_err_and(Fault::spoils_connection) {
            loan.pooled = None;
            // What befell one has probably befallen the others, and each would cost a caller its whole timeout.
            while self.take_idle().is_some() {}
        }
        rows
    }

    /// Statements under way finish, and it waits a moment for them. Later ones fail.
    ///
    /// A pooler must throw away a server connection whose client leaves in mid-transaction.
    pub(crate) async fn close(&self) {
        let finishing = async {
            let _data = self.data_slots.acquire_many(self.size).await;
            let _urgent = self.urgent_slots.acquire_many(URGENT_CONNECTIONS).await;
            while let Some(pooled) = self.take_idle() {
                // The probe's answer comes after that of a statement whose caller was dropped.
                if pooled.idle_since.is_none() {
                    pooled.works().await;
                }
            }
            self.refuse_more();
        };
        if timeout(PROBE, finishing).await.is_err() {
            self.refuse_more();
        }
    }

    fn refuse_more(&self) {
        self.data_slots.close();
        self.urgent_slots.close();
        self.idle_count.close();
        self.idle.lock().clear();
    }

    async fn take(&self, lane: Lane) -> Faulty<(SemaphorePermit<'_>, Pooled)> {
        let slots = match lane {
            Lane::Data => &self.data_slots,
            Lane::Urgent => &self.urgent_slots,
        };
        let mut refusal = None;
        let taking = async {
            let slot = slots.acquire().await.map_err(|_| Fault::closed())?;
            Ok((slot, self.find_connection(&mut refusal).await?))
        };
        let taken = timeout(self.database.timeout, taking).await;
        taken.unwrap_or_else(|_| Err(refusal.unwrap_or(Fault::NoConnection)))
    }

    /// An idle connection, else a new one, else the next that is given back. `refusal` keeps why there is no new one.
    async fn find_connection(&self, refusal: &mut Option<Fault>) -> Faulty<Pooled> {
        loop {
            let mut found = self.take_idle();
            if found.is_none() && self.may_connect() {
                match self.database.connect().await {
                    Ok(connection) => {
                        *self.next_attempt.lock() = None;
                        return Ok(Pooled {
                            connection,
                            idle_since: Some(Instant::now()),
                            _counted: self.open.clone(),
                        });
                    }
                    // Poolers have no common code for their own limit, so any refusal is waited out beside open ones.
                    Err(fault) if fault.is_connection_limit() || Arc::strong_count(&self.open) > 1 => {
                        *self.next_attempt.lock() = Some(Instant::now() + RETRY);
                        *refusal = Some(fault);
                    }
                    Err(fault) => {
                        *self.next_attempt.lock() = None;
                        return Err(fault);
                    }
                }
            }
            if found.is_none()
                && let Ok(permit) = timeout(RETRY, self.idle_count.acquire()).await
            {
                found = self.redeem(permit.map_err(|_| Fault::closed())?);
            }
            if let Some(pooled) = found
                && pooled.works().await
            {
                return Ok(pooled);
            }
        }
    }

    /// After a refusal, only one caller in each pause may.
    fn may_connect(&self) -> bool {
        match &mut *self.next_attempt.lock() {
            None => true,
            Some(at) if Instant::now() < *at => false,
            Some(at) => {
                *at = Instant::now() + RETRY;
                true
            }
        }
    }

    fn take_idle(&self) -> Option<Pooled> {
        self.redeem(self.idle_count.try_acquire().ok()?)
    }

    fn redeem(&self, permit: SemaphorePermit<'_>) -> Option<Pooled> {
        permit.forget();
        self.idle.lock().pop()
    }

    fn give_back(&self, pooled: Pooled) {
        let mut idle = self.idle.lock();
        if !self.idle_count.is_closed() {
            idle.push(pooled);
            self.idle_count.add_permits(1);
        }
    }
}
