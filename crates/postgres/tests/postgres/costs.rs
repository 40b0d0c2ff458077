//! What a call costs the server, by its own counts of the rows and buffers that it touched.

use std::time::{Duration, Instant};

use keelwork_core::log::{AllOwners, Due, List, Order, Owners, Position, SessionKind, SessionLog};
use keelwork_core::{Owner, Queue, SessionId, SessionKey, Timestamp};

use crate::fixture::{Admin, Session, Site, committed};

/// A store of `size` sessions in five crowds, each of which lies between the start of some search and its page.
///
/// The owner `meg` has 30 conversations besides (`m…`), which are the oldest and are due in the default queue. She has a
/// crowd of other conversations, all of one time, and two crowds of internal sessions. The crowd of `ann` is due in
/// another queue, and that of `zoe` wakes in the default queue in a year.
async fn store_of(size: usize) -> (Site, Admin) {
    let site = Site::new();
    let admin = site.admin().await;
    // This makes the schema, and waits until that has been counted.
    cost(&site, &admin, "sessions", async |_| ()).await;
    let crowd = size / 5;
    let fill = format!(
        r#"ALTER TABLE sessions SET (autovacuum_enabled = off);
        ALTER TABLE listings SET (autovacuum_enabled = off);
        INSERT INTO sessions (owner, id, kind, parent, labels, active_at, queue, wake_at,
            incarnation, revision, last_seq, state, created_at, updated_at)
        SELECT owner, letter || lpad(n::text, 6, '0'), kind, parent, labels, time + n * step, queue, wake_at,
            int8send(1) || int8send(1), 0, 0, '', 0, 0
        FROM (VALUES
            ('meg', 'm', 'conversation', 'p', '{{"rare":"1","team":"x"}}', 1000, 1, 'default', 5, 30),
            ('meg', 'b', 'conversation', NULL, '{{"team":"x"}}', 2000000, 0, 'default', NULL, {crowd}),
            ('meg', 'a', 'internal', 'p', '{{"rare":"1"}}', 3000000, 1, 'default', NULL, {crowd}),
            ('meg', 'z', 'internal', NULL, '{{}}', 3000000, 1, 'default', NULL, {crowd}),
            ('ann', 'm', 'conversation', NULL, '{{}}', 4000000, 1, 'busy', 1, {crowd}),
            ('zoe', 'm', 'conversation', NULL, '{{"team":"x"}}', 4000000, 1, 'default', clock() + 3e10, {crowd})
        ) AS crowd (owner, letter, kind, parent, labels, time, step, queue, wake_at, size),
            generate_series(1, size) AS n;
        SELECT count(add_listings(sessions)::text) FROM sessions"#
    );
    run_counted(&admin, &fill).await;
    (site, admin)
}

/// Runs `sql`, and has it counted at once, so that it is not taken for part of a later call.
async fn run_counted(admin: &Admin, sql: &str) {
    admin.run(&format!("{sql}; SELECT pg_stat_force_next_flush()")).await;
}

#[derive(Clone)]
enum Search {
    List(List),
    AllOwners(List<AllOwners>),
    Due(Due),
    Owners,
    Queues,
}

impl Search {
    /// The number of items found.
    async fn run(self, log: &dyn SessionLog) -> usize {
        match self {
            Self::List(list) => log.list(list).await.unwrap().items.len(),
            Self::AllOwners(list) => log.list_all_owners(list).await.unwrap().items.len(),
            Self::Due(due) => log.due(due).await.unwrap().items.len(),
            Self::Owners => log.owners(Owners::default()).await.unwrap().items.len(),
            Self::Queues => log.queues().await.unwrap().len(),
        }
    }
}

fn place(at: u64, owner: &str, id: &str) -> Option<Position> {
    Some(Position { at: Timestamp::from_millis(at), session: SessionKey::new(owner, id).unwrap() })
}

fn searches() -> Vec<(String, Search)> {
    type Narrow = fn(&mut List);
    const BOTH: &[Order] = &[Order::Id, Order::Recent];
    let lists: [(&str, &[Order], Narrow); 13] = [
        ("conversations", BOTH, |_| {}),
        ("internal sessions", BOTH, |list| list.kind = Some(SessionKind::Internal)),
        ("any kind", BOTH, |list| list.kind = None),
        ("children", BOTH, |list| list.parent = Some(SessionId::new("p").unwrap())),
        ("a rare label", BOTH, |list| list.labels = vec![("rare".into(), "1".into())]),
        ("a common label", BOTH, |list| list.labels = vec![("team".into(), "x".into())]),
        ("two labels", BOTH, |list| list.labels = vec![("rare".into(), "1".into()), ("team".into(), "x".into())]),
        ("a cursor among ties", BOTH, |list| list.after = place(2_000_000, "meg", "b000150")),
        ("the last of an owner", &[Order::Id], |list| list.after = place(0, "meg", "m000025")),
        ("the oldest", &[Order::Recent], |list| list.after = place(1005, "meg", "m000005")),
        ("active before", &[Order::Recent], |list| list.active_before = Some(Timestamp::from_millis(5000))),
        ("a prefix after a crowd", &[Order::Id], |list| list.prefix = "m".into()),
        ("a prefix before a crowd", &[Order::Id], |list| list.prefix = "b00000".into()),
    ];
    let mut searches = vec![("owners".to_owned(), Search::Owners), ("queues".to_owned(), Search::Queues)];
    for (name, orders, narrow) in lists {
        for &order in orders {
            let mut list = List::new(Owner::new("meg").unwrap());
            list.order = order;
            list.limit = 20;
            narrow(&mut list);
            // A prefix is a range only within one owner.
            if list.prefix.is_empty() {
                let across = Search::AllOwners(list.clone().with_owner(AllOwners));
                searches.push((format!("{name}, by {order:?}, of all owners"), across));
            }
            searches.push((format!("{name}, by {order:?}"), Search::List(list)));
        }
    }
    let mut looking_ahead = Due::default();
    looking_ahead.within = Duration::from_secs(60);
    let mut in_a_crowd = Due::new(Queue::new("busy").unwrap());
    in_a_crowd.after = place(1, "ann", "m000090");
    let dues = [("due", Due::default()), ("due soon", looking_ahead), ("due, in a crowd", in_a_crowd)];
    searches.extend(dues.map(|(name, due)| (name.to_owned(), Search::Due(due))));
    searches
}

#[derive(Clone, Copy, Debug)]
struct Cost {
    rows: i64,
    buffers: i64,
}

/// What `work` costs in the tables that `tables` matches, and in their indexes.
async fn cost<T>(site: &Site, admin: &Admin, tables: &str, work: impl AsyncFnOnce(&dyn SessionLog) -> T) -> (Cost, T) {
    let name = &site.options.schema;
    let relations = format!(
        "FROM pg_class LEFT JOIN pg_index ON indexrelid = oid
         WHERE relnamespace = to_regnamespace('{name}') AND coalesce(indrelid, oid)::regclass::text ~ '{tables}'"
    );
    let total = async |count: &str| {
        admin.value::<i64>(&format!("SELECT coalesce(sum({count}(oid)), 0)::bigint {relations}")).await
    };
    let so_far = async || Cost {
        rows: total("pg_stat_get_tuples_returned").await,
        buffers: total("pg_stat_get_blocks_fetched").await,
    };
    let before = so_far().await;
    let log = site.with(&format!("application_name={name}")).open().await;
    let result = work(&log).await;
    // A server process reports its counts as it ends.
    log.close().await.unwrap();
    admin.until(&format!("NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = '{name}')")).await;
    let after = so_far().await;
    (Cost { rows: after.rows - before.rows, buffers: after.buffers - before.buffers }, result)
}

/// Prints the median time of each search in both stores, for docs/postgres.md. Nothing depends on them.
async fn print_times(sites: [&Site; 2]) {
    let logs = [sites[0].open().await, sites[1].open().await];
    for (name, search) in searches() {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..11 {
            for (log, times) in logs.iter().zip(&mut times) {
                let started = Instant::now();
                search.clone().run(log).await;
                times.push(started.elapsed());
            }
        }
        times.iter_mut().for_each(|times| times.sort());
        println!("{name}: {:.2?}, and then {:.2?}", times[0][5], times[1][5]);
    }
}

#[tokio::test]
async fn search_costs_with_100_000_sessions_what_it_does_with_1_000() {
    let stores = [store_of(1000).await, store_of(100_000).await];
    // The planner has no statistics at first.
    for preparation in ["SELECT", "ANALYZE sessions, listings"] {
        for (_, admin) in &stores {
            run_counted(admin, preparation).await;
        }
        for (name, search) in searches() {
            let measure = async |(site, admin): &(Site, Admin)| {
                cost(site, admin, "sessions|listings", async |log| search.clone().run(log).await).await
            };
            let (small, found) = measure(&stores[0]).await;
            let (large, found_in_large) = measure(&stores[1]).await;
            let report = format!("{name}, after {preparation}: {found} items for {small:?}, and then {large:?}");
            println!("{report}");
            assert!(found > 0 && found == found_in_large && small.rows > 0, "{report}");
            // An index of the larger store is a level deeper, and the planner may peek at the ends of some.
            assert!(large.rows <= small.rows + 5 && large.buffers <= small.buffers * 5 / 4 + 5, "{report}");
        }
    }
    print_times([&stores[0].0, &stores[1].0]).await;
    for (site, admin) in stores {
        admin.run(&format!("DROP SCHEMA {} CASCADE", site.options.schema)).await;
    }
}

#[tokio::test]
async fn ordinary_step_and_lease_renewal_touch_no_list() {
    let site = Site::new();
    let admin = site.admin().await;
    let (_, session) = cost(&site, &admin, "listings", async |log| Session::create(log, "s").await).await;
    let commit = async |revision, active| {
        let mut commit = session.commit(revision, &[]);
        commit.state = Some("state".into());
        commit.wake_at = Some(Timestamp::from_millis(revision));
        commit.active = active;
        cost(&site, &admin, "listings", async |log| committed(log.commit(commit).await)).await.0.buffers
    };
    assert_eq!(commit(0, false).await, 0);
    assert!(commit(1, true).await > 0);
}
