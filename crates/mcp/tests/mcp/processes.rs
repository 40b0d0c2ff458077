use std::process::Stdio;

use keelwork::Agent;
use keelwork_mcp::{Mcp, ServerOptions};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::fixture::{Fake, PATIENCE, agent, assert_problem, call, client, rerun, text, until};

/// The ids of the server and of a process that it has started.
async fn family(agent: &Agent) -> String {
    text(&call(agent, "s__act", json!({"do": "family"})).await)
}

async fn living(family: &str) -> usize {
    let listed = Command::new("ps").args(["-o", "stat=", "-p", &family.replace(' ', ",")]).output().await.unwrap();
    String::from_utf8_lossy(&listed.stdout).lines().filter(|state| !state.trim().starts_with('Z')).count()
}

async fn wait_for_the_end(family: &str) {
    let gone = async { while living(family).await > 0 {} };
    // Left alone, they would last for the whole of `PATIENCE`.
    tokio::time::timeout(PATIENCE / 3, gone).await.expect("the processes live on");
}

#[tokio::test]
async fn shutdown_kills_a_stubborn_server_and_what_it_started() {
    let fake = Fake::new();
    let agent = fake.agent("stubborn").await;
    let family = family(&agent).await;
    assert_eq!(living(&family).await, 2);
    agent.shutdown(PATIENCE).await.unwrap();
    wait_for_the_end(&family).await;
}

#[tokio::test]
async fn killing_the_host_kills_the_server_and_what_it_started() {
    const HOST: &str = "KEELWORK_TEST_MCP_HOST";
    let fake = Fake::new();
    if std::env::var_os(HOST).is_some() {
        let agent = fake.agent("stubborn").await;
        println!("\nfamily {}", family(&agent).await);
        return std::future::pending().await;
    }
    let mut host = rerun(&[], HOST).env("TMPDIR", fake.path("")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    let family = loop {
        if let Some(family) = lines.next_line().await.unwrap().unwrap().strip_prefix("family ") {
            break family.to_owned();
        }
    };
    assert_eq!(living(&family).await, 2);
    host.kill().await.unwrap();
    wait_for_the_end(&family).await;
}

#[tokio::test]
async fn servers_start_together() {
    let (a, b) = (Fake::new(), Fake::new());
    let after = |own: &Fake, other: &Fake| own.server("held").env("UNTIL", other.path("started").to_str().unwrap());
    let agent = agent(Mcp::new().server("a", after(&a, &b)).server("b", after(&b, &a))).await;
    assert_eq!(client(&agent).servers().iter().filter(|server| server.connected).count(), 2);
}

#[tokio::test]
async fn slow_server_does_not_hold_the_build_and_joins_later() {
    let fake = Fake::new();
    let mcp = Mcp::new().server("s", fake.server("held").env("UNTIL", fake.path("go").to_str().unwrap()));
    let builder = keelwork::without_model().plugin(mcp).configure("mcp", json!({"start_timeout_seconds": 1}));
    let agent = builder.build().await.unwrap();
    assert!(!client(&agent).servers()[0].connected);
    std::fs::write(fake.path("go"), "").unwrap();
    until(&agent, |server| server.connected).await;
    assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
}

#[tokio::test]
async fn dead_servers_cost_only_their_own_tools_and_say_why() {
    let fake = Fake::new();
    let mcp = Mcp::new()
        .server("a", fake.server("crash").env("API_KEY", "sk-0123456789"))
        .server("b", ServerOptions::command(["/no/such/program"]))
        .server("c", fake.server("stdio").env("X", "${KEELWORK_NOT_SET}"))
        .server("s", fake.server("stdio"));
    let agent = agent(mcp).await;
    let servers = client(&agent).servers();
    assert_problem(&servers[0], "noise\n[31mbad key [redacted]");
    assert!(servers[0].problem.as_ref().unwrap().len() < 1200);
    assert_problem(&servers[1], "cannot be run");
    assert_problem(&servers[2], "\"KEELWORK_NOT_SET\" is not set");
    assert_eq!(text(&call(&agent, "s__act", json!({})).await), "called act");
}

#[tokio::test]
async fn child_gets_only_allowed_and_named_variables_and_secrets_are_redacted() {
    let (fake, own) = (Fake::new(), [("OPENAI_API_KEY", "sk-of-the-host"), ("LICENCE", "licence-0123"), ("TZ", "UTC")]);
    let inherited = std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME");
    let host = inherited.chain(own.map(|(name, value)| (name.into(), value.into())));
    let mut server = fake.server("stdio").env("MODE", "${MODE:-production} $${TZ} ${env:TZ}");
    server = server.env("GH_TOKEN", "gh-0123456789").env("DB", "postgres://app:pw-0123456789@db/main");
    server = server.env("GIT_AUTHOR_NAME", "Ines Haldane").env("PGPASSWORD", "postgres");
    server.pass_env.push("LICENCE".into());
    let agent = agent(Mcp::new().server("s", server).environment(host)).await;

    let seen: Value = text(&call(&agent, "s__act", json!({"do": "environment"})).await).parse().unwrap();
    let values = ["TZ", "MODE", "GH_TOKEN", "LICENCE", "DB"].map(|name| seen[name].as_str().unwrap());
    assert_eq!(
        values,
        ["UTC", "production ${TZ} UTC", "[redacted]", "[redacted]", "postgres://app:[redacted]@db/main"]
    );
    assert_eq!([&seen["GIT_AUTHOR_NAME"], &seen["PGPASSWORD"]], ["Ines Haldane", "postgres"]);
    assert_eq!((seen.get("OPENAI_API_KEY"), seen.get("CARGO_MANIFEST_DIR")), (None, None));
}
