//! A task given to a named agent, and its answer.

use keelwork_core::guardrail::Subject;
use keelwork_core::hook::ChosenModel;
use keelwork_core::{event::Settlement, model::ModelChoice};
use keelwork_support::guardrail::mask;

use super::*;

#[tokio::test]
async fn child_has_its_own_prompt_tools_model_and_history_and_its_reply_is_the_result() {
    let runs = Runs::default();
    let (builder, model) = obedient();
    let builder = builder.tool(runs.tool("search")).tool(runs.tool("delete"));
    let session = session(builder.agent(clerk([runs.tool("file")]).tools(["search"]).model("lab:small"))).await;
    session.turn("say a secret").await.unwrap();
    let outcome = session.turn("clerk: file 1 next say filed").await.unwrap();
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Completed, "filed"));
    assert_eq!(runs.all(), ["file1"]);

    let requests = model.requests();
    let (of_root, of_child) = (&requests[1], &requests[2]);
    assert_eq!(tools_of(of_root), ["clerk", "delete", "search"]);
    assert_eq!(tools_of(of_child), ["file", "search"]);
    assert_eq!((&*of_root.system, &*of_child.system), ("You are the root.", "You are the clerk."));
    assert_eq!((&of_root.settings.model, &of_child.settings.model), (&None, &Some(ModelChoice::from("lab:small"))));
    assert_eq!(of_child.messages.len(), 1);
}

#[tokio::test]
async fn no_agent_can_call_a_tool_that_it_was_not_given() {
    let runs = Runs::default();
    let session = session(obedient().0.tool(runs.tool("delete")).agent(clerk([runs.tool("file")]))).await;
    for order in ["file", "clerk: delete", "clerk: clerk: file"] {
        let reply = session.turn(order).await.unwrap().reply;
        assert!(reply.contains("another agent's tool"), "{order}: {reply}");
    }
    assert!(runs.all().is_empty());
}

#[tokio::test]
async fn typed_answer_is_validated_and_is_the_result() {
    #[derive(schemars::JsonSchema)]
    #[expect(dead_code)]
    struct Verdict {
        risk: u8,
    }
    let (builder, model) = obedient();
    let session = session(builder.agent(clerk([]).output::<Verdict>())).await;
    let typed = session.turn(r#"clerk: say {"risk":"high"} next say {"risk":7}"#).await.unwrap();
    assert_eq!(typed.reply, r#"{"risk":7}"#);
    let has_schema: Vec<_> = model.requests().iter().map(|request| request.output_schema.is_some()).collect();
    assert_eq!(has_schema, [false, true, true, false]);
}

#[tokio::test]
async fn events_of_every_depth_are_followed_from_the_root_and_stored_only_in_their_own_session() {
    let runs = Runs::default();
    let checker = NamedAgent::new("checker", "Checks").tool(runs.tool("look"));
    let session = session(obedient().0.agent(clerk([]).agent(checker))).await;
    let mut stream = session.turn("clerk: checker: look").stream();
    let mut seen = Vec::new();
    while let Some(mut event) = stream.next().await {
        let mut path = String::new();
        while let EventBody::ChildEvent(child) = event.body {
            path += &format!("{}/", child.agent);
            event = child.event.clone();
        }
        seen.push(format!("{path}{}", event.kind()));
    }
    let place = |kind: &str| seen.iter().position(|it| it == kind).unwrap_or_else(|| panic!("{kind} in {seen:?}"));
    let order =
        ["tool.delegated", "clerk/turn.started", "clerk/checker/tool.result", "clerk/turn.ended", "tool.result"];
    assert!(order.map(place).is_sorted(), "{seen:?}");
    assert!(seen.iter().any(|kind| kind.starts_with("clerk/checker/") && kind.ends_with("delta")), "{seen:?}");
    assert_eq!(results(&session).await.len(), 1);
}

#[tokio::test]
async fn usage_and_cost_include_every_depth() {
    let session = session(obedient().0.agent(clerk([]).agent(NamedAgent::new("checker", "Checks")))).await;
    let outcome = session.turn("clerk: checker: say fine").await.unwrap();
    assert_eq!(outcome.usage, Some(Usage::new(500, 50)));
    assert_eq!(outcome.cost_usd, Some(Usd::from_cents(5)));
    assert_eq!((outcome.spend.replies.count, outcome.spend.delegated.count), (2, 3));
}

#[tokio::test]
async fn child_that_fails_or_reaches_its_limit_answers_too() {
    let runs = Runs::default();
    let session = session(obedient().0.agent(clerk([runs.tool("look").read_only()]).max_steps(2))).await;
    let failed = session.turn("clerk: fail").await.unwrap();
    assert_eq!(failed.status, TurnStatus::Completed);
    assert!(failed.reply.contains("did not finish: the key is wrong"), "{}", failed.reply);
    let stopped = session.turn("clerk: look 1 next look 2 next look 3").await.unwrap();
    assert!(stopped.reply.contains("reached its limit"), "{}", stopped.reply);
    assert!(results(&session).await.iter().all(|result| result.status == ToolStatus::Error));
}

#[tokio::test]
async fn effect_of_a_child_that_failed_is_told_and_is_not_repeated_unasked() {
    let runs = Runs::default();
    let session = session(obedient().0.agent(clerk([runs.tool("pay")]))).await;
    session.turn("clerk: pay 1 next fail").await.unwrap();
    assert!(transcript(&session).await.iter().any(|text| text.contains("pay") && text.contains(r#""n":1"#)));
    let again = session.turn("clerk: pay 1").await.unwrap();
    assert_eq!((again.status, again.approvals[0].repeats.len()), (TurnStatus::Suspended, 1));
    assert_eq!(runs.all(), ["pay1"]);
}

#[tokio::test]
async fn unknown_payment_shows_at_the_root_guards_the_next_delegation_and_is_settled_there() {
    let runs = Runs::default();
    let (agent, session) = root(obedient().0.agent(clerk([lost_payment(&runs)]))).await;
    let first = session.turn("clerk: pay 1").await.unwrap();
    let child = last_child(&agent, &session).await;
    assert_eq!((first.unknown.len(), first.unknown[0].session.as_ref()), (1, Some(child.id())));
    assert_eq!(code(session.remove().await), "session.unknown_calls");

    let second = session.turn("clerk: pay 2").await.unwrap();
    assert_eq!(second.approvals[0].repeats, [first.unknown[0].call.clone()]);
    session.deny(&second.approvals[0].approval).await.unwrap();
    assert_eq!(runs.all(), ["pay1"]);

    session.settle(&first.unknown[0].call, Settlement::did_not_happen("the bank has none")).await.unwrap();
    assert!(session.unknown_calls().await.unwrap().is_empty() && child.unknown_calls().await.unwrap().is_empty());
    assert!(transcript(&session).await.last().unwrap().contains("the bank has none"));
    assert_eq!(session.turn("clerk: pay 2").await.unwrap().status, TurnStatus::Completed);
    assert_eq!(runs.all(), ["pay1", "pay2"]);
}

#[tokio::test]
async fn unknown_call_of_the_root_guards_a_child_and_a_childs_guards_the_root() {
    for orders in [["pay 1", "clerk: pay 1"], ["clerk: pay 1", "pay 1"]] {
        let runs = Runs::default();
        let session = session(obedient().0.tool(lost_payment(&runs)).agent(clerk([]).tools(["pay"]))).await;
        session.turn(orders[0]).await.unwrap();
        assert_eq!(session.turn(orders[1]).await.unwrap().approvals.len(), 1, "{orders:?}");
        assert_eq!(runs.all(), ["pay1"]);
    }
}

#[tokio::test]
async fn fork_that_leaves_out_a_delegation_remembers_the_childs_payment() {
    let runs = Runs::default();
    let session = session(obedient().0.agent(clerk([runs.tool("pay")]))).await;
    let hello = session.turn("say hello").await.unwrap();
    session.turn("clerk: pay 1").await.unwrap();
    let fork = session.fork_at(hello.turn, "again").await.unwrap();
    assert_eq!(fork.turn("clerk: pay 1").await.unwrap().approvals[0].repeats.len(), 1);
    assert_eq!(runs.all(), ["pay1"]);
}

#[tokio::test]
async fn child_has_the_parents_principal_and_grants_and_no_more() {
    let runs = Runs::default();
    let tools = [runs.tool("write").needs_grant("fs.write"), runs.tool("purge").least_role(Role::Admin)];
    let session = session(obedient().0.agent(clerk(tools))).await.acting_as(Principal::new("eve", Role::User));
    session.turn("clerk: write 1 next purge 1").await.unwrap();
    assert!(runs.all().is_empty());
    session.turn("clerk: write 2 next purge 2").grant("fs.write").await.unwrap();
    assert_eq!(runs.all(), ["write2"]);
}

#[tokio::test]
async fn mark_of_untrusted_content_passes_both_ways() {
    for order in ["fetch then clerk: send", "clerk: fetch then send", "clerk: fetch next fail then send"] {
        let runs = Runs::default();
        let builder = obedient().0.tool(runs.tool("fetch").read_only().untrusted()).tool(runs.tool("send"));
        let session = session(builder.agent(clerk([]).tools(["fetch", "send"]))).await;
        let outcome = session.turn(order).await.unwrap();
        assert_eq!(outcome.approvals.iter().map(|asked| &*asked.tool).collect::<Vec<_>>(), ["send"], "{order}");
        assert_eq!(runs.all(), ["fetch"]);
    }
}

#[tokio::test]
async fn depth_is_bounded() {
    let (builder, model) = obedient();
    let session = session(builder.agent(clerk([]).tools(["clerk"]))).await;
    let reply = session.turn("clerk: clerk: clerk: clerk: clerk: say deep").await.unwrap().reply;
    assert!(reply.contains("has been delegated 3 times"), "{reply}");
    assert_eq!(model.requests().len(), 8);
}

#[tokio::test]
async fn child_takes_no_message_and_is_removed_with_its_root() {
    let (agent, session) = root(obedient().0.agent(clerk([]))).await;
    session.turn("clerk: say done").await.unwrap();
    let child = last_child(&agent, &session).await;
    assert_eq!(code(child.turn("say more").await), "turn.delegated");
    assert_eq!(code(child.deliver("one", "say more").await), "turn.delegated");
    session.remove().await.unwrap();
    assert_eq!(code(agent.existing_session("ada", child.id()).await), "session.not_found");
}

#[tokio::test]
async fn cancelling_the_root_stops_a_running_grandchild() {
    let (builder, model) = obedient();
    let (agent, session) = root(builder.agent(clerk([]).agent(NamedAgent::new("checker", "Checks")))).await;
    let turn = session.turn("clerk: checker: hang").spawn();
    model.wait_for_requests(3).await;
    session.cancel().await.unwrap();
    assert_eq!(turn.outcome().await.unwrap().status, TurnStatus::Cancelled);
    let child = last_child(&agent, &session).await;
    for below in [&child, &last_child(&agent, &child).await] {
        assert_eq!(status(below).await, Some(TurnStatus::Cancelled));
    }
    assert_eq!(session.turn("say hello").await.unwrap().reply, "hello");
}

#[tokio::test]
async fn child_has_the_owners_model_and_the_context_and_passes_the_guardrails() {
    let (builder, house) = obedient();
    let own = ScriptedModel::from_fn(obey);
    let chosen = ChosenModel::Custom { model: Arc::new(own.clone()), secrets: Vec::new() };
    let builder = builder.owner_model(move |_| std::future::ready(Ok(chosen.clone())));
    let builder = builder.guardrail(mask(r"\d{4}", "[number]").unwrap().on([Subject::Result]));
    let look = Tool::new("look", "Looks", |_: Value, call| async move { Ok(call.turn_context::<String>()? + " 1234") });
    let session = session(builder.agent(clerk([look]).model("lab:small"))).await;
    assert_eq!(session.turn("clerk: look").context("acme").await.unwrap().reply, "acme [number]");
    assert_eq!((house.requests().len(), own.requests().len()), (0, 4));
    assert!(!format!("{:?}", own.requests()).contains("1234"));
}
