//! What a child waits for is seen and ended at the root.

use keelwork_core::event::{TurnEnded, WaitKind};
use keelwork_core::log::{Commit, CommitOutcome, SessionLog};
use keelwork_core::sessions::{ListPending, Pending};
use keelwork_core::tool::OfferedTo;
use keelwork_core::{Error, TurnNumber};
use keelwork_sessions::WorkerPlugin;

use super::*;

fn confirmed_by_the_bank() -> Tool {
    Tool::durable("transfer", "Transfers", |_: Value, mut flow: Flow| async move {
        let reference = flow.signal::<String>("bank").trusted().within(Duration::from_secs(3600)).await?;
        Ok(reference.unwrap_or_else(|| "too late".into()))
    })
}

#[tokio::test]
async fn grandchilds_approval_is_shown_listed_and_decided_at_the_root() {
    let runs = Runs::default();
    let checker = NamedAgent::new("checker", "Checks").tool(runs.tool("pay").needs_approval());
    let (agent, session) = root(obedient().0.agent(clerk([]).agent(checker))).await;
    let asked = session.turn("clerk: checker: pay").await.unwrap();
    assert_eq!((asked.status, &*asked.approvals[0].tool), (TurnStatus::Suspended, "pay"));
    assert_eq!(session.approvals().await.unwrap(), asked.approvals);
    assert_eq!(agent.activity().turns, 0);

    let listed = agent.pending(ListPending::all_owners()).await.unwrap().items;
    let approvals: Vec<_> = listed.iter().filter(|(_, pending)| matches!(pending, Pending::Approval(_))).collect();
    assert_eq!(approvals.iter().map(|(key, _)| key).collect::<Vec<_>>(), [session.key()]);

    let outcome = session.approve(&asked.approvals[0].approval).await.unwrap();
    assert_eq!((outcome.turn, outcome.status, &*outcome.reply), (asked.turn, TurnStatus::Completed, "pay"));
    assert_eq!(outcome.cost_usd, Some(Usd::from_cents(6)));
    assert_eq!(session.approve(&asked.approvals[0].approval).await.unwrap().reply, "pay");
    assert_eq!(runs.all(), ["pay"]);
    assert!(agent.pending(ListPending::all_owners()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn decision_made_in_the_childs_session_continues_the_root() {
    let runs = Runs::default();
    let (agent, session) = root(obedient().0.agent(clerk([runs.tool("pay").needs_approval()]))).await;
    let asked = session.turn("clerk: pay").await.unwrap();
    let outcome = last_child(&agent, &session).await.approve(&asked.approvals[0].approval).await.unwrap();
    assert_eq!((&outcome.session, outcome.status), (session.id(), TurnStatus::Completed));
}

#[tokio::test]
async fn two_children_wait_and_each_goes_on_when_its_own_approval_is_decided() {
    let runs = Runs::default();
    let session = session(obedient().0.agent(clerk([runs.tool("pay").needs_approval()]))).await;
    let asked = session.turn("clerk: pay 1 & clerk: pay 2").await.unwrap();
    assert_eq!(asked.approvals.len(), 2);
    assert_ne!(asked.approvals[0].call, asked.approvals[1].call);
    let half = session.approve(&asked.approvals[1].approval).await.unwrap();
    assert_eq!((half.status, &half.approvals[..]), (TurnStatus::Suspended, &asked.approvals[..1]));
    assert_eq!(runs.all(), ["pay2"]);
    assert_eq!(session.deny(&asked.approvals[0].approval).await.unwrap().status, TurnStatus::Completed);
    assert_eq!(runs.all(), ["pay2"]);
}

#[tokio::test]
async fn childs_question_is_answered_at_the_root() {
    let ask = Tool::durable("ask", "Asks", |_: Value, mut flow: Flow| async move {
        Ok(flow.ask::<String>("colour", "Which colour?").await?.unwrap())
    });
    let session = session(obedient().0.agent(clerk([ask]))).await;
    let asked = session.turn("clerk: ask").await.unwrap();
    let question = asked.waits.iter().find(|wait| matches!(wait.kind, WaitKind::Question { .. })).unwrap();
    assert_eq!(code(session.answer(&question.wait, 7).await), "wait.invalid_answer");
    assert_eq!(session.answer(&question.wait, "red").await.unwrap().reply, "red");
}

#[tokio::test]
async fn requester_cannot_approve_through_the_root_what_needs_a_second_person_and_the_chat_goes_on() {
    let runs = Runs::default();
    let (agent, host) = root(obedient().0.agent(clerk([runs.tool("pay").needs_approval_by(Role::Admin)]))).await;
    let customer = host.acting_as(Principal::new("ada", Role::User));
    let approval = customer.turn("clerk: pay").await.unwrap().approvals[0].approval.clone();
    assert_eq!(code(customer.approve(&approval).await), "approval.forbidden");
    assert_eq!(customer.turn("say not yet").await.unwrap().reply, "not yet");
    assert_eq!(results(&host).await[0].status, ToolStatus::Pending);
    let again = customer.turn("clerk: pay").await.unwrap();
    assert!(again.approvals.is_empty() && again.reply.contains("still pending"), "{again:?}");

    host.acting_as(Principal::new("adjuster", Role::Admin)).approve(&approval).await.unwrap();
    agent.await_idle().await;
    assert_eq!(runs.all(), ["pay"]);
    assert!(transcript(&host).await.last().unwrap().contains("pay"));
    assert!(host.pending().await.unwrap().is_empty());
}

#[tokio::test]
async fn task_in_other_words_does_not_repeat_a_payment_that_waits_in_another_child() {
    let runs = Runs::default();
    let session = session(obedient().0.agent(clerk([runs.watch(confirmed_by_the_bank())]))).await;
    session.turn("clerk: transfer 1").await.unwrap();
    let again = session.turn("clerk: transfer 1 next say again").await.unwrap();
    assert_eq!(runs.all(), ["transfer1"], "{again:?}");
}

#[tokio::test]
async fn cancel_at_the_root_cancels_the_childs_approval() {
    let runs = Runs::default();
    let (agent, session) = root(obedient().0.agent(clerk([runs.tool("pay").needs_approval()]))).await;
    let asked = session.turn("clerk: pay").await.unwrap();
    session.cancel().await.unwrap();
    let child = last_child(&agent, &session).await;
    for handle in [&session, &child] {
        assert_eq!(code(handle.approve(&asked.approvals[0].approval).await), "approval.cancelled");
    }
    assert_eq!(status(&child).await, Some(TurnStatus::Cancelled));
    assert!(runs.all().is_empty() && session.pending().await.unwrap().is_empty());
}

#[tokio::test]
async fn signal_to_the_root_reaches_the_child_early_or_late() {
    for is_early in [true, false] {
        let (agent, session) = root(obedient().0.agent(clerk([confirmed_by_the_bank()]))).await;
        if is_early {
            session.signal("bank", "R1").await.unwrap();
        }
        session.turn("clerk: transfer").await.unwrap();
        if !is_early {
            session.signal("bank", "R1").await.unwrap();
        }
        agent.await_idle().await;
        assert_eq!(transcript(&session).await.last().unwrap(), "R1", "early: {is_early}");
    }
}

#[tokio::test]
async fn signals_name_serves_one_wait_among_the_root_and_its_children() {
    let transfer = confirmed_by_the_bank().offered_to(OfferedTo::All);
    for orders in [
        "clerk: transfer 1 & clerk: transfer 2",
        "transfer 1 then clerk: transfer 2",
        "clerk: transfer 1 then transfer 2",
    ] {
        let (agent, session) = root(obedient().0.tool(transfer.clone()).agent(clerk([]))).await;
        session.signal("bank", "R1").await.unwrap();
        session.turn(orders).await.unwrap();
        agent.await_idle().await;
        let results: Vec<_> = results(&session).await.iter().map(|result| result.parts.text().into_owned()).collect();
        let count = |text| results.iter().filter(|result| result.contains(text)).count();
        assert_eq!((count("R1"), count("has served another wait")), (1, 1), "{orders}: {results:?}");
    }
}

#[tokio::test]
async fn pending_delegation_is_cancelled_while_its_child_runs() {
    let runs = Runs::default();
    let (agent, session) = root(obedient().0.agent(clerk([runs.tool("pay").needs_approval()]))).await;
    let approval = session.turn("clerk: pay next hang").await.unwrap().approvals[0].approval.clone();
    session.turn("say not yet").await.unwrap();
    let call = results(&session).await[0].call.clone();
    let cancel = async {
        runs.wait_for(1).await;
        session.cancel_call(call).await.unwrap();
    };
    tokio::join!(session.approve(&approval), cancel).0.unwrap();
    agent.await_idle().await;
    assert_eq!(status(&last_child(&agent, &session).await).await, Some(TurnStatus::Cancelled));
    assert_eq!(session.turn("say hello").await.unwrap().reply, "hello");
}

#[tokio::test]
async fn cancelling_one_pending_delegation_leaves_its_sibling() {
    let runs = Runs::default();
    let (agent, session) = root(obedient().0.agent(clerk([runs.tool("pay").needs_approval()]))).await;
    let asked = session.turn("clerk: pay 1 & clerk: pay 2").await.unwrap();
    session.turn("say not yet").await.unwrap();
    session.cancel_call(results(&session).await[0].call.clone()).await.unwrap();
    agent.await_idle().await;
    assert_eq!(session.approvals().await.unwrap(), asked.approvals[1..]);
    session.approve(&asked.approvals[1].approval).await.unwrap();
    assert_eq!(runs.all(), ["pay2"]);
}

#[tokio::test(start_paused = true)]
async fn worker_continues_the_root_when_a_childs_time_has_passed() {
    let (_agent, session) =
        root(obedient().0.plugin(WorkerPlugin::new()).agent(clerk([confirmed_by_the_bank()]))).await;
    session.turn("clerk: transfer").await.unwrap();
    tokio::time::sleep(Duration::from_secs(3700)).await;
    assert_eq!(transcript(&session).await.last().unwrap(), "too late");
}

#[tokio::test]
async fn parent_answers_when_its_waiting_child_is_removed() {
    let (agent, session) = root(obedient().0.agent(clerk([confirmed_by_the_bank()]))).await;
    let asked = session.turn("clerk: transfer").await.unwrap();
    last_child(&agent, &session).await.force_remove().await.unwrap();
    let outcome = session.follow(asked.turn).await.unwrap();
    assert!(outcome.reply.contains("its session was removed"), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn child_of_a_failed_root_is_not_due_and_goes_on_when_the_root_is_resumed() {
    let log = MemoryLog::new();
    let builder = obedient().0.plugin(log.clone()).agent(clerk([confirmed_by_the_bank()]));
    let (agent, session) = root(builder.plugin(WorkerPlugin::new())).await;
    session.turn("clerk: transfer").await.unwrap();
    let parked = Error::new("session.parked", "it lost its process too often");
    let mut ended = TurnEnded::new(TurnStatus::Failed);
    ended.error = Some(parked);
    let mut commit = Commit::on(&log.head(session.key()).await.unwrap().unwrap());
    commit.entries.push(EventBody::TurnEnded(ended).encode(Some(TurnNumber::FIRST)).unwrap().0);
    commit.wake_at = None;
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));

    // The child's wait runs out meanwhile.
    tokio::time::sleep(Duration::from_secs(3700)).await;
    assert_eq!(log.queues().await.unwrap().len(), 0, "something is still due");
    assert_eq!(session.resume().await.unwrap().reply, "too late");
    assert_eq!(status(&last_child(&agent, &session).await).await, Some(TurnStatus::Completed));
}
