//! Notifications, and the poll behind them.

use futures_util::future::try_join_all;
use keelwork_core::log::{SessionLog, Watch};
use keelwork_core::{Incarnation, Revision, SessionKey, Unique};

use crate::fixture::{Session, Site, committed, soon};
use crate::tap::Tap;

fn is_look(trip: &str) -> bool {
    trip.contains("IS DISTINCT FROM")
}

/// The second look shows that the first was answered, and found no change.
async fn until_waiting(tap: &Tap) {
    tap.until(|trips| trips.iter().filter(|trip| is_look(trip)).count() >= 2).await;
}

#[tokio::test]
async fn another_handles_commit_is_announced_and_the_announcement_alone_wakes() {
    let direct = Site::new();
    let (tap, site) = Tap::on(&direct).await;
    let log = site.open().await;
    let admin = direct.admin().await;
    let session = Session::create(&log, "s").await;
    let hint = format!("{}:1", session.incarnation.0);

    // Nothing has changed, so no poll can end this wait.
    let notify = async {
        until_waiting(&tap).await;
        admin.run(&format!("NOTIFY {}, 'nonsense 1:x : {hint}'", site.options.schema)).await;
    };
    soon(async { tokio::join!(log.changed(session.watch(0)), notify) }).await.0.unwrap();

    committed(log.commit(session.commit(0, &[])).await);
    tap.until(|trips| trips.iter().any(|trip| trip.contains("pg_notify") && trip.contains(&hint))).await;
}

#[tokio::test]
async fn change_that_nobody_announces_is_found_by_the_poll() {
    let direct = Site::new();
    let (tap, site) = Tap::on(&direct).await;
    let log = site.open().await;
    let admin = direct.admin().await;
    let session = Session::create(&log, "s").await;
    let change = async {
        until_waiting(&tap).await;
        admin.run("UPDATE sessions SET revision = 1").await;
    };
    soon(async { tokio::join!(log.changed(session.watch(0)), change) }).await.0.unwrap();
}

#[tokio::test]
async fn thousands_of_watchers_share_one_connection_and_a_few_statements() {
    const SESSIONS: u64 = 5000;
    let direct = Site::new();
    let (tap, site) = Tap::on(&direct).await;
    let log = site.open().await;
    let admin = direct.admin().await;
    admin
        .run(&format!(
            "INSERT INTO sessions (owner, id, incarnation, kind, labels, revision, last_seq, state, created_at,
                 updated_at, active_at, queue)
             SELECT 'ann', n, int8send(0) || int8send(n), 'conversation', '{{}}', 0, 0, '', 0, 0, 0, 'default'
             FROM generate_series(1, {SESSIONS}) AS n"
        ))
        .await;
    let mut watchers = tokio::task::JoinSet::new();
    for n in 1..=SESSIONS {
        let incarnation = Incarnation(Unique::from_bytes(u128::from(n).to_be_bytes()));
        let (log, watch) =
            (log.clone(), Watch::new(SessionKey::new("ann", n.to_string()).unwrap(), incarnation, Revision(0)));
        watchers.spawn(async move { log.changed(watch).await.map(|()| n) });
    }
    tap.until(|trips| trips.iter().filter(|trip| is_look(trip)).count() >= 6).await;
    assert!(watchers.try_join_next().is_none(), "a watcher woke for nothing");

    admin.run("UPDATE sessions SET revision = 1 WHERE id = '4321'").await;
    assert_eq!(soon(watchers.join_next()).await.unwrap().unwrap(), Ok(4321));
    admin.run("DELETE FROM sessions").await;
    assert!(soon(watchers.join_all()).await.iter().all(Result::is_ok));
    let trips = tap.trips();
    assert_eq!(trips.len(), 2, "one connection made the schema, and one watched");
    assert!(trips[1].len() < 100, "{} statements", trips[1].len());
}

#[tokio::test]
async fn closing_ends_every_wait_and_every_later_call() {
    let log = Site::new().open().await;
    let session = Session::create(&log, "s").await;
    let waits = try_join_all((0..3).map(|_| log.changed(session.watch(0))));
    let (waited, closed) = soon(async { tokio::join!(biased; waits, log.close()) }).await;
    closed.unwrap();
    assert_eq!(waited.unwrap_err().code(), "store.failed");
    assert_eq!(log.changed(session.watch(0)).await.unwrap_err().code(), "store.failed");
    assert!(log.head(&session.key).await.unwrap_err().message().contains("was closed"));
}
