use keelwork::{message::ToolStatus, tool::ToolSource};
use keelwork_mcp::{Mcp, ServerOptions};
use serde_json::json;

use crate::fixture::{Fake, agent, assert_problem, assert_result, call, client, text, tool, until};

#[tokio::test]
async fn token_is_sent_and_redacted() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let mut server = ServerOptions::url(origin).header("Accept", "application/json");
    server.token_env = Some("CRM".into());
    let agent = agent(Mcp::new().server("s", server).environment([("CRM", "token-0123456789\n")])).await;
    let echo = json!({"result": {"content": [{"type": "text", "text": "got token-0123456789"}]}});
    assert_eq!(text(&call(&agent, "s__act", json!({"do": "answer", "with": echo})).await), "got [redacted]");
    assert_eq!(fake.received("tools/call")[0]["authorization"], "Bearer token-0123456789");
}

#[tokio::test]
async fn tool_that_runs_only_as_a_task_is_withheld_whether_the_list_is_streamed_or_plain_json() {
    let with_tasks = |name, support| {
        let mut tool = tool(name);
        tool["execution"] = json!({"taskSupport": support});
        tool
    };
    for path in ["/mcp", "/json"] {
        let fake = Fake::listing(json!([with_tasks("act", "optional"), with_tasks("research", "required")]));
        let (_child, origin) = fake.listen().await;
        let agent = agent(Mcp::new().server("s", ServerOptions::url(origin + path))).await;
        let server = client(&agent).servers().remove(0);
        let research = server.tools.iter().find(|tool| tool.name == "research").unwrap();
        assert!(research.withheld.as_ref().unwrap().contains("only as an MCP task"), "{path}");
        assert_eq!(client(&agent).tools().len(), 1, "{path}");
        assert_eq!(fake.received("tools/list").len(), 1, "{path}");
        assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
    }
}

#[tokio::test]
async fn refused_list_names_its_status() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let agent = agent(Mcp::new().server("s", ServerOptions::url(origin + "/busy"))).await;
    assert_problem(&client(&agent).servers()[0], "429");
}

#[tokio::test]
async fn connection_dropped_after_sending_is_unknown_and_not_sent_again() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let agent = agent(Mcp::new().server("s", ServerOptions::url(origin))).await;
    assert_result(&call(&agent, "s__act", json!({"do": "drop"})).await, ToolStatus::Unknown, "gave no result");
    assert_result(&call(&agent, "s__act", json!({"do": "hang"})).await, ToolStatus::Unknown, "gave no result");
    assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
    assert_eq!(fake.received("tools/call").len(), 3);
}

#[tokio::test]
async fn expired_session_fails_the_call_and_is_made_anew() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let agent = agent(Mcp::new().server("s", ServerOptions::url(origin))).await;
    assert_result(&call(&agent, "s__act", json!({"do": "expire"})).await, ToolStatus::Error, "session has expired");
    until(&agent, |server| server.connected && fake.received("initialize").len() == 2).await;
    assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
}

#[tokio::test]
async fn server_that_has_gone_fails_the_call_without_quoting_its_url() {
    let fake = Fake::new();
    let (mut child, origin) = fake.listen().await;
    let agent = agent(Mcp::new().server("s", ServerOptions::url(origin + "/private-path"))).await;
    child.kill().await.unwrap();
    let result = call(&agent, "s__act", json!({})).await;
    assert_result(&result, ToolStatus::Error, "cannot be reached");
    let server = until(&agent, |server| !server.connected).await;
    assert!(!format!("{result:?} {server:?}").contains("private-path"));
}

#[tokio::test]
async fn redirect_is_not_followed_and_a_refusal_names_its_status() {
    let fake = Fake::new();
    let (_child, origin) = fake.listen().await;
    let at = |path| ServerOptions::url(format!("{origin}/{path}"));
    let servers = client(&agent(Mcp::new().server("a", at("moved")).server("b", at("locked"))).await).servers();
    assert_problem(&servers[0], "redirects are not followed");
    assert_problem(&servers[1], "401");
    assert!(fake.received("initialize").iter().all(|request| request["path"] != "/mcp"));
}
