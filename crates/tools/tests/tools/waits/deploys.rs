//! Calls that wait through a deploy.

use keelwork_conformance::rig::code;
use keelwork_core::event::TurnStatus;

use super::*;

/// A store in which the payout has reserved and waits, and the signal has come.
async fn signalled(world: &World) -> (MemoryLog, keelwork_core::TurnNumber) {
    let store = MemoryLog::new();
    let agent = without_model().plugin(store.handle()).tool(world.payout()).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let turn = pay(&session).await.turn;
    agent.shutdown(DAY).await.unwrap();
    session.signal("reserve-1", 70).await.unwrap();
    (store, turn)
}

#[tokio::test(start_paused = true)]
async fn steps_can_be_added_and_reordered() {
    let world = World::default();
    let (store, turn) = signalled(&world).await;
    let changed = world.tool(|world, mut flow| async move {
        flow.idempotent("audit", |key| world.act("audit", key)).await?;
        let amount = flow.signal::<u32>("reserve-1").await?;
        flow.once("reserve", |key| world.act("reserve", key)).await?;
        flow.once("fee", |key| world.act("fee", key)).await?;
        Ok(format!("{amount:?}"))
    });
    assert_eq!(process(&store, changed).await.follow(turn).await.unwrap().reply, "Some(70)");
    assert_eq!(world.effects(), ["reserve", "audit", "fee"]);
}

#[tokio::test(start_paused = true)]
async fn renamed_once_step_needs_approval_unless_it_says_formerly() {
    for (says_so, approved, effects) in [(true, false, 1), (false, false, 1), (false, true, 2)] {
        let world = World::default();
        let (store, turn) = signalled(&world).await;
        let renamed = world.tool(move |world, mut flow| async move {
            let hold = flow.once("hold", |key| world.act("reserve", key));
            if says_so { hold.formerly("reserve").await } else { hold.await }
        });
        let session = process(&store, renamed).await;
        let mut outcome = session.follow(turn).await.unwrap();
        if !says_so {
            let asked = outcome.approvals[0].clone();
            assert!(asked.reason.contains("`reserve`") && asked.step.as_deref() == Some("hold"), "{asked:?}");
            let decision = if approved { session.approve(&asked.approval) } else { session.deny(&asked.approval) };
            outcome = decision.await.unwrap();
        }
        assert_eq!(status(&outcome), if says_so || approved { ToolStatus::Ok } else { ToolStatus::Unknown });
        assert_eq!(world.effects().len(), effects);
    }
}

#[tokio::test(start_paused = true)]
async fn stored_value_that_no_longer_fits_is_an_error_and_runs_nothing() {
    let world = World::default();
    let (store, turn) = signalled(&world).await;
    let changed = world.tool(|world, mut flow| async move {
        let hold = flow.once("reserve", |key| async { Ok(world.act("reserve", key).await?.len()) }).await?;
        Ok(hold.to_string())
    });
    let outcome = process(&store, changed).await.follow(turn).await.unwrap();
    assert!(outcome.reply.contains("does not fit its type") && status(&outcome) == ToolStatus::Unknown, "{outcome:?}");
    assert_eq!(world.effects(), ["reserve"]);
}

#[tokio::test(start_paused = true)]
async fn process_that_lacks_the_tool_closes_nothing_however_long_that_lasts() {
    let world = World::default();
    let (store, turn) = signalled(&world).await;
    let lacking = process(&store, world.payout().renamed("payout")).await;
    for _ in 0..3 {
        assert_eq!(code(lacking.follow(turn).await), "tool.missing");
        tokio::time::advance(2 * DAY).await;
    }
    let outcome = process(&store, world.payout().renamed("payout").formerly("pay")).await.follow(turn).await.unwrap();
    assert_eq!(
        (outcome.status, world.effects()),
        (TurnStatus::Completed, vec!["reserve".to_owned(), "notify".to_owned()])
    );
}

#[tokio::test(start_paused = true)]
async fn call_whose_tool_is_gone_for_good_can_be_cancelled() {
    let world = World::default();
    let (store, turn) = signalled(&world).await;
    let lacking = process(&store, world.payout().renamed("payout")).await;
    assert_eq!(lacking.cancel_call("host_1").await.unwrap_err().code(), "call.not_waiting", "its signal has come");
    assert_eq!(lacking.follow(turn).await.unwrap_err().code(), "tool.missing");
    let outcome = lacking.cancel_call("host_1").await.unwrap();
    assert_eq!((outcome.status, outcome.unknown.len()), (TurnStatus::Cancelled, 1));
}

#[tokio::test(start_paused = true)]
async fn tool_that_is_no_longer_durable_does_not_run_a_call_that_has_acted() {
    let world = World::default();
    let (store, turn) = signalled(&world).await;
    let runs = keelwork_conformance::rig::Runs::default();
    let outcome = process(&store, runs.tool("pay").idempotent()).await.follow(turn).await.unwrap();
    assert_eq!((status(&outcome), runs.all()), (ToolStatus::Unknown, vec![]));
}
