//! The store's handle: connecting it, the port, and closing it.

use std::{fmt, sync::Arc};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Head, List, Owners, Page, Position, QueueHead, Read,
    Record, Remove, RemoveOutcome, SessionLog, Watch, session_not_found,
};
use keelwork_core::{BlobId, Bytes, Error, Owner, Result, Secret, SessionKey, async_trait};
use tokio::task::{AbortHandle, JoinSet};

use crate::PostgresOptions;
use crate::connect::{Database, Pool};
use crate::fault::{Fault, Faulty};
use crate::tables::format::{self, Found};
use crate::tables::{read, search, write};
use crate::watch::{REMOVED, Watchers, relay::Relay};

/// A [`SessionLog`] in a PostgreSQL database. A clone is the same handle.
///
/// Each call but an erasure is one transaction and one round trip. None leaves anything set on its connection, so
/// the store works through a pooler in transaction mode. Urgent commits do not queue behind other calls. Connections
/// are made when they are needed, so the handle outlasts a restart of the server; calls meanwhile give
/// `store.unavailable`. If the server allows no more connections, a call waits for one that is open.
///
/// It offers no [`presence`](SessionLog::presence), since a lost connection does not prove that a process is dead. A
/// dead holder's turn is taken over when its lease expires.
///
/// Use it within the Tokio runtime that it was connected in.
///
/// # Noticing changes
///
/// After a commit, the process sends a `NOTIFY` on a channel named like the schema, gathering those of 10 ms into one
/// statement. It is not part of the commit, because PostgreSQL syncs transactions that notify one at a time. It holds
/// an incarnation and a revision, and no name or content. In case one is lost, each process also checks all the
/// sessions that it watches once a second, 2,000 to a statement. Watchers wait through a restart of the server.
///
/// Behind a pooler, or with no connection to spare, the process does not listen. It then checks every 100 ms, or up to
/// ten times less often if the checks are slow.
///
/// # Errors
///
/// A URL or a root certificate that is missing or cannot be read is `config.invalid`.
///
/// - `store.unavailable` means that no server that accepts writes answered in time, or that every connection was busy.
///   The store reconnects by itself.
/// - `store.failed` covers a refused login or certificate, a missing right and a write over 512 MiB.
/// - `store.corrupt` is a missing record, a blob that does not match its digest, or damage that the server found. Turn
///   on data checksums to have changed values noticed too.
/// - `store.newer_format` can come in mid-run, if a later Keelwork upgrades the schema.
///
/// A commit is `Failed` if it was never sent or the server reported that it rolled it back. It is `Indeterminate` if
/// the connection broke, fell silent or was ended by the server after it was sent.
///
/// # Operation
///
/// An erasure takes one transaction for every 200 sessions or 20,000 records. Timeouts and the isolation level are
/// local to each transaction, and the store uses no named prepared statement, session lock or `search_path`. It listens
/// only if the server process on its connection was started by its own login, which a pooler's never is. It never reads
/// from a standby.
///
/// It reads `fsync`, `full_page_writes` and `synchronous_commit` with each commit and each new connection, and reports
/// `Synced` only while all are on. A page that fails the server's own checks fails every statement that reads it. The
/// tests run on PostgreSQL 15.
///
/// # Upgrading from format 1
///
/// The column `unfinished` of the table `format` shows what is left.
///
/// | Step | What it does | Then `unfinished` is |
/// | --- | --- | --- |
/// | 1 | Marks the schema as format 2, which stops every process of 0.1. | `tables` |
/// | 2 | Alters the tables and builds the indexes, in one transaction. Whoever has rights on `sessions` gets them on the new table. | `contents` |
/// | 3 | Labels each conversation from its journal, and converts the plugins' records, a session at a time. | null |
///
/// A process that is killed in any step loses nothing, and the next one goes on. Processes that start together share
/// the work or wait for it, and none uses the store before it is done. `timeout_seconds` does not limit the upgrade,
/// except for its waits for a table's lock: behind a long transaction such as `pg_dump`'s, it gives up with
/// `store.unavailable`. A damaged session is logged and left as it is. Step 3 reads every journal, so the time grows
/// with the store: try it on a copy.
#[derive(Clone)]
pub struct PostgresLog(Arc<Handle>);

struct Handle {
    database: Arc<Database>,
    pool: Arc<Pool>,
    watchers: Arc<Watchers>,
    relay: AbortHandle,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.relay.abort();
    }
}

impl PostgresLog {
    /// Connects to `postgres://user:password@host:port/database`, and creates or upgrades the schema `keelwork`.
    ///
    /// With several hosts, separated by commas, it uses the first that accepts writes. The parameters `sslmode` and
    /// `sslrootcert` choose the security:
    ///
    /// | `sslmode` | Encrypts | Checks the certificate |
    /// | --- | --- | --- |
    /// | `disable` | never | no |
    /// | `prefer`, the default | if the server can | no |
    /// | `require` | always | no |
    /// | `verify-ca` | always | against the file `sslrootcert` |
    /// | `verify-full` | always | against that file or else the system's roots, and for the host's name |
    ///
    /// `sslrootcert` turns `prefer` and `require` into `verify-ca`. With no `sslmode` it means `verify-full`.
    ///
    /// With `sslrootcert` TLS is always required. The server's certificate must be X.509 version 3. One that is checked
    /// must not itself be an authority's, and the host must be among its subject alternative names.
    ///
    /// For a Unix socket, use `postgres://app@/support?host=/var/run/postgresql`. The `key=value` form is not
    /// supported. Any parameter that is not in this table is refused by name.
    ///
    /// | Parameters | Meaning |
    /// | --- | --- |
    /// | `sslmode`, `sslrootcert`, `sslnegotiation`, `channel_binding` | TLS |
    /// | `user`, `password`, `dbname`, `host`, `hostaddr`, `port`, `options`, `application_name`, `connect_timeout`, `tcp_user_timeout`, `keepalives`, `keepalives_idle`, `keepalives_interval`, `keepalives_retries`, `load_balance_hosts` | Passed to the driver, `tokio-postgres`. A pooler may refuse `options` |
    /// | `ssl=true`, `sslmode=no-verify` | `sslmode=require` |
    /// | `sslmode=allow` | `sslmode=prefer` |
    /// | `pgbouncer`, `pool_mode`, `supa`, `workaround`, `connection_limit`, `pool_timeout` | Ignored: they are meant for other clients |
    /// | `target_session_attrs`, `client_encoding=utf8`, `gssencmode=disable` or `prefer`, `sslsni=1`, `sslcompression=0` | Ignored: the store always behaves so, and always wants a server that takes writes |
    ///
    /// # Errors
    ///
    /// `config.invalid` for a bad URL or root certificate, `store.unavailable` if no server answers, `store.failed`
    /// if the login or the server's certificate is refused, and `store.newer_format` if a later Keelwork wrote the
    /// schema, which is then left as it was. No error holds the password.
    pub async fn connect(url: impl Into<Secret>) -> Result<Self> {
        Self::connect_with(url, PostgresOptions::default()).await
    }

    /// Like [`connect`](Self::connect), with other options. `url_env` plays no part.
    ///
    /// # Errors
    ///
    /// As for `connect`, and `config.invalid` for faulty options.
    pub async fn connect_with(url: impl Into<Secret>, options: PostgresOptions) -> Result<Self> {
        if let Some(fault) = options.faults().into_iter().next() {
            return Err(Error::new("config.invalid", fault));
        }
        let database = Arc::new(Database::new(&url.into(), &options).await?);
        let opened = Pool::open(database.clone(), options.max_connections).await;
        let (pool, found) = opened.map_err(|fault| fault.explain(&database.name))?;
        let pool = Arc::new(pool);
        let watchers = Arc::<Watchers>::default();
        let relay = Relay { database: database.clone(), pool: pool.clone(), watchers: watchers.clone() };
        let relay = tokio::spawn(relay.run()).abort_handle();
        let log = Self(Arc::new(Handle { database, pool, watchers, relay }));
        if found == Found::Unconverted {
            keelwork_durable::migration::convert_format_1(&log).await?;
            log.ask(async move |pool, database| format::finish(&pool, &database.schema).await).await?;
        }
        Ok(log)
    }

    /// Gives up the connections, as dropping the last clone does. Statements already sent finish, and it waits up to
    /// half a second for them.
    ///
    /// After it every clone fails with `store.failed`. Closing again does no harm.
    pub async fn close(&self) -> Result<()> {
        self.0.relay.abort();
        self.0.watchers.close(Fault::closed().explain(&self.0.database.name));
        self.0.pool.close().await;
        Ok(())
    }

    pub(crate) fn password(&self) -> Option<Secret> {
        self.0.database.password()
    }

    /// Runs `work` on a task of its own, which is stopped if the caller drops this future.
    ///
    /// A caller may leave a future unpolled for any time, as a feed does while its client is slow. On the caller's task,
    /// that future would keep its connection, and a few of them would starve the whole process.
    async fn run<T, F>(&self, work: impl FnOnce(Arc<Pool>, Arc<Database>) -> F) -> Faulty<T>
    where
        T: Send + 'static,
        F: Future<Output = Faulty<T>> + Send + 'static,
    {
        let mut task = JoinSet::new();
        task.spawn(work(self.0.pool.clone(), self.0.database.clone()));
        // The task is lost only to a panic or to the runtime's shutdown, and nobody knows how far it had got.
        task.join_next().await.and_then(Result::ok).unwrap_or(Err(Fault::Silence))
    }

    /// As [`run`](Self::run), with a fault put as the caller's error.
    async fn ask<T, F>(&self, work: impl FnOnce(Arc<Pool>, Arc<Database>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Faulty<T>> + Send + 'static,
    {
        self.run(work).await.map_err(|fault| fault.explain(&self.0.database.name))
    }
}

impl fmt::Debug for PostgresLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresLog(schema {:?} of {})", self.0.database.schema.name(), self.0.database.name)
    }
}

#[async_trait]
impl SessionLog for PostgresLog {
    /// `Synced` if `fsync`, `full_page_writes` and `synchronous_commit` were on at the last commit or new connection.
    fn durability(&self) -> Durability {
        if self.0.database.is_synced() { Durability::Synced } else { Durability::Buffered }
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.ask(async move |pool, database| write::create(&pool, &database.schema, &create).await).await
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        let session = session.clone();
        self.ask(async move |pool, database| read::head(&pool, &database.schema, &session).await).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.ask(async move |pool, database| search::list(&pool, &database.schema, &list.into()).await).await
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.ask(async move |pool, database| search::list(&pool, &database.schema, &list.into()).await).await
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.ask(async move |pool, database| search::owners(&pool, &database.schema, &owners).await).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        let session = read.session.clone();
        let records = self.ask(async move |pool, database| read::records(&pool, &database.schema, &read).await).await;
        records?.ok_or_else(|| session_not_found(&session))
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        let Handle { database, watchers, .. } = &*self.0;
        let incarnation = commit.incarnation;
        match self.run(async move |pool, database| write::commit(&pool, &database, &commit).await).await {
            Ok(outcome) => {
                if let CommitOutcome::Committed(receipt) = &outcome {
                    watchers.announce(incarnation, receipt.revision);
                }
                outcome
            }
            Err(fault) if fault.leaves_doubt() => CommitOutcome::Indeterminate(fault.explain(&database.name)),
            Err(fault) => CommitOutcome::Failed(fault.explain(&database.name)),
        }
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        let incarnation = remove.incarnation;
        let outcome =
            self.ask(async move |pool, database| write::remove(&pool, &database.schema, &remove).await).await?;
        if outcome == RemoveOutcome::Removed {
            self.0.watchers.announce(incarnation, REMOVED);
        }
        Ok(outcome)
    }

    async fn remove_damaged(&self, session: &SessionKey) -> Result<RemoveOutcome> {
        let session = session.clone();
        self.ask(async move |pool, database| write::remove_damaged(&pool, &database.schema, &session).await).await
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        let owner = owner.clone();
        let watchers = self.0.watchers.clone();
        let announce = move |incarnation| watchers.announce(incarnation, REMOVED);
        self.ask(async move |pool, database| write::erase_owner(&pool, &database.schema, &owner, announce).await).await
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        let owner = owner.clone();
        self.ask(async move |pool, database| read::blob(&pool, &database.schema, &owner, id).await).await
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        self.ask(async move |pool, database| search::due(&pool, &database.schema, &due).await).await
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        self.ask(async move |pool, database| search::queues(&pool, &database.schema).await).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        self.0.watchers.changed(&watch).await
    }
}
