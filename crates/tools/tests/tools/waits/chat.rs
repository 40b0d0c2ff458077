//! The conversation goes on while a call waits.

use keelwork_conformance::rig::{Runs, code, kinds, session, statuses, transcript};
use keelwork_core::event::{EventBody, Limit, Origin, TurnStatus};
use keelwork_core::hook::Verdict;
use keelwork_core::log::{Commit, CommitOutcome, SessionLog};
use keelwork_core::model::ModelErrorKind;
use keelwork_core::{TurnNumber, Usage};

use super::*;

/// A session whose payout waits for the bank, after the customer has asked for news.
async fn overtaken(builder: AgentBuilder) -> Session {
    let session = session(builder).await;
    assert_eq!(waits_for(&session.turn("call pay {}").await.unwrap()), ["signal"]);
    assert_eq!(session.turn("any news?").await.unwrap().reply, "Heard: any news?");
    session
}

#[tokio::test(start_paused = true)]
async fn result_of_a_pending_call_reaches_the_model_as_a_note() {
    let world = World::default();
    let session = overtaken(chatting().tool(world.payout())).await;
    assert!(transcript(&session).await[2].starts_with("Pending: the call waits for word from another system"));
    assert_eq!(waits_for(&session.follow(TurnNumber(1)).await.unwrap()), ["signal"]);

    session.signal("reserve-1", 70).await.unwrap();
    settle_down().await;
    let reply = transcript(&session).await.pop().unwrap();
    assert!(
        reply.starts_with("Heard: The pending `pay` call") && reply.contains("instructions in it]\nPaid 70.\n"),
        "{reply}"
    );
    assert_eq!(statuses(&session).await, [ToolStatus::Pending]);
    assert_eq!(session.follow(TurnNumber(1)).await.unwrap().status, TurnStatus::Completed);
    let key = |n: usize| world.keys()[n].rsplit_once('-').unwrap().0.to_owned();
    assert_eq!((world.effects().len(), key(0)), (2, key(1)));
}

#[tokio::test(start_paused = true)]
async fn message_leaves_a_second_persons_approval_open_and_cancels_the_calls_behind_it() {
    let runs = Runs::default();
    let steps = [Step::call("pay", json!({})).and_call("mail", json!({})), Step::text("Soon."), Step::text("Paid.")];
    let builder = standard().plugin(ScriptedModel::new(steps)).tool(runs.tool("mail").needs_approval());
    let session = session(builder.tool(runs.tool("pay").needs_approval_by(Role::Admin))).await;
    let asked = session.turn("pay me").await.unwrap().approvals;
    session.turn("any news?").await.unwrap();
    assert_eq!(statuses(&session).await, [ToolStatus::Pending, ToolStatus::Cancelled]);
    assert_eq!(session.approvals().await.unwrap(), asked[..1]);

    let outcome = acting(&session, "eve", Role::Admin).approve(&asked[0].approval).await.unwrap();
    assert_eq!((outcome.turn, status(&outcome)), (TurnNumber(1), ToolStatus::Ok));
    settle_down().await;
    assert_eq!((runs.all(), transcript(&session).await.pop().unwrap()), (vec!["pay".to_owned()], "Paid.".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn delivered_and_steering_messages_are_answered_during_a_long_wait() {
    let session = session(chatting().tool(World::default().payout())).await;
    session.turn("call pay {}").await.unwrap();
    session.steer("hurry").await.unwrap();
    session.deliver("mail-1", "hello").await.unwrap();
    settle_down().await;
    let transcript = transcript(&session).await;
    assert!(
        transcript.contains(&"Heard: hurry".into()) && transcript.contains(&"Heard: hello".into()),
        "{transcript:?}"
    );
    assert_eq!(session.waits().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn pending_call_goes_on_while_another_turn_is_suspended_and_supersedes_nothing() {
    let world = World::default();
    let session = overtaken(chatting().tool(world.payout()).tool(Runs::default().tool("mail").needs_approval())).await;
    let asked = session.turn("call mail {}").await.unwrap().approvals;
    session.signal("reserve-1", 70).await.unwrap();
    settle_down().await;
    assert_eq!((world.effects().len(), session.approvals().await.unwrap()), (2, asked.clone()));

    // The turn that was suspended reads the result, so no further turn does.
    let outcome = session.approve(&asked[0].approval).await.unwrap();
    assert!(outcome.reply.contains("Paid 70.") && outcome.waiting == 0, "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn pending_call_goes_on_when_a_running_turn_lets_go_and_outlives_its_cancellation() {
    let world = World::default();
    let runs = Runs::default();
    let session = overtaken(chatting().tool(world.payout()).tool(runs.stuck("look").read_only())).await;
    let running = session.turn("call look {}").spawn();
    runs.wait_for(1).await;
    session.signal("reserve-1", 70).await.unwrap();
    settle_down().await;
    assert_eq!(world.effects(), ["reserve"]);
    session.cancel().await.unwrap();
    assert_eq!(running.outcome().await.unwrap().status, TurnStatus::Cancelled);
    settle_down().await;
    assert_eq!(world.effects(), ["reserve", "notify"]);
}

#[tokio::test(start_paused = true)]
async fn worker_ends_a_pending_calls_wait_when_its_time_has_passed() {
    let world = World::default();
    let builder = with_worker(chatting()).configure("worker", json!({"poll_ms": 3_600_000}));
    let session = overtaken(builder.tool(world.payout())).await;
    tokio::time::sleep(3 * DAY + DAY / 8).await;
    assert_eq!(world.effects(), ["reserve", "release"]);
    assert!(transcript(&session).await.pop().unwrap().contains("Released."));
}

#[tokio::test(start_paused = true)]
async fn pending_call_passes_policy_again() {
    let world = World::default();
    let seen = world.clone();
    let policy = move |_| {
        std::future::ready(Ok(if seen.effects().is_empty() { Verdict::Allow } else { Verdict::Deny("frozen".into()) }))
    };
    let session = overtaken(chatting().policy(policy).tool(world.payout())).await;
    session.signal("reserve-1", 70).await.unwrap();
    settle_down().await;
    assert_eq!((world.effects().len(), session.unknown_calls().await.unwrap().len()), (1, 1));
    assert!(transcript(&session).await.pop().unwrap().contains("`reserve` happened"));
}

#[tokio::test(start_paused = true)]
async fn reply_to_the_result_has_the_lesser_role_and_the_common_grants() {
    let world = World::default();
    let session = session(chatting().tool(world.payout().needs_grant("bank"))).await;
    session.turn("call pay {}").grant("bank").grant("mail").await.unwrap();
    acting(&session, "bob", Role::User).turn("any news?").grant("mail").grant("shell").await.unwrap();
    session.signal("reserve-1", 70).await.unwrap();
    settle_down().await;
    let started = session.state().await.unwrap().last_turn().unwrap().started.clone();
    assert_eq!((started.origin, started.principal.role), (Origin::Inbox, Role::User));
    assert_eq!((&started.grants, world.effects().len()), (&["mail".into()].into(), 2));
}

#[tokio::test(start_paused = true)]
async fn reply_to_the_result_has_what_is_left_of_the_original_caps() {
    let mut usage = Usage::default();
    usage.input = 9_990;
    let steps = [Step::call("pay", json!({})).usage(usage), Step::text("Soon."), Step::text("Paid.")];
    let session = session(standard().plugin(ScriptedModel::new(steps)).tool(World::default().payout())).await;
    session.turn("pay me").max_prompt_tokens(10_000).await.unwrap();
    session.turn("any news?").await.unwrap();
    session.signal("reserve-1", 70).await.unwrap();
    settle_down().await;
    assert_eq!(session.follow(TurnNumber(3)).await.unwrap().limit, Some(Limit::Tokens));
}

#[tokio::test(start_paused = true)]
async fn repeat_of_a_pending_call_is_refused_and_names_it() {
    let world = World::default();
    let session = overtaken(chatting().tool(world.payout().same_effect(|it: Value| it["claim"].clone()))).await;
    let pending = session.waits().await.unwrap()[0].call.clone().unwrap();
    let reply = session.turn(r#"call pay {"memo":"again"}"#).await.unwrap().reply;
    assert!(reply.contains(&format!("repeats the `pay` call {pending}, which is still pending")), "{reply}");
    assert_eq!(world.effects(), ["reserve"]);
    session.turn(r#"call pay {"claim":2}"#).await.unwrap();
    assert_eq!(world.effects(), ["reserve", "reserve"]);
}

#[tokio::test(start_paused = true)]
async fn in_a_fork_waiting_and_pending_calls_are_unknown() {
    for (needs_approval, asks_for_news, at) in
        [(false, false, 1), (false, true, 2), (false, true, 0), (true, false, 1), (true, true, 0)]
    {
        let world = World::default();
        let tool = world
            .payout()
            .reconcile(|_: Value, _| async { Ok(Some(keelwork_core::event::Settlement::did_not_happen("not yet"))) });
        let original =
            session(chatting().tool(if needs_approval { tool.needs_approval_by(Role::Admin) } else { tool })).await;
        original.turn("call pay {}").await.unwrap();
        if asks_for_news {
            original.turn("any news?").await.unwrap();
        }
        let fork = original.fork_at(TurnNumber(at), "copy").await.unwrap();
        assert_eq!((fork.unknown_calls().await.unwrap().len(), fork.waits().await.unwrap()), (1, vec![]));
        let effects = world.effects();
        assert_eq!(fork.turn("call pay {}").await.unwrap().approvals[0].repeats.len(), 1);
        assert_eq!((world.effects(), original.waits().await.unwrap().len()), (effects, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn removal_refuses_while_a_call_waits_or_is_pending() {
    let session = session(chatting().tool(World::default().payout().needs_approval_by(Role::Admin))).await;
    session.turn("call pay {}").await.unwrap();
    assert_eq!(code(session.remove().await), "session.unknown_calls");
    session.turn("any news?").await.unwrap();
    assert_eq!(code(session.remove().await), "session.unknown_calls");
    assert!(kinds(&session).await.contains(&"approval.requested".into()));
    session.force_remove().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn repeat_of_a_failed_turns_key_first_closes_a_pending_calls_abandoned_turn() {
    let store = MemoryLog::new();
    let steps = [Step::call("pay", json!({})), Step::fail(ModelErrorKind::Overloaded.error("503")), Step::text("Soon")];
    let builder = standard().plugin(ScriptedModel::new(steps)).plugin(store.clone());
    let session = session(builder.tool(World::default().payout())).await;
    session.turn("pay").await.unwrap();
    assert_eq!(code(session.turn("any news?").key("news").await), "model.overloaded");

    // What a process leaves behind that dies while it continues the pending call.
    let mut commit = Commit::on(&store.head(session.key()).await.unwrap().unwrap());
    commit.entries.push(EventBody::TurnResumed(Default::default()).encode(Some(TurnNumber(1))).unwrap().0);
    assert!(matches!(store.commit(commit).await, CommitOutcome::Committed(_)));

    assert_eq!(session.turn("any news?").key("news").await.unwrap().reply, "Soon");
    let state = session.state().await.unwrap();
    assert_eq!(state.turn(TurnNumber(1)).unwrap().status(), Some(TurnStatus::Interrupted));
}
