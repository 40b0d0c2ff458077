//! Finding the tasks and schedules that need attention, and giving each a Tokio task for as long as it does.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::{sync::Arc, time::Duration};

use keelwork_core::{Result, SessionKey, catch_panic, log::Due, turn::TurnRunner};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::Span;

use crate::{TaskManager, background, schedule};

/// The most tasks and schedules that one worker attends to at once, and the most hints that wait for it.
const MAX_IN_HAND: usize = 4096;
/// How long one is left alone after an error that will not pass by itself.
const REST: Duration = Duration::from_secs(30);

/// What this process has just stored, so that its worker need not wait for a poll. Polling backs them.
#[derive(Default)]
pub(crate) struct Hints(Mutex<Option<BTreeMap<SessionKey, Span>>>, Notify);

impl Hints {
    /// It is dropped unless a worker listens.
    pub(crate) fn give(&self, record: SessionKey) {
        if let Some(waiting) = self.0.lock().as_mut().filter(|waiting| waiting.len() < MAX_IN_HAND) {
            waiting.insert(record, Span::current());
            self.1.notify_one();
        }
    }

    fn take(&self) -> BTreeMap<SessionKey, Span> {
        self.0.lock().replace(BTreeMap::new()).unwrap_or_default()
    }
}

/// What attending to one record needs.
pub(crate) struct Shift {
    pub(crate) turns: Arc<dyn TurnRunner>,
    /// A permit for each turn that may run.
    pub(crate) seats: Arc<Semaphore>,
    /// The span that the task was started in, if that was in this process. It is let go before the task runs,
    /// since a span stays open while anyone holds it.
    pub(crate) origin: Mutex<Option<Span>>,
    /// The worker has just started, so a lease that looks good may be that of the process which it replaces.
    pub(crate) is_first: bool,
}

struct Worker {
    manager: TaskManager,
    turns: Arc<dyn TurnRunner>,
    seats: Arc<Semaphore>,
    running: JoinSet<(SessionKey, bool)>,
    in_hand: HashSet<SessionKey>,
    resting: HashMap<SessionKey, Instant>,
    is_first: bool,
}

pub(crate) async fn work(manager: TaskManager, turns: Arc<dyn TurnRunner>) {
    let (hints, pause) = (manager.hints.clone(), Duration::from_millis(manager.options.poll_ms.into()));
    let seats = Arc::new(Semaphore::new(manager.options.concurrency.clamp(1, Semaphore::MAX_PERMITS)));
    let (running, in_hand, resting) = Default::default();
    let mut worker = Worker { manager, turns, seats, running, in_hand, resting, is_first: true };
    let mut next_poll = Instant::now();
    loop {
        worker.take_hints();
        tokio::select! {
            biased;
            Some(Ok((record, rests))) = worker.running.join_next() => {
                worker.in_hand.remove(&record);
                if rests && worker.resting.len() < MAX_IN_HAND {
                    worker.resting.insert(record, Instant::now() + REST);
                }
            }
            () = sleep_until(next_poll) => {
                if let Err(error) = worker.poll().await {
                    tracing::warn!(%error, "could not search for due tasks");
                }
                next_poll = Instant::now() + pause;
            }
            () = hints.1.notified() => {}
        }
    }
}

impl Worker {
    fn take_hints(&mut self) {
        for (record, origin) in self.manager.hints.take() {
            self.attend(record, origin);
        }
    }

    async fn poll(&mut self) -> Result<()> {
        self.resting.retain(|_, until| Instant::now() < *until);
        let mut due = Due::default();
        loop {
            let page = self.manager.shelf.0.due(due.clone()).await?;
            // A hint comes first, since only it knows the task's span.
            self.take_hints();
            due.after = page.items.last().cloned();
            for record in page.items {
                self.attend(record.session, Span::none());
            }
            if !page.has_more {
                self.is_first = false;
                return Ok(());
            }
        }
    }

    fn attend(&mut self, record: SessionKey, origin: Span) {
        let is_task = record.id.as_str().starts_with(background::PREFIX);
        let is_ours = is_task || record.id.as_str().starts_with(schedule::PREFIX);
        let is_free = self.in_hand.len() < MAX_IN_HAND && !self.resting.contains_key(&record);
        if !(is_ours && is_free && self.in_hand.insert(record.clone())) {
            return;
        }
        let shift = Shift {
            turns: self.turns.clone(),
            seats: self.seats.clone(),
            origin: Some(origin).into(),
            is_first: self.is_first,
        };
        let manager = self.manager.clone();
        self.running.spawn(async move {
            let attended = catch_panic(async {
                if is_task {
                    manager.attend_task(&record, &shift).await
                } else {
                    manager.attend_schedule(&record).await
                }
            });
            let rests = match attended.await {
                Some(Err(error)) if !error.is_retryable() && error.code() != "agent.stopped" => {
                    tracing::warn!(record = %record.id, %error, "a task or a schedule could not be carried on here");
                    true
                }
                ended => ended.is_none(),
            };
            (record, rests)
        });
    }
}
