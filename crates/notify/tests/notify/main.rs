//! The notifier, as a receiver on a loopback socket meets it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::tool::{Flow, Tool, ToolError};
use keelwork_notify::Notifier;
use keelwork_sdk::{Agent, AgentBuilder};
use keelwork_sessions::MemoryLog;
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio::sync::mpsc;

const SECRET: &str = "whsec_a2VlbHdvcmstdGVzdC1zaWduaW5nLWtleS0wMDE=";

struct Receiver {
    url: String,
    requests: mpsc::UnboundedReceiver<(HeaderMap, String)>,
}

impl Receiver {
    /// It answers its first `failures` requests with 503.
    async fn start(failures: usize) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let count = Arc::new(AtomicUsize::new(0));
        let take = move |headers: HeaderMap, body: String| async move {
            sender.send((headers, body)).unwrap();
            if count.fetch_add(1, SeqCst) < failures { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::NO_CONTENT }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/hook", axum::routing::post(take))).into_future(),
        );
        Self { url, requests }
    }

    /// The id and the body of the next request, whose signature is good.
    async fn next(&mut self) -> (String, Value) {
        let (headers, body) =
            tokio::time::timeout(Duration::from_secs(60), self.requests.recv()).await.unwrap().unwrap();
        Webhook::new(SECRET).unwrap().verify(body.as_bytes(), &headers).unwrap();
        (headers["webhook-id"].to_str().unwrap().to_owned(), serde_json::from_str(&body).unwrap())
    }

    async fn agent(&self, log: &MemoryLog) -> Agent {
        let builder = builder(log).plugin(Notifier::to(&self.url).secret(SECRET));
        builder.configure("notify", json!({ "poll_ms": 10 })).build().await.unwrap()
    }
}

/// Its model calls the tool that the first message names.
fn builder(log: &MemoryLog) -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| match &request.messages[..] {
        [first] => Step::call(&first.parts().text(), json!({ "question": "A private matter" })),
        _ => Step::text("Done"),
    });
    let sleep = |_: Value, mut flow: Flow| async move {
        flow.sleep("night", Duration::from_secs(3600)).await?;
        Ok::<_, ToolError>("awake")
    };
    Agent::builder()
        .preset(log.clone())
        .plugin(keelwork_sessions::SessionsPlugin::new())
        .plugin(keelwork_tools::ToolsPlugin::new())
        .plugin(keelwork_loop::LoopPlugin::new())
        .plugin(model)
        .tool(Tool::ask_user())
        .tool(Tool::durable("sleep", "Sleep", sleep))
        .tool(Tool::new("pay", "Pay", |_: Value, _| async { Ok("paid") }).needs_approval())
        .tool(Tool::new("mail", "Mail", |_: Value, _| async { Err::<String, _>(ToolError::unknown("no answer")) }))
}

async fn call(agent: &Agent, session: &str, tool: &str) -> keelwork_core::turn::Outcome {
    agent.session("ada", session).await.unwrap().turn(tool).await.unwrap()
}

#[tokio::test]
async fn what_needs_a_person_is_announced_with_ids_alone() {
    let mut receiver = Receiver::start(0).await;
    let agent = receiver.agent(&MemoryLog::new()).await;
    call(&agent, "timer", "sleep").await;
    for (tool, kind) in [("pay", "approval"), ("ask_user", "question")] {
        let wait = call(&agent, tool, tool).await.waits.remove(0);
        let (_, body) = receiver.next().await;
        assert_eq!(body["type"], "wait.opened");
        let ids = json!({ "owner": "ada", "session": tool, "kind": kind, "wait": wait.wait, "call": wait.call });
        assert_eq!(body["data"], ids);
    }
    let unknown = call(&agent, "s", "mail").await.unknown.remove(0);
    let (_, body) = receiver.next().await;
    assert_eq!(body["type"], "call.unknown");
    assert_eq!(body["data"], json!({ "owner": "ada", "session": "s", "kind": "unknown", "call": unknown.call }));
}

#[tokio::test]
async fn refused_notice_is_sent_again_under_its_id_and_a_taken_one_is_not() {
    let mut receiver = Receiver::start(1).await;
    let log = MemoryLog::new();
    let agent = receiver.agent(&log).await;
    call(&agent, "first", "pay").await;
    let refused = receiver.next().await;
    assert_eq!(receiver.next().await, refused);

    let second_process = receiver.agent(&log).await;
    call(&second_process, "second", "pay").await;
    assert_eq!(receiver.next().await.1["data"]["session"], "second");
    call(&agent, "third", "pay").await;
    assert_eq!(receiver.next().await.1["data"]["session"], "third");
}

#[tokio::test]
async fn what_began_while_no_notifier_ran_is_announced_unless_it_has_ended() {
    let log = MemoryLog::new();
    let silent = builder(&log).build().await.unwrap();
    let decided = call(&silent, "decided", "pay").await;
    silent.session("ada", "decided").await.unwrap().approve(&decided.approvals[0].approval).await.unwrap();
    let waiting: Vec<_> = (10..40).map(|number| number.to_string()).collect();
    for session in &waiting {
        call(&silent, session, "pay").await;
    }

    let mut receiver = Receiver::start(0).await;
    let _agent = receiver.agent(&log).await;
    let mut announced = Vec::new();
    for _ in &waiting {
        announced.push(receiver.next().await.1["data"]["session"].as_str().unwrap().to_owned());
    }
    announced.sort();
    assert_eq!(announced, waiting);
}

#[tokio::test]
async fn plain_http_to_another_machine_and_a_weak_secret_are_refused_at_build() {
    let refused = [
        (Notifier::to("http://example.invalid/hook").secret(SECRET), "must be https"),
        (Notifier::default().secret(SECRET), "not a URL"),
        (Notifier::to("http://127.0.0.1/hook").secret("whsec_c2hvcnQ="), "at least 24 bytes"),
        (Notifier::to("http://127.0.0.1/hook").secret("not base64, though it is long enough"), "in base64"),
    ];
    for (notifier, cause) in refused {
        let error = builder(&MemoryLog::new()).plugin(notifier).build().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
