//! Getting a removed session's bytes out of the database's files.
//!
//! They can be in three places. `secure_delete` zeroes the rows themselves. A checkpoint empties the write-ahead log.
//! And when SQLite moves a row within a page, it leaves the old copy in the page's unused middle, where no statement
//! reaches it: only a rewrite of the whole file drops those.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::fault::Faulty;

/// A rewrite holds the write lock, and one of more data than this could outlast other processes' busy timeout.
const MAX_REWRITE_BYTES: i64 = 128 << 20;
/// A rewrite of up to this much is quick enough to follow every removal.
const QUICK_REWRITE_BYTES: i64 = 8 << 20;
/// After a larger one, the next waits this many times as long as it took, so that a run of removals shares a few.
const REST_RATIO: u32 = 5;
/// The pause before another attempt, when a reader or a fault was in the way.
const RETRY: Duration = Duration::from_secs(1);
/// How long a removal waits for reads that began before it. The store's own are over in a moment.
const PATIENCE: Duration = Duration::from_millis(500);

/// What is still to be done about past removals.
pub(super) struct Eraser {
    /// A host's database is never rewritten, since that may renumber the rows of its own tables.
    may_rewrite: bool,
    needs_rewrite: bool,
    needs_checkpoint: bool,
    rests_until: Instant,
    next_attempt: Option<Instant>,
}

impl Eraser {
    pub(super) fn new(may_rewrite: bool) -> Self {
        let rests_until = Instant::now();
        Self { may_rewrite, needs_rewrite: false, needs_checkpoint: false, rests_until, next_attempt: None }
    }

    /// Call it after a transaction that removed a session.
    pub(super) fn erase(&mut self, db: &Connection) {
        self.needs_rewrite = self.may_rewrite;
        self.needs_checkpoint = true;
        self.attempt(db, PATIENCE);
    }

    /// Does what was put off, if it is time to. Returns when to call again.
    pub(super) fn tick(&mut self, db: &Connection) -> Option<Instant> {
        if self.next_attempt.is_some_and(|at| at <= Instant::now()) {
            self.attempt(db, Duration::ZERO);
        }
        self.next_attempt
    }

    /// Does what was put off, because the database is about to close.
    pub(super) fn finish(&mut self, db: &Connection) {
        self.rests_until = Instant::now();
        self.attempt(db, PATIENCE);
    }

    /// The removal is committed, so a fault here is not its caller's.
    fn attempt(&mut self, db: &Connection, patience: Duration) {
        if self.needs_rewrite && self.rests_until <= Instant::now() {
            // It is not tried again, since the likely cause is a damaged page or a disk with no room for a copy.
            if let Err(fault) = self.rewrite(db) {
                let error = fault.explain("the database");
                tracing::warn!(%error, "fragments of a removed session may stay in the file until a VACUUM succeeds");
            }
            self.needs_rewrite = false;
            self.needs_checkpoint = true;
        }
        if self.needs_checkpoint {
            self.needs_checkpoint = !empty_log(db, patience).unwrap_or(false);
        }
        self.next_attempt = if self.needs_checkpoint {
            tracing::debug!("the write-ahead log is in use, so a removed session leaves it later");
            Some(Instant::now() + RETRY)
        } else {
            self.needs_rewrite.then_some(self.rests_until)
        };
    }

    fn rewrite(&mut self, db: &Connection) -> Faulty<()> {
        let used = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let bytes: i64 = db.query_row(used, [], |row| row.get(0))?;
        if bytes > MAX_REWRITE_BYTES {
            tracing::warn!("the database is too large to rewrite while in use; VACUUM it to drop removed fragments");
            return Ok(());
        }
        let started = Instant::now();
        let rewritten = db.execute_batch("VACUUM");
        if bytes > QUICK_REWRITE_BYTES {
            self.rests_until = Instant::now() + started.elapsed() * REST_RATIO;
        }
        Ok(rewritten?)
    }
}

/// Whether the write-ahead log is now empty, or there is none.
fn empty_log(db: &Connection, patience: Duration) -> Faulty<bool> {
    // Truncating would wait the whole busy timeout for a reader such as a backup, and hold up every write meanwhile.
    let started = Instant::now();
    while !checkpoint(db, "PASSIVE")? {
        if started.elapsed() >= patience {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    checkpoint(db, "TRUNCATE")
}

/// Whether every frame of the log has been copied to the database.
fn checkpoint(db: &Connection, mode: &str) -> Faulty<bool> {
    let (is_blocked, frames, copied): (bool, i64, i64) =
        db.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.try_into())?;
    Ok(!is_blocked && frames == copied)
}
