//! A served agent with a scripted model.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::tool::{Tool, ToolError};
use keelwork_core::{CancelReason, Cancellation, Result};
use keelwork_sdk::{Agent, AgentBuilder};
use keelwork_server::{Limits, Server, Token};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};

use crate::client::{Call, TOKEN};

/// A PNG of one pixel.
pub(crate) const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

pub(crate) struct Site {
    pub(crate) address: SocketAddr,
    pub(crate) agent: Agent,
    pub(crate) stop: Cancellation,
    pub(crate) served: JoinHandle<Result<()>>,
}

/// An agent in memory, whose tool `pay` needs approval.
pub(crate) fn agent(model: &ScriptedModel) -> AgentBuilder {
    Agent::builder()
        .preset(keelwork_sessions::MemoryLog::new())
        .plugin(keelwork_sessions::SessionsPlugin::new())
        .plugin(keelwork_tools::ToolsPlugin::new())
        .plugin(keelwork_loop::LoopPlugin::new())
        .plugin(model.clone())
        .tool(Tool::new("pay", "Pay", |_: Value, _| async { Ok("paid") }).idempotent().needs_approval())
}

/// A tool whose outcome is always unknown.
pub(crate) fn mail() -> Tool {
    Tool::new("mail", "Mail", |_: Value, _| async { Err::<String, _>(ToolError::unknown("the line went dead")) })
}

pub(crate) fn fire(signal: &Cancellation) {
    signal.cancel(CancelReason::Requested);
}

pub(crate) fn limited(change: impl FnOnce(&mut Limits)) -> impl FnOnce(Server) -> Server {
    let mut limits = Limits::default();
    change(&mut limits);
    |server| server.limits(limits)
}

impl Site {
    pub(crate) async fn scripted(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::start(agent(&ScriptedModel::new(steps)), |server| server).await
    }

    /// Serves the agent to `ada`, who has a session `s`.
    pub(crate) async fn start(agent: AgentBuilder, adjust: impl FnOnce(Server) -> Server) -> Self {
        let agent = agent.build().await.unwrap();
        agent.session("ada", "s").await.unwrap();
        let server = adjust(Server::new(agent.clone(), Token::new(TOKEN, "ada").unwrap()).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, stop) = (listener.local_addr().unwrap(), Cancellation::new());
        let signal = stop.clone();
        let served = tokio::spawn(server.serve(listener, async move { _ = signal.cancelled().await }));
        Self { address, agent, stop, served }
    }

    pub(crate) fn call(&self, method: &str, path: &str) -> Call {
        Call::new(self.address, method, path)
    }

    pub(crate) fn get(&self, path: &str) -> Call {
        self.call("GET", path)
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Call {
        self.call("POST", path).body(body.to_string())
    }

    pub(crate) fn say(&self, text: &str) -> Call {
        self.post("/sessions/s/turns", json!({ "text": text }))
    }

    /// The status with which a WebSocket to `path` is refused.
    pub(crate) async fn socket_refusal(&self, path: &str) -> u16 {
        let mut request = format!("ws://{}{path}", self.address).into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
        match tokio_tungstenite::connect_async(request).await {
            Err(tungstenite::Error::Http(response)) => response.status().as_u16(),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn last_seq(&self) -> u64 {
        self.get("/sessions/s").expect(200).await["last_seq"].as_u64().unwrap()
    }

    /// Waits until this many feeds are open. The server announces it nowhere else.
    pub(crate) async fn until_feeds(&self, count: usize) {
        let polling = async {
            while self.get("/ping").expect(200).await["feeds"] != count {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), polling).await.expect("the count of feeds is reached");
    }
}
