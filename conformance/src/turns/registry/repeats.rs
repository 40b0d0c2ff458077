//! The guard against repeating an effect, also over a rename and a fork.

use keelwork_core::event::Settlement;
use keelwork_core::event::TurnStatus::{Completed, Suspended};
use keelwork_core::sessions::NewTurn;
use keelwork_core::tool::{ReconcileContext, Tool};
use keelwork_core::turn::Ending;
use serde_json::{Value, json};

use super::{Bench, Setup, Subject};
use crate::{Checked, turns::rig::Runs};

/// A tool whose first call has an unknown outcome.
fn flaky(runs: &Runs, name: &'static str) -> Tool {
    runs.doing(name, |run, _| async move { if run == 1 { Err("timed out".into()) } else { Ok("paid".into()) } })
}

fn by_order(tool: Tool) -> Tool {
    tool.same_effect(|arguments: Value| arguments["order"].clone())
}

pub(super) async fn repeating_an_unknown_call_needs_approval(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let tools = [flaky(&runs, "pay"), by_order(flaky(&runs, "refund")), runs.tool("mail")];
    let bench = Bench::new(subject, Setup::of(tools)).await?;
    let unknown = bench.batch(&[("pay", json!({"cents": 5})), ("refund", json!({"order": 1}))]).await?.unknown;
    ensure_eq!(unknown.len(), 2, "the number of unknown calls");
    for (tool, arguments, repeats) in [
        ("pay", json!({"cents": 6}), vec![unknown[0].call.clone()]),
        ("refund", json!({"order": 1, "memo": "again"}), vec![unknown[1].call.clone()]),
        ("refund", json!({"order": 2}), vec![]),
        ("mail", json!({}), vec![]),
    ] {
        let asked = bench.batch(&[(tool, arguments.clone())]).await?.approvals;
        let named: Vec<_> = asked.iter().flat_map(|request| request.repeats.clone()).collect();
        ensure_eq!(named, repeats, "the calls that `{tool}` with {arguments} is said to repeat");
    }
    ensure_eq!(runs.names(), ["pay", "refund", "refund", "mail"], "what ran");
    Ok(())
}

pub(super) async fn unknown_call_of_a_missing_tool_guards_every_effect(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let mut bench = Bench::new(subject, Setup::of([flaky(&runs, "pay")])).await?;
    bench.batch(&[("pay", json!({"cents": 5}))]).await?;
    let tools = [runs.tool("pay_claim"), runs.tool("reserve").idempotent(), runs.tool("look_up").read_only()];
    bench.registry = subject.registry(Setup::of(tools)).await?;
    for (tool, expected) in [("pay_claim", Suspended), ("reserve", Suspended), ("look_up", Completed)] {
        ensure_eq!(bench.batch(&[(tool, json!({"amount": 5}))]).await?.status, expected, "the outcome of `{tool}`");
    }
    ensure_eq!(runs.names(), ["pay", "look_up"], "what ran");
    Ok(())
}

pub(super) async fn former_name_carries_calls_over_a_rename(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let mut bench = Bench::new(subject, Setup::of([flaky(&runs, "pay"), runs.tool("wire").needs_approval()])).await?;
    for request in bench.batch(&[("pay", json!({"order": 1})), ("wire", json!({}))]).await?.approvals {
        bench.talk.decide(&request.approval, true).await?;
    }
    let pay = by_order(runs.tool("pay_claim")).formerly("pay");
    let wire = runs.tool("wire_funds").needs_approval().formerly("wire");
    bench.registry = subject.registry(Setup::of([pay.clone(), wire])).await?;
    ensure_eq!(bench.resume().await?.status, Completed, "the outcome of the approved call");
    for (order, expected) in [(1, Suspended), (2, Completed)] {
        let outcome = bench.batch(&[("pay_claim", json!({ "order": order }))]).await?;
        ensure_eq!(outcome.status, expected, "the outcome of paying order {order}");
    }
    ensure_eq!(runs.names(), ["pay", "wire_funds", "pay_claim"], "what ran");

    let pay = pay.reconcile(|_: Value, _: ReconcileContext| async { Ok(Some(Settlement::happened("it is listed"))) });
    let turn = bench.talk.hold(NewTurn::message("go")).await?;
    subject.registry(Setup::of([pay])).await?.reconcile_all(&turn).await?;
    ensure_eq!(turn.end(Ending::Completed).await?.unknown.len(), 0, "the unknown calls after reconcile");
    Ok(())
}

pub(super) async fn repeating_a_call_that_a_fork_left_out_needs_approval(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let tools = [runs.tool("pay"), by_order(runs.tool("refund")), runs.tool("look_up").read_only()];
    let mut bench = Bench::new(subject, Setup::of(tools)).await?;
    bench.talk.exchange(NewTurn::message("hello"), "hi").await?;
    bench.batch(&[("pay", json!({"cents": 5})), ("refund", json!({"order": 1})), ("look_up", json!({}))]).await?;
    bench.talk = bench.talk.fork("again", Some(1)).await?;
    for (tool, arguments, expected) in [
        ("pay", json!({"cents": 5}), Suspended),
        ("refund", json!({"order": 1, "memo": "again"}), Suspended),
        ("pay", json!({"cents": 6}), Completed),
        ("refund", json!({"order": 2}), Completed),
        ("look_up", json!({}), Completed),
    ] {
        let outcome = bench.batch(&[(tool, arguments.clone())]).await?;
        ensure_eq!(outcome.status, expected, "the outcome of `{tool}` with {arguments} in the fork");
    }
    Ok(())
}

pub(super) async fn unknown_call_guards_the_whole_family(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let parent = Bench::new(subject, Setup::of([flaky(&runs, "pay"), flaky(&runs, "wire")])).await?;
    let child = Bench { talk: parent.talk.child().await?, registry: parent.registry.clone() };
    for (first, second, tool) in [(&parent, &child, "pay"), (&child, &parent, "wire")] {
        first.batch(&[(tool, json!({}))]).await?;
        let id = &second.talk.key.id;
        ensure_eq!(second.batch(&[(tool, json!({}))]).await?.status, Suspended, "the outcome of `{tool}` in `{id}`");
    }
    ensure_eq!(runs.names(), ["pay", "wire"], "what ran");
    Ok(())
}
