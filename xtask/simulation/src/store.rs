//! The one store on the simulated clock, and each process's unreliable connection to it.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use keelwork::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Head, List, Page, Position, Presence, QueueHead, Read,
    Record, Remove, RemoveOutcome, SessionKind, SessionLog, Watch,
};
use keelwork::sessions::MemoryLog;
use keelwork::{Error, Result, SessionKey, Timestamp, Unique, async_trait};
use keelwork_conformance::store::{Intercept, Intercepted};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::{host::Host, process::paused_runtime, world::World};

/// 2100-01-01T00:00:00Z. The store's clock starts at the real time, and can only be put forward.
const START_MILLIS: u64 = 4_102_444_800_000;

pub(crate) struct Store {
    pub(crate) log: MemoryLog,
    /// The log reads the current runtime's clock, so it is only called in this one, which never runs.
    still: Runtime,
    /// Commits that are still on their way although their senders have given up.
    late: Mutex<Vec<LateCommit>>,
}

struct LateCommit {
    arrives_at: Duration,
    log: Arc<dyn SessionLog>,
    commit: Commit,
}

impl Store {
    pub(crate) fn new() -> Self {
        let still = paused_runtime();
        let log = still.block_on(async {
            let log = MemoryLog::new();
            let key = SessionKey::new("clock", "clock").expect("the names are valid");
            let mut create = Create::new(key.clone().into());
            create.header.kind = SessionKind::Internal;
            let head = log.create(create).await.expect("an empty store takes a session");
            log.erase_owner(&key.owner).await.expect("a store in memory does not fail");
            log.advance(Timestamp::from_millis(START_MILLIS).since(head.now));
            log
        });
        Self { log, still, late: Mutex::default() }
    }

    pub(crate) fn advance(&self, by: Duration) {
        self.log.advance(by);
    }

    /// Makes calls of the log, which never wait.
    pub(crate) fn call<T>(&self, call: impl Future<Output = T>) -> T {
        let _context = self.still.enter();
        call.now_or_never().expect("a store in memory answers at once")
    }

    /// Of every conversation.
    pub(crate) fn heads(&self) -> Vec<Head> {
        let mut list = List::all_owners();
        list.limit = usize::MAX;
        self.call(self.log.list_all_owners(list)).expect("a store in memory does not fail").items
    }

    pub(crate) fn has_late_commits(&self) -> bool {
        !self.late.lock().is_empty()
    }

    pub(crate) fn deliver_late_commits(&self, world: &World) {
        let now = world.now();
        for LateCommit { log, commit, .. } in self.late.lock().extract_if(.., |late| late.arrives_at <= now) {
            let _ = self.call(traced_commit(world, "a late commit", &*log, commit));
        }
    }
}

async fn traced_commit(
    world: &World,
    sender: impl std::fmt::Display,
    log: &dyn SessionLog,
    commit: Commit,
) -> CommitOutcome {
    let sent = commit.clone();
    let outcome = log.commit(commit).await;
    if let CommitOutcome::Committed(receipt) = &outcome {
        world.trace(|| {
            let wake = sent.wake_at.map(|at| at.since(receipt.at));
            let mut text = format!("{sender} writes {} to be woken in {wake:?}", sent.session.id);
            for (entry, seq) in sent.entries.iter().zip(receipt.last_seq.0 + 1 - sent.entries.len() as u64..) {
                let payload = String::from_utf8_lossy(&entry.payload);
                let turn = entry.turn.unwrap_or_default();
                text += &format!("\n          {} #{seq} t{turn} {} {payload:.400}", sent.session.id, entry.kind);
            }
            text
        });
    }
    outcome
}

/// The store as the process `host` reaches it.
pub(crate) fn connect(host: Arc<Host>, has_presence: bool) -> Arc<dyn SessionLog> {
    let log = host.world.monitor.log(host.world.store.log.clone());
    let connection = Intercepted::new(log.clone(), Connection { host, log });
    Arc::new(if has_presence { connection } else { connection.without_presence() })
}

struct Connection {
    host: Arc<Host>,
    log: Arc<dyn SessionLog>,
}

fn unavailable() -> Error {
    Error::new("store.unavailable", "the simulation has cut off the store").with_retryable(true)
}

fn presence_of(id: u32) -> Presence {
    Presence(Unique::from_bytes(u128::from(id).to_be_bytes()))
}

impl Connection {
    fn latency(&self, least: u32) -> Duration {
        let world = &self.host.world;
        let is_slow = world.strikes(world.conditions().slow_calls, "slow store call");
        world.millis(if is_slow { 20..=2500 } else { least..=2 })
    }

    /// The way to the store.
    async fn arrive(&self) -> Result<()> {
        let world = &self.host.world;
        self.host.after(self.latency(1)).await;
        let conditions = world.conditions();
        let away_until = conditions.store_down_until.max(self.host.state.lock().cut_off_until);
        if world.now() < away_until || world.strikes(conditions.failed_calls, "failed store call") {
            return Err(unavailable());
        }
        Ok(())
    }

    async fn arrive_to_write(&self) -> Result<()> {
        let world = &self.host.world;
        self.host.fault_point().await;
        self.arrive().await?;
        if world.now() < world.conditions().store_full_until {
            return Err(Error::new("store.full", "the simulation has filled the store"));
        }
        Ok(())
    }

    /// The way back from a write.
    async fn acknowledge(&self) -> Result<()> {
        let world = &self.host.world;
        self.host.fault_point().await;
        self.host.after(self.latency(0)).await;
        if world.strikes(world.conditions().lost_acknowledgements, "lost acknowledgement") {
            return Err(unavailable());
        }
        Ok(())
    }

    async fn query<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.arrive().await?;
        let answer = self.host.world.store.call(call);
        self.host.after(self.latency(0)).await;
        answer
    }

    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.arrive_to_write().await?;
        let answer = self.host.world.store.call(call);
        self.acknowledge().await?;
        answer
    }
}

#[async_trait]
impl Intercept for Connection {
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        self.host.after(self.latency(1)).await;
        self.host.world.store.call(call)
    }

    fn durability(&self, _: &dyn SessionLog) -> Durability {
        Durability::Synced
    }

    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        self.write(log.create(create)).await
    }

    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        self.query(log.head(session)).await
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        self.query(log.list(list)).await
    }

    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        self.query(log.list_all_owners(list)).await
    }

    async fn queues(&self, log: &dyn SessionLog) -> Result<Vec<QueueHead>> {
        self.query(log.queues()).await
    }

    async fn read(&self, log: &dyn SessionLog, read: Read) -> Result<Vec<Record>> {
        self.query(log.read(read)).await
    }

    async fn due(&self, log: &dyn SessionLog, due: Due) -> Result<Page<Position>> {
        self.query(log.due(due)).await
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let world = &self.host.world;
        if let Err(error) = self.arrive_to_write().await {
            return CommitOutcome::Failed(error);
        }
        if world.strikes(world.conditions().late_commits, "late commit") {
            let arrives_at = world.now() + world.millis(1..=8000);
            world.store.late.lock().push(LateCommit { arrives_at, log: self.log.clone(), commit });
            return CommitOutcome::Indeterminate(unavailable());
        }
        let outcome = world.store.call(traced_commit(world, &self.host, log, commit));
        self.acknowledge().await.map_or_else(CommitOutcome::Indeterminate, |()| outcome)
    }

    async fn remove(&self, log: &dyn SessionLog, remove: Remove) -> Result<RemoveOutcome> {
        let removal = async {
            let session = remove.session.id.clone();
            let outcome = log.remove(remove).await;
            self.host.world.trace(|| format!("{} removes {session}: {outcome:?}", self.host));
            outcome
        };
        self.write(removal).await
    }

    async fn changed(&self, log: &dyn SessionLog, watch: Watch) -> Result<()> {
        self.arrive().await?;
        log.changed(watch).await
    }

    async fn presence(&self, _: &dyn SessionLog) -> Result<Option<Presence>> {
        self.query(async { Ok(Some(presence_of(self.host.id))) }).await
    }

    async fn is_gone(&self, _: &dyn SessionLog, presence: Presence) -> Result<bool> {
        self.query(async { Ok(self.host.world.ended.lock().iter().any(|id| presence_of(*id) == presence)) }).await
    }
}
