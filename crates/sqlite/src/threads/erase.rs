//! Finishing removals between other writes: purging the sessions' rows, and then emptying the log that still has them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::group::{Member, Unwritten};
use crate::fault::Faulty;
use crate::tables::{self, Number, format, remove};

/// The pause between two transactions of a purge, in which another process can take the lock.
const BREATH: Duration = Duration::from_millis(3);
/// The pause before another attempt, when a reader or a fault was in the way.
const RETRY: Duration = Duration::from_secs(1);
/// How long a removal waits for reads that began before it. The store's own are over in a moment.
const PATIENCE: Duration = Duration::from_millis(500);

/// Sessions to purge, and whom to answer then.
struct Purge {
    sessions: Vec<Number>,
    caller: Option<Box<dyn Member>>,
}

/// What is still to be done about past removals.
pub(super) struct Eraser<'a> {
    db: &'a Connection,
    /// The database, as errors name it.
    name: &'a str,
    purges: VecDeque<Purge>,
    /// Whether a reader has kept us from emptying the log.
    is_blocked: bool,
    next_attempt: Option<Instant>,
}

impl<'a> Eraser<'a> {
    pub(super) fn new(db: &'a Connection, name: &'a str) -> Self {
        Self { db, name, purges: VecDeque::new(), is_blocked: false, next_attempt: None }
    }

    /// Takes over the removals that a process left unfinished.
    pub(super) fn resume(&mut self) {
        match tables::snapshot(self.db, remove::unlinked) {
            Ok(sessions) if sessions.is_empty() => {}
            Ok(sessions) => self.add(sessions, None),
            Err(fault) => {
                tracing::warn!(error = %fault.explain(self.name), "cannot check for unfinished session removals")
            }
        }
    }

    /// Answers `caller` once the unlinked `sessions` have left the files.
    pub(super) fn add(&mut self, sessions: Vec<Number>, caller: Option<Box<dyn Member>>) {
        self.purges.push_back(Purge { sessions, caller });
        self.next_attempt = Some(Instant::now());
    }

    /// Takes a step, if it is time to. Returns when to call again.
    pub(super) fn tick(&mut self) -> Option<Instant> {
        if self.next_attempt.is_some_and(|at| at <= Instant::now()) {
            let pause = if self.step() && !self.purges.is_empty() { BREATH } else { RETRY };
            self.next_attempt = (self.is_blocked || !self.purges.is_empty()).then(|| Instant::now() + pause);
        }
        self.next_attempt
    }

    /// Does all that is left, because the database is about to close.
    pub(super) fn finish(&mut self) {
        while !self.purges.is_empty() {
            if !self.step() {
                self.purges.retain(|purge| purge.caller.is_some());
            }
            std::thread::sleep(BREATH);
        }
        if self.is_blocked {
            self.empty_log();
        }
    }

    /// Runs one transaction of the purge whose turn it is, so a small one does not wait for a large one. Returns
    /// `false` after a fault.
    fn step(&mut self) -> bool {
        // After a fault each is tried alone, so that the fault reaches only its own caller.
        if self.purges.len() > 1 && self.step_together().is_ok() {
            return true;
        }
        let Some(mut purge) = self.purges.pop_front() else {
            self.empty_log();
            return true;
        };
        match remove::purge_some(self.db, &purge.sessions) {
            Ok(finished) if finished == purge.sessions.len() => {
                self.empty_log();
                purge.caller.into_iter().for_each(|caller| caller.answer(Ok(())));
            }
            Ok(finished) => {
                purge.sessions.drain(..finished);
                self.purges.push_back(purge);
            }
            Err(fault) => {
                let error = fault.explain(self.name);
                tracing::warn!(%error, "could not erase a removed session's data from the database file");
                let may_pass = error.is_retryable() || error.code() == "store.full";
                purge
                    .caller
                    .take()
                    .into_iter()
                    .for_each(|caller| caller.answer(Err(Unwritten::Perhaps(error.clone()))));
                self.purges.extend(may_pass.then_some(purge));
                return false;
            }
        }
        true
    }

    /// Gives the purges that wait one transaction and one emptying of the log, since each of those syncs the disk.
    fn step_together(&mut self) -> Faulty<()> {
        let sessions: Vec<_> = self.purges.iter().flat_map(|purge| purge.sessions.iter().copied()).collect();
        let mut finished = remove::purge_some(self.db, &sessions)?;
        let mut complete = Vec::new();
        while let Some(mut purge) = self.purges.pop_front() {
            if finished < purge.sessions.len() {
                purge.sessions.drain(..finished);
                self.purges.push_back(purge);
                break;
            }
            finished -= purge.sessions.len();
            complete.push(purge);
        }
        if !complete.is_empty() {
            self.empty_log();
        }
        complete.into_iter().filter_map(|purge| purge.caller).for_each(|caller| caller.answer(Ok(())));
        Ok(())
    }

    /// The rows are deleted, so a fault here is not the caller's.
    fn empty_log(&mut self) {
        // A reader that has outlasted one wait, such as a backup, is not waited for again.
        let patience = if self.is_blocked { Duration::ZERO } else { PATIENCE };
        self.is_blocked = !empty_log(self.db, patience).unwrap_or(false);
        if self.is_blocked {
            tracing::debug!("the write-ahead log is in use, so a removed session will be erased from it later");
        }
    }
}

/// Whether the write-ahead log or the rollback journal is now empty.
fn empty_log(db: &Connection, patience: Duration) -> Faulty<bool> {
    if db.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? != "wal" {
        // A host's settings may keep the journal. With no room allowed, the next write cuts it.
        let limit: i64 = db.pragma_query_value(None, "journal_size_limit", |row| row.get(0))?;
        db.pragma_update(None, "journal_size_limit", 0)?;
        let touched = format::touch(db);
        db.pragma_update(None, "journal_size_limit", limit)?;
        return touched.map(|()| true);
    }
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
