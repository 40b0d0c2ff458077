//! A schema of a test's own, and short ways to fill it.

use std::time::Duration;

use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Header, Receipt, SessionLog, Watch};
use keelwork_core::{Blob, Incarnation, Revision, SessionId, SessionKey};
use keelwork_postgres::{PostgresLog, PostgresOptions};
use tokio_postgres::{Client, NoTls, types::FromSqlOwned};

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) url: String,
    pub(crate) options: PostgresOptions,
}

impl Site {
    pub(crate) fn new() -> Self {
        let url = std::env::var("KEELWORK_TEST_POSTGRES_URL");
        Self::at(url.expect("KEELWORK_TEST_POSTGRES_URL names a throwaway server; `cargo xtask test` starts one"))
    }

    pub(crate) fn at(url: String) -> Self {
        let mut options = PostgresOptions::default();
        options.schema = format!("test_{}", SessionId::random());
        Self { url, options }
    }

    /// The same schema, with one more parameter in the URL.
    pub(crate) fn with(&self, parameter: &str) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        Self { url: format!("{}{joint}{parameter}", self.url), ..self.clone() }
    }

    pub(crate) async fn connect(&self) -> keelwork_core::Result<PostgresLog> {
        PostgresLog::connect_with(&*self.url, self.options.clone()).await
    }

    pub(crate) async fn open(&self) -> PostgresLog {
        self.connect().await.unwrap()
    }

    /// A connection on which the store's tables need no schema before their names.
    pub(crate) async fn admin(&self) -> Admin {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let admin = Admin(client);
        admin.run(&format!("SET search_path = {}", self.options.schema)).await;
        admin
    }
}

pub(crate) struct Admin(Client);

impl Admin {
    pub(crate) async fn run(&self, sql: &str) {
        self.0.batch_execute(sql).await.unwrap();
    }

    pub(crate) async fn value<T: FromSqlOwned>(&self, sql: &str) -> T {
        self.0.query_one(sql, &[]).await.unwrap().get(0)
    }

    /// The state and detail of the error that `sql` meets, if any.
    pub(crate) async fn refusal(&self, sql: &str) -> Option<String> {
        let error = self.0.batch_execute(sql).await.err()?;
        let report = error.as_db_error().unwrap();
        Some(format!("{} {}", report.code().code(), report.detail().unwrap_or(report.message())))
    }

    pub(crate) async fn until(&self, condition: &str) {
        soon(async {
            while !self.value::<bool>(&format!("SELECT {condition}")).await {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
        .await;
    }

    /// Waits until a statement waits for a lock that this connection holds.
    pub(crate) async fn until_blocking(&self) {
        self.until(&format!("EXISTS ({BLOCKED})")).await;
    }
}

/// The processes that wait for a lock of this connection's.
pub(crate) const BLOCKED: &str =
    "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";

/// Turns a hang into a failure.
pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("no answer in a minute")
}

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) key: SessionKey,
    pub(crate) incarnation: Incarnation,
}

impl Session {
    pub(crate) async fn create(log: &dyn SessionLog, id: &str) -> Self {
        let key = SessionKey::new("ann", id).unwrap();
        let incarnation = Incarnation::random();
        log.create(Create::new(Header::new(key.clone(), incarnation))).await.unwrap();
        Self { key, incarnation }
    }

    /// A commit of one record, which names and supplies `blobs`.
    pub(crate) fn commit(&self, expected: u64, blobs: &[Blob]) -> Commit {
        let mut commit = Commit::new(self.key.clone(), self.incarnation, Revision(expected));
        let mut entry = Entry::new("note", format!(r#"{{"n":{expected}}}"#));
        entry.blobs = blobs.iter().map(Blob::id).collect();
        commit.entries = vec![entry];
        commit.blobs = blobs.to_vec();
        commit
    }

    pub(crate) fn watch(&self, revision: u64) -> Watch {
        Watch::new(self.key.clone(), self.incarnation, Revision(revision))
    }

    pub(crate) async fn revision(&self, log: &dyn SessionLog) -> u64 {
        log.head(&self.key).await.unwrap().unwrap().revision.0
    }
}

#[track_caller]
pub(crate) fn committed(outcome: CommitOutcome) -> Receipt {
    match outcome {
        CommitOutcome::Committed(receipt) => receipt,
        other => panic!("the commit ended as {other:?}"),
    }
}

/// Whether a commit that met an error is in doubt, and the error's code.
#[track_caller]
pub(crate) fn verdict(outcome: &CommitOutcome) -> (&'static str, &str) {
    match outcome {
        CommitOutcome::Failed(error) => ("failed", error.code()),
        CommitOutcome::Indeterminate(error) => ("indeterminate", error.code()),
        other => panic!("the commit ended as {other:?}"),
    }
}
