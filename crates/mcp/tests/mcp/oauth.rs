//! Signing in to a server, against `oauth_server.py`.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio, time::Duration};

use keelwork::{Agent, message::ToolStatus};
use keelwork_mcp::{HeaderRequest, Headers, Mcp, OAuthGrant, OAuthOptions, ServerOptions};
use keelwork_support::http::{Connector, Url, reqwest::Client, reqwest::Response};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::fixture::{Fake, agent, assert_problem, assert_result, call, client, text};

pub(crate) struct Protected {
    pub(crate) folder: Fake,
    pub(crate) url: String,
    _process: Child,
}

impl Protected {
    pub(crate) async fn start() -> Self {
        let folder = Fake::new();
        let mut command = Command::new("python3");
        command.args(["-IS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/oauth_server.py")]).arg(folder.path(""));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        Self { folder, url: format!("http://127.0.0.1:{port}/mcp"), _process: process }
    }

    fn mcp(&self, oauth: OAuthOptions) -> Mcp {
        let mcp = Mcp::new().server("s", ServerOptions::url(&self.url).oauth(oauth));
        mcp.configure(|options| options.token_folder = Some(self.folder.path("tokens")))
    }

    async fn agent(&self) -> Agent {
        agent(self.mcp(OAuthOptions::default())).await
    }

    pub(crate) fn set(&self, switch: &str) {
        fs::write(self.folder.path(switch), "").unwrap();
    }
}

async fn http(url: &str) -> Client {
    Connector::direct().client_for(&Url::parse(url).unwrap()).await.unwrap().build().unwrap()
}

pub(crate) async fn get(url: &str) -> Response {
    http(url).await.get(url).send().await.unwrap()
}

/// A browser follows the link and comes back, after a stranger's page has tried to.
async fn sign_in(agent: &Agent) -> keelwork::Result<()> {
    let sign_in = client(agent).sign_in("s").await?;
    let browser = async {
        let back = get(sign_in.url()).await.headers()["location"].to_str().unwrap().to_owned();
        assert_eq!(get(&back.replace("state=", "state=x")).await.status(), 404);
        assert_eq!(get(&back).await.status(), 200);
    };
    tokio::join!(sign_in.finish(), browser).0
}

async fn read(agent: &Agent) -> String {
    text(&call(agent, "s__read", json!({})).await)
}

#[tokio::test]
async fn sign_in_outlasts_a_restart_is_refreshed_and_is_kept_from_the_model() {
    let server = Protected::start().await;
    let first = server.agent().await;
    assert!(client(&first).servers()[0].needs_sign_in);
    assert_problem(&client(&first).servers()[0], "keelwork mcp login");
    server.set("deny");
    assert!(sign_in(&first).await.unwrap_err().message().contains("access_denied"));
    sign_in(&first).await.unwrap();
    assert_eq!(read(&first).await, "read by [redacted]");

    server.set("hidden");
    let unlucky = server.agent().await;
    assert_problem(&client(&unlucky).servers()[0], "no longer names");
    client(&unlucky).shutdown().await;
    fs::remove_file(server.folder.path("hidden")).unwrap();

    let second = server.agent().await;
    for agent in [&second, &first, &second] {
        server.set("revoked");
        assert_eq!(read(agent).await, "read by [redacted]");
    }
    for file in fs::read_dir(server.folder.path("tokens")).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }

    client(&second).sign_out("s").await.unwrap();
    assert!(client(&server.agent().await).servers()[0].needs_sign_in);
}

#[tokio::test]
async fn call_that_needs_another_scope_has_no_effect_and_the_next_sign_in_asks_for_both() {
    let server = Protected::start().await;
    let running = server.agent().await;
    sign_in(&running).await.unwrap();
    assert_result(&call(&running, "s__write", json!({})).await, ToolStatus::Error, "keelwork mcp login");
    assert!(client(&running).servers()[0].needs_sign_in);

    sign_in(&server.agent().await).await.unwrap();
    assert_eq!(text(&call(&running, "s__write", json!({})).await), "read write by [redacted]");
}

#[tokio::test]
async fn host_signs_in_by_itself_and_again_when_its_token_is_refused() {
    let server = Protected::start().await;
    let mut oauth = OAuthOptions::default();
    oauth.grant = OAuthGrant::ClientCredentials;
    oauth.client_id = Some("robot".into());
    oauth.client_secret_env = Some("SECRET".into());
    let unbound = server.mcp(oauth.clone()).environment([("SECRET", "robot-secret-5e4d3c2b")]).start().await;
    assert!(unbound.unwrap_err().message().contains("needs `oauth.issuer`"));
    oauth.issuer = Some(server.url.replace("/mcp", ""));
    let wrong = agent(server.mcp(oauth.clone()).environment([("SECRET", "wrong-secret-9f8e7d6c")])).await;
    assert_problem(&client(&wrong).servers()[0], "invalid_grant");
    client(&wrong).shutdown().await;

    let robot = agent(server.mcp(oauth).environment([("SECRET", "robot-secret-5e4d3c2b")])).await;
    assert_eq!(read(&robot).await, "read by [redacted]");
    server.set("revoked");
    assert_result(&call(&robot, "s__read", json!({})).await, ToolStatus::Error, "did not take the call");
    assert_eq!(read(&robot).await, "read by [redacted]");
    assert_result(&call(&robot, "s__write", json!({})).await, ToolStatus::Error, "did not take the call");
    assert_eq!(text(&call(&robot, "s__write", json!({})).await), "read write by [redacted]");
    assert!(!server.folder.path("tokens").exists());
}

#[tokio::test]
async fn another_authorization_server_than_the_named_one_is_refused() {
    let (server, other) = (Protected::start().await, Protected::start().await);
    fs::write(server.folder.path("issuer"), other.url.trim_end_matches("/mcp")).unwrap();
    let mut oauth = OAuthOptions::default();
    oauth.issuer = Some(server.url.trim_end_matches("/mcp").to_owned());
    let error = client(&agent(server.mcp(oauth)).await).sign_in("s").await.unwrap_err();
    assert!(error.code() == "mcp.sign_in_failed" && error.message().contains("issuer"), "{error}");
}

#[tokio::test]
async fn proposed_server_gets_no_token_of_the_hosts() {
    let server = Protected::start().await;
    sign_in(&server.agent().await).await.unwrap();
    let mcp = Mcp::new().propose("s", ServerOptions::url(&server.url));
    let mcp = mcp.authorizer(|_| async { Ok(keelwork_mcp::ServerVerdict::Allow) });
    let agent = agent(mcp.configure(|options| options.token_folder = Some(server.folder.path("tokens")))).await;
    assert_problem(&client(&agent).servers()[0], "did not accept the credentials");
    assert_eq!(client(&agent).sign_in("s").await.unwrap_err().code(), "mcp.sign_in_failed");
}

/// A host with tokens of its own, and how many it has fetched.
async fn with_header_hook(server: &Protected, headers: Headers) -> (Agent, impl Fn() -> usize) {
    let url = server.url.replace("/mcp", "/token");
    let hook = move |request: HeaderRequest| {
        let (url, headers) = (url.clone(), headers.clone());
        async move {
            assert_eq!((request.server.as_str(), request.owner), ("s", None));
            let form = "grant_type=client_credentials&client_id=robot&client_secret=robot-secret-5e4d3c2b";
            let issued: Value = http(&url).await.post(&url).body(form).send().await?.text().await?.parse()?;
            Ok(headers.with("Authorization", format!("Bearer {}", issued["access_token"].as_str().unwrap())))
        }
    };
    let issued = server.folder.path("issued");
    let count = move || fs::read_to_string(&issued).unwrap().lines().count() / 2;
    (agent(server.mcp(OAuthOptions::default()).headers(hook)).await, count)
}

#[tokio::test]
async fn header_hook_is_asked_again_when_its_token_is_refused() {
    let server = Protected::start().await;
    let (agent, fetched) = with_header_hook(&server, Headers::new()).await;
    assert_eq!((read(&agent).await.as_str(), fetched()), ("read by [redacted]", 1));
    server.set("revoked");
    assert_eq!((read(&agent).await.as_str(), fetched()), ("read by [redacted]", 2));
}

#[tokio::test]
async fn header_hook_is_asked_again_when_its_answer_has_expired() {
    let server = Protected::start().await;
    let (agent, fetched) = with_header_hook(&server, Headers::new().expiring_after(Duration::ZERO)).await;
    let before = fetched();
    assert_eq!(read(&agent).await, "read by [redacted]");
    assert!(fetched() > before);
}

#[tokio::test]
async fn header_hook_that_fails_lets_nothing_be_sent() {
    let fake = Fake::new();
    let (_server, origin) = fake.listen().await;
    let hook = |_| async { Err("the vault is sealed".into()) };
    let agent = agent(Mcp::new().server("s", ServerOptions::url(origin + "/mcp")).headers(hook)).await;
    assert_problem(&client(&agent).servers()[0], "the vault is sealed");
    assert_eq!(fake.received("initialize"), [] as [Value; 0]);
}
