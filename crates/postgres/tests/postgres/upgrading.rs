//! Upgrading a schema that release 0.1.0 wrote. What an agent then does with it is tested in `xtask/reference`.

use std::path::Path;

use futures_util::future::join_all;
use keelwork_core::log::{KEPT_RECEIPTS, List, Read, SessionKind, SessionLog};
use keelwork_core::{Owner, Seq, SessionKey, label};
use keelwork_postgres::PostgresOptions;
use tokio::sync::OnceCell;
use xtask::Restored;

use crate::fixture::{BLOCKED, Session, Site, committed, soon};
use crate::tap::Tap;

const DUMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/reference/fixtures/format-1.sql");

/// A database of its own that holds the fixture.
pub(crate) struct Old {
    pub(crate) site: Site,
    _database: Restored,
}

impl Old {
    pub(crate) fn new() -> Self {
        let database = Restored::new(&Site::new().url, Path::new(DUMP)).unwrap();
        Self { site: Site { url: database.url().to_owned(), options: PostgresOptions::default() }, _database: database }
    }

    /// What an upgrade gives when nothing disturbs it.
    pub(crate) async fn upgraded() -> Vec<String> {
        static CONTENTS: OnceCell<Vec<String>> = OnceCell::const_new();
        let upgrade = async || {
            let old = Self::new();
            contents(&old.site.open().await).await
        };
        CONTENTS.get_or_init(upgrade).await.clone()
    }
}

/// A line for each session, with all that does not depend on when it was upgraded, or how often.
pub(crate) async fn contents(log: &dyn SessionLog) -> Vec<String> {
    let mut list = List::all_owners();
    list.kind = None;
    let mut lines = Vec::new();
    for head in log.list_all_owners(list).await.unwrap().items {
        let records = log.read(Read::new(head.header.key.clone(), Seq(0))).await.unwrap();
        let kinds: Vec<_> = records.iter().map(|record| &record.entry.kind).collect();
        let activity = (head.header.kind == SessionKind::Conversation).then_some(head.active_at);
        let wakes_in = head.wake_at.map(|_| &head.queue);
        let key = &head.header.key;
        let labels = &head.header.labels;
        // This document holds only the time of the upgrade.
        let state = Some(&head.state).filter(|_| key.id.as_str() != "keelwork:costs-from");
        lines.push(format!("{key:?} {labels:?} {activity:?} {wakes_in:?} {state:?} {kinds:?}"));
    }
    assert!(lines.len() >= 13, "the fixture has 13 conversations: {lines:#?}");
    lines
}

async fn ids(log: &dyn SessionLog, list: List) -> Vec<String> {
    log.list(list).await.unwrap().items.iter().map(|head| head.header.key.id.to_string()).collect()
}

#[tokio::test]
async fn old_rows_become_labels_activity_and_queues_and_lose_only_old_receipts() {
    const JOURNALS: &str = "SELECT md5(string_agg(records::text, '' ORDER BY session, seq)) FROM records
                            JOIN sessions ON number = session AND sessions.kind = 'conversation'";
    const RECEIPTS: &str = "SELECT count(*) FROM commits JOIN sessions ON number = session WHERE sessions.id =";
    let old = Old::new();
    let admin = old.site.admin().await;
    // The fixture has no host's metadata, no damage and no long-lived session.
    admin
        .run(
            r#"UPDATE sessions SET metadata = '{"plan":"gold\u0000","team":"a\"b"}' WHERE id = 'chat';
               UPDATE sessions SET metadata = '{' WHERE id = 'cancelled';
               INSERT INTO sessions (owner, id, incarnation, kind, metadata, revision, last_seq, state, created_at, updated_at)
               SELECT 'bob', kind, int8send(1) || int8send(1), kind, '{}', 200, 0, '', 1, 2
               FROM unnest('{conversation, internal}'::text[]) AS kind;
               INSERT INTO commits SELECT number, n, 0, 2, '' FROM sessions, generate_series(1, 200) AS n WHERE owner = 'bob'"#,
        )
        .await;
    let journals: String = admin.value(JOURNALS).await;
    let by_update = "SELECT array_agg(id ORDER BY updated_at DESC, id DESC) FROM sessions
                     WHERE owner = 'ada' AND kind = 'conversation' AND id <> 'cancelled'";
    let recent: Vec<String> = admin.value(by_update).await;

    let log = old.site.open().await;
    let all = List::new(Owner::new("ada").unwrap());
    assert_eq!(admin.value::<String>(JOURNALS).await, journals);
    assert_eq!(ids(&log, all.clone().recent()).await, recent);
    assert_eq!(ids(&log, all.clone().label("plan", "gold\0").label("team", "a\"b")).await, ["chat"]);
    assert_eq!(ids(&log, all.clone().label(label::STATUS, label::RUNNING)).await, ["killed"]);
    assert_eq!(log.list(all).await.unwrap().damaged, [SessionKey::new("ada", "cancelled").unwrap()]);
    let killed = log.head(&SessionKey::new("ada", "killed").unwrap()).await.unwrap().unwrap();
    assert!(killed.wake_at.is_some() && killed.queue.as_str() == "default", "{killed:?}");
    assert_eq!(admin.value::<i64>(&format!("{RECEIPTS} 'internal'")).await.cast_unsigned(), KEPT_RECEIPTS);
    assert_eq!(admin.value::<i64>(&format!("{RECEIPTS} 'conversation'")).await, 200);
    assert_eq!(admin.value::<Option<String>>("SELECT unfinished FROM format").await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn upgrade_that_is_cut_after_any_transaction_is_finished_by_the_next_process() {
    const ALL_GONE: &str =
        "NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'cut')";
    let old = Old::new();
    let admin = old.site.admin().await;
    let restore = format!("DROP SCHEMA keelwork CASCADE; {}", std::fs::read_to_string(DUMP).unwrap());
    let mut stages: Vec<String> = Vec::new();
    for commits in 1.. {
        // The process is lost just after the server has been sent the end of that many transactions.
        let (tap, tapped) = Tap::on(&old.site.with("application_name=cut")).await;
        tap.commits_left.send_replace(Some(commits));
        let mut left = tap.commits_left.subscribe();
        tokio::select! {
            _ = tapped.open() => break,
            _ = left.wait_for(|left| *left == Some(0)) => {}
        }
        admin.until(ALL_GONE).await;
        stages.push(admin.value("SELECT coalesce(unfinished, 'nothing') FROM keelwork.format").await);
        let log = old.site.open().await;
        assert_eq!(contents(&log).await, Old::upgraded().await, "after a cut at {commits}");
        log.close().await.unwrap();
        admin.run(&restore).await;
    }
    assert!(stages.len() > 25, "{} cuts", stages.len());
    stages.dedup();
    assert_eq!(stages[..2], ["tables", "contents"]);
}

#[tokio::test]
async fn upgrade_that_dies_after_any_change_of_the_schema_leaves_the_tables_as_they_were() {
    const TABLES: &str = "SELECT (SELECT string_agg(sessions::text, '' ORDER BY number) FROM sessions)
        || (SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class WHERE relnamespace = 'keelwork'::regnamespace)";
    let old = Old::new();
    let admin = old.site.admin().await;
    let before: String = admin.value(TABLES).await;
    // A sequence counts the changes, since it is not rolled back.
    admin
        .run(
            "CREATE SEQUENCE public.changes_left INCREMENT -1 MINVALUE -1000 MAXVALUE 1000;
             CREATE FUNCTION public.die() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                 PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval('public.changes_left') = 0;
             END $$;
             CREATE EVENT TRIGGER die ON ddl_command_end EXECUTE FUNCTION public.die()",
        )
        .await;
    for changes in 1.. {
        admin.run(&format!("SELECT setval('public.changes_left', {changes})")).await;
        match old.site.connect().await {
            Err(error) => assert_eq!(error.code(), "store.unavailable", "{error}"),
            Ok(log) => {
                assert!(changes > 20, "{changes} changes");
                return assert_eq!(contents(&log).await, Old::upgraded().await);
            }
        }
        assert_eq!(admin.value::<String>(TABLES).await, before, "after {changes} changes");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_start_together_each_find_the_upgrade_whole() {
    for _ in 0..3 {
        let old = Old::new();
        let start = async |_| contents(&old.site.open().await).await;
        for found in soon(join_all((0..4).map(start))).await {
            assert_eq!(found, Old::upgraded().await);
        }
    }
}

#[tokio::test]
async fn upgrade_may_take_longer_than_the_timeout_of_either_process() {
    let mut old = Old::new();
    old.site.options.timeout_seconds = 3;
    let slow_index =
        "CREATE FUNCTION public.linger() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(5); END';
         CREATE EVENT TRIGGER linger ON ddl_command_end WHEN TAG IN ('DROP INDEX') EXECUTE FUNCTION public.linger()";
    old.site.admin().await.run(slow_index).await;
    for log in soon(join_all((0..2).map(|_| old.site.open()))).await {
        assert_eq!(contents(&log).await, Old::upgraded().await);
    }
}

/// A statement of each kind, as the releases of format 1 send it.
const OLD_STATEMENTS: [&str; 8] = [
    "SELECT *, keelwork.clock() FROM keelwork.sessions WHERE keelwork.require_format(1) AND owner = 'ada' AND id = 'chat'",
    "SELECT *, keelwork.clock() FROM keelwork.sessions WHERE keelwork.require_format(1) AND owner = 'ada' AND id > ''
         AND kind = 'conversation' AND parent = 'tasks' ORDER BY id LIMIT 9",
    "WITH due AS MATERIALIZED (SELECT owner, id FROM keelwork.sessions WHERE wake_at <= 1)
     SELECT * FROM due WHERE keelwork.require_format(1) ORDER BY owner, id LIMIT 9",
    "SELECT bytes FROM keelwork.blobs WHERE keelwork.require_format(1) AND owner = 'ada' AND digest = ''",
    "SELECT * FROM keelwork.read_records('ada', 'chat', NULL, 0, 9, 9)",
    "SELECT keelwork.remove_session('ada', 'chat', '', 0)",
    "SELECT * FROM keelwork.create_session('ada', 'new', int8send(1) || int8send(1), 'conversation', NULL, '{}', NULL,
         '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')",
    "SELECT * FROM keelwork.commit_session('ada', 'chat', '', 0, '', NULL, NULL, NULL,
         '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')",
];

#[tokio::test]
async fn process_of_format_1_is_told_of_the_newer_format_even_in_mid_statement() {
    let old = Old::new();
    let admin = old.site.admin().await;
    let processes = join_all(OLD_STATEMENTS.map(|_| old.site.admin())).await;
    let send_all = || join_all(processes.iter().zip(OLD_STATEMENTS).map(|(process, sql)| process.refusal(sql)));
    assert_eq!(send_all().await, [const { None }; 8]);
    // Those releases turn this state and detail into `store.newer_format`.
    let refused = vec![Some("KW001 2".to_owned()); 8];

    // One statement is under way, the upgrade waits for it, and the others wait for the upgrade.
    admin.run("BEGIN; SELECT require_format(1)").await;
    let meanwhile = async {
        admin.until_blocking().await;
        let release = async {
            admin
                .until(
                    "count(*) = 9 FROM pg_locks WHERE relation = 'format'::regclass AND NOT granted AND database =
                 (SELECT oid FROM pg_database WHERE datname = current_database())",
                )
                .await;
            admin.run("COMMIT").await;
        };
        tokio::join!(send_all(), release).0
    };
    let (_log, waited) = soon(async { tokio::join!(old.site.open(), meanwhile) }).await;
    assert_eq!(waited, refused);
    assert_eq!(send_all().await, refused);
}

#[tokio::test]
async fn upgrade_that_cannot_get_its_lock_gives_up_and_lets_format_1_go_on() {
    let mut old = Old::new();
    old.site.options.timeout_seconds = 1;
    let backup = old.site.admin().await;
    backup.run("BEGIN; LOCK format, sessions IN ACCESS SHARE MODE").await;
    assert_eq!(soon(old.site.connect()).await.unwrap_err().code(), "store.unavailable");
    assert!(!backup.value::<bool>(&format!("SELECT EXISTS ({BLOCKED})")).await);
    assert_eq!(old.site.admin().await.refusal(OLD_STATEMENTS[6]).await, None);
}

#[tokio::test]
async fn user_who_may_only_use_rows_cannot_upgrade_and_keeps_access_after_the_owner_has() {
    let old = Old::new();
    let role = Site::new().options.schema;
    let grants = format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA keelwork TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA keelwork TO {role}"
    );
    let admin = old.site.admin().await;
    admin.run(&grants).await;
    let limited = old.site.with(&format!("options=-c%20role%3D{role}"));
    assert!(limited.connect().await.unwrap_err().message().contains("the schema's owner"));
    assert_eq!(admin.value::<i32>("SELECT version FROM format").await, 1);

    old.site.open().await;
    let log = limited.open().await;
    let mut commit = Session::create(&log, "s").await.commit(0, &[]);
    commit.active = true;
    committed(log.commit(commit).await);
}
