//! The store's handle: opening it, the port, and closing it.

use std::{fmt, path::Path, sync::Arc};

use keelwork_core::log::{
    AllOwners, Commit, CommitOutcome, Create, Due, Durability, Head, List, Owners, Page, Position, Presence, QueueHead,
    Read, Record, Remove, RemoveOutcome, SessionLog, Watch, session_not_found,
};
use keelwork_core::{BlobId, Bytes, Error, Owner, Result, SessionKey, async_trait};
use rusqlite::Connection;

use crate::connect::{self, Opened};
use crate::fault::Faulty;
use crate::tables::remove::{RemoveDamaged, RemoveSomeOf};
use crate::threads::{Threads, Unwritten};
use crate::{SqliteOptions, convert, tables, watchers};

/// A [`SessionLog`] in a SQLite database. A clone is the same handle.
///
/// All I/O happens on the handle's own threads, so it needs no particular async runtime. Writes that arrive during a
/// sync share the next one. Up to 1,024 writes, as many urgent commits and as many reads are queued; further callers
/// wait.
///
/// Dropping the last clone closes the database in the background; [`close`](Self::close) waits for that. Nothing
/// acknowledged depends on either.
///
/// # Errors
///
/// `store.unavailable` is a lock that outlasted the busy timeout or a failure of I/O, and `store.full` also covers
/// `max_page_count`; neither loses anything acknowledged. Another program's database is `store.failed`, and is left
/// untouched. After `store.corrupt`, keep a copy of the file with its `-wal` file, and restore a backup.
/// `store.newer_format` can also come while the file is open, if a later Keelwork upgrades it.
///
/// A commit is `Indeterminate` if SQLite's `COMMIT` itself meets an I/O error, since its data may have reached the
/// disk. After any earlier error it is `Failed`.
///
/// A new database is made under the name `.keelwork-` and 32 hex digits, and then given its own. A kill at that moment
/// leaves the draft behind; it holds no session and can be deleted.
///
/// # Removal
///
/// A removal takes the session's bytes out of the file and its log before it returns. It does that in short
/// transactions, between other writes. After an error the session may be gone already, and the rest is done later.
///
/// # Limits
///
/// | What | Limit | Past it |
/// | --- | --- | --- |
/// | One record, state document or blob | 1 GB | `store.failed` |
/// | Records, or commits, in a session | 2³² − 1 | `store.failed` |
/// | Sessions, or blobs, ever stored in a database | 2³¹ − 1 | `store.failed` |
/// | Queued writes, urgent commits and reads | 1,024 of each | The caller waits. |
/// | Writes under one sync | Every urgent commit, then others until there are 256 or 1 MiB | The rest take the next sync. |
/// | One page of records | Ends once it has 4 MiB | Read on. |
/// | Handles with a presence lock | 1,024 | Takeover waits for the lease. |
///
/// Changes by other processes are noticed by one poll for all watchers, every 50 ms. With thousands of watched sessions
/// it slows to at most 750 ms, to keep its CPU small.
///
/// # Files
///
/// | File | Holds |
/// | --- | --- |
/// | `support.db` | The sessions. |
/// | `support.db-wal`, `support.db-shm` | Recent commits and their index, while the database is open or after a crash. **Never delete the `-wal` file**: it holds acknowledged writes. |
/// | `support.db-presence/` | Lock files of 16 bytes, as many as there have been turn-running handles at one time. |
///
/// On Unix, new files have mode 0600 and new folders 0700. Existing ones keep their modes. Nothing is encrypted.
///
/// A handle that runs turns locks one of the presence files. When its process dies the lock is released, so another
/// process takes its turn over at once. If the file was deleted or copied, or the machine has restarted, nothing is
/// proved and the turn's lease must expire instead.
///
/// Leases and wake times use the machine's wall clock, so setting it back makes them last longer. On macOS, writes are
/// synced with `F_FULLFSYNC`. The view `keelwork_heads` has each session's labels and state.
///
/// Every record and head has a checksum, and every blob a digest. Two kinds of damage look like an earlier state and
/// are not noticed: the loss of the newest commits (a deleted or damaged `-wal` file), and the loss of a session's
/// index entry. A list reads no journal, so it does not see a damaged event.
///
/// # Erasure
///
/// The time depends on how much is removed, and not on the size of the file. The session first disappears in one
/// transaction. Its rows are then zeroed about 2 MiB at a time, with other writes in between. If the process dies
/// meanwhile, the next opening finishes the work. The file does not shrink; later sessions use the space.
///
/// A reader that began earlier, such as a backup, keeps the old pages until it ends, and they go within a second of
/// that. The store cannot reach backups, or blocks that the file system has freed.
///
/// One small row stays for each removed id, with the owner and the id's SHA-256, so that an old cursor is never taken
/// for one into a later session. Erasing the owner removes those rows too.
///
/// # Migration from format 1
///
/// One transaction copies every row into the new tables. It leaves a file a little over twice as large, whose free
/// space later sessions use. Then old conversations get their labels, and the plugins' records are converted. No
/// opening returns before that is done, and processes that start together wait for one another.
///
/// - A damaged session stays damaged, and keeps no other out. If SQLite itself cannot read a page, the opening fails
///   with `store.corrupt` and the file stays in format 1: restore a backup, or use `.recover` in `sqlite3`.
#[derive(Clone)]
pub struct SqliteLog(pub(crate) Arc<Threads>);

impl SqliteLog {
    /// Opens the database at `path`, fully synced. A missing file is created with mode 0600, and its folders with 0700.
    ///
    /// # Errors
    ///
    /// `store.newer_format` if a later Keelwork wrote it, `store.failed` if it is another program's database, and
    /// `store.corrupt` if it is not a database. In each case the file is left as it was.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(SqliteOptions::new(path.as_ref())).await
    }

    /// Like [`open`](Self::open), with other options.
    pub async fn open_with(options: SqliteOptions) -> Result<Self> {
        Self::start(name_of(&options)?, move || connect::open(&options)).await
    }

    /// Like [`open`](Self::open), but where there is no store it creates nothing and returns `None`.
    ///
    /// Unless it has to migrate an older format, a handle that only reads changes no data.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let options = SqliteOptions::new(path.as_ref());
        Self::start_if_found(name_of(&options)?, move || connect::open_existing(&options)).await
    }

    /// Keeps sessions in a database that the host has opened: encrypted, in memory, or with tables of its own.
    ///
    /// The store adds tables whose names begin with `keelwork_` and turns on `secure_delete` for this connection. It
    /// changes no other pragma, application id or `user_version`, and never runs `VACUUM`.
    ///
    /// [`durability`](SessionLog::durability) reports what the host's settings give, so set
    /// `journal_mode = WAL` and `synchronous = FULL` first (and on Apple systems `fullfsync = ON`).
    ///
    /// Reads and writes share the one connection. It needs SQLite 3.37 or later.
    ///
    /// | Database | `journal_mode` | `synchronous` | Durability |
    /// | --- | --- | --- | --- |
    /// | in memory or temporary | any but `OFF` | any | `Volatile` |
    /// | a file | `WAL`, `TRUNCATE`, `PERSIST` | `FULL` or `EXTRA` | `Synced` |
    /// | a file | `DELETE` (SQLite's default) | `EXTRA` | `Synced` |
    /// | a file | those four | lower, or on macOS without `fullfsync` | `Buffered` |
    /// | a file | `OFF`, `MEMORY` | any | refused, as a write would not be atomic |
    ///
    /// For SQLCipher, depend on the same version of `rusqlite` yourself, with its `bundled-sqlcipher` feature.
    ///
    /// ```
    /// use keelwork_core::log::{Durability, SessionLog};
    /// use keelwork_sqlite::{SqliteLog, rusqlite::Connection};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let log = SqliteLog::from_connection(Connection::open_in_memory()?).await?;
    /// assert_eq!(log.durability(), Durability::Volatile);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// `store.failed` if the connection is inside a transaction, is in UTF-16, or has a journal mode under which a
    /// write is not atomic (`OFF`, or `MEMORY` for a file).
    pub async fn from_connection(connection: Connection) -> Result<Self> {
        let name = match connection.path() {
            None | Some("") => "the host's database".to_owned(),
            Some(path) => format!("the database {path:?}"),
        };
        Self::start(name, move || connect::adopt(connection)).await
    }

    /// Finishes the writes that are queued, closes the database and gives up this handle's presence.
    ///
    /// After it every clone fails with `store.failed`. Closing again does no harm.
    pub async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    async fn start(name: String, open: impl FnOnce() -> Faulty<Opened> + Send + 'static) -> Result<Self> {
        Ok(Self::start_if_found(name, || open().map(Some)).await?.expect("a database was opened"))
    }

    async fn start_if_found<F>(name: String, open: F) -> Result<Option<Self>>
    where
        F: FnOnce() -> Faulty<Option<Opened>> + Send + 'static,
    {
        let Some(threads) = Threads::start(name, open).await? else { return Ok(None) };
        let log = Self(Arc::new(threads));
        if !log.snapshot(tables::format::is_converted).await?
            && let Err(error) = convert::contents(&log).await
        {
            let _ = log.close().await;
            return Err(error);
        }
        Ok(Some(log))
    }

    async fn snapshot<T, F>(&self, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Faulty<T> + Send + 'static,
    {
        self.0.query(|db, _| tables::snapshot(db, read)).await
    }
}

/// What errors call the database, if `options` can work at all.
fn name_of(options: &SqliteOptions) -> Result<String> {
    match options.fault() {
        Some(fault) => Err(Error::new("store.failed", fault)),
        None => Ok(format!("the database {:?}", options.path)),
    }
}

impl fmt::Debug for SqliteLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SqliteLog({})", self.0.shared.name)
    }
}

#[async_trait]
impl SessionLog for SqliteLog {
    fn durability(&self) -> Durability {
        self.0.shared.durability
    }

    async fn create(&self, create: Create) -> Result<Head> {
        self.0.write(create, false).await?
    }

    async fn head(&self, session: &SessionKey) -> Result<Option<Head>> {
        let session = session.clone();
        self.snapshot(move |db| tables::read::head(db, &session)).await
    }

    async fn list(&self, list: List) -> Result<Page<Head>> {
        self.snapshot(move |db| tables::index::list(db, &list.into())).await
    }

    async fn list_all_owners(&self, list: List<AllOwners>) -> Result<Page<Head>> {
        self.snapshot(move |db| tables::index::list(db, &list.into())).await
    }

    async fn owners(&self, owners: Owners) -> Result<Page<Owner>> {
        self.snapshot(move |db| tables::index::owners(db, &owners)).await
    }

    async fn read(&self, read: Read) -> Result<Vec<Record>> {
        let session = read.session.clone();
        self.snapshot(move |db| tables::read::records(db, &read)).await?.ok_or_else(|| session_not_found(&session))
    }

    async fn commit(&self, commit: Commit) -> CommitOutcome {
        let urgent = commit.urgent;
        match self.0.write(commit, urgent).await {
            Ok(outcome) => outcome,
            Err(Unwritten::Certainly(error)) => CommitOutcome::Failed(error),
            Err(Unwritten::Perhaps(error)) => CommitOutcome::Indeterminate(error),
        }
    }

    async fn remove(&self, remove: Remove) -> Result<RemoveOutcome> {
        Ok(self.0.write(remove, false).await?)
    }

    async fn remove_damaged(&self, session: &SessionKey) -> Result<RemoveOutcome> {
        Ok(self.0.write(RemoveDamaged(session.clone()), false).await?)
    }

    async fn erase_owner(&self, owner: &Owner) -> Result<()> {
        while self.0.write(RemoveSomeOf(owner.clone()), false).await? {}
        Ok(())
    }

    async fn blob(&self, owner: &Owner, id: BlobId) -> Result<Option<Bytes>> {
        let owner = owner.clone();
        self.snapshot(move |db| tables::blob(db, &owner, id)).await
    }

    async fn due(&self, due: Due) -> Result<Page<Position>> {
        self.snapshot(move |db| tables::index::due(db, &due)).await
    }

    async fn queues(&self) -> Result<Vec<QueueHead>> {
        self.snapshot(tables::index::queues).await
    }

    async fn changed(&self, watch: Watch) -> Result<()> {
        let seen = watchers::Position::At(watch.incarnation, watch.revision);
        let mut position = self.0.shared.watchers.subscribe(&watch.session);
        if *position.borrow() != seen {
            let key = watch.session;
            let now = self.0.query(move |db, shared| tables::snapshot(db, |db| shared.watchers.refresh(db, &key)));
            if now.await? != seen {
                return Ok(());
            }
        }
        // An error is a dismissal, and returning early is allowed.
        let _ = position.wait_for(|position| *position != seen).await;
        Ok(())
    }

    async fn presence(&self) -> Result<Option<Presence>> {
        let held = self.0.shared.seat.try_lock().and_then(|seat| seat.as_ref().map(|seat| seat.token));
        if held.is_some() || self.0.shared.seats.is_none() {
            return Ok(held);
        }
        let take = self.0.query(|_, shared| {
            let mut seat = shared.seat.lock();
            if let (None, Some(seats)) = (&*seat, &shared.seats) {
                // The store works without: a dead holder's turn then waits for its lease to expire.
                let taken = seats.take();
                *seat = taken
                    .inspect_err(|error| tracing::warn!(%error, "cannot take a presence lock for {}", shared.name))
                    .ok();
            }
            Ok(seat.as_ref().map(|seat| seat.token))
        });
        take.await
    }

    async fn is_gone(&self, presence: Presence) -> Result<bool> {
        self.0.query(move |_, shared| Ok(shared.seats.iter().any(|s| s.has_left(presence).unwrap_or(false)))).await
    }
}
