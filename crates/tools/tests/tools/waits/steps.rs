//! The steps of a durable tool.

use std::sync::atomic::{AtomicU32, Ordering};

use keelwork_conformance::rig::{code, session};
use keelwork_core::event::{EventBody, Settlement, TurnStatus, WaitEnd};

use super::*;

async fn calling(tool: Tool) -> Session {
    session(without_model().tool(tool)).await
}

fn lost_reply(world: &World) -> Tool {
    world.tool(|world, mut flow| async move {
        let hold: String = flow
            .once("reserve", |key| async {
                world.act("reserve", key).await?;
                Err("the bank did not answer".into())
            })
            .await?;
        flow.once("pay", |key| world.act("pay", key)).await?;
        Ok(hold)
    })
}

#[tokio::test(start_paused = true)]
async fn finished_steps_give_what_they_stored_and_each_has_a_key_of_its_own() {
    let world = World::default();
    let session = calling(world.payout()).await;
    let waiting = pay(&session).await;
    assert_eq!((waiting.status, waits_for(&waiting)), (TurnStatus::Suspended, vec!["signal"]));
    session.signal("reserve-1", 70).await.unwrap();
    assert_eq!(session.follow(waiting.turn).await.unwrap().reply, "Paid 70.");
    assert_eq!(world.effects(), ["reserve", "notify"]);
    assert_ne!(world.keys()[0], world.keys()[1]);
}

#[tokio::test(start_paused = true)]
async fn first_run_gets_the_value_as_it_was_stored() {
    let tool = World::default().tool(|_, mut flow| async move {
        let token: String = flow.read("token", |_| async { Ok("use hunter2-hunter2".to_owned()) }).await?;
        Ok(token.len().to_string())
    });
    let session = session(without_model().secret("hunter2-hunter2").tool(tool)).await;
    assert_eq!(pay(&session).await.reply, "use [redacted]".len().to_string());
    assert!(!format!("{:?}", session.events().await.unwrap()).contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn stored_failure_is_given_again_and_the_step_is_not_run_again() {
    let world = World::default();
    let session = calling(world.tool(|world, mut flow| async move {
        let declined = flow
            .once::<(), _>("charge", |key| async {
                world.act("try", key).await?;
                Err(ToolError::failed("declined"))
            })
            .await;
        flow.sleep("pause", DAY).await?;
        Ok(declined.unwrap_err().to_string())
    }))
    .await;
    let turn = pay(&session).await.turn;
    tokio::time::advance(DAY).await;
    assert_eq!(session.follow(turn).await.unwrap().reply, "declined");
    assert_eq!(world.effects(), ["try"]);
}

#[tokio::test(start_paused = true)]
async fn name_used_twice_is_an_error_and_runs_nothing() {
    let world = World::default();
    let session = calling(world.tool(|world, mut flow| async move {
        flow.idempotent("mail", |key| world.act("first", key)).await?;
        flow.idempotent("mail", |key| world.act("second", key)).await
    }))
    .await;
    let outcome = pay(&session).await;
    assert!(outcome.reply.contains("`mail` is used twice") && outcome.reply.contains("`mail` happened"), "{outcome:?}");
    assert_eq!((status(&outcome), world.effects()), (ToolStatus::Error, vec!["first".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn once_step_that_fails_with_a_question_mark_waits_for_a_settlement() {
    let world = World::default();
    let session = calling(lost_reply(&world)).await;
    let waiting = pay(&session).await;
    assert_eq!((waits_for(&waiting), waiting.waits[0].expires_at), (vec!["settlement"], None));
    let call = waiting.waits[0].call.clone().unwrap();

    for misfit in [Settlement::happened("seen"), Settlement::happened("seen").with_value(7)] {
        assert_eq!(code(session.settle(&call, misfit).await), "wait.invalid_answer");
    }
    assert_eq!(
        code(acting(&session, "bob", Role::User).settle(&call, Settlement::did_not_happen("")).await),
        "turn.forbidden"
    );
    acting(&session, "ops", Role::Owner).settle(&call, Settlement::happened("seen").with_value("H7")).await.unwrap();
    assert_eq!(session.follow(waiting.turn).await.unwrap().reply, "H7");
    assert_eq!(world.effects(), ["reserve", "pay"]);
    let by = session.events().await.unwrap().into_iter().find_map(|event| match event.body {
        EventBody::WaitEnded(ended) => {
            if let WaitEnd::Settled(settlement) = ended.end {
                settlement.by
            } else {
                None
            }
        }
        _ => None,
    });
    assert_eq!(by.as_deref(), Some("ops"));
}

#[tokio::test(start_paused = true)]
async fn step_that_did_not_happen_fails_and_is_not_run_again() {
    let world = World::default();
    let session = calling(lost_reply(&world)).await;
    let waiting = pay(&session).await;
    session.settle(waiting.waits[0].call.as_ref().unwrap(), Settlement::did_not_happen("no hold")).await.unwrap();
    let outcome = session.follow(waiting.turn).await.unwrap();
    assert_eq!((status(&outcome), world.effects()), (ToolStatus::Error, vec!["reserve".to_owned()]));
    assert!(outcome.unknown.is_empty() && outcome.reply.contains("no hold"), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn reconcile_settles_a_step_by_its_key_unless_its_value_does_not_fit() {
    for (found, waits) in [(json!("H7"), vec![]), (json!(7), vec!["settlement"])] {
        let world = World::default();
        let session = calling(world.tool(move |world, mut flow| {
            let found = found.clone();
            async move {
                let reserve = flow.once("reserve", |key| async {
                    world.act("reserve", key).await?;
                    Err("the bank did not answer".into())
                });
                let world = &world;
                let look_up = |key| async move {
                    Ok(world.keys().contains(&key).then(|| Settlement::happened("found").with_value(found)))
                };
                reserve.reconcile(look_up).await
            }
        }))
        .await;
        let outcome = pay(&session).await;
        assert_eq!((waits_for(&outcome), outcome.reply == "H7"), (waits.clone(), waits.is_empty()));
        assert_eq!(world.effects(), ["reserve"]);
    }
}

#[tokio::test(start_paused = true)]
async fn once_step_that_is_dropped_times_out_or_panics_is_unknown_and_nothing_follows_it() {
    for how in ["dropped", "times out", "panics"] {
        let world = World::default();
        let session = calling(world.tool(move |world, mut flow| async move {
            let reserve = flow.once::<(), _>("reserve", |key| async {
                world.act("reserve", key).await?;
                assert_ne!(how, "panics");
                std::future::pending().await
            });
            let patience = if how == "dropped" { Duration::from_secs(1) } else { DAY };
            let _ = tokio::time::timeout(patience, reserve).await;
            flow.once("pay", |key| world.act("pay", key)).await
        }))
        .await;
        assert_eq!(waits_for(&pay(&session).await), ["settlement"], "{how}");
        assert_eq!(world.effects(), ["reserve"], "{how}");
    }
}

#[tokio::test(start_paused = true)]
async fn call_that_fails_after_a_once_step_is_unknown_and_lists_its_steps() {
    let session = calling(World::default().tool(|world, mut flow| async move {
        flow.once("reserve", |key| world.act("reserve", key)).await?;
        flow.once("pay", |_| async { Err(ToolError::failed("the account is closed")) }).await
    }))
    .await;
    let outcome = pay(&session).await;
    assert_eq!((status(&outcome), outcome.unknown.len()), (ToolStatus::Unknown, 1));
    assert!(outcome.reply.ends_with("Its steps: `reserve` happened, `pay` did not happen."), "{}", outcome.reply);
}

#[tokio::test(start_paused = true)]
async fn error_outside_any_step_is_only_an_error() {
    let session = calling(World::default().tool(|_, _| async { Ok("x".parse::<u8>()?.to_string()) })).await;
    assert_eq!(status(&pay(&session).await), ToolStatus::Error);
}

#[tokio::test(start_paused = true)]
async fn idempotent_step_is_retried_under_one_key_with_back_off_and_within_a_limit() {
    for (failures, ending) in [(2, ToolStatus::Ok), (5, ToolStatus::Ok), (99, ToolStatus::Unknown)] {
        let world = World::default();
        let tool = world.tool(move |world, mut flow| async move {
            flow.idempotent("mail", |key| async {
                let sent = world.act("mail", key).await;
                if world.effects().len() > failures { sent } else { Err("the mail server is down".into()) }
            })
            .await
        });
        let session =
            session(with_worker(without_model().configure("tools", json!({"step_attempts": 8})).tool(tool))).await;
        let first = pay(&session).await;
        assert_eq!(waits_for(&first), if failures == 2 { vec![] } else { vec!["retry"] });
        tokio::time::sleep(Duration::from_secs(120)).await;
        assert_eq!(status(&session.follow(first.turn).await.unwrap()), ending);
        assert_eq!(world.keys(), vec![world.keys()[0].clone(); (failures + 1).min(8)]);
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_bounds_each_stretch_and_not_the_waits() {
    let tool = World::default().tool(|_, mut flow| async move {
        for day in 0..3 {
            flow.read(format!("work {day}"), |_| async {
                tokio::time::sleep(Duration::from_secs(8)).await;
                Ok(())
            })
            .await?;
            flow.sleep(format!("rest {day}"), Duration::from_secs(60)).await?;
        }
        Ok("Done.".into())
    });
    let session = session(with_worker(without_model().tool(tool.timeout(Duration::from_secs(10))))).await;
    let turn = pay(&session).await.turn;
    tokio::time::sleep(Duration::from_secs(170)).await;
    assert_eq!(waits_for(&session.follow(turn).await.unwrap()), ["timer"]);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(session.state().await.unwrap().last_turn().unwrap().status(), Some(TurnStatus::Completed));
}

#[tokio::test(start_paused = true)]
async fn function_cannot_swallow_a_suspension() {
    let passed = Arc::new(AtomicU32::new(0));
    let counter = passed.clone();
    let world = World::default();
    let session = calling(world.tool(move |world, mut flow| {
        let counter = counter.clone();
        async move {
            tokio::select! {
                biased;
                _ = flow.sleep("cool off", DAY) => counter.store(1, Ordering::Relaxed),
                () = async {} => {}
            }
            flow.once("pay", |key| world.act("pay", key)).await
        }
    }))
    .await;
    assert_eq!(waits_for(&pay(&session).await), ["timer"]);
    assert_eq!((passed.load(Ordering::Relaxed), world.effects()), (0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn step_cannot_have_a_greater_effect_than_its_tool() {
    let world = World::default();
    for tool in [world.payout().read_only(), world.payout().idempotent()] {
        assert!(pay(&calling(tool).await).await.reply.contains("greater effect than its tool"));
    }
    assert!(world.effects().is_empty());
}

#[tokio::test(start_paused = true)]
async fn steps_and_their_values_are_bounded() {
    let endless = World::default().tool(|_, mut flow| async move {
        for n in 0_u32.. {
            flow.read(n, |_| async { Ok(()) }).await?;
        }
        Ok(String::new())
    });
    assert!(pay(&calling(endless).await).await.reply.contains("at most 1000 steps"));
    let large = World::default()
        .tool(|_, mut flow| async move { flow.read("all", |_| async { Ok("x".repeat(1 << 20)) }).await });
    assert!(pay(&calling(large).await).await.reply.contains("over 262144 bytes"));
}

#[tokio::test(start_paused = true)]
async fn cancelled_call_can_undo_its_steps_and_cancelled_turn_leaves_it_unknown() {
    let world = World::default();
    let careful = world.tool(|world, mut flow| async move {
        flow.once("reserve", |key| world.act("reserve", key)).await?;
        match flow.sleep("cool off", DAY).await {
            Err(error) if error.is_cancelled() => flow.idempotent("release", |key| world.act("release", key)).await,
            slept => slept.map(|()| "Paid.".into()),
        }
    });
    let session = calling(careful).await;
    let call = pay(&session).await.waits[0].call.clone().unwrap();
    assert_eq!(code(acting(&session, "bob", Role::User).cancel_call(&call).await), "turn.forbidden");
    assert_eq!(session.cancel_call(&call).await.unwrap().reply, "release-1");
    assert_eq!(code(session.cancel_call(&call).await), "call.not_waiting");

    pay(&session).await;
    session.cancel().await.unwrap();
    assert_eq!((session.unknown_calls().await.unwrap().len(), session.waits().await.unwrap()), (1, vec![]));
    assert_eq!(world.effects(), ["reserve", "release", "reserve"]);
}
