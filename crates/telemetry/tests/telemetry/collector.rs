//! An OTLP/HTTP collector, which can also stand in for a model's server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) path: String,
    /// The header lines, as they were sent.
    pub(crate) head: Vec<String>,
    pub(crate) body: Vec<u8>,
}

/// A status line's code, with any header lines after it, and a body.
pub(crate) type Answer = (String, String);

pub(crate) struct Server {
    pub(crate) port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub(crate) fn accepting() -> Self {
        Self::answering(|_, _| ("200 OK".into(), String::new()))
    }

    /// `answer` is given each request and how many came before it.
    pub(crate) fn answering(answer: impl Fn(&Request, usize) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let Some(request) = read(&socket) else { continue };
                let (head, body) = answer(&request, requests.lock().len());
                requests.lock().push(request);
                let length = body.len();
                let _ =
                    write!(socket, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
            }
        });
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

fn read(socket: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut body = vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Request { path: head[0].split(' ').nth(1)?.to_owned(), head, body })
}
