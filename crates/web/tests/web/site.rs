//! A web server on the loopback address, and an agent that fetches from it.

use std::{net::Ipv4Addr, sync::Arc};

use keelwork::message::{ToolResult, ToolStatus};
use keelwork::{AgentBuilder, Bytes};
use keelwork_web::Web;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// What is sent for a path.
#[derive(Clone)]
pub(crate) enum Reply {
    Whole(Bytes),
    /// A head, then a body that never ends.
    Endless,
    /// A head, then silence.
    Stalled,
}

pub(crate) fn reply(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Reply {
    let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n{headers}\r\n", body.as_ref().len());
    Reply::Whole([head.as_bytes(), body.as_ref()].concat().into())
}

pub(crate) fn typed(content_type: &str, body: impl AsRef<[u8]>) -> Reply {
    reply(200, &format!("content-type: {content_type}\r\n"), body)
}

pub(crate) fn redirect(to: &str) -> Reply {
    reply(302, &format!("location: {to}\r\n"), "")
}

pub(crate) struct Site {
    pub(crate) port: u16,
    /// The head of each request.
    pub(crate) requests: Arc<Mutex<Vec<String>>>,
    pub(crate) lookups: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `route` is given the path and the site's port.
    pub(crate) async fn new(route: impl Fn(&str, u16) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (port, requests) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let (seen, route) = (requests.clone(), Arc::new(route));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (seen, route, mut socket) = (seen.clone(), route.clone(), BufReader::new(socket));
                tokio::spawn(async move {
                    let mut head = String::new();
                    while socket.read_line(&mut head).await? > 2 {}
                    let reply = route(head.split(' ').nth(1).unwrap(), port);
                    seen.lock().push(head);
                    if let Reply::Whole(bytes) = &reply {
                        return socket.write_all(bytes).await;
                    }
                    socket.write_all(b"HTTP/1.1 200 X\r\ncontent-type: text/plain\r\n\r\n").await?;
                    if !matches!(reply, Reply::Endless) {
                        return std::future::pending().await;
                    }
                    loop {
                        socket.write_all(&[b'x'; 4096]).await?;
                    }
                });
            }
        });
        Self { port, requests, lookups: Arc::default() }
    }

    pub(crate) async fn of(reply: Reply) -> Self {
        Self::new(move |_, _| reply.clone()).await
    }

    pub(crate) fn url(&self, host: &str) -> String {
        format!("http://{host}:{}/docs/page", self.port)
    }

    /// The plugin, with `site.test` allowed.
    pub(crate) fn web(&self) -> Web {
        let lookups = self.lookups.clone();
        Web::new().allow_host("site.test").resolver(move |host: String| {
            lookups.lock().push(host);
            async { Ok(vec![Ipv4Addr::LOCALHOST.into()]) }
        })
    }

    pub(crate) fn agent(&self, options: Value) -> AgentBuilder {
        keelwork::without_model().plugin(self.web()).configure("web", options).grant("net.fetch")
    }

    pub(crate) async fn fetch(&self, options: Value) -> ToolResult {
        call(self.agent(options), json!({"url": self.url("site.test")})).await
    }
}

pub(crate) async fn call(agent: AgentBuilder, arguments: Value) -> ToolResult {
    let agent = agent.build().await.unwrap();
    agent.session("user", "session").await.unwrap().call("web_fetch", arguments).await.unwrap().result.unwrap()
}

/// A successful result's text, without its first line.
#[track_caller]
pub(crate) fn text(result: &ToolResult) -> String {
    let text = result.parts.text();
    assert_eq!(result.status, ToolStatus::Ok, "{text}");
    text.split_once("\n\n").unwrap().1.to_owned()
}

#[track_caller]
pub(crate) fn assert_error(result: &ToolResult, words: &str) {
    let text = result.parts.text();
    assert!(result.status == ToolStatus::Error && text.contains(words), "{:?}: {text}", result.status);
}
