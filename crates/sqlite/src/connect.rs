//! Opening a database, or adopting the host's connection, and learning what its writes survive.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use keelwork_core::log::Durability;
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};

use crate::fault::{Fault, Faulty};
use crate::tables::format::{self, Contents, Tenancy};
use crate::{SqliteOptions, Synchronous, files};

/// SQLite's own pauses grow to 100 ms, which lets a busy process keep the lock from all others.
const LOCK_RETRY: Duration = Duration::from_millis(1);

/// What the write-ahead log is cut back to after a large write.
const WAL_BYTES: i64 = 16 << 20;

/// It lasts only as long as the connection, and is not stored in the file.
const ZERO_DELETED: &str = "PRAGMA secure_delete = ON";

/// A database that is ready for use.
pub(crate) struct Opened {
    pub(crate) writer: Connection,
    /// Lets reads go on during a sync. A host gives one connection only.
    pub(crate) reader: Option<Connection>,
    /// With links resolved. `None` for a database in memory.
    pub(crate) path: Option<PathBuf>,
    pub(crate) durability: Durability,
}

/// Opens the database, creating it if need be.
pub(crate) fn open(options: &SqliteOptions) -> Faulty<Opened> {
    files::create_database(&std::path::absolute(&options.path)?, |draft| make_store(draft, options))?;
    let (path, writer, contents) = inspect(options)?;
    if !matches!(contents, Contents::Store { tenancy: Tenancy::Guest, .. }) {
        use_wal(&writer, patience(options))?;
    }
    prepare(path, writer, contents, options)
}

/// Makes a store of an empty file that nobody else knows of. That needs no journal, and one sync in place of six.
fn make_store(draft: &Path, options: &SqliteOptions) -> Faulty<()> {
    let db = connect(draft, options)?;
    db.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")?;
    format::migrate(&db, Tenancy::Owner)?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error)?;
    Ok(files::private().open(draft)?.sync_all()?)
}

/// Opens the database only if a store has been made in it, and leaves its journal mode alone.
pub(crate) fn open_existing(options: &SqliteOptions) -> Faulty<Option<Opened>> {
    if !options.path.try_exists()? {
        return Ok(None);
    }
    match inspect(options)? {
        (_, _, Contents::Nothing) => Ok(None),
        (path, writer, contents) => prepare(path, writer, contents, options).map(Some),
    }
}

/// Adds the store's tables to the host's database, and changes none of its settings but `secure_delete`.
pub(crate) fn adopt(writer: Connection) -> Faulty<Opened> {
    if !writer.is_autocommit() {
        return Err(Fault::Refused("is inside a transaction; commit or roll back before passing the connection"));
    }
    let path = file_of(&writer)?;
    if pragma::<String>(&writer, "encoding")? != "UTF-8" {
        return Err(Fault::Refused("is encoded in UTF-16, which sorts names differently; use a UTF-8 database"));
    }
    let durability = durability(&writer, path.is_some())?;
    writer.execute_batch(ZERO_DELETED)?;
    if format::inspect(&writer, Tenancy::Guest)?.is_behind() {
        migrate(&writer, path.as_deref(), Tenancy::Guest)?;
    }
    Ok(Opened { writer, reader: None, path, durability })
}

/// Brings the store to the latest format, or waits for another process that is doing so.
fn migrate(db: &Connection, path: Option<&Path>, coming_as: Tenancy) -> Faulty<()> {
    // A large migration outlasts the busy timeout. While the log is being written, the lock's holder is at work.
    let last_write = || fs::metadata(files::beside(path?, "-wal")).and_then(|log| log.modified()).ok();
    loop {
        let before = last_write();
        match format::migrate(db, coming_as) {
            Err(fault) if fault.is(ErrorCode::DatabaseBusy) && last_write() != before => {}
            done => return done,
        }
    }
}

fn file_of(db: &Connection) -> Faulty<Option<PathBuf>> {
    // `path` is `None` only for a name that is not UTF-8, and calling that file volatile would waive a safeguard.
    let name = db.path().ok_or(Fault::Refused("has a path that is not UTF-8; move it, or open it by path"))?;
    Ok(fs::canonicalize(name).ok())
}

fn inspect(options: &SqliteOptions) -> Faulty<(PathBuf, Connection, Contents)> {
    // An absolute path is also never taken for a `file:` URI.
    let path = fs::canonicalize(&options.path)?;
    if !path.is_file() {
        return Err(Fault::Refused("is not a file; name the database itself, such as `sessions.db`"));
    }
    let had_wal = files::beside(&path, "-wal").exists();
    let db = connect(&path, options)?;
    match format::inspect(&db, Tenancy::Owner) {
        Ok(contents) => configure(&db, options).map(|()| (path, db, contents)),
        Err(fault) => {
            // Closing would otherwise fold the log into a database that we have no right to change.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_wal)?;
            Err(fault)
        }
    }
}

fn configure(db: &Connection, options: &SqliteOptions) -> Faulty<()> {
    // EXTRA is FULL with a write-ahead log, and is what a rollback journal needs to be as safe.
    let synchronous = if options.synchronous == Synchronous::Full { "EXTRA" } else { "NORMAL" };
    Ok(db.execute_batch(&format!(
        "PRAGMA synchronous = {synchronous}; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_BYTES};
         {ZERO_DELETED}"
    ))?)
}

fn prepare(path: PathBuf, writer: Connection, contents: Contents, options: &SqliteOptions) -> Faulty<Opened> {
    if contents.is_behind() {
        migrate(&writer, Some(&path), Tenancy::Owner)?;
    }
    let reader = connect(&path, options)?;
    Ok(Opened { durability: durability(&writer, true)?, writer, reader: Some(reader), path: Some(path) })
}

fn connect(path: &Path, options: &SqliteOptions) -> Faulty<Connection> {
    let mut db =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    let patience = patience(options);
    let mut since = Instant::now();
    db.busy_handler(Some(move |attempts| {
        if attempts == 0 {
            since = Instant::now();
        }
        pause_for_lock(since, patience)
    }))?;
    Ok(db)
}

fn patience(options: &SqliteOptions) -> Duration {
    Duration::from_millis(options.busy_timeout_ms.into())
}

/// Whether to try for a lock again, after a pause.
fn pause_for_lock(since: Instant, patience: Duration) -> bool {
    let again = since.elapsed() < patience;
    if again {
        thread::sleep(LOCK_RETRY);
    }
    again
}

fn use_wal(db: &Connection, patience: Duration) -> Faulty<()> {
    let since = Instant::now();
    loop {
        match db.execute_batch("PRAGMA journal_mode = WAL").map_err(Fault::from) {
            // When several connections switch at once, SQLite fails some without calling their busy handlers.
            Err(fault) if fault.is(ErrorCode::DatabaseBusy) && pause_for_lock(since, patience) => {}
            done => return done,
        }
    }
}

/// What the connection's settings really give.
fn durability(db: &Connection, on_disk: bool) -> Faulty<Durability> {
    const FULL: i64 = 2;
    const EXTRA: i64 = 3;
    let needed = match (pragma::<String>(db, "journal_mode")?.as_str(), on_disk) {
        ("off", _) | ("memory", true) => {
            return Err(Fault::Refused("has no journal on disk, so a write is not atomic; set `journal_mode = WAL`"));
        }
        (_, false) => return Ok(Durability::Volatile),
        // Deleting the journal is the commit, and only EXTRA syncs that.
        ("delete", _) => EXTRA,
        _ => FULL,
    };
    // Apple's plain `fsync` stops at the drive's cache.
    let reaches_disk = !cfg!(target_vendor = "apple") || pragma::<bool>(db, "fullfsync")?;
    let synced = reaches_disk && pragma::<i64>(db, "synchronous")? >= needed;
    Ok(if synced { Durability::Synced } else { Durability::Buffered })
}

fn pragma<T: rusqlite::types::FromSql>(db: &Connection, name: &str) -> Faulty<T> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}
