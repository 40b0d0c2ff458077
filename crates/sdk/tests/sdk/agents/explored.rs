//! The crash explorer breaks parent and child at every write, read, tool and reply.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keelwork_conformance::Checked;
use keelwork_conformance::explorer::{Explorer, Process};
use keelwork_core::sessions::{Begin, Pending, Start};
use keelwork_core::tool::OfferedTo;
use keelwork_core::turn::TurnRunner;
use keelwork_core::{Result, event::ApprovalRequested};

use super::*;

/// What outlives a crash.
#[derive(Default)]
struct World {
    runs: Runs,
    /// The cancel was acknowledged when nothing had been paid.
    cancelled_in_time: AtomicBool,
}

fn explore<F: Future<Output = Checked> + 'static>(story: impl Fn(Process) -> F + Send + Sync + 'static) {
    let exploration = Explorer::new(|_| async { Ok(MemoryLog::new()) }).run(story).unwrap();
    exploration.assert_clean();
    println!("{} points", exploration.points().len());
}

async fn start(process: &Process, agent: NamedAgent) -> Result<(Agent, Session)> {
    start_with(process, standard().agent(agent)).await
}

async fn start_with(process: &Process, builder: AgentBuilder) -> Result<(Agent, Session)> {
    let model = process.model(ScriptedModel::from_fn(obey));
    let agent = builder.provide("store", process.log()).provide("model", model).build().await?;
    let session = agent.session("ada", "talk").await?;
    process.monitor().subscribe(session.key(), session.subscribe());
    Ok((agent, session))
}

/// Gives each approval to `decide` until the session, and all below it, has nothing left to do.
async fn finish(agent: &Agent, root: &Session, decide: impl AsyncFn(&ApprovalRequested) -> Result<()>) -> Result<()> {
    loop {
        agent.await_idle().await;
        if agent.run(Begin::new(root.key().clone(), Start::Due)).await?.is_some() {
            continue;
        }
        let state = root.state().await?;
        let has_ended = state.last_turn().and_then(|turn| turn.status());
        let is_over = matches!(has_ended, Some(TurnStatus::Completed | TurnStatus::Cancelled));
        match root.approvals().await?.first() {
            Some(asked) => decide(asked).await?,
            None if is_over && state.open_delegations().next().is_none() => return Ok(()),
            // A dead holder's lease has yet to run out.
            None => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

async fn unknown_calls(root: &Session) -> Result<usize> {
    Ok(root.pending().await?.iter().filter(|pending| matches!(pending, Pending::Unknown(_))).count())
}

#[test]
fn kill_anywhere_in_parent_or_child() {
    explore(|process| async move {
        let runs = process.world::<World>().runs.clone();
        let (agent, root) = start(&process, clerk([process.tool(runs.tool("pay").needs_approval())])).await?;
        root.turn("clerk: pay 1").key("first").await?;
        finish(&agent, &root, async |asked| root.approve(&asked.approval).await.map(drop)).await?;

        assert_eq!(root.state().await?.delegations().count(), 1);
        let reply = root.state().await?.last_turn().unwrap().reply.text().into_owned();
        match unknown_calls(&root).await? {
            0 => assert_eq!((runs.all(), &*reply), (vec!["pay1".to_owned()], "pay")),
            _ => assert!(runs.all().len() <= 1),
        }
        Ok(())
    });
}

#[test]
fn new_message_after_a_kill_does_not_repeat_the_childs_payment() {
    explore(|process| async move {
        let runs = process.world::<World>().runs.clone();
        let pay = process.tool(runs.tool("pay").offered_to(OfferedTo::All));
        let (agent, root) = start_with(&process, standard().tool(pay).agent(clerk([]))).await?;
        // Only a kill inside the child's payment is followed by a second request for it.
        let state = root.state().await?;
        let mut was_cut_off = state.last_turn().is_some_and(|turn| turn.number.0 > 1);
        for delegation in state.open_delegations() {
            let child = agent.existing_session("ada", &delegation.started.child).await?.state().await?;
            was_cut_off |= child.open_calls().any(|call| call.may_have_acted());
        }
        let (message, key) = if was_cut_off { ("pay 1", "second") } else { ("clerk: pay 1", "first") };
        while let Err(error) = root.turn(message).key(key).await {
            if error.code() != "session.busy" {
                return Err(error.into());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        finish(&agent, &root, async |asked| root.deny(&asked.approval).await.map(drop)).await?;
        assert!(runs.all().len() <= 1, "{:?}", runs.all());
        Ok(())
    });
}

#[test]
fn kill_anywhere_in_a_handoff_and_two_children_at_once() {
    explore(|process| async move {
        let runs = process.world::<World>().runs.clone();
        let clerk = clerk([process.tool(runs.tool("pay").same_effect(|arguments: Value| arguments))]);
        let (agent, root) = start(&process, NamedAgent::new("billing", "Bills").handoff().agent(clerk)).await?;
        root.turn("transfer_to_billing then clerk: pay 1 & clerk: pay 2").key("first").await?;
        finish(&agent, &root, async |asked| panic!("nobody expected {asked:?}")).await?;

        assert_eq!(root.state().await?.agent().map(|name| &**name), Some("billing"));
        let paid = runs.all();
        assert!(paid.len() < 2 || paid.len() == 2 && paid[0] != paid[1], "{paid:?}");
        assert!(paid.len() + unknown_calls(&root).await? >= 2, "{paid:?}");
        Ok(())
    });
}

#[test]
fn cancel_racing_the_childs_approval() {
    for cancels_first in [true, false] {
        explore(move |process| async move {
            let world = process.world::<World>();
            let (agent, root) = start(&process, clerk([process.tool(world.runs.tool("pay").needs_approval())])).await?;
            root.turn("clerk: pay 1").key("first").await?;
            let race = async |asked: &ApprovalRequested| {
                let approve = async {
                    match root.approve(&asked.approval).await {
                        Err(error) if error.code() == "approval.cancelled" => Ok(()),
                        approved => approved.map(drop),
                    }
                };
                let cancel = async {
                    root.cancel().await?;
                    let has_stopped = root.state().await?.open_delegations().next().is_none();
                    world.cancelled_in_time.store(has_stopped && world.runs.all().is_empty(), SeqCst);
                    Ok(())
                };
                let (first, second) = if cancels_first {
                    tokio::join!(biased; cancel, approve)
                } else {
                    tokio::join!(biased; approve, cancel)
                };
                first.and(second)
            };
            finish(&agent, &root, race).await?;

            let paid = world.runs.all().len();
            assert!(paid <= usize::from(!world.cancelled_in_time.load(SeqCst)), "paid {paid} times");
            let was_told = root.history().await?.iter().skip(2).any(|message| message.parts().text().contains("pay"));
            assert!(paid == 0 || was_told, "the root's model does not know of the payment");
            for delegation in root.state().await?.delegations() {
                let child = agent.existing_session("ada", &delegation.started.child).await?.state().await?;
                assert!(child.open_turn().is_none() && child.waits().next().is_none());
            }
            Ok(())
        });
    }
}

#[test]
fn second_delegation_after_an_unknown_payment() {
    explore(|process| async move {
        let runs = process.world::<World>().runs.clone();
        let (agent, root) = start(&process, clerk([process.tool(lost_payment(&runs))])).await?;
        root.turn("clerk: pay 1 then clerk: pay 1 next say paid").key("first").await?;
        let deny = async |asked: &ApprovalRequested| {
            assert_eq!(asked.repeats.len(), 1);
            root.deny(&asked.approval).await.map(drop)
        };
        finish(&agent, &root, deny).await?;
        assert!(runs.all().len() <= 1, "{:?}", runs.all());
        assert_eq!((root.state().await?.delegations().count(), unknown_calls(&root).await?), (2, 1));
        Ok(())
    });
}
