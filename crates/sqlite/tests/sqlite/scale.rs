//! A search costs what its page costs, however many sessions there are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use keelwork_core::log::{Create, Due, List, Owners, Position, SessionKind, SessionLog};
use keelwork_core::{Owner, Queue, SessionId, SessionKey, Timestamp};
use keelwork_sqlite::{SqliteLog, rusqlite::Connection};

const PAGE: usize = 10;

/// A store whose every instruction of SQLite's virtual machine is counted.
struct Counted {
    log: SqliteLog,
    steps: Arc<AtomicU64>,
}

impl Counted {
    /// Ann has a few wanted sessions at both ends of every order. Between them lie `crowd` each of her internal
    /// sessions, her other conversations and other owners' conversations, all waking later or in another queue.
    async fn with_crowd(crowd: usize) -> Self {
        let steps = Arc::new(AtomicU64::new(0));
        let counter = steps.clone();
        let mut db = Connection::open_in_memory().unwrap();
        db.progress_handler(1, Some(move || counter.fetch_add(1, Ordering::Relaxed) == u64::MAX)).unwrap();
        let log = SqliteLog::from_connection(db).await.unwrap();
        let wanted = |end: &'static str| (0..PAGE).map(move |n| wanted(&format!("{end}{n}")));
        let crowd = (0..crowd).flat_map(bystanders);
        try_join_all(wanted("a").map(|create| log.create(create))).await.unwrap();
        tokio::time::sleep(Duration::from_millis(2)).await;
        try_join_all(crowd.map(|create| log.create(create))).await.unwrap();
        tokio::time::sleep(Duration::from_millis(2)).await;
        try_join_all(wanted("z").map(|create| log.create(create))).await.unwrap();
        Self { log, steps }
    }

    /// The name and the cost of each search.
    async fn costs(&self) -> Vec<(String, u64)> {
        let mut costs = Vec::new();
        let mut note = |name: String, found: usize| {
            assert!(found > 0, "{name} found nothing");
            costs.push((name, self.steps.swap(0, Ordering::Relaxed)));
        };
        let lists = self.lists().await;
        self.steps.store(0, Ordering::Relaxed);
        for (name, list) in lists {
            note(format!("Ann's {name}"), self.log.list(list.clone()).await.unwrap().items.len());
            let everybodys = list.with_owner(keelwork_core::log::AllOwners);
            note(format!("everybody's {name}"), self.log.list_all_owners(everybodys).await.unwrap().items.len());
        }
        note("owners".into(), self.log.owners(Owners::default()).await.unwrap().items.len());
        note("queues".into(), self.log.queues().await.unwrap().len());
        note("due".into(), self.log.due(Due::default()).await.unwrap().items.len());
        let mut backlog = Due::new(Queue::new("busy").unwrap());
        backlog.limit = PAGE;
        note("due in a long queue".into(), self.log.due(backlog).await.unwrap().items.len());
        let mut idle = Due::new(Queue::new("idle").unwrap());
        idle.within = Duration::from_secs(60);
        note("look-ahead".into(), self.log.due(idle).await.unwrap().items.is_empty().into());
        costs
    }

    async fn lists(&self) -> Vec<(String, List)> {
        let head = async |id| self.log.head(&SessionKey::new("ann", id).unwrap()).await.unwrap().unwrap();
        let middle = Position::from(&head("m-0").await);
        let changed = |change: &dyn Fn(&mut List)| {
            let mut list = List::new(Owner::new("ann").unwrap());
            list.limit = PAGE + 5;
            change(&mut list);
            list
        };
        let either_order = [
            ("conversations", changed(&|_| {})),
            ("internal sessions", changed(&|list| list.kind = Some(SessionKind::Internal))),
            ("sessions of any kind", changed(&|list| list.kind = None)),
            ("children", changed(&|list| list.parent = Some(SessionId::new("parent").unwrap()))),
            ("sessions with a rare label", changed(&|_| {}).label("status", "waiting")),
            ("sessions with a common label", changed(&|_| {}).label("status", "done")),
            ("later page", changed(&|list| list.after = Some(middle.clone())).label("status", "waiting")),
        ];
        let both =
            |(name, list): (&str, List)| [(name.into(), list.clone()), (format!("recent {name}"), list.recent())];
        let mut lists: Vec<_> = either_order.into_iter().flat_map(both).collect();
        lists.push(("prefix".into(), changed(&|list| list.prefix = "z".into())));
        let first = head("a9").await.active_at + Duration::from_millis(1);
        lists.push(("oldest".into(), changed(&|list| list.active_before = Some(first)).recent()));
        lists
    }
}

fn wanted(id: &str) -> Create {
    let mut create = Create::new(SessionKey::new("ann", id).unwrap().into());
    create.header.parent = Some(SessionId::new("parent").unwrap());
    create.header.labels.insert("status".into(), "waiting".into());
    create.wake_at = Some(Timestamp::from_millis(1));
    create
}

fn bystanders(n: usize) -> [Create; 3] {
    let mut internal = Create::internal(SessionKey::new("ann", format!("k-{n}")).unwrap());
    internal.wake_at = Some(Timestamp::from_millis(1));
    internal.queue = Queue::new("busy").unwrap();
    let conversation = |owner: &str| {
        let mut create = Create::new(SessionKey::new(owner, format!("m-{n}")).unwrap().into());
        create.header.labels.insert("status".into(), "done".into());
        create.wake_at = Some(Timestamp::now() + Duration::from_secs(86_400));
        create.queue = Queue::new("idle").unwrap();
        create
    };
    [internal, conversation("ann"), conversation(["al", "bob"][n % 2])]
}

#[tokio::test]
async fn searches_take_no_more_steps_among_many_sessions() {
    let few = Counted::with_crowd(40).await.costs().await;
    let many = Counted::with_crowd(1000).await.costs().await;
    for ((name, few), (_, many)) in few.into_iter().zip(many) {
        // A walk through the crowd would add thousands.
        assert!(few > 0 && many <= few + few / 10, "{name}: {few} steps among few, and {many} among many");
    }
}
