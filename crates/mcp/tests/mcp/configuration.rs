//! The plugin's options, and what can be wrong with them.

use keelwork_mcp::{Mcp, ServerOptions};
use serde_json::json;

use crate::fixture::Fake;

#[tokio::test]
async fn faults_are_reported_together_with_no_value_and_nothing_is_started() {
    let fake = Fake::new();
    let servers = json!({
        "good": {"command": fake.server("stdio").command},
        "both": {"command": ["x"], "url": "http://127.0.0.1:0"},
        "neither": {},
        "pinned": {"command": ["x"], "pins": {"act": "abc"}},
        "remote": {"url": "ftp://hunter2", "headers": {"x-key": "hunter2\r\nx: y"}},
    });
    let builder = keelwork::without_model().plugin(Mcp::new()).configure("mcp", json!({"servers": servers}));
    let report = builder.build().await.unwrap_err().to_string();
    for words in ["remove one group", "a `command` or a `url`", "pin of \"act\"", "http or https", "header `x-key`"] {
        assert!(report.contains(words), "{report}");
    }
    assert!(!report.contains("hunter2") && !fake.path("received").exists());
}

#[tokio::test]
async fn rule_for_a_tool_that_no_server_could_have_fails_the_build() {
    let fake = Fake::new();
    let servers = json!({"down": {"command": [fake.path("none")]}, "off": {"enabled": false}});
    let asking = |tool: &str| {
        let builder = keelwork::without_model().plugin(Mcp::new()).configure("mcp", json!({"servers": servers}));
        builder.configure("tools", json!({"ask": [tool]})).build()
    };
    for tool in ["down__act", "off__act", "down_files_read_all_1df5cd558608"] {
        asking(tool).await.unwrap();
    }
    for tool in ["dwon__act", "down_act", "wirte"] {
        let error = asking(tool).await.unwrap_err();
        assert!(error.message().contains(&format!("there is no tool {tool:?}")), "{error}");
    }
}

#[test]
fn debug_output_holds_no_secret() {
    let mcp = Mcp::new()
        .server("a", ServerOptions::command(["program", "hunter2"]).env("KEY", "hunter2"))
        .server("b", ServerOptions::url("https://me:hunter2@a.test/hunter2").header("x", "hunter2"));
    let shown = format!("{mcp:?}");
    assert!(shown.contains("https://a.test") && !shown.contains("hunter2"), "{shown}");
}
