//! A model server on loopback, written on bare sockets so that a test decides every byte.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use keelwork_models::{Client, Endpoint, Models, Protocol};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

pub(crate) use crate::provider_rules::Seen;

pub(crate) const NO_VARIABLES: [(&str, &str); 0] = [];

/// What happens after a reply's last chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Properly,
    /// The socket closes with the body unfinished.
    Cut,
    Hang,
    /// No reply at all: the socket closes.
    Vanish,
    /// No reply at all, and the socket stays open.
    Mute,
}

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// Each is one HTTP chunk, which the client's parser is given on its own.
    pub chunks: Vec<Vec<u8>>,
    pub gap: Duration,
    pub end: End,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        let chunks = vec![body.to_string().into()];
        Self { status, headers: Vec::new(), chunks, gap: Duration::ZERO, end: End::Properly }
    }

    pub(crate) fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let chunks = events.into_iter().map(|event| format!("data: {event}\n\n").into()).collect();
        Self { chunks, ..Self::new(200, "") }
    }

    /// A Chat Completions stream of these deltas, which then stops.
    pub(crate) fn deltas(deltas: impl IntoIterator<Item = Value>) -> Self {
        let events = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]}));
        Self::events(events.chain([json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})]))
    }

    pub(crate) fn text(text: &str) -> Self {
        Self::deltas([json!({"content": text})])
    }

    pub(crate) fn error(status: u16, message: &str) -> Self {
        Self::new(status, json!({"error": {"message": message}}))
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn end(self, end: End) -> Self {
        Self { end, ..self }
    }
}

type Handler = dyn Fn(usize, &Seen) -> Reply + Send + Sync;

struct State {
    handler: Box<Handler>,
    seen: watch::Sender<Vec<Seen>>,
    accepted: AtomicUsize,
    closed: watch::Sender<usize>,
}

pub(crate) struct Server {
    pub address: SocketAddr,
    state: Arc<State>,
    _tasks: JoinSet<()>,
}

impl Server {
    /// Answers each request, counted from 0, with what `handler` says.
    pub(crate) async fn new(handler: impl Fn(usize, &Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, Box::new(handler)).await
    }

    /// Gives the replies in order, and the last one for ever.
    pub(crate) async fn replying(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        Self::new(move |place, _| replies[place.min(replies.len() - 1)].clone()).await
    }

    pub(crate) async fn start(tls: Option<tokio_rustls::TlsAcceptor>, handler: Box<Handler>) -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener: TcpListener = socket.listen(2048).unwrap();
        let state =
            Arc::new(State { handler, seen: Default::default(), accepted: 0.into(), closed: Default::default() });
        let (address, shared, mut tasks) = (listener.local_addr().unwrap(), state.clone(), JoinSet::new());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                state.accepted.fetch_add(1, Ordering::SeqCst);
                socket.set_nodelay(true).unwrap();
                connections.spawn(async move {
                    let _ = match tls {
                        Some(tls) => async { serve(tls.accept(socket).await?, &state).await }.await,
                        None => serve(socket, &state).await,
                    };
                    state.closed.send_modify(|closed| *closed += 1);
                });
            }
        });
        Self { address, state, _tasks: tasks }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        Endpoint::new(self.url())
    }

    pub(crate) async fn client(&self, protocol: Protocol) -> Client {
        models(self.endpoint().protocol(protocol)).build().await.unwrap()
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.state.seen.borrow().clone()
    }

    pub(crate) fn last(&self) -> Seen {
        self.state.seen.borrow().last().unwrap().clone()
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.accepted.load(Ordering::SeqCst)
    }

    pub(crate) async fn wait_for_requests(&self, count: usize) {
        self.state.seen.subscribe().wait_for(|seen| seen.len() >= count).await.unwrap();
    }

    pub(crate) async fn wait_for_closed(&self, count: usize) {
        self.state.closed.subscribe().wait_for(|closed| *closed >= count).await.unwrap();
    }
}

/// The model `lab:test` on `endpoint`, with no retries and no variables.
pub(crate) fn models(endpoint: Endpoint) -> Models {
    let models = Models::new().environment(NO_VARIABLES).endpoint("lab", endpoint).model("lab:test");
    models.configure(|options| (options.max_retries, options.retry_delay_ms) = (Some(0), 1))
}

pub(crate) async fn read_request(socket: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Seen> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut words = head.split(' ').map(String::from);
    let headers = head.lines().skip(1).filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, String> = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    socket.read_exact(&mut body).await?;
    Ok(Seen {
        method: words.next().unwrap(),
        target: words.next().unwrap(),
        headers,
        text: String::from_utf8(body).unwrap(),
    })
}

async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, state: &State) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let request = read_request(&mut socket).await?;
        let mut place = 0;
        state.seen.send_modify(|seen| {
            place = seen.len();
            seen.push(request.clone());
        });
        let reply = (state.handler)(place, &request);
        if !matches!(reply.end, End::Vanish | End::Mute) {
            let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            let mut out =
                format!("HTTP/1.1 {} X\r\ntransfer-encoding: chunked\r\n{headers}\r\n", reply.status).into_bytes();
            for chunk in reply.chunks.iter().filter(|chunk| !chunk.is_empty()) {
                out.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
                if !reply.gap.is_zero() {
                    socket.write_all(&std::mem::take(&mut out)).await?;
                    tokio::time::sleep(reply.gap).await;
                }
            }
            out.extend(if reply.end == End::Properly { &b"0\r\n\r\n"[..] } else { b"" });
            socket.write_all(&out).await?;
            socket.flush().await?;
        }
        match reply.end {
            End::Properly => {}
            End::Cut | End::Vanish => return Ok(()),
            End::Hang | End::Mute => return socket.read_u8().await.map(drop),
        }
    }
}
