//! The standard agent, broken at every point.

use std::{collections::BTreeSet, time::Duration};

use keelwork::event::EventBody;
use keelwork::message::{MessageBody, ToolStatus};
use keelwork::sessions::{MemoryLog, WorkerPlugin};
use keelwork::tool::ReconcileContext;
use keelwork::{AgentBuilder, Decision, Outcome, Session, Settlement, Tool, ToolContext, TurnStatus};
use keelwork_conformance::explorer::{Explorer, Fault, Process};
use keelwork_conformance::store::Intercepted;
use keelwork_conformance::{Checked, ScriptedModel, Step};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

/// What the tools act on.
#[derive(Default)]
struct Shop {
    reservations: Mutex<BTreeSet<String>>,
    refunds: Mutex<Vec<String>>,
    mails: Mutex<u32>,
}

fn shop_agent(process: &Process) -> AgentBuilder {
    let model = ScriptedModel::by_history([
        Step::call("look_up", json!({"order": 1})).and_call("look_up", json!({"order": 2})),
        Step::call("reserve", json!({})).and_call("refund", json!({})).and_call("mail", json!({})),
        Step::text("All done"),
        Step::text("You are welcome"),
    ]);
    let acts = |name, act: fn(&Shop, String)| {
        let shop = process.world::<Shop>();
        Tool::new(name, "Acts on the shop", move |_: Value, call: ToolContext| {
            act(&shop, call.idempotency_key().to_owned());
            async { Ok(()) }
        })
    };
    let shop = process.world::<Shop>();
    let in_ledger = move |_: Value, call: ReconcileContext| {
        let paid = shop.refunds.lock().iter().any(|key| key == call.idempotency_key());
        async move { Ok(Some(if paid { Settlement::happened("paid") } else { Settlement::did_not_happen("unpaid") })) }
    };
    let refund = acts("refund", |shop, key| shop.refunds.lock().push(key)).needs_approval().reconcile(in_ledger);
    keelwork::standard()
        .provide("store", process.log())
        .provide("model", process.model(model))
        .tool(process.tool(acts("look_up", |_, _| {}).read_only()))
        .tool(process.tool(acts("reserve", |shop, key| _ = shop.reservations.lock().insert(key)).idempotent()))
        .tool(process.tool(refund))
        .tool(process.tool(acts("mail", |shop, _| *shop.mails.lock() += 1)))
}

async fn open(process: &Process, agent: &keelwork::Agent) -> Checked<Session> {
    let session = agent.session("user-1", "ticket").await?;
    process.monitor().subscribe(session.key(), session.subscribe());
    Ok(session)
}

fn told(process: &Process, session: &Session, outcome: Outcome) -> Outcome {
    let (turn, status) = (Some(outcome.turn), outcome.status);
    process.monitor().acknowledged(session.key(), format!("a {status} turn"), move |event| {
        event.turn == turn && matches!(&event.body, EventBody::TurnEnded(ended) if ended.outcome == status)
    });
    outcome
}

/// Parallel read-only calls, all three effects, an approval, and a steer while the turn runs.
async fn serve(process: &Process, session: &Session) -> Checked {
    let steer = || session.steer_once("hurry", "Please hurry");
    let early = async {
        sleep(Duration::from_millis(15)).await;
        steer().await
    };
    let (outcome, _) = tokio::join!(session.turn("Refund my order").key("first"), early);
    let mut outcome = told(process, session, outcome?);
    // In case the early one failed.
    steer().await?;
    process.monitor().acknowledged(session.key(), "the steer", |event| event.kind() == "inbox.delivered");
    if let [request] = &outcome.approvals[..] {
        outcome = told(process, session, session.approve(&request.approval).await?);
    }
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Completed, "All done"));

    let (shop, history) = (process.world::<Shop>(), session.history().await?);
    assert_eq!(history.iter().filter(|message| message.parts().text() == "Please hurry").count(), 1);
    assert_eq!(shop.reservations.lock().len(), 1);
    assert!(shop.refunds.lock().len() <= 1 && *shop.mails.lock() <= 1);
    assert!(outcome.unknown.iter().all(|call| &*call.tool == "mail"), "the refund can always be reconciled");
    for message in history.iter() {
        if let MessageBody::Tool(result) = message.body() {
            let once = matches!(&*result.tool, "refund" | "mail");
            assert!(result.status == ToolStatus::Ok || (once && result.status == ToolStatus::Unknown), "{result:?}");
        }
    }
    Ok(())
}

async fn one_attempt(process: Process) -> Checked {
    let agent = shop_agent(&process).build().await?;
    serve(&process, &open(&process, &agent).await?).await
}

fn in_memory() -> Explorer {
    Explorer::new(|_| async { Ok(MemoryLog::new()) })
}

#[test]
fn no_fault_breaks_a_promise_in_memory() {
    let report = in_memory().run(one_attempt).unwrap();
    report.assert_clean();

    let tried =
        |fault, step: &str| report.points().iter().filter(|p| p.fault() == fault && p.step().contains(step)).count();
    for fault in [Fault::CrashBefore, Fault::CrashAfter] {
        let calls = ["look_up", "reserve", "refund", "mail"].map(|tool| tried(fault, &format!("the tool `{tool}`")));
        assert_eq!(calls, [2, 1, 1, 1]);
    }
    for fault in [Fault::CrashAfter, Fault::FailOnce, Fault::KeepFailing, Fault::LostAck, Fault::LostAckThenOutage] {
        for step in ["turn.started", "inbox.delivered", "approval.decided", "dispatched `refund`", "ended `completed`"]
        {
            assert!(tried(fault, step) > 0, "{fault:?} was not tried at {step}");
        }
    }
    let first = |step| report.points().iter().position(|point| point.step().contains(step));
    assert!(first("inbox.delivered") < first("ended `suspended`"), "the steer meets a running turn");
    println!("{report}");
}

#[cfg(feature = "sqlite")]
#[test]
fn no_fault_breaks_a_promise_on_sqlite_and_the_points_are_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let explorer = Explorer::new(move |run| keelwork::sqlite::SqliteLog::open(folder.path().join(format!("{run}.db"))));
    let report = explorer.run(one_attempt).unwrap();
    report.assert_clean();
    assert_eq!(report, in_memory().run(one_attempt).unwrap());
}

#[test]
fn no_fault_breaks_a_promise_when_leases_must_expire() {
    Explorer::new(|_| async { Ok(Intercepted::new(std::sync::Arc::new(MemoryLog::new()), ()).without_presence()) })
        .run(one_attempt)
        .unwrap()
        .assert_clean();
}

#[test]
fn a_process_that_outlives_a_failing_store_recovers_by_itself() {
    let scenario = |process: Process| async move {
        let agent = shop_agent(&process).build().await?;
        while async { serve(&process, &open(&process, &agent).await?).await }.await.is_err() {
            sleep(Duration::from_secs(25)).await;
        }
        Ok(())
    };
    in_memory().run(scenario).unwrap().assert_clean();
}

#[test]
fn a_worker_finishes_what_was_delivered_and_decided() {
    let scenario = |process: Process| async move {
        let agent = shop_agent(&process).plugin(WorkerPlugin::new()).build().await?;
        let session = open(&process, &agent).await?;
        session.deliver("first", "Refund my order").await?;
        session.deliver("second", "Thank you").await?;
        loop {
            sleep(Duration::from_millis(700)).await;
            let state = session.state().await?;
            if state.last_turn().is_some_and(|turn| turn.reply.text() == "You are welcome" && turn.ended.is_some()) {
                return Ok(());
            }
            for approval in state.pending_approvals() {
                session.decide(&approval.request.approval, Decision::approve()).await?;
            }
        }
    };
    in_memory().run(scenario).unwrap().assert_clean();
}

#[test]
fn no_fault_breaks_a_promise_around_a_fork_a_cancel_and_a_removal() {
    let scenario = |process: Process| async move {
        let agent = shop_agent(&process).build().await?;
        if agent.existing_session("user-1", "copy").await.is_err() {
            let session = open(&process, &agent).await?;
            session.turn("Refund my order").key("first").await?;
            session.fork("copy").await?;
        }
        let (session, copy) = (open(&process, &agent).await?, agent.session("user-1", "copy").await?);
        session.cancel().await?;
        assert_eq!(copy.turn("Never mind").key("second").await?.reply, "All done");
        session.remove().await?;
        assert!(process.world::<Shop>().refunds.lock().is_empty());
        Ok(())
    };
    in_memory().run(scenario).unwrap().assert_clean();
}
