//! A deploy that renames a tool, at every point of a payment.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use keelwork::message::{MessageBody, ToolStatus};
use keelwork::sessions::MemoryLog;
use keelwork::tool::ReconcileContext;
use keelwork::{Settlement, Tool, TurnStatus};
use keelwork_conformance::explorer::{Exploration, Explorer, Process, Promise};
use keelwork_conformance::{Checked, ScriptedModel, Step};
use serde_json::{Value, json};

/// A model that asks for the payment until it sees one succeed.
fn persistent_model() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        let is_paid = request.messages.iter().any(|message| match message.body() {
            MessageBody::Tool(result) => result.status == ToolStatus::Ok,
            _ => message.parts().text().contains("it did happen"),
        });
        if is_paid { Step::text("Paid") } else { Step::call("pay", json!({"claim": 7})) }
    })
}

/// Gives how the turn ended and how often the claim was paid.
async fn pay_claim(process: &Process, rules: fn(&Process, Tool) -> Tool) -> Checked<(TurnStatus, u32)> {
    let payments = process.world::<AtomicU32>();
    let pay = Tool::new("pay", "Pay a claim", move |_: Value, _| {
        payments.fetch_add(1, SeqCst);
        async { Ok("Paid") }
    });
    let builder = keelwork::standard().provide("store", process.log());
    let builder = builder.provide("model", process.model(persistent_model())).tool(process.tool(rules(process, pay)));
    let session = builder.build().await?.session("ada", "claim").await?;
    let outcome = session.turn("Pay claim 7").key("first").await?;
    Ok((outcome.status, process.world::<AtomicU32>().load(SeqCst)))
}

fn explore<F: Future<Output = Checked> + 'static>(scenario: fn(Process) -> F) -> Exploration {
    Explorer::new(|_| async { Ok(MemoryLog::new()) }).rename("pay", "pay_claim").run(scenario).unwrap()
}

#[test]
fn careless_rename_never_pays_twice() {
    explore(|process| async move {
        let ending = pay_claim(&process, |_, tool| tool).await?;
        assert!(matches!(ending, (TurnStatus::Completed, 1) | (TurnStatus::Suspended, 0 | 1)), "{ending:?}");
        Ok(())
    })
    .assert_clean();
}

#[test]
fn rename_with_formerly_reconciles_and_pays_exactly_once() {
    fn careful(process: &Process, tool: Tool) -> Tool {
        let payments = process.world::<AtomicU32>();
        tool.formerly("pay").reconcile(move |_: Value, _: ReconcileContext| {
            let is_paid = payments.load(SeqCst) > 0;
            async move { Ok(Some(if is_paid { Settlement::happened("paid") } else { Settlement::did_not_happen("no") })) }
        })
    }
    explore(|process| async move {
        assert_eq!(pay_claim(&process, careful).await?, (TurnStatus::Completed, 1));
        Ok(())
    })
    .assert_clean();
}

#[test]
fn explorer_finds_a_repeat_that_gets_past_the_guard() {
    fn never_the_same(_: &Process, tool: Tool) -> Tool {
        let keys = AtomicU32::new(0);
        tool.formerly("pay").same_effect(move |_: Value| keys.fetch_add(1, SeqCst))
    }
    let report = explore(|process| async move { pay_claim(&process, never_the_same).await.map(drop) });
    let violations: Vec<_> = report.findings().iter().flat_map(|finding| &finding.violations).collect();
    assert!(violations.iter().all(|violation| violation.promise == Promise::NoUnaskedRepeat), "{report}");
    assert!(violations.iter().any(|violation| violation.seen.contains("of `pay_claim` repeats")), "{report}");
}

#[test]
fn renaming_a_tool_that_the_scenario_lacks_is_refused() {
    let explorer = Explorer::new(|_| async { Ok(MemoryLog::new()) }).rename("pya", "pay_claim");
    let refused = explorer.run(|process| async move { pay_claim(&process, |_, tool| tool).await.map(drop) });
    assert_eq!(refused.unwrap_err().code(), "explorer.no_such_tool");
}
