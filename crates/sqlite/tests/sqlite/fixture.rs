//! A database in a temporary folder, and a writer of numbered notes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, future::poll_fn, pin::Pin, task::Poll};

use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Head, Read, Record, SessionLog};
use keelwork_core::{Result, Revision, Seq, SessionKey};
use keelwork_sqlite::{SqliteLog, rusqlite::Connection};
use tempfile::TempDir;

pub(crate) struct Site {
    pub(crate) folder: TempDir,
    pub(crate) path: PathBuf,
}

impl Site {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("sessions.db"), folder }
    }

    pub(crate) async fn open(&self) -> SqliteLog {
        SqliteLog::open(&self.path).await.unwrap()
    }

    /// A connection that goes round the store.
    pub(crate) fn sql(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    /// The name and content of each file in the folder.
    pub(crate) fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (name(&path), fs::read(&path).unwrap_or_default())).collect()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = fs::read_dir(&self.folder).unwrap().map(|entry| name(&entry.unwrap().path())).collect();
        names.sort();
        names
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}

pub(crate) fn key(id: &str) -> SessionKey {
    SessionKey::new("ann", id).unwrap()
}

pub(crate) async fn create(log: &SqliteLog, id: &str) -> Head {
    log.create(Create::new(key(id).into())).await.unwrap()
}

/// The note that a commit at `revision` writes.
pub(crate) fn note(revision: u64, size: usize) -> Entry {
    Entry::new("note", format!("\"note {revision:06} {}\"", "x".repeat(size)))
}

pub(crate) fn commit(head: &Head, revision: u64, size: usize) -> Commit {
    let mut commit = Commit::new(head.header.key.clone(), head.header.incarnation, Revision(revision));
    commit.entries.push(note(revision, size));
    commit
}

pub(crate) async fn apply(log: &SqliteLog, commit: Commit) {
    let outcome = log.commit(commit).await;
    assert!(matches!(outcome, CommitOutcome::Committed(_)), "{outcome:?}");
}

pub(crate) async fn read_all(log: &SqliteLog, id: &str) -> Result<Vec<Record>> {
    let mut all = Vec::new();
    loop {
        let page = log.read(Read::new(key(id), Seq(all.len() as u64))).await?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}

/// How many notes the session has. They must be whole and in order.
pub(crate) async fn count_notes(log: &SqliteLog, id: &str, size: usize) -> u64 {
    let records = read_all(log, id).await.unwrap();
    assert!(records.iter().zip(0..).all(|(record, revision)| record.entry == note(revision, size)));
    records.len() as u64
}

/// Polls each of `writes` once, which queues it if there is room.
pub(crate) async fn queue<F: Future + Unpin>(writes: &mut [F]) {
    let once = poll_fn(|context| {
        writes.iter_mut().for_each(|write| assert!(Pin::new(write).poll(context).is_pending()));
        Poll::Ready(())
    });
    tokio::task::coop::unconstrained(once).await;
}
