//! Both transports against npm's `@modelcontextprotocol/server-everything`.

use std::process::Stdio;

use keelwork::{Agent, message::ToolStatus};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_mcp::{Instructions, Mcp, ServerOptions};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::fixture::{PATIENCE, agent, assert_result, call, client, progress, rerun, session, text, until};

/// Names the folder that holds `node_modules`.
const PACKAGES: &str = "KEELWORK_TEST_NPM";

fn program() -> String {
    let folder = std::env::var(PACKAGES).unwrap_or_else(|_| panic!("{PACKAGES} is not set; run `cargo xtask test`"));
    folder + "/node_modules/.bin/mcp-server-everything"
}

/// Enough to find `node`, and no more.
fn clean_environment() -> [(&'static str, String); 1] {
    [("PATH", std::env::var("PATH").unwrap())]
}

async fn exercise(agent: &Agent) {
    let server = client(agent).servers().remove(0);
    assert!(server.connected, "{server:?}");
    assert_eq!(text(&call(agent, "e__echo", json!({"message": "é 字"})).await), "Echo: é 字");
    assert!(text(&call(agent, "e__get-sum", json!({"a": 2, "b": 40})).await).contains("42"));
    assert_eq!(call(agent, "e__get-tiny-image", json!({})).await.parts.media().count(), 1);
    assert!(text(&call(agent, "e__get-resource-links", json!({"count": 1})).await).contains("](demo://"));

    let weather = call(agent, "e__get-structured-content", json!({"location": "Chicago"})).await;
    assert_eq!(weather.details.as_deref(), Some(&text(&weather).parse::<Value>().unwrap()));
    let reports = progress(agent, "e__trigger-long-running-operation", json!({"duration": 0.2, "steps": 2})).await;
    assert_eq!(reports, ["1/2", "2/2"]);

    let research = server.tools.iter().find(|tool| tool.name == "simulate-research-query").unwrap();
    assert!(research.withheld.as_ref().unwrap().contains("only as an MCP task"));
    let asking = session(agent).await;
    let waiting = asking.call("e__trigger-elicitation-request", json!({})).await.unwrap();
    let answered = asking.answer(&waiting.waits[0].wait, json!({"name": "Ada Lovelace"})).await.unwrap();
    assert!(text(&answered.result.unwrap()).contains("Ada Lovelace"));

    let listed: Value = text(&call(agent, "e__list_resources", json!({})).await).parse().unwrap();
    let uri = listed["resources"][0]["uri"].as_str().unwrap();
    let read = call(agent, "e__read_resource", json!({ "uri": uri })).await;
    assert!(read.untrusted && text(&read).starts_with(&format!("[resource {uri}]\n#")), "{read:?}");
    assert!(text(&call(agent, "e__list_resources", json!({"templates": true})).await).contains("uriTemplate"));
    assert_result(
        &call(agent, "e__read_resource", json!({"uri": "demo://none"})).await,
        ToolStatus::Error,
        "not found",
    );

    let prompts = client(agent).prompts("e").await.unwrap();
    assert!(prompts.iter().any(|prompt| prompt.name == "args-prompt" && prompt.arguments == ["city", "state"]));
    let prompt = client(agent).prompt("e", "args-prompt", [("city".into(), "Oslo".into())].into()).await.unwrap();
    assert!(prompt.has_untrusted() && prompt.text().contains("Oslo"), "{prompt:?}");
    assert_eq!(client(agent).prompt("e", "args-prompt", [].into()).await.unwrap_err().code(), "mcp.prompt_failed");
}

#[tokio::test]
async fn instructions_reach_the_prompt_unless_the_server_has_pins_and_they_have_none() {
    let server = ServerOptions::command([program(), "stdio".into()]);
    let told = async |server: ServerOptions| {
        let model = ScriptedModel::new([Step::text("Hi")]);
        let mcp = Mcp::new().server("e", server).environment(clean_environment());
        let agent = keelwork::standard().plugin(model.clone()).plugin(mcp).build().await.unwrap();
        let status = until(&agent, |server| server.connected).await;
        session(&agent).await.turn("Hello").await.unwrap();
        agent.shutdown(PATIENCE).await.unwrap();
        (model.requests()[0].system.contains(status.instructions.as_ref().unwrap().text.trim()), status)
    };
    let (is_told, status) = told(server.clone()).await;
    assert!(is_told);
    let pinned = server.pin("echo", status.tools.iter().find(|tool| tool.name == "echo").unwrap().hash.to_string());
    assert!(!told(pinned.clone()).await.0);
    assert!(told(pinned.pin(Instructions::PIN, status.instructions.unwrap().hash.to_string())).await.0);
}

#[tokio::test]
async fn over_stdio() {
    let mcp = Mcp::new().server("e", ServerOptions::command([program(), "stdio".into()]).env("MODE", "test"));
    let agent = agent(mcp.environment(clean_environment())).await;
    exercise(&agent).await;
    let seen: Value = text(&call(&agent, "e__get-env", json!({})).await).parse().unwrap();
    assert_eq!((seen["MODE"].as_str(), seen.get(PACKAGES)), (Some("test"), None));
    agent.shutdown(PATIENCE).await.unwrap();
}

/// The server binds every interface, so this test runs itself again where there is only the loopback.
#[tokio::test]
async fn over_http_and_across_a_restart() {
    const INSIDE: &str = "KEELWORK_TEST_MCP_INSIDE";
    let program = program();
    if std::env::var_os(INSIDE).is_none() {
        let bwrap = ["bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/"];
        let inner = rerun(&[&bwrap[..], &["--proc", "/proc"]].concat(), INSIDE).output().await.unwrap();
        let printed = String::from_utf8_lossy(&[inner.stdout, inner.stderr].concat()).into_owned();
        return assert!(inner.status.success() && printed.contains("1 passed"), "{printed}");
    }
    // Some kernels put tunnel devices in every namespace, so it is routes that show a way out.
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(routes.lines().skip(1).all(|route| route.starts_with("lo\t")), "{routes}");

    let serve = async || {
        let mut command = Command::new(&program);
        command.arg("streamableHttp").env_clear().envs(clean_environment()).env("PORT", "3001").kill_on_drop(true);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        while !lines.next_line().await.unwrap().unwrap().contains("listening") {}
        child
    };
    let mut first = serve().await;
    let agent = agent(Mcp::new().server("e", ServerOptions::url("http://127.0.0.1:3001/mcp"))).await;
    exercise(&agent).await;

    first.kill().await.unwrap();
    assert_result(&call(&agent, "e__echo", json!({"message": "lost"})).await, ToolStatus::Error, "cannot be reached");
    until(&agent, |server| !server.connected).await;
    let _second = serve().await;
    until(&agent, |server| server.connected).await;
    assert_eq!(text(&call(&agent, "e__echo", json!({"message": "back"})).await), "Echo: back");
    agent.shutdown(PATIENCE).await.unwrap();
}
