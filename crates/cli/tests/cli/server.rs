//! A Chat Completions server that follows a script.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::provider_rules::Seen;

/// The answer to one request.
pub(crate) enum Reply {
    /// The deltas of a whole reply.
    Deltas(Vec<Value>),
    /// Some text, and then the connection closes.
    Cut(&'static str),
    /// Some text, and the rest once the sender is dropped.
    Held(&'static str, mpsc::Receiver<()>, &'static str),
    Status(u16),
    /// A body in any protocol, for an endpoint that does not stream.
    Whole(Value),
    /// A word, with this many prompt tokens read from the cache.
    Cached(u64),
}

pub(crate) fn text(text: &str) -> Reply {
    pieces(&[text])
}

pub(crate) fn pieces(pieces: &[&str]) -> Reply {
    Reply::Deltas(pieces.iter().map(|piece| json!({"content": piece})).collect())
}

pub(crate) fn call(tool: &str, arguments: Value) -> Reply {
    calls(&[(tool, arguments)])
}

pub(crate) fn calls(calls: &[(&str, Value)]) -> Reply {
    let deltas = calls.iter().enumerate().map(|(index, (tool, arguments))| {
        let function = json!({"name": tool, "arguments": arguments.to_string()});
        json!({"tool_calls": [{"index": index, "id": format!("call_{index}"), "type": "function", "function": function}]})
    });
    Reply::Deltas(deltas.collect())
}

pub(crate) fn held(first: &'static str, rest: &'static str) -> (Reply, mpsc::Sender<()>) {
    let (release, released) = mpsc::channel();
    (Reply::Held(first, released, rest), release)
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) seen: Seen,
    pub(crate) body: Value,
    pub(crate) authorization: Option<String>,
}

impl Request {
    pub(crate) fn tools(&self) -> Vec<&str> {
        self.body["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }

    /// The text of each message after the system prompt.
    pub(crate) fn said(&self) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap().iter().skip(1);
        messages.map(|message| message["content"].as_str().unwrap_or_default()).collect()
    }
}

#[derive(Default)]
struct Shared {
    script: VecDeque<Reply>,
    requests: Vec<Request>,
}

pub(crate) struct Server {
    pub(crate) port: u16,
    shared: Arc<Mutex<Shared>>,
}

impl Server {
    pub(crate) fn start() -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Shared>>::default());
        let server = Self { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || serve(socket, &shared));
            }
        });
        server
    }

    pub(crate) fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.lock().script.extend(replies);
    }

    /// The requests for a reply so far.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.shared.lock().requests.clone()
    }

    pub(crate) fn last(&self) -> Request {
        self.requests().pop().expect("a request was made")
    }
}

fn serve(mut socket: TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name).map(str::to_owned));
    if header("GET /v1/models").is_some() {
        return respond(
            &mut socket,
            200,
            &json!({"data": [{"id": "tiny:1b", "context_length": 4096}, {"id": "zeta"}]}),
        );
    }
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let mut start = head.first().into_iter().flat_map(|line| line.split(' ')).map(str::to_owned);
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let seen = Seen {
        method: start.next().unwrap_or_default(),
        target: start.next().unwrap_or_default(),
        headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
        text: String::from_utf8_lossy(&body).into(),
    };
    let request = Request { seen, body: serde_json::from_slice(&body)?, authorization: header("authorization: ") };
    let reply = {
        let mut shared = shared.lock();
        shared.requests.push(request);
        shared.script.pop_front().unwrap_or(Reply::Status(400))
    };
    if let Reply::Whole(body) = &reply {
        return respond(&mut socket, 200, body);
    }
    if let Reply::Status(status) = reply {
        return respond(&mut socket, status, &json!({"error": {"message": "the script says no"}}));
    }
    socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")?;
    let mut send = |delta: &Value| write!(socket, "data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let mut usage = json!({"prompt_tokens": 1000, "completion_tokens": 100});
    match reply {
        Reply::Cached(tokens) => {
            usage["prompt_tokens_details"] = json!({"cached_tokens": tokens});
            send(&json!({"content": "Cached"}))?;
        }
        Reply::Deltas(deltas) => deltas.iter().try_for_each(send)?,
        Reply::Held(first, released, rest) => {
            send(&json!({"content": first}))?;
            let _ = released.recv();
            send(&json!({"content": rest}))?;
        }
        Reply::Cut(first) => return send(&json!({"content": first})),
        Reply::Status(_) | Reply::Whole(_) => unreachable!(),
    }
    write!(
        socket,
        "data: {}\n\ndata: [DONE]\n\n",
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
    )
}

fn respond(socket: &mut TcpStream, status: u16, body: &Value) -> io::Result<()> {
    let (body, headers) = (body.to_string(), "content-type: application/json\r\nconnection: close");
    write!(socket, "HTTP/1.1 {status} X\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
