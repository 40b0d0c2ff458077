//! The plugin in a graph, and what a model is shown.

use std::sync::Arc;

use keelwork::{message::ToolStatus, turn::LoopPlugin};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_workspace::fs::{FileSystem, MemoryFileSystem};
use keelwork_workspace::{Mount, Workspace};
use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, WITHHELD, assert_has};

#[tokio::test]
async fn the_tools_have_the_contracts_names_arguments_and_grants() {
    let site = Site::new();
    let tools = site.workspace().tools().await.unwrap();
    let describe = |tool: &keelwork::Tool| {
        let schema = tool.definition().parameters();
        let required = |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let names = schema["properties"].as_object().unwrap().keys();
        let mut names: Vec<_> = names.map(|name| format!("{name}{}", if required(name) { "" } else { "?" })).collect();
        names.sort();
        assert_eq!(tool.rules().workspace.as_deref(), tool.rules().grant.as_ref().and(site.root.to_str()));
        format!("{}({}) {}", tool.definition().name(), names.join(" "), json!(tool.rules().grant))
    };
    assert_eq!(
        tools.iter().map(describe).collect::<Vec<_>>(),
        [
            "read(limit? offset? path) null",
            "ls(path?) null",
            "find(path? pattern) null",
            "grep(context? glob? ignore_case? literal? path? pattern) null",
            "write(content path) \"fs.write\"",
            "edit(edits path) \"fs.write\"",
            "bash(command stdin? timeout_seconds?) \"shell.exec\"",
        ]
    );
}

#[tokio::test]
async fn with_no_grant_a_model_gets_four_short_tools_and_nothing_is_created() {
    let model = ScriptedModel::new([Step::text("Hello")]);
    let fixture = Fixture::on(Site::new(), |site| {
        let workspace = site.workspace().home(site.root.join("state"));
        keelwork::without_model().plugin(LoopPlugin::new()).plugin(model.clone()).plugin(workspace)
    })
    .await;
    fixture.session.turn("Hi").await.unwrap();
    let offered = &model.requests()[0].tools;
    assert_eq!(offered.len(), 4);
    assert!(json!(offered).to_string().len() < 1100);
    assert_eq!(fixture.call("write", json!({"path": "a", "content": ""})).await.status, ToolStatus::Refused);
    assert_eq!(fixture.call("bash", json!({"command": ": >a"})).await.status, ToolStatus::Refused);
    assert!(fixture.names("").is_empty() && fixture.names(&fixture.home).is_empty());
}

#[tokio::test]
async fn the_graphs_file_system_is_used() {
    let fs = Arc::new(MemoryFileSystem::new());
    let fixture =
        Fixture::on(Site::new(), |site| builder(site.workspace()).provide::<dyn FileSystem>("memory", fs)).await;
    fixture.ok("write", json!({"path": "a/b", "content": "needle"})).await;
    assert_eq!(fixture.ok("grep", json!({"pattern": "needle"})).await, "a/b:1:needle");
    assert!(fixture.names("").is_empty());
}

#[tokio::test]
async fn configuration_is_merged_over_the_code() {
    let options = json!({"sandbox": {"enabled": false}, "pass_env": ["API_KEY"]});
    let fixture = Fixture::on(Site::new(), |site| builder(site.workspace()).configure("workspace", options)).await;
    let printed = fixture.ok("bash", json!({"command": "cd ../outside && printf \"$API_KEY ${#API_KEY}\""})).await;
    assert_eq!(printed, format!("[redacted] {}", WITHHELD.len()));
    assert!(!format!("{:?}", fixture.workspace()).contains(WITHHELD));
}

#[tokio::test]
async fn mistakes_are_reported_by_the_build() {
    let site = Site::new();
    for (workspace, options, why) in [
        (Workspace::at(site.root.join("none")), json!({}), "name a folder that exists"),
        (site.workspace().home(&site.root), json!({}), "choose another folder"),
        (site.workspace(), json!({"sandbox": {"netwrk": true}}), "did you mean `network`"),
        (site.workspace(), json!({"sandbox": {"mounts": [{"path": "data"}]}}), "is relative"),
    ] {
        assert_has(builder(workspace).configure("workspace", options).build().await.unwrap_err().message(), why);
    }
}

#[tokio::test]
async fn faulty_options_are_refused_with_no_graph_too() {
    let site = Site::new();
    let workspace = site.workspace().mount(Mount::read_only("data")).pass_env("A=b").max_memory_mib(0).max_processes(0);
    let error = workspace.tools().await.unwrap_err();
    assert_eq!(error.code(), "config.invalid");
    for why in ["is relative", "`pass_env`", "max_memory_mib", "max_processes"] {
        assert_has(error.message(), why);
    }
}
