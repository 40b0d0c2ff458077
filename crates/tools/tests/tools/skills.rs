//! Skills from code, and tools that come and go.

use std::{collections::BTreeMap, sync::Arc};

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, kinds, results, scripted, session, statuses, transcript};
use keelwork_core::message::{Parts, ToolStatus};
use keelwork_core::model::ModelRequest;
use keelwork_core::tool::{Skill, Tool, ToolSource};
use keelwork_sdk::NamedAgent;
use parking_lot::Mutex;
use serde_json::json;

fn offered(request: &ModelRequest) -> String {
    request.tools.iter().map(|tool| tool.name()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn skill_costs_one_line_until_it_is_loaded_and_its_files_can_be_read() {
    let files = BTreeMap::from([("forms.md".into(), "Form 7".into()), ("big.md".to_owned(), "x".repeat(70_000))]);
    let skill = Skill::new("tax", "File\n  a return", "Be exact.").with_references(files);
    let read = |path: &str| Step::call("read_skill_reference", json!({"skill": "tax", "path": path}));
    let script = [
        Step::call("load_skill", json!({"name": "tax"})),
        read("./forms.md"),
        read("../x"),
        read("big.md"),
        Step::text("ok"),
    ];
    let (builder, model) = scripted(script);
    let session =
        session(builder.system("Help.").skill(skill).tool(Runs::default().tool("file").in_skill("tax"))).await;
    session.turn("go").await.unwrap();

    let requests = model.requests();
    assert!(requests.iter().all(
        |it| &*it.system == "Help.\n\nSkills. Call `load_skill` before a task that one fits:\n- tax: File a return"
    ));
    assert_eq!(offered(&requests[0]), "load_skill read_skill_reference");
    assert_eq!(offered(&requests[1]), "load_skill read_skill_reference file");
    let told: Vec<_> = results(&session).await.iter().map(|result| result.parts.text().into_owned()).collect();
    assert_eq!(
        told[..2],
        ["Skill `tax`:\nBe exact.\n\nIts files, for `read_skill_reference`: big.md, forms.md", "Form 7"]
    );
    assert!(told[2].starts_with("Error") && told[3].ends_with("[cut: 65536 of 70000 bytes are shown]"));
}

#[tokio::test]
async fn skill_that_is_always_on_needs_no_loading() {
    let (builder, model) = scripted([call("file"), Step::text("ok")]);
    let builder = builder
        .skill(Skill::new("tax", "Tax", "Be exact.").always_on())
        .tool(Runs::default().tool("file").in_skill("tax"));
    let session = session(builder).await;
    session.turn("go").await.unwrap();
    assert_eq!(
        (&*model.requests()[0].system, offered(&model.requests()[0])),
        ("Skill `tax`:\nBe exact.", "file".into())
    );
    assert_eq!(statuses(&session).await, [ToolStatus::Ok]);
}

#[tokio::test]
async fn matchers_choice_is_recorded_once_and_a_fork_keeps_it() {
    let (builder, model) = scripted(vec![Step::text("ok"); 4]);
    let builder =
        builder.skill(Skill::new("tax", "Tax", "Be exact.")).tool(Runs::default().tool("file").in_skill("tax"));
    let builder = builder.skill_matcher(|request| async move {
        let fitting = request.skills.iter().filter(|skill| request.message.text().contains(&*skill.name));
        Ok(fitting.map(|skill| skill.name.to_string()).collect())
    });
    let session = session(builder).await;
    for message in ["hello", "my tax", "more tax"] {
        session.turn(message).await.unwrap();
    }
    session.fork("copy").await.unwrap().turn("hello").await.unwrap();

    let offers: Vec<_> = model.requests().iter().map(offered).collect();
    assert_eq!(offers, ["load_skill", "load_skill file", "load_skill file", "load_skill file"]);
    assert_eq!(model.requests()[1].messages[3].parts().text(), "Skill `tax`:\nBe exact.");
    assert_eq!(transcript(&session).await.len(), 7);
    assert_eq!(kinds(&session).await.iter().filter(|kind| *kind == "skills.loaded").count(), 1);
}

#[tokio::test]
async fn sources_tools_come_and_go_and_cannot_take_a_name() {
    struct Changing(Mutex<Arc<[Tool]>>);
    impl ToolSource for Changing {
        fn tools(&self) -> Arc<[Tool]> {
            self.0.lock().clone()
        }
    }
    let (own, remote) = (Runs::default(), Runs::default());
    let source =
        Arc::new(Changing(Mutex::new([remote.tool("read"), remote.tool("bad name"), remote.tool("old")].into())));
    let (builder, model) = scripted([call("read"), Step::text("1"), Step::text("2")]);
    let session = session(builder.tool(own.tool("read")).contribute::<dyn ToolSource>(source.clone())).await;
    session.turn("go").await.unwrap();
    *source.0.lock() = [remote.tool("new")].into();
    session.turn("go").await.unwrap();
    assert_eq!(model.requests().iter().map(offered).collect::<Vec<_>>(), ["read old", "read old", "read new"]);
    assert_eq!((own.all().len(), remote.all().len()), (1, 0));
}

#[tokio::test]
async fn skill_with_no_description_is_loaded_only_by_a_persons_own_words() {
    let ok = || Step::text("ok");
    let delegation = Step::call("helper", json!({"task": "/ship it"}));
    let script = [Step::call("load_skill", json!({"name": "ship"})), delegation, ok(), ok(), ok(), ok(), ok()];
    let (builder, model) = scripted(script);
    let builder =
        builder.skill(Skill::new("tax", "Tax", "Be exact.")).skill(Skill::new("ship", "", "Deploy $ARGUMENTS."));
    let session = session(builder.agent(NamedAgent::new("helper", "Helps"))).await;
    session.turn("/shipment").await.unwrap();
    session.turn(Parts::untrusted("/ship it")).await.unwrap();
    assert!(!format!("{:?}", model.requests()).contains("Deploy"));
    assert!(!model.requests()[0].system.contains("ship"));
    assert!(results(&session).await[0].parts.text().contains("only the user can invoke this skill"));

    for version in ["v1", "v2"] {
        session.turn(format!("/ship {version}")).await.unwrap();
        let told = model.requests().pop().unwrap().messages.last().unwrap().parts().text().into_owned();
        assert_eq!(told, format!("Skill `ship`:\nDeploy {version}."));
    }
    assert_eq!(kinds(&session).await.iter().filter(|kind| *kind == "skills.loaded").count(), 1);
}
