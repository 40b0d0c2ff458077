//! A redo of a turn that has paid, broken at every point.

use std::sync::atomic::{AtomicU32, Ordering};

use keelwork::message::MessageBody;
use keelwork::model::ModelRequest;
use keelwork::{Agent, Flow, Tool, ToolError, TurnNumber, TurnStatus, sessions::MemoryLog};
use keelwork_conformance::explorer::{Explorer, Process};
use keelwork_conformance::{Checked, ScriptedModel, Step};
use serde_json::{Value, json};

#[derive(Default)]
struct Payments(AtomicU32);

/// Calls the tool that a person's message names, whatever it has been told of earlier calls.
fn heedless(request: &ModelRequest) -> Step {
    let last = request.messages.iter().rfind(|message| !message.parts().iter().all(|part| part.is_note()));
    match last.map(|message| (message.body(), message.parts().text())) {
        Some((MessageBody::User(_), text)) if text != "Any news?" => Step::call(&text, json!({})),
        _ => Step::text("Done"),
    }
}

async fn agent(process: &Process) -> Checked<Agent> {
    let payments = process.world::<Payments>();
    let pay = Tool::new("pay", "Pays", move |_: Value, _| {
        payments.0.fetch_add(1, Ordering::Relaxed);
        async { Ok(()) }
    });
    let outside = process.clone();
    let hold = Tool::durable("hold", "Pays, and waits for the bank", move |_: Value, mut flow: Flow| {
        let process = outside.clone();
        async move {
            let pay = async { Ok::<_, ToolError>(process.world::<Payments>().0.fetch_add(1, Ordering::Relaxed)) };
            flow.once("pay", |_| process.effect("pay", pay)).await?;
            flow.signal::<u32>("bank").await.map(drop)
        }
    });
    let builder = keelwork::standard()
        .provide("store", process.log())
        .provide("model", process.model(ScriptedModel::from_fn(heedless)))
        .tool(process.tool(pay))
        .tool(process.tool(hold));
    Ok(builder.build().await?)
}

/// Sends `messages`, redoes the first, and then redoes that redo.
async fn redo_twice(process: Process, messages: &[&str]) -> Checked {
    let agent = agent(&process).await?;
    let session = agent.session("user-1", "ticket").await?;
    process.monitor().subscribe(session.key(), session.subscribe());
    for message in messages {
        session.turn(*message).key(message).await?;
    }
    let first = session.redo(TurnNumber::FIRST).force().key("first redo").await?;
    process.monitor().acknowledged(session.key(), "the redo", |event| event.kind() == "turn.withdrawn");
    let second = session.redo(first.turn).force().key("second redo").await?;

    assert_eq!(second.turn.0, messages.len() as u64 + 2);
    assert_eq!((second.status, second.approvals.len()), (TurnStatus::Suspended, 1));
    assert_eq!(second.approvals[0].repeats.len(), 1);
    assert!(process.world::<Payments>().0.load(Ordering::Relaxed) <= 1);
    let history = session.history().await?;
    assert_eq!(history.iter().filter(|message| messages.contains(&&*message.parts().text())).count(), 1);
    Ok(())
}

fn explore(messages: &'static [&'static str]) {
    let explorer = Explorer::new(|_| async { Ok(MemoryLog::new()) });
    let report = explorer.run(move |process| redo_twice(process, messages)).unwrap();
    report.assert_clean();
    assert!(report.points().iter().any(|point| point.step().contains("turn.withdrawn")), "{report}");
}

#[test]
fn no_fault_lets_a_redo_pay_again_unasked() {
    explore(&["pay"]);
}

#[test]
fn no_fault_lets_a_forced_redo_of_a_pending_call_pay_again_unasked() {
    explore(&["hold", "Any news?"]);
}
