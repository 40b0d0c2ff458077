//! The crash explorer, on this store.

use keelwork_conformance::explorer::{Explorer, Process};
use keelwork_conformance::{Checked, ScriptedModel, Step};
use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::tool::{Tool, ToolContext};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{fixture::Site, plugin::agent};

/// A turn with each kind of effect, and an approval.
async fn refund(process: Process) -> Checked {
    let steps = [Step::call("look_up", json!({})).and_call("reserve", json!({})), Step::call("refund", json!({}))];
    let model = ScriptedModel::by_history(steps.into_iter().chain([Step::text("Done")]));
    let tool = |name| {
        let done = process.world::<Mutex<Vec<&str>>>();
        Tool::new(name, "Acts on the shop", move |_: Value, _: ToolContext| {
            done.lock().push(name);
            async { Ok(()) }
        })
    };
    let agent = agent()
        .provide("store", process.log())
        .provide("model", process.model(model))
        .tool(process.tool(tool("look_up").read_only()))
        .tool(process.tool(tool("reserve").idempotent()))
        .tool(process.tool(tool("refund").needs_approval()));
    let agent = agent.build().await?;
    let session = agent.session("ann", "ticket").await?;
    process.monitor().subscribe(session.key(), session.subscribe());

    let mut outcome = session.turn("Refund my order").key("first").await?;
    if let [request] = &outcome.approvals[..] {
        outcome = session.approve(&request.approval).await?;
    }
    process.monitor().acknowledged(
        session.key(),
        "the completed turn",
        |event| matches!(&event.body, EventBody::TurnEnded(ended) if ended.outcome == TurnStatus::Completed),
    );
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Completed, "Done"));
    let refunds = process.world::<Mutex<Vec<&str>>>().lock().iter().filter(|name| **name == "refund").count();
    assert!(refunds == 1 || (refunds == 0 && outcome.unknown.len() == 1), "{refunds} refunds");
    Ok(())
}

#[test]
fn no_fault_breaks_a_promise() {
    let site = Site::new();
    // Emptying one schema is much quicker than making one for each run.
    let empty = move |_| {
        let site = site.clone();
        async move {
            let log = site.connect().await?;
            site.admin().await.run("SELECT remove_session(2, owner, id, incarnation, revision) FROM sessions").await;
            Ok(log)
        }
    };
    let exploration = Explorer::new(empty).run(refund).unwrap();
    exploration.assert_clean();
    assert!(exploration.points().len() > 30, "{} points", exploration.points().len());
}
