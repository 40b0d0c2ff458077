//! Calls that wait for a decision.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::rig::{Runs, call, code, results, scripted, session, standard, statuses, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{EventBody, TurnStatus};
use keelwork_core::hook::{PromptSection, Review};
use keelwork_core::message::{Refusal, ToolStatus};
use keelwork_core::tool::{Tool, ToolError};
use keelwork_core::{Principal, Role};
use keelwork_sdk::{Decision, Session};
use keelwork_sessions::{MemoryLog, WorkerPlugin};
use keelwork_sqlite::Sqlite;
use serde_json::{Value, json};

fn two_payments() -> [Step; 2] {
    [Step::call("pay", json!({"n": 1})).and_call("pay", json!({"n": 2})), Step::text("done")]
}

async fn paying(runs: &Runs, steps: impl IntoIterator<Item = Step>) -> Session {
    session(scripted(steps).0.tool(runs.tool("plain")).tool(runs.tool("pay").needs_approval())).await
}

#[tokio::test]
async fn plain_tool_beside_an_approved_one_runs_once() {
    for order in [["plain", "pay"], ["pay", "plain"]] {
        let runs = Runs::default();
        let session = paying(&runs, [call(order[0]).and_call(order[1], json!({})), Step::text("done")]).await;
        let suspended = session.turn("go").await.unwrap();
        assert_eq!(suspended.status, TurnStatus::Suspended);
        assert_eq!(session.approve(&suspended.approvals[0].approval).await.unwrap().reply, "done");
        assert_eq!(runs.all(), order);
    }
}

#[tokio::test]
async fn two_approvals_can_be_answered_differently_in_either_order() {
    for (first, approved) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let runs = Runs::default();
        let session = paying(&runs, two_payments()).await;
        let asked = session.turn("go").await.unwrap().approvals;
        let answer = |index: usize| match index == approved {
            true => session.approve(&asked[index].approval),
            false => session.deny(&asked[index].approval),
        };
        assert_eq!(answer(first).await.unwrap().approvals, [asked[1 - first].clone()]);
        assert_eq!(answer(1 - first).await.unwrap().status, TurnStatus::Completed);
        assert_eq!(runs.all(), [format!("pay{}", approved + 1)]);
        assert_eq!(results(&session).await[1 - approved].reason, Some(Refusal::Denied));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_agents_answer_two_approvals_and_each_call_runs_at_most_once() {
    let (folder, runs) = (tempfile::tempdir().unwrap(), Runs::default());
    let agent = || {
        let builder = standard().plugin(ScriptedModel::by_history(two_payments()));
        builder.plugin(Sqlite::at(folder.path().join("s.db"))).tool(runs.tool("pay").needs_approval()).build()
    };
    let (one, other) = (agent().await.unwrap(), agent().await.unwrap());
    for round in 0..20 {
        let id = round.to_string();
        let (here, there) = (one.session("ada", &id).await.unwrap(), other.session("ada", &id).await.unwrap());
        let asked = here.turn("go").await.unwrap().approvals;
        let rivals =
            [here.approve(&asked[0].approval), there.deny(&asked[1].approval), there.approve(&asked[0].approval)];
        let mut endings = Vec::new();
        for rival in rivals.map(|rival| rival.spawn()) {
            endings.push(rival.outcome().await.unwrap().status);
        }
        assert!(endings.contains(&TurnStatus::Completed), "{endings:?}");
        assert_eq!(statuses(&there).await, [ToolStatus::Ok, ToolStatus::Refused]);
    }
    assert_eq!(runs.all(), ["pay1"; 20]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn approving_the_instant_the_request_is_seen_works() {
    for _ in 0..50 {
        let runs = Runs::default();
        let session = paying(&runs, [call("pay"), Step::text("done")]).await;
        let mut stream = session.turn("go").stream();
        let request = loop {
            if let EventBody::ApprovalRequested(request) = stream.next().await.unwrap().body {
                break request;
            }
        };
        assert_eq!(session.approve(&request.approval).await.unwrap().reply, "done");
        assert_eq!(runs.all(), ["pay"]);
    }
}

#[tokio::test(start_paused = true)]
async fn invented_expired_and_foreign_approvals_run_nothing() {
    let runs = Runs::default();
    let builder = scripted([call("pay"), Step::text("too late")]).0.tool(runs.tool("pay").needs_approval());
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    let id = session.turn("go").await.unwrap().approvals[0].approval.clone();

    assert_eq!(code(session.approve("ap_0000000000000000").await), "approval.not_found");
    assert_eq!(code(agent.session("bob", "talk").await.unwrap().approve(&id).await), "approval.not_found");
    assert_eq!(code(session.acting_as(Principal::new("eve", Role::Guest)).approve(&id).await), "approval.forbidden");
    tokio::time::advance(Duration::from_secs(24 * 3600)).await;
    assert_eq!(code(session.approve(&id).await), "approval.expired");

    assert_eq!(session.resume().await.unwrap().reply, "too late");
    assert_eq!((statuses(&session).await, runs.all().len()), (vec![ToolStatus::Refused], 0));
}

#[tokio::test]
async fn fork_made_while_an_approval_is_pending_cannot_run_that_call() {
    let runs = Runs::default();
    let session = paying(&runs, [call("pay"), Step::text("in the fork"), Step::text("done")]).await;
    let id = session.turn("go").await.unwrap().approvals[0].approval.clone();
    let fork = session.fork("copy").await.unwrap();

    assert_eq!(code(fork.approve(&id).await), "approval.not_found");
    assert_eq!(code(fork.resume().await), "turn.nothing_to_resume");
    assert_eq!(fork.turn("and now?").await.unwrap().reply, "in the fork");
    assert!(runs.all().is_empty());
    session.approve(&id).await.unwrap();
    assert_eq!(runs.all(), ["pay"]);
}

#[tokio::test]
async fn cancelling_a_suspended_turn_voids_its_approval_and_resume_asks_anew() {
    let runs = Runs::default();
    let session = paying(&runs, [call("pay"), Step::text("done")]).await;
    let first = session.turn("go").await.unwrap().approvals[0].approval.clone();
    assert_eq!(code(session.call("plain", json!({})).await), "turn.unfinished");
    session.cancel().await.unwrap();
    assert_eq!(code(session.approve(&first).await), "approval.cancelled");

    let second = session.resume().await.unwrap().approvals[0].approval.clone();
    assert_ne!(first, second);
    let user = session.acting_as(Principal::new("eve", Role::User));
    assert_eq!(code(user.decide(&second, Decision::deny()).await), "turn.forbidden");
    assert_eq!(code(user.approve(&second).await), "turn.forbidden");
    session.decide(&second, Decision::deny().with_comment("Ask Bob first.")).await.unwrap();
    session.resume().await.unwrap();
    assert_eq!(results(&session).await[0].parts.text(), "Refused: the call was denied. Ask Bob first.");
}

#[tokio::test(start_paused = true)]
async fn worker_continues_a_turn_that_was_decided_elsewhere() {
    let (log, runs, model) = (MemoryLog::new(), Runs::default(), ScriptedModel::new([call("pay"), Step::text("done")]));
    let agent = || standard().plugin(log.handle()).plugin(model.clone()).tool(runs.tool("pay").needs_approval());
    let (session, worker) = (session(agent()).await, agent().plugin(WorkerPlugin::new()).build().await.unwrap());
    let id = session.turn("go").await.unwrap().approvals[0].approval.clone();

    session.decide(id, Decision::approve()).await.unwrap();
    model.wait_for_requests(2).await;
    worker.await_idle().await;
    assert_eq!((session.resume().await.unwrap().reply, runs.all()), ("done".into(), vec!["pay".into()]));
}

#[tokio::test]
async fn respelling_an_unknown_idempotent_call_does_not_escape_approval() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    #[allow(dead_code)]
    struct Payment {
        dollars: f64,
        memo: Option<String>,
        #[serde(default)]
        urgent: bool,
    }
    let pay = Tool::new("pay", "Pay", |_: Payment, _| async { Err::<(), _>(ToolError::unknown("timed out")) });
    let session = session(without_model().tool(pay.idempotent())).await;
    session.call("pay", json!({"dollars": 5})).await.unwrap();
    for again in
        [json!({"dollars": 5.0}), json!({"dollars": 5, "memo": null, "urgent": false}), json!({"dollars": 5, "try": 2})]
    {
        assert_eq!(session.call("pay", again.clone()).await.unwrap().status, TurnStatus::Suspended, "{again}");
        session.cancel().await.unwrap();
    }
    assert_eq!(session.call("pay", json!({"dollars": 6})).await.unwrap().unknown.len(), 2);
}

#[tokio::test]
async fn configuration_can_ask_for_any_tool() {
    let runs = Runs::default();
    let session = session(without_model().tool(runs.tool("write")).configure("tools", json!({"ask": ["write"]}))).await;
    let asked = session.call("write", json!({"n": 1})).await.unwrap().approvals;
    assert_eq!((&*asked[0].arguments, runs.all().len()), (&json!({"n": 1}), 0));
    assert_eq!(session.approve(&asked[0].approval).await.unwrap().result.unwrap().status, ToolStatus::Ok);
}

#[tokio::test]
async fn approval_is_asked_for_again_once_an_earlier_call_is_unknown() {
    let runs = Runs::default();
    let pay = runs.watch(Tool::new("pay", "Pay", |_: Value, _| async { Err::<(), _>("timed out".into()) }));
    let builder = scripted(two_payments()).0.tool(pay.needs_approval());
    let session = session(builder.reviewer(|request| async move {
        Ok(if request.repeats_unknown { Review::Deny("It may be paid.".into()) } else { Review::Defer })
    }))
    .await;
    let asked = session.turn("go").await.unwrap().approvals;
    session.approve(&asked[1].approval).await.unwrap();
    session.approve(&asked[0].approval).await.unwrap();
    assert_eq!((statuses(&session).await, runs.all().len()), (vec![ToolStatus::Unknown, ToolStatus::Refused], 1));
}

#[tokio::test]
async fn cancel_withdraws_the_approval_of_a_turn_that_failed_before_the_call() {
    let runs = Runs::default();
    let session = paying(&runs, [call("pay")]).await;
    let asked = session.turn("go").await.unwrap().approvals;
    let broken: Arc<dyn PromptSection> = Arc::new(|_| async { Err("no prompt".into()) });
    assert_eq!(code(session.approve(&asked[0].approval).with(broken).await), "hook.failed");
    assert!(session.cancel().await.unwrap().is_some());
    assert_eq!((session.resume().await.unwrap().status, runs.all().len()), (TurnStatus::Suspended, 0));
}

#[tokio::test]
async fn preview_is_for_the_approver_alone_and_its_failure_still_asks() {
    let describe = |arguments: Value, _| async move {
        match arguments["n"].as_u64() {
            Some(1) => Ok("The balance falls to 90".to_owned()),
            Some(2) => Err(ToolError::failed("the bank is away")),
            _ => panic!("a fault in the preview"),
        }
    };
    let calls = Step::call("pay", json!({"n": 1})).and_call("pay", json!({"n": 2})).and_call("pay", json!({"n": 3}));
    let (builder, model) = scripted([calls, Step::text("done")]);
    let session = session(builder.tool(Runs::default().tool("pay").needs_approval().preview(describe))).await;
    let asked = session.turn("go").await.unwrap().approvals;
    let previews: Vec<_> = asked.iter().map(|request| request.preview.as_deref()).collect();
    assert_eq!(previews, [Some("The balance falls to 90"), None, None]);
    for request in &asked {
        session.approve(&request.approval).await.unwrap();
    }
    assert!(model.requests()[1].messages.iter().all(|message| !message.parts().text().contains("balance")));
}
