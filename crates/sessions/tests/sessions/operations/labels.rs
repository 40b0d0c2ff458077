//! Which commits write labels, and that none is lost.

use super::*;

#[tokio::test(start_paused = true)]
async fn steps_and_renewals_write_no_labels_and_are_no_activity() {
    let (sessions, log) = metered(&MemoryLog::new());
    let turn = hold(&sessions, &key("s")).await;
    reply(&turn);
    turn.flush().await.unwrap();
    tokio::time::sleep(Duration::from_secs(25)).await;
    turn.end(Ending::Completed).await.unwrap();
    sessions.relabel(&key("s"), Relabel::new().title("Title")).await.unwrap();
    sessions.relabel(&key("s"), Relabel::new().title("Title").rebuild()).await.unwrap();

    let [start, step, renewal, end, title] = log.intercept().commits.lock().clone().try_into().unwrap();
    assert_eq!([start, end], [(true, true); 2]);
    assert_eq!([step, renewal], [(false, false); 2]);
    assert_eq!(title, (true, false));
}

#[tokio::test(start_paused = true)]
async fn no_label_is_lost_when_hosts_race_a_busy_holder() {
    let log = MemoryLog::new();
    let managers = [metered(&log).0, metered(&log).0];
    let session = key("s");
    let label = |n: usize| managers[n % 2].relabel(&session, Relabel::new().set(n.to_string(), "set"));
    managers[0].open(session.clone().into()).await.unwrap();
    let turns = async {
        for _ in 0..10 {
            exchange(&managers[0], &session).await;
        }
    };
    let hosts = try_join_all((0..4).map(|host| async move {
        for n in 0..8 {
            label(host * 8 + n).await?;
        }
        Result::<()>::Ok(())
    }));
    tokio::join!(turns, hosts).1.unwrap();

    let summary = SessionSummary::from(&managers[1].head(&session).await.unwrap());
    assert_eq!((summary.labels.len(), summary.turns), (32, 10));
    assert_eq!(summary.status, Some(TurnStatus::Completed.into()));
}

#[tokio::test]
async fn lost_labels_are_rebuilt_and_an_older_stores_large_ones_are_kept() {
    let log = MemoryLog::new();
    let sessions = SessionManager::new(Arc::new(log.handle()));
    suspend(&sessions, &key("s")).await;
    let before = sessions.head(&key("s")).await.unwrap();
    let large: Labels = (0..100).map(|n| (format!("old:{n}"), "v".repeat(10_000))).collect();
    let mut commit = Commit::on(&before);
    commit.labels = Some(large.clone());
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));

    let after = sessions.relabel(&key("s"), Relabel::new().rebuild()).await.unwrap();
    assert_eq!(after.header.labels, before.header.labels.into_iter().chain(large).collect());
    assert_eq!((after.active_at, after.wake_at), (before.active_at, before.wake_at));
    assert_eq!(sessions.pending(ListPending::new(ada())).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn fork_of_a_plugins_session_is_not_the_plugins() {
    let sessions = SessionManager::new(Arc::new(MemoryLog::new()));
    let mut header = Header::from(key("task"));
    header.labels = Labels::from([(label::QUEUE.into(), "tasks".into()), ("team".into(), "red".into())]);
    sessions.open(header).await.unwrap();
    let copy = sessions.fork(Fork::new(key("task"))).await.unwrap();
    assert_eq!(copy.header.labels, Labels::from([("team".into(), "red".into())]));
}
