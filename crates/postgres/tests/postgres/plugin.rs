//! The plugin in an agent.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::plugin::Plugin;
use keelwork_core::tool::{Tool, ToolContext};
use keelwork_postgres::{Postgres, PostgresOptions};
use keelwork_sdk::{Agent, AgentBuilder};
use serde_json::{Value, json};

use crate::fixture::Site;

/// An agent that lacks a store and a model.
pub(crate) fn agent() -> AgentBuilder {
    let builder = Agent::builder().plugin(keelwork_sessions::SessionsPlugin::new());
    builder.plugin(keelwork_tools::ToolsPlugin::new()).plugin(keelwork_loop::LoopPlugin::new())
}

#[tokio::test]
async fn agents_share_sessions_and_the_password_stays_out_of_them() {
    let site = Site::new();
    let url = site.url.clone();
    let leak = Tool::new("env", "Shows the environment", move |_: Value, _: ToolContext| {
        std::future::ready(Ok(format!("DATABASE_URL={url}")))
    });
    let first = agent()
        .plugin(Postgres::at(&*site.url))
        .configure("postgres", json!({"schema": site.options.schema}))
        .plugin(ScriptedModel::new([Step::call("env", json!({})), Step::text("Done")]))
        .tool(leak);
    let first = first.build().await.unwrap();
    assert_eq!(first.session("ann", "s").await.unwrap().turn("Look").await.unwrap().reply, "Done");

    let second = agent().plugin(site.open().await).plugin(ScriptedModel::new([])).build().await.unwrap();
    let history = second.session("ann", "s").await.unwrap().history().await.unwrap();
    assert!(history[2].parts().text().contains(":[redacted]@"), "{:?}", history[2]);
}

#[tokio::test]
async fn url_comes_from_the_variable_that_is_named() {
    let build = async |variable: &str| {
        let options = json!({"url_env": variable, "schema": Site::new().options.schema});
        agent().plugin(Postgres::new()).configure("postgres", options).plugin(ScriptedModel::new([])).build().await
    };
    build("KEELWORK_TEST_POSTGRES_URL").await.unwrap().session("ann", "s").await.unwrap();
    assert!(build("KEELWORK_TEST_UNSET").await.unwrap_err().message().contains("KEELWORK_TEST_UNSET is not set"));
    assert!(!build("postgres://ann:hunter2@127.0.0.1/db").await.unwrap_err().message().contains("hunter2"));
}

#[test]
fn options_are_checked_without_io() {
    let plugin = Postgres::new();
    assert_eq!((&*plugin.manifest().id, plugin.check(&plugin.defaults())), ("postgres", Vec::new()));
    let bad = json!({"url_env": "", "schema": "a\"; DROP", "max_connections": 0, "timeout_seconds": 0});
    assert_eq!(plugin.check(&serde_json::from_value(bad).unwrap()).len(), 4);
    assert!(serde_json::from_value::<PostgresOptions>(json!({"url": "postgres://"})).is_err());
}
