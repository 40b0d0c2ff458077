//! Real processes on one file.
//!
//! Each test runs itself again as its children, who find the database's path in their environment.

use std::sync::atomic::{AtomicU32, Ordering};
use std::{collections::BTreeSet, env, path::PathBuf, process::Stdio};

use futures_util::future::join_all;
use keelwork_core::Digest;
use keelwork_core::log::{CommitOutcome, Presence, SessionLog, Watch};
use keelwork_sqlite::{SqliteLog, SqliteOptions, rusqlite::Connection};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use crate::fixture::{Site, apply, commit, count_notes, create, key};
use crate::migration::{assert_recovers, contents, expected, progress, released};

const PATH: &str = "KEELWORK_TEST_DATABASE";
const STOP_AT: &str = "KEELWORK_TEST_STOP_AT";

struct Child {
    process: tokio::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Runs the calling test in a new process, after the shell commands `setup`, and waits until it is ready.
    async fn spawn(site: &Site, setup: &str) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", &format!("{setup}\nexec \"$0\" \"$@\"")])
            .arg(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .env(PATH, &site.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut child = Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        assert_eq!(child.hear().await.as_deref(), Some("ready"));
        child
    }

    fn go(&mut self) {
        self.process.stdin.take();
    }

    async fn hear(&mut self) -> Option<String> {
        loop {
            let line = self.lines.next_line().await.unwrap()?;
            if let Some((_, said)) = line.split_once("child says: ") {
                return Some(said.to_owned());
            }
        }
    }

    async fn hear_all(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        while let Some(said) = self.hear().await {
            all.push(said);
        }
        all
    }
}

fn say(what: impl std::fmt::Display) {
    println!("child says: {what}");
}

/// In a child, waits for the word to go and opens the database. In the parent, `None`.
async fn as_child() -> Option<SqliteLog> {
    let mut options = SqliteOptions::new(PathBuf::from(env::var_os(PATH)?));
    options.busy_timeout_ms = 60_000;
    say("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    Some(SqliteLog::open_with(options).await.unwrap())
}

#[tokio::test]
async fn racing_processes_create_one_file_and_win_each_revision_once() {
    const WINS: usize = 25;
    if let Some(log) = as_child().await {
        let head = create(&log, "s").await;
        let mut wins = 0;
        while wins < WINS {
            let revision = log.head(&key("s")).await.unwrap().unwrap().revision.0;
            match log.commit(commit(&head, revision, 50)).await {
                CommitOutcome::Conflict => continue,
                CommitOutcome::Committed(receipt) => say(receipt.revision),
                other => panic!("{other:?}"),
            }
            wins += 1;
        }
        return log.close().await.unwrap();
    }

    let site = Site::new();
    let mut won = BTreeSet::new();
    let mut children = join_all((0..6).map(|_| Child::spawn(&site, ""))).await;
    children.iter_mut().for_each(Child::go);
    for child in &mut children {
        won.extend(child.hear_all().await);
        assert!(child.process.wait().await.unwrap().success());
    }
    assert_eq!(won.len(), 6 * WINS);
    assert_eq!(count_notes(&site.open().await, "s", 50).await, won.len() as u64);
}

#[tokio::test]
async fn killed_writer_loses_nothing_acknowledged_and_is_gone() {
    const SIZE: usize = 20_000;
    let ids = ["a", "b", "c"];
    if let Some(log) = as_child().await {
        say(serde_json::to_string(&log.presence().await.unwrap()).unwrap());
        let write = async |id| {
            let head = create(&log, id).await;
            for revision in head.revision.0.. {
                apply(&log, commit(&head, revision, SIZE)).await;
                say(format_args!("{id} {}", revision + 1));
            }
        };
        return drop(join_all(ids.map(write)).await);
    }

    let site = Site::new();
    // Enough is written to pass checkpoints. In odd rounds nobody has the file open when the writer dies.
    for round in 0..8 {
        let mut child = Child::spawn(&site, "").await;
        child.go();
        let token: Presence = serde_json::from_str(&child.hear().await.unwrap()).unwrap();
        let witness = site.open().await;
        assert_eq!(witness.is_gone(token).await, Ok(false));
        if round % 2 == 1 {
            witness.close().await.unwrap();
        }
        let mut acknowledged = Vec::new();
        for _ in 0..10 + 13 * round {
            acknowledged.push(child.hear().await.unwrap());
        }
        child.process.kill().await.unwrap();
        acknowledged.extend(child.hear_all().await);

        let log = if round % 2 == 1 { site.open().await } else { witness };
        assert_eq!(log.is_gone(token).await, Ok(true));
        for id in ids {
            let last = acknowledged.iter().filter_map(|said| said.strip_prefix(id)?.trim().parse().ok()).max();
            let stored = count_notes(&log, id, SIZE).await;
            assert!(stored >= last.unwrap_or(0), "{id} has {stored} of {last:?}");
            assert_eq!(log.head(&key(id)).await.unwrap().unwrap().revision.0, stored);
        }
        log.close().await.unwrap();
    }
    assert_eq!(site.sql().pragma_query_value(None, "integrity_check", |row| row.get(0)), Ok("ok".to_owned()));
}

#[tokio::test]
async fn watcher_notices_another_process() {
    if let Some(log) = as_child().await {
        return apply(&log, commit(&create(&log, "s").await, 0, 1)).await;
    }
    let site = Site::new();
    let log = site.open().await;
    let mut child = Child::spawn(&site, "").await;
    let head = create(&log, "s").await;
    let watch = Watch::new(key("s"), head.header.incarnation, head.revision);
    tokio::join!(biased; log.changed(watch), async { child.go() }).0.unwrap();
    assert_eq!(count_notes(&log, "s", 1).await, 1);
}

#[tokio::test]
async fn io_error_while_committing_is_indeterminate_and_loses_nothing() {
    if let Some(log) = as_child().await {
        let head = create(&log, "s").await;
        for revision in 0.. {
            match log.commit(commit(&head, revision, 1000)).await {
                CommitOutcome::Committed(_) => {}
                CommitOutcome::Indeterminate(error) => return say(format_args!("{revision} {}", error.code())),
                other => panic!("{other:?}"),
            }
        }
    }

    let site = Site::new();
    // Past this size, the system refuses a write with an error that SQLite cannot interpret.
    let mut child = Child::spawn(&site, "trap '' XFSZ; ulimit -f 600").await;
    child.go();
    let said = child.hear().await.unwrap();
    child.process.wait().await.unwrap();
    let (acknowledged, code) = said.split_once(' ').unwrap();
    assert_eq!(code, "store.unavailable");
    assert_ne!(acknowledged, "0");
    assert_eq!(count_notes(&site.open().await, "s", 1000).await.to_string(), acknowledged);
}

/// In a child, counts a step of the migration. At the chosen one it says so, and waits to be killed.
fn step() -> bool {
    static STEPS: AtomicU32 = AtomicU32::new(0);
    if env::var(STOP_AT).unwrap() == STEPS.fetch_add(1, Ordering::Relaxed).to_string() {
        say("stopped");
        loop {
            std::thread::park();
        }
    }
    false
}

#[tokio::test]
async fn migration_that_is_killed_at_any_step_is_finished_by_the_next_opening() {
    if let Some(path) = env::var_os(PATH) {
        say("ready");
        let mut db = Connection::open(path).unwrap();
        // With so small a cache, pages reach the log long before their commit.
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA cache_size = 10").unwrap();
        // A step is a commit, or the end of this many instructions of one statement.
        db.progress_handler(2000, Some(step)).unwrap();
        db.commit_hook(Some(step)).unwrap();
        SqliteLog::from_connection(db).await.unwrap();
        return say("finished");
    }

    let expected = expected().await;
    let mut reached = BTreeSet::new();
    for stop_at in 0.. {
        let site = released();
        let mut child = Child::spawn(&site, &format!("export {STOP_AT}={stop_at}")).await;
        let said = child.hear().await.unwrap();
        child.process.kill().await.unwrap();
        reached.insert(progress(&site));
        assert_recovers(&site, &expected, &format!("a kill at step {stop_at}")).await;
        if said == "finished" {
            break;
        }
    }
    assert_eq!(reached, [(1, false), (2, false), (2, true)].into());
}

#[tokio::test]
async fn migration_whose_writes_fail_from_any_page_on_is_finished_by_the_next_opening() {
    if let Some(path) = env::var_os(PATH) {
        say("ready");
        return say(SqliteLog::open(path).await.is_ok());
    }

    let small = || {
        let site = Site::new();
        site.sql().execute_batch(concat!("PRAGMA journal_mode = WAL;", include_str!("format-1.sql"))).unwrap();
        site
    };
    let undisturbed = small();
    let expected = contents(&undisturbed.open().await).await;
    // The limit is in blocks of 512 bytes, so each round lets the log have one more page.
    for pages in 1.. {
        let site = small();
        let mut child = Child::spawn(&site, &format!("trap '' XFSZ; ulimit -f {}", pages * 8)).await;
        let has_opened = child.hear().await.unwrap() == "true";
        child.process.wait().await.unwrap();
        assert_recovers(&site, &expected, &format!("a fault at page {pages}")).await;
        if has_opened {
            return assert!(pages > 20);
        }
    }
}

#[tokio::test]
async fn processes_that_start_at_once_migrate_one_file() {
    if let Some(log) = as_child().await {
        return say(Digest::of(contents(&log).await.concat().as_bytes()));
    }

    let expected = expected().await;
    let site = released();
    let mut children = join_all((0..4).map(|_| Child::spawn(&site, ""))).await;
    children.iter_mut().for_each(Child::go);
    for child in &mut children {
        assert_eq!(child.hear_all().await, [Digest::of(expected.concat().as_bytes()).to_string()]);
        assert!(child.process.wait().await.unwrap().success());
    }
    assert_recovers(&site, &expected, "a race").await;
}
