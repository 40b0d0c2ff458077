//! Two workers, a holder that is paused past its lease, and everything that a host can do to a session meanwhile.

mod cluster;

use std::time::Duration;

use keelwork::event::EventBody;
use keelwork::log::{Due, SessionLog};
use keelwork::sessions::{Sessions, Subscribe};
use keelwork::{Agent, Decision, Outcome, Result, SessionKey, TurnStatus};
use keelwork_conformance::explorer::Monitor;
use proptest::prelude::{Just, Strategy, prop_assert, prop_oneof};
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

use self::cluster::{Cluster, EFFECT, Tally};

#[derive(Clone, Copy, Debug)]
enum Action {
    Send(&'static str),
    Deliver(&'static str),
    /// Sends a message and drops the future after so many milliseconds.
    Abandon(u64),
    Steer,
    Cancel,
    Decide(bool),
    Approve,
    Resume,
    Remove,
    Pause(Option<&'static str>),
}

/// Milliseconds to wait, the node that acts, and what it does.
type Move = (u64, usize, Action);

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let text = || proptest::sample::select(&["a refund, please", "a refund", "a question", "nonsense"][..]);
    let kinds = &[None, Some("turn.started"), Some("tool.dispatched"), Some("tool.dispatched"), Some(EFFECT)];
    let action = prop_oneof![
        4 => text().prop_map(Action::Send),
        2 => text().prop_map(Action::Deliver),
        1 => (0..500u64).prop_map(Action::Abandon),
        2 => Just(Action::Steer),
        2 => Just(Action::Cancel),
        3 => proptest::bool::ANY.prop_map(Action::Decide),
        2 => Just(Action::Approve),
        2 => Just(Action::Resume),
        1 => Just(Action::Remove),
        3 => proptest::sample::select(&kinds[..]).prop_map(Action::Pause),
    ];
    proptest::collection::vec((prop_oneof![0..40u64, 0..600u64], 0..2usize, action), 1..24)
}

fn key() -> SessionKey {
    SessionKey::new("user-1", "chat").unwrap()
}

/// Does `action`, and tells the monitor what its caller was told.
async fn act(agent: Agent, monitor: Monitor, tally: &Tally, id: String, action: Action) -> Result<()> {
    let session = agent.session("user-1", "chat").await?;
    let ended = |Outcome { turn, status, .. }| {
        monitor.acknowledged(&key(), format!("turn {turn} as {status}"), move |event| {
            event.turn == Some(turn) && matches!(&event.body, EventBody::TurnEnded(ended) if ended.outcome == status)
        });
    };
    let delivered = |id: String| {
        monitor.acknowledged(
            &key(),
            format!("entry {id}"),
            move |event| matches!(&event.body, EventBody::InboxDelivered(entry) if entry.entry.as_str() == id),
        );
    };
    match action {
        Action::Send(text) => ended(session.turn(text).key(id).await?),
        Action::Abandon(after) => {
            let turn = session.turn("a question").into_future();
            let Ok(outcome) = tokio::time::timeout(Duration::from_millis(after), turn).await else { return Ok(()) };
            return outcome.map(ended);
        }
        Action::Resume => ended(session.resume().await?),
        Action::Deliver(text) => session.deliver(&id, text).await.map(|_| delivered(id))?,
        Action::Steer => session.steer_once(&id, "be quick").await.map(|_| delivered(id))?,
        Action::Remove => session.remove().await?,
        Action::Cancel => {
            let Some(turn) = session.cancel().await? else { return Ok(()) };
            monitor.acknowledged(&key(), format!("the cancel of turn {turn}"), move |event| match &event.body {
                EventBody::TurnEnded(ended) => event.turn == Some(turn) && ended.outcome == TurnStatus::Cancelled,
                body => event.turn == Some(turn) && matches!(body, EventBody::CancelRequested(_)),
            });
        }
        Action::Approve => {
            let Some(request) = session.approvals().await?.pop() else { return Ok(()) };
            ended(session.approve(&request.approval).await?);
        }
        Action::Decide(approved) => {
            let Some(request) = session.approvals().await?.pop() else { return Ok(()) };
            session.decide(&request.approval, if approved { Decision::approve() } else { Decision::deny() }).await?;
            monitor.acknowledged(&key(), "a decision", move |event| match &event.body {
                EventBody::ApprovalDecided(it) => it.approval == request.approval && it.approved == approved,
                _ => false,
            });
        }
        Action::Pause(_) => unreachable!("a node does not pause itself"),
    }
    tally.count(format!("{action:?} succeeded"));
    Ok(())
}

fn play(moves: Vec<Move>, tally: &Tally) -> TestCaseResult {
    let (mut cluster, mut tasks) = (Cluster::new(tally), Vec::new());
    for node in &cluster.nodes {
        let _entered = node.runtime.enter();
        let sessions = node.agent.port::<dyn Sessions>().unwrap();
        cluster.monitor.subscribe(&key(), sessions.subscribe(Subscribe::new(key())));
    }
    let start = |cluster: &Cluster, node: usize, id: usize, action| {
        let (node, monitor, tally) = (&cluster.nodes[node], cluster.monitor.clone(), tally.clone());
        let agent = node.agent.clone();
        node.runtime.spawn(async move {
            if let Err(error) = act(agent, monitor, &tally, id.to_string(), action).await {
                tally.count(format!("error {}", error.code()));
            }
        })
    };
    for (id, (wait, node, action)) in moves.into_iter().enumerate() {
        cluster.run_for(Duration::from_millis(wait));
        match action {
            Action::Pause(kind) => cluster.pause(node, kind),
            _ => tasks.push(start(&cluster, node, id, action)),
        }
    }

    // From here on, only approvals come from outside: all else is up to the workers.
    let mut far_ahead = Due::default();
    far_ahead.within = Duration::from_secs(365 * 86_400);
    let settled = (0..300).any(|_| {
        let approval = start(&cluster, 0, 0, Action::Decide(true));
        cluster.run_for(Duration::from_millis(400));
        tasks.push(approval);
        tasks.iter().all(|task| task.is_finished())
            && cluster.nodes.iter().all(|node| node.agent.activity().turns == 0)
            && cluster.clock.block_on(cluster.store.due(far_ahead.clone())).unwrap().items.is_empty()
    });
    let violations = cluster.clock.block_on(cluster.monitor.check(&cluster.store));
    prop_assert!(violations.is_empty(), "{violations:#?}");
    prop_assert!(settled, "the work never ends");
    prop_assert!(tasks.into_iter().all(|task| cluster.clock.block_on(task).is_ok()), "an action panicked");
    Ok(())
}

/// `PROPTEST_CASES` asks for more cases.
#[test]
fn no_interleaving_of_two_workers_breaks_a_promise() {
    let cases = std::env::var("PROPTEST_CASES").map_or(128, |cases| cases.parse().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let tally = Tally::default();
    TestRunner::new(config).run(&moves(), |moves| play(moves, &tally)).unwrap_or_else(|failure| panic!("{failure}"));

    let tally = tally.0.lock();
    println!("{tally:#?}");
    let expected = [
        "approval.cancelled",
        "approval.conflict",
        "approval.not_found",
        "model.server",
        "session.not_found",
        "session.unknown_calls",
        "store.unavailable",
        "turn.busy",
        "turn.lease_lost",
        "turn.not_running",
        "turn.nothing_to_resume",
    ];
    let errors = tally.keys().filter_map(|what| what.strip_prefix("error "));
    assert_eq!(errors.filter(|code| !expected.contains(code)).collect::<Vec<_>>(), [""; 0]);
    for reached in [
        "took over from a paused holder",
        "paused before hearing of its turn.started",
        "paused before hearing of its tool.dispatched",
        "paused in mid-effect",
        "error turn.lease_lost",
        "error turn.busy",
        "a commit lost its race",
        "turn.cancel_requested",
        "turn.started inbox",
        "turn.ended failed",
        "an acknowledgement was lost",
        "approval.decided true",
        "approval.decided false",
        "approval.cancelled",
        "tool.result unknown",
        "tool.reconciled ok",
        "tool.reconciled error",
        "Steer succeeded",
        "Resume succeeded",
        "Remove succeeded",
    ] {
        assert!(tally.contains_key(reached), "no case reached: {reached}");
    }
}
