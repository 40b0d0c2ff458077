//! Keeps turns' writers running, and so their leases renewed, while a tool blocks one of the runtime's threads.
//!
//! A task of its own is not enough for that. Tokio keeps the task that a thread woke last for that thread alone, and an
//! otherwise idle runtime fires no timer while the thread that served them is blocked. So a thread outside the runtime
//! now and then starts a second task for each writer, which wakes an idle worker and lets it take the writer over.

use std::{sync::Arc, thread, time::Duration};

use futures_util::future::{FutureExt, WeakShared};
use keelwork_core::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};

/// Its thread runs for as long as it has a writer to watch.
#[derive(Default)]
pub(crate) struct Watchdog(Arc<Mutex<Vec<Watched>>>);

struct Watched {
    writer: WeakShared<BoxFuture<'static, ()>>,
    runtime: Handle,
}

impl Watchdog {
    /// Runs `writer` as a task, and sees that it is never left without a thread for longer than `period`.
    pub(crate) fn spawn(&self, writer: BoxFuture<'static, ()>, period: Duration) {
        let runtime = Handle::current();
        // A runtime with one thread has no other to take over.
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            runtime.spawn(writer);
            return;
        }
        let writer = writer.shared();
        let weak = writer.downgrade();
        runtime.spawn(writer);

        let mut watched = self.0.lock();
        if watched.is_empty() {
            let watched = self.0.clone();
            let started = thread::Builder::new().name("keelwork-leases".into()).spawn(move || watch(&watched, period));
            if let Err(error) = started {
                return tracing::warn!(%error, "no thread could be started to renew leases while a tool blocks");
            }
        }
        watched.extend(weak.map(|writer| Watched { writer, runtime }));
    }
}

fn watch(watched: &Mutex<Vec<Watched>>, period: Duration) {
    loop {
        thread::sleep(period);
        let mut watched = watched.lock();
        watched.retain(|Watched { writer, runtime }| {
            let Some(writer) = writer.upgrade() else { return false };
            runtime.spawn(async move { tokio::time::timeout(period, writer).await });
            true
        });
        if watched.is_empty() {
            return;
        }
    }
}
