//! The store behind PgBouncer in transaction mode.

use std::sync::Arc;

use futures_util::future::join_all;
use keelwork_conformance::store::Store;
use keelwork_core::log::{Durability, List, SessionLog};
use keelwork_core::{Result, async_trait};
use tokio_postgres::{NoTls, SimpleQueryMessage};
use xtask::{Cluster, Halt, Pooler};

use crate::fixture::{Session, Site, committed, soon, verdict};
use crate::upgrading::{Old, contents};

struct Pooled {
    site: Site,
    direct: Site,
    _pooler: Pooler,
}

impl Pooled {
    /// Each transaction goes to another server connection than the last.
    fn rotating() -> Self {
        Self::before(Site::new(), "default_pool_size = 3\nserver_round_robin = 1")
    }

    /// Every transaction goes to the same server connection, so whatever one leaves there, all others meet.
    fn single(direct: Site) -> Self {
        Self::before(direct, "default_pool_size = 1")
    }

    fn before(direct: Site, settings: &str) -> Self {
        let pooler = Pooler::new(&direct.url, settings).unwrap();
        Self { site: Site { url: pooler.url().to_owned(), ..direct.clone() }, direct, _pooler: pooler }
    }

    /// All that a client can leave on a server connection, as another client sees it.
    async fn leftovers(&self) -> Vec<String> {
        let (client, connection) = tokio_postgres::connect(&self.site.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        // PgBouncer itself sets these two for each client.
        let survey = "SELECT name FROM pg_settings
                          WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
                      UNION ALL SELECT 'LISTEN ' || pg_listening_channels()
                      UNION ALL SELECT statement FROM pg_prepared_statements
                      UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
        let rows = client.simple_query(survey).await.unwrap().into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        });
        rows.collect()
    }
}

#[async_trait]
impl Store for Pooled {
    async fn open(&self) -> Result<Arc<dyn SessionLog>> {
        Ok(Arc::new(self.site.connect().await?))
    }
}

mod session_log {
    keelwork_conformance::session_log_tests!(super::Pooled::rotating());
}

mod recovery {
    keelwork_conformance::recovery_tests!(super::Pooled::rotating(), without: [presence]);
}

/// Commits on `writer`, while `watcher` waits to see it.
async fn commit_watched(writer: &dyn SessionLog, watcher: &dyn SessionLog, session: &Session, revision: u64) {
    let commit = async { committed(writer.commit(session.commit(revision, &[])).await) };
    soon(async { tokio::join!(biased; watcher.changed(session.watch(revision)), commit) }).await.0.unwrap();
}

#[tokio::test]
async fn store_leaves_nothing_on_a_connection_that_others_share() {
    let pooled = Pooled::single(Site::new());
    let (writer, watcher) = tokio::join!(pooled.site.open(), pooled.site.open());
    let session = Session::create(&writer, "s").await;
    for revision in 0..5 {
        commit_watched(&writer, &watcher, &session, revision).await;
    }
    writer.list(List::new(session.key.owner.clone())).await.unwrap();
    assert_eq!(pooled.leftovers().await, [""; 0]);
    assert_eq!(writer.durability(), Durability::Synced);
}

#[tokio::test]
async fn acknowledged_commits_outlast_a_crash_of_the_server() {
    let cluster = Cluster::new().unwrap();
    // A commit that did not wait for the disk would then stay in memory until the crash.
    cluster.stop(Halt::Orderly).unwrap();
    cluster.configure("wal_writer_delay = 10s").unwrap();
    cluster.start().unwrap();
    let pooled = Pooled::single(Site::at(cluster.url()));
    let log = pooled.site.open().await;
    let session = Session::create(&log, "s").await;
    for revision in 0..20 {
        commit_watched(&log, &log, &session, revision).await;
    }
    cluster.stop(Halt::Crash).unwrap();
    cluster.start().unwrap();
    assert_eq!(session.revision(&pooled.direct.open().await).await, 20);
}

#[tokio::test]
async fn statement_that_waits_for_a_lock_still_times_out_and_has_certainly_failed() {
    let mut pooled = Pooled::rotating();
    let session = Session::create(&pooled.site.open().await, "s").await;
    pooled.site.options.timeout_seconds = 2;
    let log = pooled.site.open().await;
    let admin = pooled.direct.admin().await;
    admin.run("BEGIN; SELECT FROM sessions FOR UPDATE").await;
    assert_eq!(verdict(&log.commit(session.commit(0, &[])).await), ("failed", "store.unavailable"));
}

#[tokio::test]
async fn at_the_poolers_own_limit_calls_share_the_connections_that_are_open() {
    let pooled = Pooled::before(Site::new(), "max_client_conn = 2");
    let log = pooled.site.open().await;
    let work = async |id: usize| {
        let session = Session::create(&log, &id.to_string()).await;
        commit_watched(&log, &log, &session, 0).await;
    };
    join_all((0..30).map(work)).await;
}

#[tokio::test]
async fn processes_upgrade_together_over_one_shared_connection() {
    let old = Old::new();
    let pooled = Pooled::single(old.site.clone());
    for log in soon(join_all((0..2).map(|_| pooled.site.open()))).await {
        assert_eq!(contents(&log).await, Old::upgraded().await);
    }
    assert_eq!(pooled.leftovers().await, [""; 0]);
}
