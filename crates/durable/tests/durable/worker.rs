//! The worker, under paused time.

use std::{future::pending, sync::Arc, time::Duration};

use keelwork_core::log::{AllOwners, Head, List, SessionLog};
use keelwork_core::{Error, Queue, Result, SessionKey, Timestamp, async_trait};
use keelwork_durable::{Documents, Draft, Handler, Job, Lease, Leases, Limits, Stored, Worker};
use keelwork_sessions::MemoryLog;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::rig::*;

const SECOND: Duration = Duration::from_secs(1);

/// Finishes a note after 100 ms, unless its id says that it hangs, fails, panics or is ignored.
struct Notes {
    documents: Documents<Note>,
    started: Mutex<Vec<(SessionKey, Instant)>>,
}

#[async_trait]
impl Handler for Notes {
    async fn handle(&self, job: Job) -> Result<()> {
        self.started.lock().push((job.session.clone(), Instant::now()));
        match job.session.id.as_str().trim_start_matches("keelwork:note:").split('-').next() {
            Some("hangs") => pending().await,
            Some("fails") => Err(Error::new("note.failed", "no")),
            Some("panics") => panic!("on purpose"),
            Some("ignored") => Ok(()),
            _ => {
                sleep(SECOND / 10).await;
                self.documents.change(&job.session, |draft| Ok(draft.value.replace(Note::default()))).await.map(drop)
            }
        }
    }

    fn leased(&self) -> Option<List<AllOwners>> {
        let mut list = List::all_owners().label("leased", "yes");
        list.kind = None;
        Some(list)
    }

    fn lease(&self, head: &Head) -> Option<Lease> {
        Stored::<Note>::decode(head.clone()).ok()??.value.lease
    }
}

impl Notes {
    fn serve(worker: &Worker, log: &Arc<dyn SessionLog>, queue: Queue, limits: Limits) -> Arc<Self> {
        let notes = Arc::new(Self { documents: Documents::new(log.clone()), started: Mutex::default() });
        let worker = worker.clone();
        let handler = notes.clone();
        tokio::spawn(async move { worker.serve(handler.documents.log().clone(), queue, handler, limits).await });
        notes
    }

    fn starts_of(&self, owner: &str) -> Vec<Instant> {
        let started = self.started.lock();
        started.iter().filter(|(session, _)| session.owner.as_str() == owner).map(|(_, at)| *at).collect()
    }
}

fn limits(concurrency: usize, per_owner: usize) -> Limits {
    let mut limits = Limits::default();
    limits.concurrency = concurrency;
    limits.per_owner = per_owner;
    limits
}

async fn put(log: &Arc<dyn SessionLog>, key: SessionKey, note: impl Fn(Timestamp) -> Note) {
    let put = |draft: &mut Draft<Note>| Ok(draft.value.replace(note(draft.now())));
    Documents::new(log.clone()).change(&key, put).await.unwrap();
}

fn due_in(delay: Duration) -> impl Fn(Timestamp) -> Note {
    move |now| Note { due: Some(now + delay), ..Note::default() }
}

#[tokio::test(start_paused = true)]
async fn job_runs_once_when_it_is_due_and_only_in_its_own_queue() {
    let log = memory();
    put(&log, key("ada", 1), due_in(10 * SECOND)).await;
    let began = Instant::now();
    let notes = Notes::serve(&Worker::default(), &log, queue(), Limits::default());
    let others = Notes::serve(&Worker::default(), &log, Queue::default(), Limits::default());
    sleep(60 * SECOND).await;
    assert_eq!(notes.starts_of("ada"), [began + 10 * SECOND]);
    assert_eq!(others.starts_of("ada"), []);
}

#[tokio::test(start_paused = true)]
async fn one_owners_backlog_neither_passes_its_limit_nor_hides_anothers_work() {
    let log = memory();
    for number in 0..10_000 {
        put(&log, key("ada", format!("hangs-{number}")), due_in(Duration::ZERO)).await;
    }
    put(&log, key("zoe", 1), due_in(SECOND)).await;
    let notes = Notes::serve(&Worker::default(), &log, queue(), limits(8, 3));
    sleep(3 * SECOND / 2).await;
    assert_eq!((notes.starts_of("ada").len(), notes.starts_of("zoe").len()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn owners_take_turns_and_a_free_place_is_filled_without_waiting_for_a_poll() {
    let log = memory();
    for (owner, id) in [("ada", 1), ("ada", 2), ("ada", 3), ("ada", 4), ("bob", 1), ("bob", 2)] {
        put(&log, key(owner, id), due_in(Duration::ZERO)).await;
    }
    let notes = Notes::serve(&Worker::default(), &log, queue(), limits(1, 4));
    sleep(SECOND * 9 / 10).await;
    let order: Vec<_> = notes.started.lock().iter().map(|(session, _)| session.owner.to_string()).collect();
    assert_eq!(order, ["ada", "bob", "ada", "bob", "ada", "ada"]);
}

#[tokio::test(start_paused = true)]
async fn job_that_gets_nowhere_backs_off_in_the_store_and_blocks_no_other() {
    for id in ["fails", "panics", "ignored"] {
        let log = memory();
        put(&log, key("ada", id), due_in(Duration::ZERO)).await;
        put(&log, key("bob", 1), due_in(SECOND)).await;
        let first = Notes::serve(&Worker::default(), &log, queue(), limits(1, 1));
        sleep(600 * SECOND).await;
        assert_eq!(first.starts_of("bob").len(), 1);
        let attempts = first.starts_of("ada").len();
        assert!((20..50).contains(&attempts), "{id} had {attempts} attempts");

        let head = log.head(&key("ada", id)).await.unwrap().unwrap();
        assert_eq!(head.wake_at, Some(head.updated_at + 60 * SECOND));
        assert!(head.wake_at > Some(head.now + SECOND));
        let second = Notes::serve(&Worker::default(), &log, queue(), limits(1, 1));
        sleep(SECOND / 2).await;
        assert_eq!(second.starts_of("ada"), [], "the pause holds for another process");
    }
}

#[tokio::test(start_paused = true)]
async fn hint_starts_a_job_at_once_and_runs_a_running_one_again() {
    let log = memory();
    let worker = Worker::default();
    let notes = Notes::serve(&worker, &log, queue(), Limits::default());
    sleep(SECOND / 10).await;
    put(&log, key("ada", 1), due_in(Duration::ZERO)).await;
    let hinted = Instant::now();
    worker.hint(&queue(), &key("ada", 1));
    sleep(SECOND / 20).await;
    worker.hint(&queue(), &key("ada", 1));
    sleep(5 * SECOND).await;
    assert_eq!(notes.starts_of("ada"), [hinted, hinted + SECOND / 10]);
}

#[tokio::test(start_paused = true)]
async fn dead_holder_is_found_at_once_among_many_that_only_wait() {
    let store = MemoryLog::new();
    let log: Arc<dyn SessionLog> = Arc::new(store.clone());
    for number in 0..5000 {
        put(&log, key("ada", number), due_in(30 * SECOND)).await;
    }
    let worker = Worker::default();
    let mut holders = Vec::new();
    for (owner, leases) in [
        ("alive", Leases::new(Arc::new(store.handle()))),
        ("dies", Leases::new(Arc::new(store.handle()))),
        ("drops", worker.leases(log.clone())),
    ] {
        let claim = leases.claim().await;
        put(&log, key(owner, 1), |now| Note { lease: Some(claim.lease(now + 600 * SECOND)), ..Note::default() }).await;
        holders.push((leases, claim));
    }
    let calls = Calls::default();
    let notes = Notes::serve(&worker, &behind(&log, calls.clone()), queue(), Limits::default());
    sleep(SECOND / 2).await;
    assert_eq!(calls.take(), 4, "the queues, the leases, and whether each other process is gone");
    assert!(notes.started.lock().is_empty());

    holders.truncate(1);
    sleep(SECOND).await;
    let starts = ["ada", "alive", "dies", "drops"].map(|owner| notes.starts_of(owner).len());
    assert_eq!(starts, [0, 0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn idle_worker_makes_one_query_for_each_poll_however_many_queues_it_serves() {
    let calls = Calls::default();
    let log = behind(&memory(), calls.clone());
    let worker = Worker::default();
    for name in ["a", "b", "c"] {
        Notes::serve(&worker, &log, Queue::new(name).unwrap(), Limits::default());
        sleep(SECOND / 3).await;
    }
    sleep(5 * SECOND).await;
    calls.take();
    sleep(100 * SECOND).await;
    assert_eq!(calls.take(), 100);
}
