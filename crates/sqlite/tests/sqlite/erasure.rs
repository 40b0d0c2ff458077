//! What is left in the files after a removal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use keelwork_core::log::{Commit, CommitOutcome, Create, Entry, Head, Remove, RemoveOutcome, SessionLog};
use keelwork_core::{Blob, Owner, Queue, SessionKey, Timestamp};
use keelwork_sqlite::{SqliteLog, rusqlite::Connection};
use tokio::task::coop::unconstrained;

use crate::fixture::{Site, apply, commit, count_notes, create, key, queue};

/// Text that is found only in one session, or only in the sessions of one owner.
pub(crate) fn mark(number: usize) -> String {
    format!("<~{number:05}~>")
}

/// The numbers of the marks in the database and the files beside it.
pub(crate) fn marks_in(site: &Site) -> BTreeSet<usize> {
    let files: Vec<_> = site.files().into_values().map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    let starts = files.iter().flat_map(|text| text.split("<~").skip(1));
    starts.filter_map(|rest| rest.get(..7)?.strip_suffix("~>")?.parse().ok()).collect()
}

/// Sessions that are created, written and removed in a shuffled order, so that SQLite moves their rows about.
struct Churn {
    log: SqliteLog,
    random: fastrand::Rng,
    /// By the number of its mark: each session, and the number of its owner's mark.
    live: BTreeMap<usize, (Head, usize)>,
    owners: Vec<usize>,
    last_mark: usize,
}

impl Churn {
    fn new(log: SqliteLog, seed: u64) -> Self {
        Self {
            log,
            random: fastrand::Rng::with_seed(seed),
            live: BTreeMap::new(),
            owners: (0..6).collect(),
            last_mark: 6,
        }
    }

    fn new_mark(&mut self) -> usize {
        self.last_mark += 1;
        self.last_mark
    }

    fn text(&mut self, number: usize, most_marks: usize) -> String {
        // Most are short, as real texts are.
        let most = self.random.usize(1..=most_marks);
        let most = self.random.usize(1..=most);
        mark(number).repeat(self.random.usize(1..=most))
    }

    fn owner(number: usize) -> Owner {
        Owner::new(mark(number).repeat(1 + number % 6 * 5)).unwrap()
    }

    async fn fill_to(&mut self, sessions: usize) {
        while self.live.len() < sessions {
            let number = self.new_mark();
            let owner = self.random.choice(self.owners.clone()).unwrap();
            let id = format!("{}{}", self.random.alphabetic(), self.text(number, 28));
            let create = Create::new(SessionKey::new(Self::owner(owner), id).unwrap().into());
            self.live.insert(number, (self.log.create(create).await.unwrap(), owner));
        }
    }

    async fn write(&mut self, commits: usize) {
        // A few at a time share a sync, and are still queued in order.
        for _ in 0..commits / 10 {
            let group: Vec<_> = (0..10).map(|_| self.next_commit()).collect();
            unconstrained(join_all(group.into_iter().map(|commit| apply(&self.log, commit)))).await;
        }
    }

    fn next_commit(&mut self) -> Commit {
        let number = self.random.choice(self.live.keys().copied().collect::<Vec<_>>()).unwrap();
        let (head, _) = self.live.get_mut(&number).unwrap();
        let mut commit = Commit::on(head);
        head.revision = head.revision.next();
        let size = if self.random.u8(..20) == 0 { 9000 } else { 300 };
        commit.entries.push(Entry::new("note", self.text(number, size)));
        match self.random.u8(..8) {
            0 => commit.state = Some(self.text(number, size).into()),
            1 => commit.labels = Some([("title".into(), self.text(number, 50)), (mark(number), "x".into())].into()),
            2 => commit.active = true,
            3 => {
                commit.queue = Some(Queue::new(self.text(number, 28)).unwrap());
                commit.wake_at = Some(Timestamp::from_millis(self.random.u64(..1000)));
            }
            4 => {
                commit.blobs.push(Blob::new(self.text(number, 2000)));
                commit.entries[0].blobs.push(commit.blobs[0].id());
            }
            _ => {}
        }
        commit
    }

    /// Removals that are asked for at once are purged together.
    async fn remove_at_once(&mut self, sessions: usize) {
        let numbers = self.random.choose_multiple(self.live.keys().copied(), sessions);
        let heads: Vec<_> = numbers.iter().map(|number| self.live.remove(number).unwrap().0).collect();
        let removals =
            heads.into_iter().map(|head| Remove::new(head.header.key, head.header.incarnation, head.revision));
        for outcome in unconstrained(join_all(removals.map(|removal| self.log.remove(removal)))).await {
            assert_eq!(outcome, Ok(RemoveOutcome::Removed));
        }
    }

    async fn erase_an_owner(&mut self) {
        let owner = self.owners.remove(0);
        self.log.erase_owner(&Self::owner(owner)).await.unwrap();
        self.live.retain(|_, (_, its_owner)| *its_owner != owner);
        let successor = self.new_mark();
        self.owners.push(successor);
    }

    fn live_marks(&self) -> BTreeSet<usize> {
        self.live.iter().flat_map(|(number, (_, owner))| [*number, *owner]).collect()
    }

    /// After each round, the files must hold the marks of the live sessions and their owners, and no other.
    async fn run(mut self, site: &Site, rounds: usize) {
        for round in 0..rounds {
            self.fill_to(60).await;
            self.write(250).await;
            for sessions in [1, 1, 1 + round % 2 * 15] {
                self.remove_at_once(sessions).await;
            }
            if round % 3 == 0 {
                self.erase_an_owner().await;
            }
            assert_eq!(marks_in(site), self.live_marks(), "in round {round}");
        }
        assert_rows_of_a_table_have_one_size(site);
    }
}

/// The rule that erasure rests on. A breach leaves a copy only now and then, so it is checked directly too.
fn assert_rows_of_a_table_have_one_size(site: &Site) {
    let sizes = "SELECT count(DISTINCT (pgsize - unused - 8) * 1.0 / ncell) FROM dbstat
                 WHERE name = ? AND pagetype = 'leaf' AND ncell > 0";
    for table in ["sessions", "pieces", "keys_64", "keys_128", "keys_256", "keys_800"] {
        assert_eq!(site.sql().query_row(sizes, [format!("keelwork_{table}")], |row| row.get(0)), Ok(1), "{table}");
    }
}

pub(crate) async fn remove(log: &SqliteLog, key: &SessionKey) {
    let head = log.head(key).await.unwrap().unwrap();
    let removal = Remove::new(head.header.key, head.header.incarnation, head.revision);
    assert_eq!(log.remove(removal).await, Ok(RemoveOutcome::Removed));
}

#[tokio::test]
async fn nothing_of_a_removed_session_or_an_erased_owner_is_in_any_file() {
    let site = Site::new();
    let _other = site.open().await;
    Churn::new(site.open().await, 1).run(&site, 15).await;
}

#[tokio::test]
async fn nothing_is_left_in_a_hosts_database_either_and_its_row_ids_stay() {
    let settings = ["journal_mode = WAL", "journal_mode = PERSIST", "page_size = 1024", "auto_vacuum = FULL"];
    for (setting, seed) in settings.into_iter().zip(2..) {
        let site = Site::new();
        let db = site.sql();
        let setup = "PRAGMA synchronous = OFF; CREATE TABLE own (x); INSERT INTO own (rowid) VALUES (7)";
        db.execute_batch(&format!("PRAGMA {setting}; {setup}")).unwrap();
        Churn::new(SqliteLog::from_connection(db).await.unwrap(), seed).run(&site, 4).await;
        assert_eq!(site.sql().query_row("SELECT rowid FROM own", [], |row| row.get(0)), Ok(7));
    }
}

#[tokio::test]
async fn nothing_is_left_in_a_restored_backup() {
    let site = Site::new();
    let backup = Site::new();
    let mut churn = Churn::new(site.open().await, 9);
    churn.fill_to(60).await;
    churn.write(500).await;
    site.sql().execute_batch(&format!("PRAGMA secure_delete = ON; VACUUM INTO '{}'", backup.path.display())).unwrap();
    churn.log = backup.open().await;
    churn.run(&backup, 3).await;
}

#[tokio::test]
async fn removed_text_leaves_the_log_once_a_reader_that_needs_it_has_finished() {
    let site = Site::new();
    let mut churn = Churn::new(site.open().await, 1);
    churn.fill_to(2).await;
    churn.write(20).await;
    let backup = site.sql();
    backup.execute_batch("BEGIN; SELECT count(*) FROM keelwork_records").unwrap();
    churn.remove_at_once(1).await;
    assert_ne!(marks_in(&site), churn.live_marks());

    backup.execute_batch("COMMIT").unwrap();
    let erased = async {
        while marks_in(&site) != churn.live_marks() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), erased).await.expect("the log is emptied");
}

/// Adds the session `large`, with 20 MB of the mark 1.
async fn add_large(log: &SqliteLog) {
    let mut commit = Commit::on(&create(log, "large").await);
    commit.entries = vec![Entry::new("note", mark(1).repeat(22_000)); 100];
    apply(log, commit).await;
}

#[tokio::test]
async fn other_writes_go_on_while_a_large_session_is_removed() {
    let site = Site::new();
    let log = site.open().await;
    add_large(&log).await;
    let small = create(&log, "small").await;
    let large = log.head(&key("large")).await.unwrap().unwrap();
    log.close().await.unwrap();

    // Each transaction waits for the test's word, so the order does not depend on speed.
    let (go_on, may_go_on) = std::sync::mpsc::channel::<()>();
    let mut db = site.sql();
    db.commit_hook(Some(move || {
        let _ = may_go_on.recv();
        false
    }))
    .unwrap();
    let log = SqliteLog::from_connection(db).await.unwrap();
    let mut removal = [log.remove(Remove::new(key("large"), large.header.incarnation, large.revision))];
    queue(&mut removal).await;
    let mut write = [log.commit(commit(&small, 0, 1))];
    queue(&mut write).await;
    // At most the unlinking and one part of the purge come before the write.
    (0..3).for_each(|_| go_on.send(()).unwrap());
    assert!(matches!(join_all(write).await[0], CommitOutcome::Committed(_)));
    assert_eq!(marks_in(&site), [1].into());

    drop(go_on);
    assert_eq!(join_all(removal).await, [Ok(RemoveOutcome::Removed)]);
    assert_eq!(marks_in(&site), BTreeSet::new());
}

#[tokio::test]
async fn removal_that_was_cut_short_is_finished_by_the_next_opening() {
    let site = Site::new();
    let log = site.open().await;
    add_large(&log).await;
    log.close().await.unwrap();

    // The first commit unlinks the session, and the second purges a part.
    let mut db = site.sql();
    let mut commits = 0;
    db.commit_hook(Some(move || {
        commits += 1;
        commits > 2
    }))
    .unwrap();
    let log = SqliteLog::from_connection(db).await.unwrap();
    log.erase_owner(&key("large").owner).await.unwrap_err();
    assert_eq!(log.head(&key("large")).await, Ok(None));
    log.close().await.unwrap();
    assert_eq!(marks_in(&site), [1].into());

    let log = site.open().await;
    apply(&log, commit(&create(&log, "large").await, 0, 1)).await;
    log.close().await.unwrap();
    assert_eq!(marks_in(&site), BTreeSet::new());
    assert_eq!(count_notes(&site.open().await, "large", 1).await, 1);
}

#[tokio::test]
async fn removal_takes_no_more_steps_in_a_larger_store() {
    let mut costs = Vec::new();
    for others in [10, 1000] {
        let steps = Arc::new(AtomicU64::new(0));
        let counter = steps.clone();
        let mut db = Connection::open_in_memory().unwrap();
        db.progress_handler(1, Some(move || counter.fetch_add(1, Ordering::Relaxed) == u64::MAX)).unwrap();
        let log = SqliteLog::from_connection(db).await.unwrap();
        let add = async |n: usize| apply(&log, commit(&create(&log, &n.to_string()).await, 0, 500)).await;
        join_all((0..others).map(add)).await;
        steps.store(0, Ordering::Relaxed);
        remove(&log, &key("5")).await;
        costs.push(steps.load(Ordering::Relaxed));
    }
    assert!(costs[0] > 0 && costs[1] <= costs[0] + costs[0] / 10, "{costs:?}");
}
