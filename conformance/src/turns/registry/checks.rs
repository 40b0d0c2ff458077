//! What keeps a call from running.

use std::sync::Arc;

use keelwork_core::event::EventBody;
use keelwork_core::hook::{CallRequest, Policy, Rewrite, Rewritten, Roles, Verdict};
use keelwork_core::message::Refusal::{CallLimit, Denied, Forbidden, Inactive, ToolCallLimit};
use keelwork_core::message::ToolStatus;
use keelwork_core::tool::{Tool, ToolDefinition, ToolError, ToolOutput};
use keelwork_core::turn::{Turn, TurnInfo};
use keelwork_core::{Principal, Role, Secret, SecretSource, sessions::NewTurn};
use serde_json::{Value, json};

use super::{Bench, Setup, Subject};
use crate::{Checked, turns::rig::Runs};

pub(super) async fn offered(bench: &Bench, turn: &Turn) -> Checked<Vec<String>> {
    Ok(bench.registry.offer(turn).await?.iter().map(|tool| tool.name().to_owned()).collect())
}

pub(super) async fn malformed_calls_are_correctable(subject: &dyn Subject) -> Checked {
    let schema =
        json!({"type": "object", "properties": {"cents": {"type": "integer", "minimum": 1}}, "required": ["cents"]});
    let pay = Tool::from_definition(ToolDefinition::new("pay", "Pay", schema), |_: Value, _| async { Ok("paid") });
    let bench = Bench::new(subject, Setup::of([pay])).await?;
    let wrong = [("pya", json!({})), ("pay", json!({})), ("pay", json!({"cents": 0})), ("pay", json!("{\"cents\":"))];
    bench.batch(&wrong).await?;
    let results = bench.talk.results().await?;
    ensure_eq!(results.len(), 4, "the number of results");
    for (result, named) in results.iter().zip(["pya", "cents", "cents", "JSON"]) {
        ensure!(result.status == ToolStatus::Error && result.invalid, "a malformed call gave {result:?}");
        ensure!(result.parts.text().contains(named), "{:?} does not mention {named}", result.parts.text());
    }
    ensure_eq!(bench.talk.count("tool.dispatched").await?, 0, "the number of dispatches");
    Ok(())
}

pub(super) async fn grants_are_enforced(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let tools =
        [runs.tool("free"), runs.tool("write").needs_grant("fs.write"), runs.tool("run").needs_grant("shell.exec")];
    let bench = Bench::new(subject, Setup::of(tools)).await?;
    let mut start = NewTurn::message("go");
    start.grants.insert("fs.write".into());
    start.settings.tools = Some(vec!["write".into(), "run".into()]);
    let turn = bench.asked(start, &[("free", json!({})), ("write", json!({})), ("run", json!({}))]).await?;
    ensure_eq!(offered(&bench, &turn).await?, ["write"], "what is offered");
    bench.finish(&turn).await?;
    ensure_eq!(runs.names(), ["write"], "what ran");
    ensure_eq!(bench.reasons().await?, [Some(Inactive), None, Some(Forbidden)], "the refusals");
    Ok(())
}

pub(super) async fn roles_are_enforced(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let tools =
        [runs.tool("greet").least_role(Role::Guest), runs.tool("plain"), runs.tool("wipe").least_role(Role::Admin)];
    let mut setup = Setup::of(tools);
    setup.ports.insert::<dyn Roles>(Arc::new(|turn: TurnInfo| async move {
        match &*turn.started.principal.id {
            "guest" => Ok(Role::Guest),
            "user" => Ok(Role::User),
            _ => Err("the directory is down".into()),
        }
    }));
    let bench = Bench::new(subject, setup).await?;
    for (who, allowed) in [("guest", &["greet"][..]), ("user", &["greet", "plain"]), ("stranger", &[])] {
        let (mut start, before) = (NewTurn::message("go"), runs.names().len());
        start.principal = Some(Principal::owner(who));
        let turn = bench.asked(start, &[("greet", json!({})), ("plain", json!({})), ("wipe", json!({}))]).await?;
        ensure!(!offered(&bench, &turn).await?.contains(&"wipe".into()), "{who} is offered an admin's tool");
        bench.finish(&turn).await?;
        ensure_eq!(runs.names()[before..], *allowed, "what ran for {who}");
    }
    ensure_eq!(bench.reasons().await?.into_iter().flatten().collect::<Vec<_>>(), [Forbidden; 6], "the refusals");
    Ok(())
}

pub(super) async fn policy_is_enforced(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let mut setup = Setup::of([runs.tool("act"), runs.tool("look").read_only()]);
    setup.ports.insert::<dyn Policy>(Arc::new(|_: CallRequest| async { Ok(Verdict::Allow) }));
    setup.ports.insert::<dyn Policy>(Arc::new(|call: CallRequest| async move {
        match call.arguments["policy"].as_str() {
            Some("denies") => Ok(Verdict::Deny("not today".into())),
            Some("fails") => Err("the rules are missing".into()),
            Some("panics") => std::panic::resume_unwind(Box::new("on purpose")),
            _ => Ok(Verdict::Allow),
        }
    }));
    let bench = Bench::new(subject, setup).await?;
    let cases = [("act", "denies"), ("look", "denies"), ("act", "fails"), ("act", "panics"), ("act", "allows")];
    bench.batch(&cases.map(|(tool, policy)| (tool, json!({ "policy": policy })))).await?;
    ensure_eq!(bench.reasons().await?, [Some(Denied), Some(Denied), Some(Denied), Some(Denied), None], "the refusals");
    ensure_eq!(runs.names(), ["act"], "what ran");
    ensure!(bench.talk.results().await?[0].parts.text().contains("not today"), "the model is not told the reason");
    Ok(())
}

pub(super) async fn rewriting_comes_first(subject: &dyn Subject) -> Checked {
    let (runs, capped) = (Runs::default(), json!({"cents": 100}));
    let mut setup = Setup::of([runs.tool("pay")]);
    setup
        .ports
        .insert::<dyn Rewrite>(Arc::new(|_: CallRequest| async { Ok(Rewritten::Replace(json!({"cents": 100}))) }));
    setup.ports.insert::<dyn Policy>(Arc::new(|call: CallRequest| async move {
        Ok(if call.arguments["cents"] == 100 {
            Verdict::Ask("it pays".into())
        } else {
            Verdict::Deny("too much".into())
        })
    }));
    let bench = Bench::new(subject, setup).await?;
    let asked = bench.batch(&[("pay", json!({"cents": 5000}))]).await?.approvals;
    ensure_eq!(asked.iter().map(|it| &*it.arguments).collect::<Vec<_>>(), [&capped], "what a person is shown");
    bench.talk.decide(&asked[0].approval, true).await?;
    bench.resume().await?;
    ensure_eq!(runs.all().iter().map(|run| &run.arguments).collect::<Vec<_>>(), [&capped], "what the tool was given");
    let recorded = bench.talk.events().await?.into_iter().find_map(|event| match event.body {
        EventBody::ToolDispatched(dispatch) => dispatch.arguments,
        _ => None,
    });
    ensure_eq!(recorded.as_deref(), Some(&capped), "what the dispatch records");
    Ok(())
}

pub(super) async fn limits_count_only_calls_that_ran(subject: &dyn Subject) -> Checked {
    let runs = Runs::default();
    let mut setup =
        Setup::of([runs.tool("rare").max_calls(1), runs.tool("look").read_only(), runs.tool("no").needs_grant("x")]);
    setup.max_calls = 3;
    let bench = Bench::new(subject, setup).await?;
    bench.batch(&["no", "rare", "rare", "missing", "look", "look", "look"].map(|tool| (tool, json!({})))).await?;
    let expected = [Some(Forbidden), None, Some(ToolCallLimit), None, None, None, Some(CallLimit)];
    ensure_eq!(bench.reasons().await?, expected, "the refusals");
    bench.batch(&[("rare", json!({}))]).await?;
    ensure_eq!(runs.names(), ["rare", "look", "look", "rare"], "what ran in two turns");
    Ok(())
}

pub(super) async fn secrets_are_redacted(subject: &dyn Subject) -> Checked {
    const KEY: &str = "sk-kit-0123456789";
    let shows = Tool::new("shows", "Leak", |_: Value, _| async {
        Ok(ToolOutput::new(format!("the key is {KEY}.")).with_details(json!({"lines": [KEY]})))
    });
    let fails = Tool::new("fails", "Leak", |_: Value, _| async { Err::<(), _>(ToolError::failed(KEY)) });
    let mut setup = Setup::of([shows, fails]);
    setup.ports.insert::<dyn SecretSource>(Arc::new(Secret::from(KEY)));
    let bench = Bench::new(subject, setup).await?;
    bench.batch(&[("shows", json!({})), ("fails", json!({}))]).await?;
    let journal = serde_json::to_string(&bench.talk.events().await?)?;
    ensure!(!journal.contains(KEY) && journal.contains("the key is [redacted]."), "the journal is {journal}");
    Ok(())
}
