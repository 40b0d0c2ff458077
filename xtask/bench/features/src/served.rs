//! A server in a process of its own, and the requests that are made of it.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{Request, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{net::TcpStream, process::Command};

use crate::{Result, command::Piped, cpu};

pub(crate) struct Served {
    process: Piped,
    address: String,
    token: String,
}

impl Served {
    pub(crate) async fn start(command: &mut Command) -> Result<Self> {
        let mut process = Piped::spawn(command)?;
        let ready = process.receive().await?;
        let address = ready["url"].as_str().and_then(|url| url.strip_prefix("http://"));
        let (address, token) = address.zip(ready["token"].as_str()).ok_or(format!("the server said {ready}"))?;
        Ok(Self { process, address: address.to_owned(), token: token.to_owned() })
    }

    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        cpu::of_process(self.process.id()?)
    }

    pub(crate) async fn stop(self) -> Result {
        self.process.finish().await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.json("GET", path, Value::Null).await
    }

    /// Sends `body`, unless it is null, and gives the answer, which is null if it is empty.
    pub(crate) async fn json(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let text = self.request(method, path, "application/json", body).await?;
        Ok(if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? })
    }

    /// Posts `body`, and gives each event of the stream that answers it. An answer in plain JSON is one event.
    pub(crate) async fn stream(&self, path: &str, body: Value) -> Result<Vec<Value>> {
        let text = self.request("POST", path, "text/event-stream, application/json", body).await?;
        let events = text.lines().map(|line| line.trim_start_matches("data: ")).filter(|data| data.starts_with('{'));
        events.map(|data| Ok(serde_json::from_str(data)?)).collect()
    }

    async fn request(&self, method: &str, path: &str, accept: &str, body: Value) -> Result<String> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", &self.address)
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .header("accept", accept)
            .body(if body.is_null() { String::new() } else { body.to_string() })?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
        if head.status.is_success() { Ok(text) } else { Err(format!("{path} gave {}: {text}", head.status).into()) }
    }
}
