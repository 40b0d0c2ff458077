//! One request on one connection. It is written by hand so that a reply can be lost.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::api::{fields, problem};
use super::{NetworkState, lock};

const MAX_REQUEST_BYTES: u64 = 1 << 20;

pub(super) async fn serve(mut socket: TcpStream, state: Arc<Mutex<NetworkState>>) -> io::Result<()> {
    let mut reader = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES));
    let mut head = String::new();
    while reader.read_line(&mut head).await? > 2 {}
    let length: u64 = header(&head, "content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body).await?;

    let hold = lock(&state).hold.take();
    if let Some(hold) = hold {
        hold.wait().await;
        hold.wait().await;
    }

    let response = respond(&head, &body, &mut lock(&state));
    match response {
        Some(response) => socket.write_all(response.as_bytes()).await,
        None => Ok(()),
    }
}

/// The whole response, unless it is to be lost.
fn respond(head: &str, body: &[u8], state: &mut NetworkState) -> Option<String> {
    let is_form = header(head, "content-type") == Some("application/x-www-form-urlencoded");
    let words: Vec<_> = head.split(' ').collect();
    let (status, answer) = match words[..] {
        ["POST", "/transactions", ..] if is_form => match fields(body).get("tx") {
            Some(envelope) => state.submit(envelope)?,
            None => problem(400, "transaction_malformed"),
        },
        ["GET", target, ..] => state.get(target),
        _ => problem(415, "unsupported_media_type"),
    };
    let answer = answer.to_string();
    let ledger = state.searched().ledger;
    let head = format!("HTTP/1.1 {status} -\r\nLatest-Ledger: {ledger}\r\nConnection: close\r\n");
    Some(format!("{head}Content-Length: {}\r\n\r\n{answer}", answer.len()))
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut headers = head.lines().filter_map(|line| line.split_once(':'));
    headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}
