//! An owner's cap, across sessions and processes.

use std::process::Stdio;

use keelwork_budget::{Balance, Ledger};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::Limit;
use keelwork_core::hook::Cap;
use keelwork_core::log::{Commit, CommitOutcome, List, SessionLog};
use keelwork_core::sessions::RemoveSession;
use keelwork_core::{CancelReason, Cancellation, Owner, Timestamp, Usage, Usd};
use keelwork_sdk::{Agent, AgentBuilder};
use keelwork_sqlite::Sqlite;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::*;

/// A call costs a cent, and at worst two.
const CALL_NANOS: u64 = 10_000_000;
const DATABASE: &str = "KEELWORK_TEST_SPENDER_DATABASE";

pub(crate) fn capped(model: &ScriptedModel, dollars: f64) -> AgentBuilder {
    let price = json!({ "input": 0, "output": 100 });
    let options = json!({ "owner_max_cost_usd": dollars, "max_output_tokens": 200, "price": price });
    agent(model.clone()).tool(look(50)).configure("budget", options)
}

pub(crate) fn costing_a_cent(step: Step) -> Step {
    step.usage(Usage::new(10, 100))
}

pub(crate) async fn balance(agent: &Agent) -> Balance {
    let ledger = agent.port::<Ledger>().unwrap();
    ledger.balance(&Owner::new("ada").unwrap(), Timestamp::now()).await.unwrap()
}

#[tokio::test]
async fn the_cap_spans_an_owners_sessions_and_outlives_them() {
    let agent = capped(&ScriptedModel::from_fn(|_| costing_a_cent(Step::text("Hi"))), 0.05).build().await.unwrap();
    let mut limits = Vec::new();
    for owner in ["ada", "ada", "ada", "ada", "ada", "bob"] {
        let session = agent.session(owner, "talk").await.unwrap();
        limits.push(session.turn("Hi").await.unwrap().limit);
        agent.steps().sessions().remove(RemoveSession::new(session.key().clone())).await.unwrap();
    }
    assert_eq!(limits, [None, None, None, None, Some(Limit::OwnerCost), None]);
    let Balance { spent, reserved, .. } = balance(&agent).await;
    assert_eq!((spent, reserved), (usd(0.04), usd(0.0)));
}

#[tokio::test]
async fn the_hosts_hook_gives_each_owner_a_cap() {
    let model = ScriptedModel::from_fn(|_| costing_a_cent(Step::text("Hi")));
    let builder = capped(&model, 0.03).owner_cap(|turn| async move {
        match turn.session.owner.as_str() {
            "ada" => Ok(Cap::AtMost(Usd::from_cents(5))),
            "bob" => Ok(Cap::Configured),
            "staff" => Ok(Cap::Unlimited),
            "unpaid" => Ok(Cap::AtMost(Usd::from_cents(0))),
            _ => Err("no such tenant".into()),
        }
    });
    let agent = builder.build().await.unwrap();
    for (owner, answered) in [("ada", 4), ("bob", 2), ("staff", 6), ("unpaid", 0)] {
        let session = agent.session(owner, "talk").await.unwrap();
        for turn in 0..6 {
            let limit = session.turn("Hi").await.unwrap().limit;
            assert_eq!(limit, (turn >= answered).then_some(Limit::OwnerCost), "{owner}, turn {turn}");
        }
    }
    assert_eq!(balance(&agent).await.spent, usd(0.04));

    let stranger = agent.session("eve", "talk").await.unwrap();
    assert_eq!(stranger.turn("Hi").await.unwrap_err().code(), "hook.failed");
    assert_eq!(model.requests().len(), 12);
}

#[tokio::test]
async fn the_hook_needs_no_configured_cap_but_does_need_a_budget() {
    let hooked = || agent(ScriptedModel::new([])).owner_cap(|_| async { Ok(Cap::AtMost(Usd::from_cents(0))) });
    let (_agent, session) = open(hooked().configure("budget", json!({ "price": { "input": 1, "output": 1 } }))).await;
    assert_eq!(session.turn("Hi").await.unwrap().limit, Some(Limit::OwnerCost));
    assert_eq!(hooked().without("budget").build().await.unwrap_err().code(), "graph.invalid");
}

#[tokio::test]
async fn a_ledger_of_a_later_format_is_left_alone() {
    let (agent, session) = open(capped(&ScriptedModel::new([costing_a_cent(Step::text("Hi"))]), 1.0)).await;
    session.turn("Hi").await.unwrap();
    let (log, mut all) = (agent.port::<dyn SessionLog>().unwrap(), List::new(Owner::new("ada").unwrap()));
    all.kind = None;
    let head = log.list(all).await.unwrap().items.remove(0);
    let mut commit = Commit::on(&head);
    commit.state = Some(r#"{"format":4,"spent":0,"reservations":[]}"#.into());
    let CommitOutcome::Committed(receipt) = log.commit(commit).await else { panic!("nobody else writes") };

    assert_eq!(session.turn("Hi").await.unwrap_err().code(), "store.newer_format");
    assert_eq!(log.head(&head.header.key).await.unwrap().unwrap().revision, receipt.revision);
}

#[tokio::test]
async fn the_ledger_is_written_in_chunks_and_is_out_of_an_applications_reach() {
    let model = ScriptedModel::new([call("look"), call("look"), call("look"), Step::text("Hi")].map(costing_a_cent));
    let (agent, session) = open(capped(&model, 100.0)).await;
    session.turn("Hi").await.unwrap();
    let mut all = List::new(Owner::new("ada").unwrap());
    assert_eq!(agent.list(all.clone()).await.unwrap().items.len(), 1);
    all.kind = None;
    let ledger = agent.port::<dyn SessionLog>().unwrap().list(all).await.unwrap().items.remove(0);
    assert_eq!(ledger.revision.0, 2, "one reservation and one settlement");
    assert_eq!(ledger.last_seq.0, 0, "neither makes it grow");

    assert!(agent.session("ada", &ledger.header.key.id).await.is_err());
    assert!(agent.session("bob", &ledger.header.key.id).await.is_err());
    assert!(agent.steps().sessions().remove(RemoveSession::new(ledger.header.key.clone())).await.is_err());
    assert_eq!(balance(&agent).await.spent, usd(0.04));
}

/// One of the two processes. Its calls are held until its input closes, so that both have reservations at once.
async fn spend(database: String) {
    let go = Cancellation::new();
    let signal = go.clone();
    let model = ScriptedModel::from_fn(move |_| costing_a_cent(call("look")).after(signal.clone()));
    let agent = capped(&model, 3.0).plugin(Sqlite::at(database)).build().await.unwrap();
    let mut turns = Vec::new();
    for turn in 0..25 {
        turns.push(agent.session("ada", format!("{}-{turn}", std::process::id())).await.unwrap().turn("Go").spawn());
    }
    model.wait_for_requests(25).await;
    println!("\nready");
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
    go.cancel(CancelReason::Requested);
    for turn in turns {
        assert_eq!(turn.outcome().await.unwrap().limit, Some(Limit::OwnerCost));
    }
    println!("calls {}", model.requests().len());
}

#[tokio::test]
async fn fifty_turns_in_two_processes_never_pass_the_cap() {
    if let Ok(database) = std::env::var(DATABASE) {
        return spend(database).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let (database, mut children) = (folder.path().join("sessions.db"), Vec::new());
    for _ in 0..2 {
        let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "owners::fifty_turns_in_two_processes_never_pass_the_cap", "--nocapture"]);
        command.env(DATABASE, &database).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        while lines.next_line().await.unwrap().unwrap() != "ready" {}
        children.push((child, lines));
    }
    children.iter_mut().for_each(|(child, _)| drop(child.stdin.take()));
    let mut calls = Vec::new();
    for (mut child, mut lines) in children {
        while let Some(line) = lines.next_line().await.unwrap() {
            calls.extend(line.strip_prefix("calls ").map(|count| count.parse::<u64>().unwrap()));
        }
        assert!(child.wait().await.unwrap().success());
    }

    let billed = Usd::from_nanos((calls[0] + calls[1]) * CALL_NANOS);
    println!("the processes made {calls:?} calls, for {billed}");
    assert!((usd(2.0)..=usd(3.0)).contains(&billed), "{billed}");
    let agent = capped(&ScriptedModel::new([]), 3.0).plugin(Sqlite::at(database)).build().await.unwrap();
    let Balance { spent, reserved, .. } = balance(&agent).await;
    assert_eq!((spent, reserved), (billed, usd(0.0)));
}
