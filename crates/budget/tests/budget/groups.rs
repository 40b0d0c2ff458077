//! A cap over a group of owners.

use keelwork_budget::{Balance, Ledger};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::hook::Group;
use keelwork_core::{Owner, Timestamp, event::Limit, log::Owners};
use keelwork_sdk::{Agent, AgentBuilder};
use keelwork_sqlite::Sqlite;
use serde_json::json;

use crate::owners::costing_a_cent;
use crate::rig::*;

/// A call costs a cent, and at worst two. The owner `acme/ada` is in the group `acme`, which may spend `cap`.
fn grouped(model: &ScriptedModel, cap: f64) -> AgentBuilder {
    let options = json!({ "max_output_tokens": 200, "price": { "input": 0, "output": 100 } });
    agent(model.clone()).tool(look(50)).configure("budget", options).spend_group(move |turn| async move {
        match turn.session.owner.as_str().split_once('/') {
            Some(("unknown", _)) => Err("no such tenant".into()),
            Some(("metered", _)) => Ok(Some(Group::uncapped("metered"))),
            Some((tenant, _)) => Ok(Some(Group::capped(tenant, usd(cap)))),
            None => Ok(None),
        }
    })
}

fn answering() -> ScriptedModel {
    ScriptedModel::from_fn(|_| costing_a_cent(Step::text("Hi")))
}

async fn limits(agent: &Agent, owners: &[&str]) -> Vec<Option<Limit>> {
    let mut limits = Vec::new();
    for owner in owners {
        limits.push(agent.session(owner, "talk").await.unwrap().turn("Hi").await.unwrap().limit);
    }
    limits
}

async fn balance_of(agent: &Agent, group: &str) -> Balance {
    agent.port::<Ledger>().unwrap().group_balance(group, Timestamp::now()).await.unwrap()
}

#[tokio::test]
async fn owners_of_a_group_share_its_cap_and_nothing_else() {
    let agent = grouped(&answering(), 0.04).build().await.unwrap();
    let turns = ["acme/ada", "acme/bob", "acme/ada", "acme/cy", "globex/ada", "loner"];
    assert_eq!(limits(&agent, &turns).await, [None, None, None, Some(Limit::GroupCost), None, None]);
    let Balance { spent, reserved, .. } = balance_of(&agent, "acme").await;
    assert_eq!((spent, reserved), (usd(0.03), usd(0.0)));

    let ada = Owner::new("acme/ada").unwrap();
    assert_eq!(agent.port::<Ledger>().unwrap().balance(&ada, Timestamp::now()).await.unwrap().spent, usd(0.02));
    assert_eq!(agent.session("acme/bob", "talk").await.unwrap().history().await.unwrap().len(), 2);
    assert_eq!(agent.owners(Owners::default()).await.unwrap().items.len(), 5, "a group is no owner");
}

#[tokio::test]
async fn owners_cap_and_groups_cap_both_hold() {
    let agent = grouped(&answering(), 0.04).configure("budget", json!({ "owner_max_cost_usd": 0.03 }));
    let agent = agent.build().await.unwrap();
    let turns = ["acme/ada", "acme/ada", "acme/ada", "acme/bob", "acme/bob"];
    assert_eq!(limits(&agent, &turns).await, [None, None, Some(Limit::OwnerCost), None, Some(Limit::GroupCost)]);
    let bob = Owner::new("acme/bob").unwrap();
    let Balance { spent, reserved, .. } =
        agent.port::<Ledger>().unwrap().balance(&bob, Timestamp::now()).await.unwrap();
    assert_eq!((spent, reserved), (usd(0.01), usd(0.0)), "a refusal by the group costs the owner nothing");
}

#[tokio::test]
async fn erasing_an_owner_frees_none_of_the_groups_money_and_a_credit_or_erasing_the_group_does() {
    let agent = grouped(&answering(), 0.02).build().await.unwrap();
    let ledger = agent.port::<Ledger>().unwrap();
    limits(&agent, &["acme/ada", "acme-east/ada"]).await;
    for owner in ["acme/ada", "acme", Owner::RESERVED] {
        agent.erase_owner(&Owner::new(owner).unwrap()).await.unwrap();
    }
    assert_eq!(limits(&agent, &["acme/ada"]).await, [Some(Limit::GroupCost)]);

    for _ in 0..2 {
        ledger.credit_group("acme", Timestamp::now(), usd(0.01), "invoice-1").await.unwrap();
    }
    assert_eq!(limits(&agent, &["acme/ada", "acme/ada"]).await, [None, Some(Limit::GroupCost)]);

    ledger.erase_group("acme").await.unwrap();
    assert_eq!(balance_of(&agent, "acme").await, Balance::default());
    assert_eq!(balance_of(&agent, "acme-east").await.spent, usd(0.01));
}

#[tokio::test]
async fn group_with_no_cap_is_counted_and_a_hook_that_fails_allows_no_call() {
    let model = answering();
    let agent = grouped(&model, 0.0).build().await.unwrap();
    assert_eq!(limits(&agent, &["metered/ada", "metered/bob"]).await, [None, None]);
    assert_eq!(balance_of(&agent, "metered").await.spent, usd(0.02));
    for (owner, code) in [("unknown/ada", "hook.failed"), ("/nameless", "input.invalid_id")] {
        assert_eq!(agent.session(owner, "talk").await.unwrap().turn("Hi").await.unwrap_err().code(), code);
    }
    assert_eq!(model.requests().len(), 2);
    assert_eq!(grouped(&model, 1.0).without("budget").build().await.unwrap_err().code(), "graph.invalid");
}

/// The agents have only the database file in common, as processes do.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn thirty_owners_on_three_agents_never_pass_the_cap() {
    let folder = tempfile::tempdir().unwrap();
    let model = ScriptedModel::from_fn(|_| costing_a_cent(call("look")));
    let mut agents = Vec::new();
    for _ in 0..3 {
        agents.push(grouped(&model, 1.0).plugin(Sqlite::at(folder.path().join("sessions.db"))).build().await.unwrap());
    }
    let mut turns = Vec::new();
    for (owner, agent) in agents.iter().cycle().take(30).enumerate() {
        turns.push(agent.session(format!("acme/{owner}"), "talk").await.unwrap().turn("Go").max_steps(200).spawn());
    }
    for turn in turns {
        assert_eq!(turn.outcome().await.unwrap().limit, Some(Limit::GroupCost));
    }
    let calls = model.requests().len() as u64;
    assert!((90..=100).contains(&calls), "{calls}");
    let Balance { spent, reserved, .. } = balance_of(&agents[0], "acme").await;
    assert_eq!((spent, reserved), (keelwork_core::Usd::from_cents(calls), usd(0.0)));
}
