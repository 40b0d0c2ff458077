//! The test server, and short ways to an agent that uses it.

use std::{fs, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use keelwork::message::{ToolResult, ToolStatus};
use keelwork::{Agent, EventBody, Session};
use keelwork_mcp::{Mcp, McpClient, ServerOptions, ServerStatus};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/server.py");
/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// The folder of one test server.
pub(crate) struct Fake(TempDir);

pub(crate) fn tool(name: &str) -> Value {
    json!({"name": name, "description": "Does as told", "inputSchema": {"type": "object"}})
}

impl Fake {
    /// With the one tool `act`.
    pub(crate) fn new() -> Self {
        Self::listing(json!([tool("act")]))
    }

    pub(crate) fn listing(tools: Value) -> Self {
        let fake = Self(TempDir::new().unwrap());
        fs::write(fake.path("tools.json"), tools.to_string()).unwrap();
        fake
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn server(&self, mode: &str) -> ServerOptions {
        ServerOptions::command(["python3", "-IS", SCRIPT, self.0.path().to_str().unwrap(), mode])
    }

    /// An agent with this as the server `s`.
    pub(crate) async fn agent(&self, mode: &str) -> Agent {
        agent(Mcp::new().server("s", self.server(mode))).await
    }

    /// Serves HTTP on the loopback address, and gives the origin.
    pub(crate) async fn listen(&self) -> (Child, String) {
        let mut command = Command::new("python3");
        command.args(&self.server("http").command[1..]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        (child, format!("http://127.0.0.1:{port}"))
    }

    /// The messages of `method` that it has been sent.
    pub(crate) fn received(&self, method: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.path("received")).unwrap_or_default();
        let messages = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|message| message["method"] == method).collect()
    }
}

pub(crate) async fn agent(mcp: Mcp) -> Agent {
    let options = json!({"start_timeout_seconds": PATIENCE.as_secs()});
    keelwork::without_model().plugin(mcp).configure("mcp", options).build().await.unwrap()
}

pub(crate) fn client(agent: &Agent) -> Arc<McpClient> {
    agent.port().unwrap()
}

/// Waits until the first server stands as `condition` wants.
pub(crate) async fn until(agent: &Agent, condition: impl Fn(&ServerStatus) -> bool) -> ServerStatus {
    let client = client(agent);
    let waited = tokio::time::timeout(PATIENCE, client.wait_for(|servers| condition(&servers[0]))).await;
    waited.unwrap_or_else(|_| panic!("{:?}", client.servers())).remove(0)
}

/// A new session, so that an earlier untrusted or unknown result asks for no approval.
pub(crate) async fn session(agent: &Agent) -> Session {
    agent.session("user", fastrand::u64(..).to_string()).await.unwrap()
}

pub(crate) async fn call(agent: &Agent, tool: &str, arguments: Value) -> ToolResult {
    session(agent).await.call(tool, arguments).await.unwrap().result.unwrap()
}

/// The progress that a successful call reports.
pub(crate) async fn progress(agent: &Agent, tool: &str, arguments: Value) -> Vec<String> {
    let (mut stream, mut reports) = (session(agent).await.call(tool, arguments).stream(), Vec::new());
    while let Some(event) = stream.next().await {
        if let EventBody::ToolProgress(report) = event.body {
            reports.push(report.text);
        }
    }
    assert_eq!(stream.outcome().await.unwrap().result.unwrap().status, ToolStatus::Ok);
    reports
}

#[track_caller]
pub(crate) fn text(result: &ToolResult) -> String {
    assert_result(result, ToolStatus::Ok, "");
    result.parts.text().into_owned()
}

#[track_caller]
pub(crate) fn assert_result(result: &ToolResult, status: ToolStatus, words: &str) {
    let text = result.parts.text();
    assert!(result.status == status && text.contains(words), "{:?}: {text}", result.status);
}

#[track_caller]
pub(crate) fn assert_problem(server: &ServerStatus, words: &str) {
    assert!(!server.connected && server.problem.as_ref().is_some_and(|text| text.contains(words)), "{server:?}");
}

/// This test binary, set to run only the calling test with the variable `role` set.
pub(crate) fn rerun(wrapper: &[&str], role: &str) -> Command {
    let (binary, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut words = wrapper.iter().copied().chain([binary.to_str().unwrap(), thread.name().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--exact", "--nocapture"]).env(role, "1").kill_on_drop(true);
    command
}
