//! A copy of a fixture, opened by this version, in whichever store wrote it.

use std::{env, fs, path::PathBuf, sync::Arc, time::Duration};

use keelwork::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Head, List, Page, Position, QueueHead, Read, Record, SessionLog,
};
use keelwork::workspace::fs::MemoryFileSystem;
use keelwork::{Agent, AgentBuilder, Result, Seq, Session, SessionKey, Timestamp};
use keelwork::{postgres::PostgresLog, sqlite::SqliteLog};
use keelwork_conformance::store::{Intercept, Intercepted};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_reference::fixture::{self, OWNER};
use tempfile::TempDir;
use xtask::Restored;

pub(crate) struct Opened {
    pub(crate) log: Arc<dyn SessionLog>,
    pub(crate) model: ScriptedModel,
    _copy: Place,
}

enum Place {
    Folder { _deleted_on_drop: TempDir },
    Database { _deleted_on_drop: Restored },
}

impl Opened {
    /// A `.db` is a SQLite file, and a `.sql` is a dump from PostgreSQL.
    pub(crate) async fn new(name: &str) -> Self {
        let path = fixture::folder().join(name);
        let (log, copy) = if name.ends_with(".sql") { in_postgres(path).await } else { in_sqlite(path).await };
        let opened = Self { log, model: ScriptedModel::from_fn(|_| Step::text("Later")), _copy: copy };
        // Whatever this machine's clock says, the writer is a thing of the past and its leases have expired.
        let last_write = opened.heads().await.iter().map(|head| head.active_at).max().unwrap();
        opened.no_earlier_than(last_write + Duration::from_secs(3600))
    }

    /// Moves the store's clock forward to `time`, unless it is past it.
    pub(crate) fn no_earlier_than(self, time: Timestamp) -> Self {
        Self { log: Arc::new(Intercepted::new(self.log, ClockAhead(time.since(Timestamp::now())))), ..self }
    }

    pub(crate) fn builder(&self) -> AgentBuilder {
        fixture::agent(self.log.clone(), self.model.clone(), Arc::new(MemoryFileSystem::new())).unwrap()
    }

    pub(crate) async fn session(&self, id: &str) -> (Agent, Session) {
        let agent = self.builder().build().await.unwrap();
        let session = agent.existing_session(OWNER, id).await.unwrap();
        (agent, session)
    }

    async fn heads(&self) -> Vec<Head> {
        let mut list = List::all_owners();
        list.kind = None;
        let page = self.log.list_all_owners(list).await.unwrap();
        assert!(!page.has_more && page.damaged.is_empty(), "{page:?}");
        page.items
    }

    pub(crate) async fn records(&self) -> Vec<(SessionKey, Record)> {
        let mut all = Vec::new();
        for head in self.heads().await {
            let records = self.log.read(Read::new(head.header.key.clone(), Seq(0))).await.unwrap();
            assert_eq!(records.len() as u64, head.last_seq.0);
            all.extend(records.into_iter().map(|record| (head.header.key.clone(), record)));
        }
        all
    }
}

async fn in_sqlite(path: PathBuf) -> (Arc<dyn SessionLog>, Place) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("sessions.db");
    fs::copy(path, &copy).unwrap();
    (Arc::new(SqliteLog::open(copy).await.unwrap()), Place::Folder { _deleted_on_drop: folder })
}

async fn in_postgres(path: PathBuf) -> (Arc<dyn SessionLog>, Place) {
    let server = env::var("KEELWORK_TEST_POSTGRES_URL").expect("`cargo xtask test` names a throwaway PostgreSQL");
    let database = Restored::new(&server, &path).unwrap();
    (Arc::new(PostgresLog::connect(database.url()).await.unwrap()), Place::Database { _deleted_on_drop: database })
}

/// Makes a store's clock seem this much later than it is.
struct ClockAhead(Duration);

impl ClockAhead {
    fn shift(&self, mut head: Head) -> Head {
        head.now = head.now + self.0;
        head
    }
}

#[keelwork::async_trait]
impl Intercept for ClockAhead {
    async fn create(&self, log: &dyn SessionLog, create: Create) -> Result<Head> {
        Ok(self.shift(log.create(create).await?))
    }

    async fn head(&self, log: &dyn SessionLog, session: &SessionKey) -> Result<Option<Head>> {
        Ok(log.head(session).await?.map(|head| self.shift(head)))
    }

    async fn list(&self, log: &dyn SessionLog, list: List) -> Result<Page<Head>> {
        Ok(log.list(list).await?.map(|head| self.shift(head)))
    }

    async fn list_all_owners(&self, log: &dyn SessionLog, list: List<AllOwners>) -> Result<Page<Head>> {
        Ok(log.list_all_owners(list).await?.map(|head| self.shift(head)))
    }

    async fn commit(&self, log: &dyn SessionLog, commit: Commit) -> CommitOutcome {
        let mut outcome = log.commit(commit).await;
        if let CommitOutcome::Committed(receipt) = &mut outcome {
            receipt.at = receipt.at + self.0;
        }
        outcome
    }

    async fn due(&self, log: &dyn SessionLog, mut due: Due) -> Result<Page<Position>> {
        due.within += self.0;
        log.due(due).await
    }

    async fn queues(&self, log: &dyn SessionLog) -> Result<Vec<QueueHead>> {
        let queues = log.queues().await?.into_iter();
        Ok(queues.map(|head| QueueHead::new(head.queue, head.wake_at, head.now + self.0)).collect())
    }
}
