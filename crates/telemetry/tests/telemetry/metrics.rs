//! What is counted, and that it is counted once.

use std::sync::Arc;

use keelwork::event::{ToolDispatched, TurnStarted};
use keelwork::log::{Commit, CommitOutcome, SessionLog};
use keelwork::message::{AssistantMessage, Finish, Part, ToolCall, UserMessage};
use keelwork::model::{Effort, ModelChoice, ModelErrorKind};
use keelwork::{EventBody, Principal, Role, Settlement, TurnNumber, Usage};
use keelwork::{hook::Admit, sessions::MemoryLog, tool::Effect};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::json;

use crate::rig::{Rig, agent, billed, session};

#[tokio::test(flavor = "multi_thread")]
async fn standard_metrics_have_the_conventions_units_buckets_and_labels() {
    let rig = Rig::new();
    let steps = [billed(Step::call("look", json!({}))), billed(Step::text("Done"))];
    session(agent(steps).name("support")).await.turn("Hello").await.unwrap();

    let received = rig.received().await;
    let tokens =
        [1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304, 16777216, 67108864].map(f64::from);
    let short = [0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92];
    let long = [
        0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 204.8, 409.6, 900.0, 1800.0, 3600.0, 7200.0,
        14400.0, 43200.0, 86400.0,
    ];
    let chat = json!({
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "scripted", "gen_ai.request.model": "model",
        "gen_ai.response.model": "model",
    });
    let turn = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"});
    let tool = json!({"gen_ai.tool.name": "look", "gen_ai.tool.type": "function"});
    for (name, boundaries, labels, count) in [
        ("gen_ai.client.inference.duration", &short[..], chat.clone(), 2.0),
        ("gen_ai.client.inference.time_to_first_chunk", &short, chat.clone(), 1.0),
        ("gen_ai.execute_tool.duration", &short, tool, 1.0),
        ("gen_ai.invoke_agent.duration", &long, turn, 1.0),
    ] {
        assert_eq!(received.metric(name).unwrap().unit, "s");
        assert_eq!(received.histogram(name)[0].explicit_bounds, boundaries, "{name}");
        assert_eq!(received.series(name), [(labels, count)], "{name}");
    }
    for (kind, sum) in [("input", 200.0), ("output", 20.0)] {
        let name = format!("gen_ai.client.inference.operation.{kind}_tokens");
        assert_eq!(received.metric(&name).unwrap().unit, "{token}");
        assert_eq!(received.series(&name), [(chat.clone(), 2.0)]);
        let point = &received.histogram(&name)[0];
        assert_eq!(point.sum, Some(sum));
        assert_eq!(point.explicit_bounds, tokens);
    }
    assert!(received.metric("gen_ai.client.inference.usage.cache_read.input_tokens").is_none(), "0 is not recorded");
}

#[tokio::test(flavor = "multi_thread")]
async fn span_has_the_reasoning_level_and_the_conventions_name_of_the_provider() {
    let rig = Rig::new();
    let agent = agent([Step::text("Hi")]).prepare_step(|step| {
        let mut settings = step.settings;
        settings.effort = Some(Effort::High);
        async { Ok(settings) }
    });
    session(agent).await.turn("Hello").await.unwrap();
    assert_eq!(rig.received().await.each("chat", "gen_ai.request.reasoning.level"), json!(["high"]));
    assert_eq!(keelwork::trace::provider_and_model("mistral:small"), ("mistral", "small"));
}

#[tokio::test(flavor = "multi_thread")]
async fn billed_kinds_of_tokens_do_not_overlap_and_the_conventions_counters_do() {
    let rig = Rig::new();
    let mut usage = Usage::new(1000, 50);
    usage.cache_read = 600;
    usage.cache_write = 300;
    usage.reasoning = 20;
    let session = session(agent([Step::text("Hi").usage(usage), Step::text("Unreported")])).await;
    session.turn("Hello").await.unwrap();
    session.turn("Again").await.unwrap();
    let received = rig.received().await;
    let expected = json!({"input": 100, "cache_read": 600, "cache_write": 300, "output": 30, "reasoning": 20});
    assert_eq!(received.by("keelwork.tokens", "keelwork.token.kind"), expected);
    let counted =
        |kind: &str| received.by(&format!("gen_ai.client.inference.usage.{kind}_tokens"), "gen_ai.token.modality");
    for (kind, tokens) in [("input", 1000), ("cache_read.input", 600), ("cache_write.input", 300), ("output", 50)] {
        assert_eq!(counted(kind), json!({"unknown": tokens}), "{kind}");
    }
    assert_eq!(counted("reasoning.output"), json!({"-": 20}));
    assert_eq!(received.total("gen_ai.client.inference.operation.input_tokens"), 2.0);
    assert!(received.metric("keelwork.cost").is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn resumed_and_replayed_turns_count_nothing_twice() {
    let rig = Rig::new();
    let failure = Step::fail(ModelErrorKind::Server.error("down").without_automatic_retry());
    let session = session(agent([billed(Step::call("pay", json!({}))), failure, billed(Step::text("Paid"))])).await;
    let approval = session.turn("Pay").key("once").await.unwrap().approvals[0].approval.clone();
    session.approve(&approval).await.unwrap_err();
    let outcome = session.resume().await.unwrap();
    assert_eq!(session.turn("Pay").key("once").await.unwrap(), outcome);
    assert_eq!(session.approve(&approval).await.unwrap(), outcome);
    session.fork("copy").await.unwrap();

    let (received, usage) = (rig.received().await, outcome.usage.unwrap());
    assert_eq!(
        received.by("keelwork.tokens", "keelwork.token.kind"),
        json!({"input": usage.input, "output": usage.output})
    );
    assert_eq!((received.total("keelwork.cost"), outcome.cost_usd.map(f64::from)), (0.5, Some(0.5)));
    assert_eq!(
        received.by("keelwork.turns", "keelwork.turn.outcome"),
        json!({"suspended": 1, "failed": 1, "completed": 1})
    );
    assert_eq!(received.by("keelwork.approvals", "keelwork.approval.state"), json!({"requested": 1, "approved": 1}));
    assert_eq!(received.by("keelwork.tool.calls", "gen_ai.tool.name"), json!({"pay": 1}));
    assert_eq!(received.by("gen_ai.invoke_agent.duration", "error.type"), json!({"-": 2, "model.server": 1}));
    assert_eq!(received.each("invoke_agent", "keelwork.turn.replayed"), json!([false, false, false, true, true]));
}

#[tokio::test(flavor = "multi_thread")]
async fn summary_is_counted_once_and_apart_from_replies() {
    let rig = Rig::new();
    let model = ScriptedModel::from_fn(|request| match request.settings.model {
        Some(ModelChoice::Fast) => Step::text("They talked.").usage(Usage::new(7, 3)),
        _ => Step::text("word ".repeat(200)),
    });
    let memory = json!({"strategy": "summary", "budget_tokens": 2000});
    let session = session(keelwork::standard().plugin(model.clone()).configure("memory", memory)).await;
    let mut summaries = 0;
    for _ in 0..8 {
        summaries += session.turn("Go on").await.unwrap().spend.summaries.count;
    }

    let received = rig.received().await;
    assert_eq!(received.by("keelwork.tokens", "keelwork.purpose"), json!({"summary": summaries * 10}));
    assert_eq!(received.named("chat").len(), model.requests().len());
    let branch = ["    memory", "      compact", "        condense", "          chat model", "    chat model"];
    assert!(received.tree().windows(5).any(|lines| lines == branch), "{:#?}", received.tree());
}

#[tokio::test(flavor = "multi_thread")]
async fn refusals_approvals_and_unknown_outcomes_are_counted_with_no_id_in_a_label() {
    let rig = Rig::new();
    let calls = Step::call("wipe", json!({})).and_call("send", json!({})).and_call("made_up", json!({}));
    let agent = agent([calls.and_call("pay", json!({})), billed(Step::text("No").finish(Finish::Refusal))]);
    let session = session(agent.admission(|request| async move {
        Ok(if request.settings.max_steps.is_some() { Admit::Refuse("not today".into()) } else { Admit::Allow })
    }))
    .await;
    let approval = session.turn("Go").await.unwrap().approvals[0].approval.clone();
    let unknown = session.deny(&approval).spawn().outcome().await.unwrap().unknown.remove(0);
    session.settle(unknown.call, Settlement::happened("it arrived")).await.unwrap();
    session.turn("More").max_steps(1).await.unwrap_err();

    let received = rig.received().await;
    assert_eq!(
        received.by("keelwork.tool.calls", "keelwork.tool.status"),
        json!({"refused": 2, "unknown": 1, "error": 1})
    );
    assert_eq!(received.by("keelwork.refusals", "keelwork.refusal.by"), json!({"gate": 2, "model": 1, "admission": 1}));
    assert_eq!(received.by("keelwork.refusals", "keelwork.tool.refusal"), json!({"forbidden": 1, "denied": 1, "-": 2}));
    assert_eq!(received.by("keelwork.approvals", "keelwork.approval.state"), json!({"requested": 1, "denied": 1}));
    assert_eq!(received.by("keelwork.tool.unknown_outcomes", "gen_ai.tool.name"), json!({"send": 1}));
    assert_eq!(received.by("keelwork.tool.reconciled", "keelwork.tool.status"), json!({"ok": 1}));
    assert_eq!(received.by("gen_ai.execute_tool.duration", "gen_ai.tool.name"), json!({"send": 1}));
    let all = format!("{:?}", received.metrics);
    for id in ["owner-7", "ticket-42", "call_1", "made_up", approval.as_str()] {
        assert!(!all.contains(id), "{id} is in a metric");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_recovery_writes_is_counted() {
    let (rig, log) = (Rig::new(), Arc::new(MemoryLog::new()));
    let session = session(agent([Step::text("Hi")]).provide::<dyn SessionLog>("store", log.clone())).await;
    // The journal of a process that died in the middle of a call.
    let (head, call) = (log.head(session.key()).await.unwrap().unwrap(), ToolCall::new("c", "send", json!({})));
    let mut commit = Commit::new(session.key().clone(), head.header.incarnation, head.revision);
    let events = [
        EventBody::TurnStarted(TurnStarted::new(Principal::owner("owner-7")).into()),
        EventBody::UserMessage(UserMessage::new("Send it")),
        EventBody::AssistantMessage(AssistantMessage::new("old:model", Part::ToolCall(call.clone()))),
        EventBody::ToolDispatched(ToolDispatched::new(&call, Effect::Once, "key".into())),
    ];
    commit.entries.extend(events.map(|event| event.encode(Some(TurnNumber::FIRST)).unwrap().0));
    assert!(matches!(log.commit(commit).await, CommitOutcome::Committed(_)));
    session.resume().await.unwrap();

    let received = rig.received().await;
    assert_eq!(received.by("keelwork.turns", "keelwork.turn.outcome"), json!({"interrupted": 1, "completed": 1}));
    assert_eq!(received.by("keelwork.tool.unknown_outcomes", "gen_ai.tool.name"), json!({"send": 1}));
}

#[tokio::test(flavor = "multi_thread")]
async fn cost_is_counted_once_whether_the_model_or_the_budget_has_the_price() {
    let rig = Rig::new();
    let steps = [billed(Step::call("look", json!({}))), Step::text("Done").usage(Usage::new(1000, 100))];
    let agent = agent(steps).configure("budget", json!({"price": {"input": 1000, "output": 10000}}));
    let outcome = session(agent).await.turn("Hello").await.unwrap();
    assert_eq!(outcome.cost_usd.map(f64::from), Some(2.25));
    let labels =
        json!({"gen_ai.provider.name": "scripted", "gen_ai.request.model": "model", "keelwork.purpose": "reply"});
    assert_eq!(rig.received().await.series("keelwork.cost"), [(labels, 2.25)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn made_up_name_is_no_label_even_if_the_roles_hook_fails() {
    let rig = Rig::new();
    let model = ScriptedModel::new([Step::call("made_up", json!({})), Step::text("Sorry")]);
    // The hook answers until the model has made its call.
    let asked = model.clone();
    let agent = keelwork::standard().plugin(model).roles(move |_| {
        let fails = !asked.requests().is_empty();
        async move { if fails { Err("the directory is down".into()) } else { Ok(Role::Owner) } }
    });
    let _ = session(agent).await.turn("Hello").await;
    let received = rig.received().await;
    assert_eq!(received.by("keelwork.tool.calls", "keelwork.tool.status"), json!({"error": 1}));
    assert!(!format!("{received:?}").contains("made_up"));
}
