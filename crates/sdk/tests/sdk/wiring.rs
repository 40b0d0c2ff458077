//! What a builder is given, and what a build reports.

use std::sync::Arc;

use keelwork_conformance::rig::{Runs, call, code, scripted, session, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::Limit;
use keelwork_core::model::Model;
use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Scope, Wiring};
use keelwork_core::tool::{Tool, ToolContext, ToolError, ToolSource};
use keelwork_core::{Result, async_trait};
use keelwork_loop::{LoopOptions, LoopPlugin};
use keelwork_sqlite::Sqlite;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

mod bank {
    pub(super) async fn refund(order: &str, cents: u64, key: &str) -> std::io::Result<String> {
        Ok(format!("{cents} cents for order {order} under a key of {} parts", key.split('-').count()))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Refund {
    order: String,
    cents: u64,
}

async fn refund(args: Refund, call: ToolContext) -> Result<String, ToolError> {
    Ok(bank::refund(&args.order, args.cents, call.idempotency_key()).await?)
}

#[tokio::test]
async fn typed_tool_is_shown_its_schema_and_given_its_arguments() {
    let folder = tempfile::tempdir().unwrap();
    let (builder, model) =
        scripted([Step::call("refund", json!({"order": "42", "cents": 500})), Step::text("Refunded")]);
    let builder = builder.plugin(Sqlite::at(folder.path().join("support.db"))).system("You handle refunds.");
    let session = session(builder.tool(Tool::new("refund", "Refund an order", refund).needs_approval())).await;
    session.approve(&session.turn("Refund order 42").await.unwrap().approvals[0].approval).await.unwrap();

    let last = model.requests().remove(1);
    assert_eq!(last.tools[0].parameters()["required"], json!(["order", "cents"]));
    assert_eq!(last.messages[2].parts().text(), "500 cents for order 42 under a key of 3 parts");
}

#[tokio::test]
async fn build_reports_every_mistake_in_the_tools_together() {
    let runs = Runs::default();
    let tools = [
        runs.tool("write"),
        runs.tool("write"),
        runs.tool("files/read"),
        runs.tool("knead").in_skill("bake"),
        Tool::new("echo", "Echo", |text: String, _| async { Ok(text) }),
    ];
    let builder = tools.into_iter().fold(without_model(), |builder, tool| builder.tool(tool));
    let report = builder.configure("tools", json!({"ask": ["wirte"]})).build().await.unwrap_err().to_string();
    for named in ["two tools have this name", "files/read", "no skill `bake`", "only an object", "did you mean `write`"]
    {
        assert!(report.contains(named), "{named} is not in:\n{report}");
    }
}

#[tokio::test]
async fn agent_without_a_model_refuses_messages() {
    assert_eq!(code(session(without_model()).await.turn("hello").await), "agent.no_model");
}

#[tokio::test]
async fn turn_scoped_plugin_overrides_the_model_and_adds_a_tool_for_one_turn_at_a_time() {
    struct PerTurn(Arc<Mutex<Vec<String>>>, Runs);

    #[async_trait]
    impl Plugin for PerTurn {
        type Options = NoOptions;

        fn manifest(&self) -> Manifest {
            keelwork_core::manifest!("per-turn").scope(Scope::Turn).provides::<dyn Model>().contributes::<Tool>()
        }

        async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
            let (number, life) = (wiring.turn().unwrap().info().number, self.0.clone());
            life.lock().push(format!("start {number}"));
            wiring.on_stop(async move {
                life.lock().push(format!("stop {number}"));
                Ok(())
            });
            wiring.contribute(Arc::new(self.1.tool("own")))?;
            wiring
                .provide::<dyn Model>(Arc::new(ScriptedModel::new([call("own"), Step::text(format!("turn {number}"))])))
        }
    }

    let (life, runs) = (Arc::default(), Runs::default());
    let session = session(scripted([]).0.plugin(PerTurn(Arc::clone(&life), runs.clone()))).await;
    assert_eq!(session.turn("go").await.unwrap().reply, "turn 1");
    let callers: Arc<dyn Model> = Arc::new(ScriptedModel::new([Step::text("the caller's")]));
    assert_eq!(session.turn("go").with(callers).await.unwrap().reply, "the caller's");
    assert_eq!((life.lock().join(", "), runs.all().len()), ("start 1, stop 1, start 2, stop 2".into(), 1));
}

/// A source that has some tools now, and may later have any whose name starts with `remote_`.
struct Remote(Arc<[Tool]>);

impl ToolSource for Remote {
    fn tools(&self) -> Arc<[Tool]> {
        self.0.clone()
    }

    fn may_offer(&self, name: &str) -> bool {
        name.starts_with("remote_")
    }
}

#[tokio::test]
async fn misspelt_name_in_ask_fails_the_build_even_beside_a_source() {
    for (name, expected) in
        [("write", "ok"), ("remote_later", "ok"), ("wirte", "tool.invalid"), ("remote_ later", "tool.invalid")]
    {
        let builder = without_model().tool(Runs::default().tool("write"));
        let builder = builder.contribute::<dyn ToolSource>(Arc::new(Remote([].into())));
        assert_eq!(code(builder.configure("tools", json!({ "ask": [name] })).build().await), expected, "{name}");
    }
}

#[tokio::test]
async fn turns_own_source_offers_its_tools_to_that_turn_alone() {
    let (runs, session) = (Runs::default(), session(without_model()).await);
    let source: Arc<dyn ToolSource> = Arc::new(Remote([runs.tool("remote_read")].into()));
    session.call("remote_read", json!({})).with(source).await.unwrap();
    assert!(session.call("remote_read", json!({})).await.unwrap().result.unwrap().invalid);
    assert_eq!(runs.all(), ["remote_read"]);
}

#[tokio::test]
async fn turn_scoped_plugin_cannot_give_what_belongs_to_the_agent() {
    struct Late(fn(Manifest) -> Manifest);

    #[async_trait]
    impl Plugin for Late {
        type Options = NoOptions;

        fn manifest(&self) -> Manifest {
            self.0(keelwork_core::manifest!("late").scope(Scope::Turn))
        }

        async fn activate(&self, _: NoOptions, _: &mut Wiring) -> Result<()> {
            Ok(())
        }
    }

    for (plugin, named) in [
        (Late(Manifest::contributes::<keelwork_core::tool::Skill>), "its skills"),
        (Late(Manifest::contributes::<dyn keelwork_core::hook::Admission>), "its admission hook"),
    ] {
        let error = without_model().plugin(plugin).build().await.unwrap_err();
        assert!(error.code() == "graph.invalid" && error.message().contains(named), "{error}");
    }
}

#[tokio::test]
async fn options_given_to_a_plugin_lie_under_its_configuration() {
    let mut options = LoopOptions::default();
    (options.system, options.max_steps) = ("Be brief.".into(), 5);
    let (builder, model) = scripted([call("look")]);
    let builder = builder.plugin(LoopPlugin::with_options(options)).configure("loop", json!({"max_steps": 1}));
    let session = session(builder.tool(Runs::default().tool("look"))).await;
    assert_eq!(session.turn("go").await.unwrap().limit, Some(Limit::Steps));
    assert!(model.requests()[0].system.starts_with("Be brief."));
}
