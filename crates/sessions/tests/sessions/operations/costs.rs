//! How many calls, rows and records an operator's call takes from the store.

use super::*;

#[tokio::test(start_paused = true)]
async fn reading_a_session_in_mid_commit_does_not_read_its_journal_again() {
    let (sessions, log) = metered(&MemoryLog::new());
    let session = key("s");
    for _ in 0..10 {
        exchange(&sessions, &session).await;
    }
    let watch = async {
        for _ in 0..50 {
            sessions.state(&session).await.unwrap();
        }
    };
    tokio::join!(exchange(&sessions, &session), watch);
    let [.., records] = log.intercept().take();
    assert!(records < 10, "{records} records were read, and a turn has 4");
}

/// What the first page of each of an operator's calls costs, when the store has `count` further sessions.
async fn costs_among(count: usize) -> Vec<(&'static str, [usize; 3])> {
    let store = MemoryLog::new();
    for n in 0..count {
        let owner = if n % 2 == 0 { "ada".to_owned() } else { format!("owner-{n}") };
        let mut create = Create::new(SessionKey::new(owner, format!("{n:06}")).unwrap().into());
        create.header.labels.insert("team".into(), "red".into());
        store.create(create).await.unwrap();
    }
    store.advance(DAY * 2);
    for id in ["x", "y", "z"] {
        suspend(&SessionManager::new(Arc::new(store.handle())), &key(id)).await;
    }

    let (sessions, log) = metered(&store);
    let mut costs = Vec::new();
    let mut note = |name, items: usize, expected: usize| {
        assert_eq!(items, expected, "{name}");
        costs.push((name, log.intercept().take()));
    };
    let list = async |list| sessions.list(list).await.unwrap().items.len();
    note("recent", list(List::new(ada()).recent()).await, 100);
    note("status", list(List::new(ada()).status(TurnStatus::Suspended)).await, 3);
    note("label", list(List::new(ada()).recent().label("team", "red")).await, 100);
    note("all", sessions.list_all_owners(List::all_owners().recent()).await.unwrap().items.len(), 100);
    note("owners", sessions.owners(Owners::default()).await.unwrap().items.len(), 100);
    note("pending", sessions.pending(ListPending::new(ada())).await.unwrap().items.len(), 3);
    note("all pending", sessions.pending(ListPending::all_owners()).await.unwrap().items.len(), 3);
    note("export", sessions.export(Export::Owner(ada())).take(100).count().await, 100);
    note("prune", sessions.prune(Prune::all_owners(DAY)).await.unwrap().removed.len(), 100);
    sessions.erase_owner(EraseOwner::new(Owner::new("owner-1").unwrap())).await.unwrap();
    costs.push(("erase", log.intercept().take()));
    costs
}

#[tokio::test]
async fn page_costs_the_same_among_100_000_sessions_as_among_1_000() {
    let costs = costs_among(1_000).await;
    assert_eq!(costs_among(100_000).await, costs);
    for (name, [calls, _, records]) in &costs[..5] {
        assert_eq!((*calls, *records), (1, 0), "{name}");
    }
}
