//! Erasing and pruning while other work goes on, or the process dies.

use super::*;

#[tokio::test]
async fn pruning_spares_a_schedules_session_and_takes_a_child_that_has_no_parent() {
    let log = MemoryLog::new();
    let sessions = SessionManager::new(Arc::new(log.handle()));
    exchange(&sessions, &key("planned")).await;
    let schedule = document(&log, "schedule", Some("planned")).await;
    let mut commit = Commit::on(&schedule);
    commit.wake_at = Some(schedule.now + DAY * 365);
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    let mut orphan = Header::from(key("orphan"));
    orphan.parent = Some(key("never-made").id);
    sessions.open(orphan).await.unwrap();
    log.advance(DAY * 2);

    let pruned = sessions.prune(Prune::new(ada(), DAY)).await.unwrap();
    assert_eq!((pruned.removed, pruned.kept), (vec![key("orphan")], vec![(key("planned"), KeptBecause::Scheduled)]));
}

/// Lets so many calls through. It applies the next one too, and never answers it.
struct DiesAfter(AtomicUsize);

#[async_trait]
impl Intercept for DiesAfter {
    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        let answer = call.await;
        if self.0.fetch_sub(1, Relaxed) == 0 { std::future::pending().await } else { answer }
    }
}

#[tokio::test(start_paused = true)]
async fn erasure_that_is_cut_off_at_any_call_is_finished_by_a_repeat() {
    for calls in 0.. {
        let log = MemoryLog::new();
        let plain = SessionManager::new(Arc::new(log.handle()));
        for id in ["a", "b", "removed"] {
            exchange(&plain, &key(id)).await;
        }
        plain.remove(RemoveSession::new(key("removed"))).await.unwrap();
        document(&log, "ledger", None).await;

        let told = Arc::new(Told::default());
        let manager = |log| SessionManager::with_hooks(log, SessionsOptions::default(), vec![told.clone()]);
        let dying = manager(Arc::new(Intercepted::new(Arc::new(log.handle()), DiesAfter(calls.into()))));
        let first = tokio::time::timeout(Duration::from_secs(1), dying.erase_owner(EraseOwner::new(ada()))).await;
        manager(Arc::new(log.handle())).erase_owner(EraseOwner::new(ada())).await.unwrap();

        assert_eq!(log.owners(Owners::default()).await.unwrap().items, [], "after {calls} calls");
        let expected = ["a has 4", "a is removed", "b has 4", "b is removed"];
        assert_eq!(*told.0.lock(), expected.map(String::from).into(), "after {calls} calls");
        if first.is_ok() {
            assert!(calls > 10);
            break;
        }
    }
}

/// Begins a turn in each session that is about to be removed, as a user of another process might.
struct Interloper(SessionManager, Mutex<Vec<Turn>>);

#[async_trait]
impl Removal for Interloper {
    async fn removing(&self, session: &SessionKey, _: EventStream) -> Result<(), HookError> {
        let turn = hold(&self.0, session).await;
        self.1.lock().push(turn);
        Ok(())
    }

    async fn removed(&self, _: Header) -> Result<(), HookError> {
        Ok(())
    }
}

#[tokio::test]
async fn turn_that_begins_after_the_checks_is_neither_erased_nor_pruned() {
    let log = MemoryLog::new();
    let other = Arc::new(Interloper(SessionManager::new(Arc::new(log.handle())), Mutex::default()));
    let sessions = SessionManager::with_hooks(Arc::new(log.handle()), SessionsOptions::default(), vec![other.clone()]);
    let finish = async || {
        let turn = other.1.lock().pop().unwrap();
        turn.end(Ending::Completed).await.unwrap();
    };
    exchange(&sessions, &key("s")).await;
    assert_eq!(sessions.erase_owner(EraseOwner::new(ada())).await.unwrap_err().code(), "turn.busy");
    finish().await;
    log.advance(DAY * 2);
    assert_eq!(sessions.prune(Prune::new(ada(), DAY)).await.unwrap().kept, [(key("s"), KeptBecause::Running)]);
    finish().await;
}

#[tokio::test]
async fn failed_hook_stops_an_erasure_before_its_session_goes() {
    let failing: Arc<dyn Removal> = Arc::new(|_: Header| async { Err::<(), HookError>("the disk is away".into()) });
    let sessions = SessionManager::with_hooks(Arc::new(MemoryLog::new()), SessionsOptions::default(), vec![failing]);
    exchange(&sessions, &key("s")).await;
    assert_eq!(sessions.erase_owner(EraseOwner::new(ada())).await.unwrap_err().code(), "hook.failed");
    sessions.head(&key("s")).await.unwrap();
}

#[tokio::test]
async fn erasure_that_a_hook_stops_leaves_no_session_whose_hooks_have_run() {
    let cleaned_up = Arc::new(Mutex::new(Vec::new()));
    let noted = cleaned_up.clone();
    let fails_at_the_twentieth: Arc<dyn Removal> = Arc::new(move |header: Header| {
        let mut noted = noted.lock();
        let has_room = noted.len() < 19;
        noted.extend(has_room.then_some(header.key));
        async move { if has_room { Ok(()) } else { Err::<(), HookError>("the disk is away".into()) } }
    });
    let log = Arc::new(MemoryLog::new());
    let sessions = SessionManager::with_hooks(log.clone(), SessionsOptions::default(), vec![fails_at_the_twentieth]);
    for number in 0..40 {
        exchange(&sessions, &key(&format!("s{number}"))).await;
    }
    assert_eq!(sessions.erase_owner(EraseOwner::new(ada())).await.unwrap_err().code(), "hook.failed");
    let left = log.list(List::new(ada())).await.unwrap().items;
    assert_eq!(left.len(), 21);
    assert!(left.iter().all(|head| !cleaned_up.lock().contains(&head.header.key)));
}

#[tokio::test]
async fn session_that_is_used_while_prunes_hooks_run_keeps_its_children() {
    let log = MemoryLog::new();
    let other = Arc::new(Interloper(SessionManager::new(Arc::new(log.handle())), Mutex::default()));
    let sessions = SessionManager::with_hooks(Arc::new(log.handle()), SessionsOptions::default(), vec![other]);
    exchange(&sessions, &key("s")).await;
    let task = document(&log, "finished-task", Some("s")).await;
    log.advance(DAY * 2);
    assert_eq!(sessions.prune(Prune::new(ada(), DAY)).await.unwrap().kept, [(key("s"), KeptBecause::Running)]);
    assert!(log.head(&task.header.key).await.unwrap().is_some());
}

/// Has another process ask for a turn in the session `s` just after each removal from the store.
struct TurnAfterRemoval(SessionManager, Mutex<Vec<Result<Begun>>>);

#[async_trait]
impl Intercept for TurnAfterRemoval {
    async fn remove(&self, log: &dyn SessionLog, remove: Remove) -> Result<RemoveOutcome> {
        let outcome = log.remove(remove).await;
        let begun = self.0.begin(Begin::new(key("s"), NewTurn::message("hello"))).await;
        self.1.lock().push(begun);
        outcome
    }
}

#[tokio::test]
async fn no_turn_begins_in_a_session_whose_children_are_being_pruned() {
    let log = MemoryLog::new();
    let other = TurnAfterRemoval(SessionManager::new(Arc::new(log.handle())), Mutex::default());
    let watched = Arc::new(Intercepted::new(Arc::new(log.handle()), other));
    let sessions = SessionManager::new(watched.clone());
    exchange(&sessions, &key("s")).await;
    document(&log, "finished-task", Some("s")).await;
    log.advance(DAY * 2);

    assert_eq!(sessions.prune(Prune::new(ada(), DAY)).await.unwrap().removed, [key("s")]);
    let answers = watched.intercept().1.lock();
    let codes: Vec<_> = answers.iter().map(|begun| begun.as_ref().unwrap_err().code()).collect();
    assert_eq!(codes, ["turn.busy", "session.not_found"]);
}

/// Never answers a removal.
struct DiesAtRemoval;

#[async_trait]
impl Intercept for DiesAtRemoval {
    async fn remove(&self, _: &dyn SessionLog, _: Remove) -> Result<RemoveOutcome> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn session_whose_removal_was_cut_off_can_be_used_after_one_lease() {
    let log = MemoryLog::new();
    let dying = SessionManager::new(Arc::new(Intercepted::new(Arc::new(log.handle()), DiesAtRemoval)));
    exchange(&dying, &key("s")).await;
    document(&log, "finished-task", Some("s")).await;
    tokio::time::timeout(Duration::from_secs(1), dying.remove(RemoveSession::new(key("s")))).await.unwrap_err();

    let sessions = SessionManager::new(Arc::new(log.handle()));
    assert_eq!(sessions.relabel(&key("s"), Relabel::new().title("Title")).await.unwrap_err().code(), "turn.busy");
    log.advance(Duration::from_secs(60));
    exchange(&sessions, &key("s")).await;
}
