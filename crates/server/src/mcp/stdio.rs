//! MCP's stdio transport: one message a line.

use std::io::{self, BufRead, Read, Write};
use std::{pin::pin, sync::Arc, thread};

use axum::http::HeaderMap;
use keelwork_core::{CancelReason, Cancellation, Result};
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};

use super::{Client, PARSE_ERROR, Response, describe, has_forms, refusal};
use crate::extract::{invalid, parse};
use crate::{ActionKind, Caller, Server, app::App, listen::LINGER};

pub(crate) async fn serve(server: Server, caller: Caller, stop: impl Future<Output = ()>) -> Result<()> {
    let app = Arc::new(App::new(server));
    app.permit(&caller, ActionKind::UseMcp, None).await?;
    let mut input = read_messages(app.limits.body_bytes);
    let (output, mut unwritten) = mpsc::channel::<Value>(16);
    let writer = tokio::task::spawn_blocking(move || -> io::Result<()> {
        while let Some(message) = unwritten.blocking_recv() {
            writeln!(io::stdout(), "{message}")?;
        }
        Ok(())
    });
    let mut client = Client {
        has_left: Cancellation::new(),
        app: app.clone(),
        caller,
        headers: HeaderMap::new(),
        connection: String::new(),
        has_forms: false,
    };
    let mut calls = JoinSet::new();
    let mut stop = pin!(stop);
    loop {
        let message = tokio::select! {
            () = &mut stop => break,
            Some(_) = calls.join_next() => continue,
            message = input.recv() => match message {
                Some(message) => message,
                None => break,
            },
        };
        match respond(&mut client, message).await {
            Response::None => {}
            Response::One(answer) => drop(output.send(answer).await),
            Response::Many(messages) => drop(calls.spawn(forward(messages, output.clone()))),
        }
    }
    // The calls that wait for a form end first, while the store is still open.
    client.has_left.cancel(CancelReason::Shutdown);
    linger(&mut calls).await;
    let drained = app.agent.shutdown(app.limits.drain).await;
    linger(&mut calls).await;
    drop(calls);
    drop(output);
    let _ = writer.await;
    drained
}

async fn linger(calls: &mut JoinSet<()>) {
    let _ = tokio::time::timeout(LINGER, async { while calls.join_next().await.is_some() {} }).await;
}

async fn respond(client: &mut Client, message: Result<Value>) -> Response {
    let message = match message {
        Ok(message) => message,
        Err(error) => return Response::One(refusal(&Value::Null, PARSE_ERROR, &describe(&error))),
    };
    if message["method"] == "initialize" {
        client.has_forms = has_forms(&message["params"]["capabilities"]);
    }
    client.clone().receive(message).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "an MCP client's answer to a form could not be stored");
        Response::None
    })
}

async fn forward(mut messages: mpsc::Receiver<Value>, output: mpsc::Sender<Value>) {
    while let Some(message) = messages.recv().await {
        let _ = output.send(message).await;
    }
}

/// It reads on a thread of its own, since a read of the runtime's would keep the process from exiting.
fn read_messages(limit: usize) -> mpsc::Receiver<Result<Value>> {
    let (sender, messages) = mpsc::channel(1);
    thread::spawn(move || -> io::Result<()> {
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let message = match input.by_ref().take(limit as u64 + 1).read_until(b'\n', &mut line)? {
                0 => return Ok(()),
                bytes if bytes > limit && !line.ends_with(b"\n") => {
                    input.skip_until(b'\n')?;
                    Err(invalid(format!("the message is over the limit of {limit} bytes; send less")))
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => parse(&line),
            };
            if sender.blocking_send(message).is_err() {
                return Ok(());
            }
        }
    });
    messages
}
