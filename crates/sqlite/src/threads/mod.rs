//! The threads that own the connections, and the way to them from async code.
//!
//! One thread opens the database, writes and closes it. A second reads, if there is a second connection.

mod erase;
mod group;
mod queue;

use std::{sync::Arc, thread};

use keelwork_core::log::Durability;
use keelwork_core::{Error, Result};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{oneshot, watch};

use self::erase::Eraser;
pub(crate) use self::group::Unwritten;
use self::group::{Pending, Writer};
use self::queue::{Job, Queue, Round};
use crate::connect::Opened;
use crate::fault::{Fault, Faulty};
use crate::presence::{Seat, Seats};
use crate::tables::write::Change;
use crate::watchers::{Poll, Watchers};

/// More than the statements that this crate has, so that each is parsed once.
const STATEMENTS: usize = 64;

/// What the threads and their callers share.
pub(crate) struct Shared {
    /// The database, as errors name it.
    pub(crate) name: String,
    pub(crate) durability: Durability,
    pub(crate) watchers: Watchers,
    pub(crate) seats: Option<Seats>,
    pub(crate) seat: Mutex<Option<Seat>>,
    writes: Arc<Queue>,
    queries: Arc<Queue>,
}

/// The running threads. When this is dropped they finish what is queued and end.
pub(crate) struct Threads {
    pub(crate) shared: Arc<Shared>,
    ended: watch::Receiver<Option<Result<()>>>,
}

impl Threads {
    /// Calls `open` on a new thread and serves the database that it gives, if any.
    pub(crate) async fn start<F>(name: String, open: F) -> Result<Option<Self>>
    where
        F: FnOnce() -> Faulty<Option<Opened>> + Send + 'static,
    {
        let (started, has_started) = oneshot::channel();
        let own_name = name.clone();
        let body = move || match open() {
            Ok(Some(opened)) => run(own_name, opened, started),
            other => _ = started.send(other.map(|_| None)),
        };
        thread::Builder::new().name("keelwork-write".into()).spawn(body).map_err(|e| Fault::Io(e).explain(&name))?;
        has_started.await.map_err(|_| panicked(&name))?.map_err(|fault| fault.explain(&name))
    }

    pub(crate) async fn write<C: Change>(&self, change: C, urgent: bool) -> Result<C::Outcome, Unwritten> {
        let (caller, answer) = oneshot::channel();
        let member = Box::new(Pending { change, outcome: None, caller });
        if !self.shared.writes.push(if urgent { Job::Urgent(member) } else { Job::Write(member) }).await {
            return Err(Unwritten::Certainly(self.closed()));
        }
        answer.await.unwrap_or_else(|_| Err(Unwritten::Perhaps(panicked(&self.shared.name))))
    }

    /// Runs blocking work that does not write to the database.
    pub(crate) async fn query<T, F>(&self, query: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Connection, &Shared) -> Faulty<T> + Send + 'static,
    {
        let (caller, answer) = oneshot::channel();
        let shared = self.shared.clone();
        let job = Job::Query(Box::new(move |db| {
            if !caller.is_closed() {
                let _ = caller.send(query(db, &shared));
            }
        }));
        if !self.shared.queries.push(job).await {
            return Err(self.closed());
        }
        answer.await.map_err(|_| panicked(&self.shared.name))?.map_err(|fault| fault.explain(&self.shared.name))
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.stop();
        let ended = self.ended.clone().wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
        ended.unwrap_or_else(|| Err(panicked(&self.shared.name)))
    }

    fn stop(&self) {
        self.shared.queries.close();
        self.shared.writes.close();
    }

    fn closed(&self) -> Error {
        Fault::Refused("has been closed; open it again").explain(&self.shared.name)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

fn panicked(name: &str) -> Error {
    Error::panicked("store.failed", format_args!("a thread of {name}"))
}

/// The life of the writing thread, once the database is open.
fn run(name: String, opened: Opened, started: oneshot::Sender<Faulty<Option<Threads>>>) {
    let Opened { writer, reader, path, durability } = opened;
    let writes = Queue::new();
    let queries = if reader.is_some() { Queue::new() } else { writes.clone() };
    let seats = path.as_deref().map(Seats::of);
    let watchers = Watchers::default();
    let shared = Arc::new(Shared { name, durability, watchers, seats, seat: Mutex::new(None), writes, queries });

    let reading = reader.map(|db| {
        let shared = shared.clone();
        thread::Builder::new().name("keelwork-read".into()).spawn(move || serve(&db, &shared.queries, &shared))
    });
    let reading = match reading.transpose() {
        Ok(reading) => reading,
        Err(error) => return drop(started.send(Err(error.into()))),
    };
    let (end, ended) = watch::channel(None);
    // If the caller has gone, this drops the handle, which closes the queues.
    drop(started.send(Ok(Some(Threads { shared: shared.clone(), ended }))));

    serve(&writer, &shared.writes, &shared);
    // The last connection to close folds the write-ahead log into the database and deletes the side files.
    let read = reading.map_or(Ok(()), |thread| thread.join().map_err(|_| panicked(&shared.name)));
    let closed = writer.close().map_err(|(_, error)| Fault::Sql(error).explain(&shared.name));
    // Only now can nothing more come from this handle.
    shared.seat.lock().take();
    end.send_replace(Some(read.and(closed)));
}

/// Does the jobs in `queue` until it is closed and empty.
fn serve(db: &Connection, queue: &Arc<Queue>, shared: &Shared) {
    /// Leaves nobody waiting, also after a panic.
    struct Exit<'a>(&'a Queue, &'a Watchers);
    impl Drop for Exit<'_> {
        fn drop(&mut self) {
            self.0.abandon();
            self.1.dismiss();
        }
    }
    let _exit = Exit(queue, &shared.watchers);

    db.set_prepared_statement_cache_capacity(STATEMENTS);
    let is_ours = !Arc::ptr_eq(&shared.writes, &shared.queries);
    let mut writer = Writer {
        db,
        name: &shared.name,
        watchers: &shared.watchers,
        is_ours,
        in_doubt: false,
        heads: Default::default(),
        eraser: Eraser::new(db, &shared.name),
    };
    if Arc::ptr_eq(queue, &shared.writes) {
        writer.eraser.resume();
    }
    let mut poll = Arc::ptr_eq(queue, &shared.queries).then(Poll::default);
    loop {
        let next_poll = poll.as_mut().and_then(|poll| poll.tick(db, &shared.watchers));
        let until = next_poll.into_iter().chain(writer.eraser.tick()).min();
        let Some(Round { group, query }) = queue.next(until) else { return writer.eraser.finish() };
        if !group.is_empty() {
            writer.commit(group);
        }
        if let Some(query) = query {
            query(db);
        }
    }
}
