//! Keelwork's program for `cargo xtask bench crashes`: the standard preset on SQLite, with no setting changed.
//!
//! `xtask/bench/engines/README.md` has its contract.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use keelwork::serde_json::json;
use keelwork::{Outcome, Session, Sqlite, Tool, ToolContext, ToolError};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    order: String,
}

async fn refund(args: Refund, call: ToolContext) -> std::result::Result<String, ToolError> {
    let receipt = post("refund", json!({ "order": args.order, "key": call.idempotency_key() }).to_string()).await?;
    post("receipt", receipt.clone()).await?;
    Ok(receipt)
}

async fn start(session: &Session) -> Result<Outcome> {
    let mut events = session.turn("Refund order 42.").stream();
    // The first stored event acknowledges the request.
    while events.next().await.ok_or("nothing was stored")?.seq.is_none() {}
    post("accepted", String::new()).await?;
    Ok(events.outcome().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let agent = keelwork::standard()
        .model(format!("bench:{}", flag("--model")?))
        .configure("models", json!({ "endpoints": { "bench": { "url": flag("--url")? } } }))
        .plugin(Sqlite::at(Path::new(&flag("--dir")?).join("sessions.db")))
        .tool(Tool::new("refund", "Refund an order.", refund))
        .build()
        .await?;
    let session = agent.session("bench", flag("--id")?).await?;
    let outcome = if flag("--task")? == "start" { start(&session).await? } else { session.resume().await? };
    post("answer", outcome.reply).await?;
    Ok(agent.shutdown(Duration::ZERO).await?)
}

fn flag(name: &str) -> io::Result<String> {
    let value = std::env::args().skip_while(|arg| arg != name).nth(1);
    value.ok_or_else(|| io::Error::other(format!("{name} is missing")))
}

/// Posts to the trial's server, and gives the body of its reply.
async fn post(path: &'static str, body: String) -> io::Result<String> {
    let url = flag("--url")?;
    tokio::task::spawn_blocking(move || {
        let mut stream = TcpStream::connect(url.trim_start_matches("http://"))?;
        stream
            .write_all(format!("POST /{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        match reply.split_once("\r\n\r\n") {
            Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.to_owned()),
            _ => Err(io::Error::other(format!("/{path} was answered with {reply:?}"))),
        }
    })
    .await?
}
