//! The worker, on a store that has one connection and with turns that never end.

use std::{future::pending, sync::Arc, time::Duration};

use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_core::event::InboxDelivered;
use keelwork_core::log::{Due, Page, SessionLog};
use keelwork_core::sessions::{Begin, Deliver, Sessions};
use keelwork_core::turn::{Outcome, TurnRunner};
use keelwork_core::{Cancellation, Key, Principal, Result, SessionKey, async_trait};
use keelwork_durable::Worker;
use keelwork_sessions::{MemoryLog, SessionManager, TurnWorker, WorkerOptions};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

/// A pool of one connection, which goes to those who wait in order.
#[derive(Clone)]
struct Pool(Arc<Semaphore>);

impl Pool {
    async fn query(&self, time: Duration) {
        let _connection = self.0.acquire().await.unwrap();
        sleep(time).await;
    }
}

#[async_trait]
impl Intercept for Pool {
    async fn due(&self, log: &dyn SessionLog, due: Due) -> Result<Page<keelwork_core::log::Position>> {
        self.query(Duration::from_millis(1)).await;
        log.due(due).await
    }
}

/// Uses the pool, and then never ends its turn.
struct SlowRunner {
    pool: Pool,
    begun: watch::Sender<usize>,
}

#[async_trait]
impl TurnRunner for SlowRunner {
    async fn run(&self, _: Begin) -> Result<Option<Outcome>> {
        self.pool.query(Duration::from_millis(50)).await;
        self.begun.send_modify(|begun| *begun += 1);
        pending().await
    }
}

/// How many of `due` sessions the worker has begun after ten minutes.
async fn begun(due: usize, options: WorkerOptions) -> usize {
    let pool = Pool(Arc::new(Semaphore::new(1)));
    let log = Arc::new(Intercepted::new(Arc::new(MemoryLog::new()), pool.clone()));
    let sessions = SessionManager::new(log.clone());
    for number in 0..due {
        let key = SessionKey::new("ada", number.to_string()).unwrap();
        sessions.open(key.clone().into()).await.unwrap();
        let entry = InboxDelivered::new(Key::random(), "Hello", Principal::owner("ada"));
        sessions.deliver(Deliver::new(key, entry)).await.unwrap();
    }
    let runner = Arc::new(SlowRunner { pool, begun: watch::Sender::new(0) });
    let worker = TurnWorker::new(Worker::default(), log, options);
    let stop = Cancellation::new();
    timeout(Duration::from_secs(600), worker.run(runner.clone(), &stop)).await.unwrap_err();
    *runner.begun.borrow()
}

#[tokio::test(start_paused = true)]
async fn neither_slow_turns_nor_a_busy_pool_keep_others_from_recovering() {
    assert_eq!(begun(300, WorkerOptions::default()).await, 300);
}

#[tokio::test(start_paused = true)]
async fn no_more_turns_run_than_the_options_allow() {
    let mut options = WorkerOptions::default();
    options.concurrency = 3;
    assert_eq!(begun(10, options).await, 3);
}
